package main

import (
	"fmt"
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"hanse/node/console"
)

func (c *cli) showConsoleLink(cmd *cobra.Command, _ []string) error {
	link, err := ask[console.Link](cmd.Context(), c, http.MethodPost, "/v1/node/console/links", nil)
	if err != nil {
		return err
	}
	c.note("Open this link within %.0f minutes. It works once, and whoever opens it can spend from this node's wallet.", console.LinkLife.Minutes())
	return c.print(link, func(w io.Writer) {
		fmt.Fprintln(w, link.URL)
		if link.PublicURL != "" {
			fmt.Fprintln(w, link.PublicURL)
		}
	})
}
