package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"hanse/node/upkeep/backup"
)

func init() { commands = append(commands, restoreCommand) }

func restoreCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a node from a backup, in a folder that holds none",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			summary, err := backup.Restore(cmd.Context(), c.folder(), args[0])
			if err != nil {
				return err
			}
			return c.print(summary, func(w io.Writer) {
				fmt.Fprintf(w, "Restored %s as of %s into %s. Start it with `hanse run`.\n", summary.Peer, summary.Created.Format(time.RFC3339), c.dir)
				if !summary.Moved {
					fmt.Fprintln(w, "It will fetch what peers and the token's logs know of the time since. The original must not run again.")
				}
			})
		},
	}
}
