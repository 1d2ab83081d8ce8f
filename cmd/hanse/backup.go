package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/node"
	"hanse/node/api/native"
	"hanse/node/upkeep/backup"
)

func init() { commands = append(commands, backupCommand) }

type backedUp struct {
	File string `json:"file"`
	backup.Summary
}

func backupCommand(c *cli) *cobra.Command {
	var move bool
	cmd := &cobra.Command{
		Use:   "backup [FILE]",
		Short: "Save the node's keys, settings and data in one file, while it runs",
		Long: "Save the node's keys, settings and data in one file, whether or not it runs.\n" +
			"The file is not encrypted: whoever reads it can spend the node's money.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			done := backedUp{File: time.Now().UTC().Format("hanse-20060102-150405.zip")}
			if len(args) == 1 {
				done.File = args[0]
			}
			if done.Summary, err = c.backUp(cmd.Context(), done.File, move); err != nil {
				return err
			}
			return c.print(done, func(w io.Writer) {
				fmt.Fprintf(w, "Saved %s in %s. It holds the keys, unencrypted: keep it as you would keep money.\n", done.Peer, done.File)
				if move {
					fmt.Fprintln(w, "The node is retired here. On the other machine, run `hanse restore` with that file.")
				}
			})
		},
	}
	cmd.Flags().BoolVar(&move, "move", false, "stop the node first and retire this folder, for a move to another machine")
	return cmd
}

func (c *cli) backUp(ctx context.Context, path string, move bool) (summary backup.Summary, err error) {
	draft, err := backup.Begin(c.folder(), path)
	if err != nil {
		return summary, err
	}
	defer draft.Discard()
	if !move {
		return draft.Finish(false, func(w io.Writer) error { return c.dumpStore(ctx, w) })
	}
	// Retiring comes first, so that a supervisor cannot start the node again.
	undo, err := backup.Retire(c.folder())
	if err != nil {
		return summary, err
	}
	if err = c.stopNode(ctx); err == nil {
		summary, err = draft.Finish(true, func(w io.Writer) error { return c.dumpStore(ctx, w) })
	}
	if err != nil {
		undo()
		return summary, fmt.Errorf("%w; nothing was moved, and `hanse run` starts the node here again", err)
	}
	return summary, nil
}

func (c *cli) dumpStore(ctx context.Context, to io.Writer) error {
	if c.folder().Running() {
		return c.download(ctx, to, http.MethodGet, "/v1/node/store", nil)
	}
	err := node.WithStore(ctx, c.folder(), func(s *store.Store) error { return s.Dump(ctx, to) })
	if fault.Is(err, "never_run") {
		return nil // Its keys are worth saving all the same.
	}
	return err
}

// stopNode waits as long as the node lets its open calls finish.
func (c *cli) stopNode(ctx context.Context) error {
	if !c.folder().Running() {
		return nil
	}
	c.note("Stopping the node once its open calls have finished.")
	if _, err := ask[struct{}](ctx, c, http.MethodPost, "/v1/node/stop", nil); err != nil && !fault.Is(err, native.LostNode) && !fault.Is(err, "not_running") {
		return err
	}
	settings, err := c.folder().Config()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, settings.ShutdownWait.Duration+time.Minute)
	defer cancel()
	for c.folder().Running() {
		select {
		case <-ctx.Done():
			return fmt.Errorf("the node has not stopped: %w", ctx.Err())
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}
