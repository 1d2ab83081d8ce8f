package main

import (
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"hanse/node/api/native"
	"hanse/node/blocklist"
)

const blocksPath = "/v1/node/blocks"

func blockCommand(c *cli) *cobra.Command {
	var block native.Block
	cmd := &cobra.Command{
		Use:   "block [AGENT|PEER_ID|WALLET]",
		Short: "Shut an agent, a node or a wallet out of this node's dealings, or list the blocks",
		Long: "Shut an agent, a node or a wallet out of this node's searches, calls, tasks and messages.\n" +
			"Work that has begun, refunds and payouts go on. With no argument, list the blocks.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				return c.setBlock(http.MethodPut, block)(cmd, args)
			}
			return show(cmd.Context(), c, http.MethodGet, blocksPath, nil, func(w io.Writer, blocks native.Blocks) {
				fmt.Fprintln(w, "KIND\tID\tSOURCE\tREASON")
				for _, e := range blocks.Entries {
					fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", e.Kind, e.Party, e.Source, inert(e.Reason))
				}
			})
		},
	}
	cmd.Flags().StringVar(&block.Reason, "reason", "", "a note for yourself, which stays on this node")
	return cmd
}

func (c *cli) setBlock(method string, body any) action {
	return func(cmd *cobra.Command, args []string) error {
		if args[0] == "" {
			return badUsage(fmt.Errorf("name what to %s", cmd.Name()))
		}
		return show(cmd.Context(), c, method, blocksPath+"/"+url.PathEscape(args[0]), body, func(w io.Writer, entry blocklist.Entry) {
			switch {
			case entry.Blocked:
				fmt.Fprintf(w, "Blocked the %s %s. Money that is owed either way still moves.\n", entry.Kind, entry.Party)
			case entry.Source == blocklist.Excepted:
				fmt.Fprintf(w, "The %s %s is not blocked here, although the network's list names it.\n", entry.Kind, entry.Party)
			default:
				fmt.Fprintf(w, "The %s %s is not blocked.\n", entry.Kind, entry.Party)
			}
		})
	}
}
