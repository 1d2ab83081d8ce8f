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
	return group("trust", "Choose whom trust starts at, and see what lies behind a score",
		leaf("add AGENT", "Pin an agent: trust it as you trust the network's anchors, in public", c.aboutAgent(http.MethodPut, writePinned)),
		leaf("remove AGENT", "Unpin an agent, or stop trusting one of the network's anchors", c.aboutAgent(http.MethodDelete, writeUnpinned)),
		leaf("why AGENT", "Show the paths and reports behind an agent's score", c.aboutAgent(http.MethodGet, writeWhy)),
		leaf("list", "List the agents that trust starts at", shows(c, http.MethodGet, "/v1/node/trust", nil, writePreTrust)),
	)
}

func (c *cli) aboutAgent(method string, write func(io.Writer, trust.Why)) action {
	return func(cmd *cobra.Command, args []string) error {
		why, err := ask[trust.Why](cmd.Context(), c, method, trustPath(args[0]), nil)
		if _, known := why.Names[why.Agent]; err == nil && !known {
			c.note("No chain that this node holds shows that agent. Check the id.")
		}
		return report(c, why, err, write)
	}
}

func writePinned(w io.Writer, why trust.Why) {
	fmt.Fprintf(w, "Pinned %s. Its reports now count here as much as your own, and you vouch for it in public.\n", fullName(why, why.Agent))
}

func writeUnpinned(w io.Writer, why trust.Why) {
	fmt.Fprintf(w, "Unpinned %s. Its score here is now %s.\n", fullName(why, why.Agent), scoreText(why.Shown()))
}

func writePreTrust(w io.Writer, list trust.PreTrust) {
	fmt.Fprintln(w, "WHY\tAGENT\tNAME")
	for _, root := range list.Agents {
		fmt.Fprintf(w, "%s\t%s\t%s\n", root.Reason, root.Agent, inert(root.Name))
	}
}
