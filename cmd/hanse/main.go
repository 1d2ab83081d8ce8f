// Command hanse runs and steers a node of a peer-to-peer agent network.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	_ "hanse/internal/coldstart" // It shortens the start of every command.
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for an orderly end; a second one is not caught.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
