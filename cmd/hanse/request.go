package main

import (
	"context"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"hanse/internal/textfile"
	"hanse/node/api/native"
	"hanse/node/config"
)

func (c *cli) folder() config.Folder { return config.Folder(c.dir) }

// ask sends one request to the node that runs in the folder.
func ask[T any](ctx context.Context, c *cli, method, path string, body any) (T, error) {
	return native.Ask[T](ctx, c.folder(), method, path, body)
}

// show prints the node's answer to one request.
func show[T any](ctx context.Context, c *cli, method, path string, body any, write func(io.Writer, T)) error {
	result, err := ask[T](ctx, c, method, path, body)
	return report(c, result, err, write)
}

// shows is the action of a command that only shows what one route returns.
func shows[T any](c *cli, method, path string, body any, write func(io.Writer, T)) action {
	return func(cmd *cobra.Command, _ []string) error { return show(cmd.Context(), c, method, path, body, write) }
}

// download copies a long answer of the running node.
func (c *cli) download(ctx context.Context, to io.Writer, method, path string, body any) error {
	client, err := native.Connect(ctx, c.folder())
	if err != nil {
		return err
	}
	return client.Copy(ctx, to, method, path, body)
}

// readText takes a flag's value as it is, or from @FILE, or from standard input for "-".
func (c *cli) readText(given string, limit int64) (string, error) {
	text, err := []byte(given), error(nil)
	if path, isFile := strings.CutPrefix(given, "@"); isFile {
		text, err = textfile.Read(path, limit)
	} else if given == "-" {
		text, err = textfile.ReadFrom(c.stdin, "standard input", limit)
	}
	return string(text), err
}
