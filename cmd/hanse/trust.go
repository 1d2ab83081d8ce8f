package main

import (
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"hanse/node/trust"
)

func trustPath(agent string) string { return "/v1/node/trust/" + url.PathEscape(agent) }

func trustCommand(c *cli) *cobra.Command {
	about := func(use, short, method string, write func(io.Writer, trust.Why)) *cobra.Command {
		return &cobra.Command{
			Use: use + " AGENT", Short: short,
			RunE: func(cmd *cobra.Command, args []string) error {
				why, err := ask[trust.Why](cmd.Context(), c, method, trustPath(args[0]), nil)
				if err != nil {
					return err
				}
				if _, known := why.Names[why.Agent]; !known {
					c.note("No chain that this node holds shows that agent. Check the id.")
				}
				return c.print(why, func(w io.Writer) { write(w, why) })
			},
		}
	}
	return group("trust", "Choose whom trust starts at, and see what lies behind a score",
		about("add", "Pin an agent: trust it as you trust the network's anchors, in public", http.MethodPut, func(w io.Writer, why trust.Why) {
			fmt.Fprintf(w, "Pinned %s. Its reports now count here as much as your own, and you vouch for it in public.\n", fullName(why, why.Agent))
		}),
		about("remove", "Unpin an agent, or stop trusting one of the network's anchors", http.MethodDelete, func(w io.Writer, why trust.Why) {
			fmt.Fprintf(w, "Unpinned %s. Its score here is now %s.\n", fullName(why, why.Agent), scoreText(why.Shown()))
		}),
		about("why", "Show the paths and reports behind an agent's score", http.MethodGet, writeWhy),
		trustListCommand(c),
	)
}

func trustListCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the agents that trust starts at",
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := ask[trust.PreTrust](cmd.Context(), c, http.MethodGet, "/v1/node/trust", nil)
			if err != nil {
				return err
			}
			return c.print(list, func(w io.Writer) {
				fmt.Fprintln(w, "WHY\tAGENT\tNAME")
				for _, root := range list.Agents {
					fmt.Fprintf(w, "%s\t%s\t%s\n", root.Reason, root.Agent, inert(root.Name))
				}
			})
		},
	}
}
