package main

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"

	"github.com/spf13/cobra"

	"hanse/dht/manifest"
	"hanse/node/api/native"
	"hanse/node/publish"
)

func init() { commands = append(commands, publishCommand, unpublishCommand) }

func publishCommand(c *cli) *cobra.Command {
	var request publish.Request
	var signature string
	cmd := &cobra.Command{
		Use:   "publish FILE",
		Short: "List a service, and return once it can be found",
		Long: "List the service that a manifest describes. It stays listed, across restarts, while it answers\n" +
			"its health check. Publishing the same name again replaces it.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			// The node has the last word on these two rules.
			m, err := readManifest(args[0], manifest.Options{AllowLocalEndpoints: true, AllowAudit: true})
			if err != nil {
				return err
			}
			request.Manifest = string(m.Raw)
			if err := request.OperatorSignature.UnmarshalText([]byte(signature)); err != nil {
				return fmt.Errorf("--operator-signature: %w", err)
			}
			if request.Exec != "" {
				if request.Dir, err = os.Getwd(); err != nil {
					return err
				}
			}
			published, err := ask[publish.Published](cmd.Context(), c, http.MethodPost, "/v1/node/services", request)
			if err != nil {
				return err
			}
			for _, warning := range published.Warnings {
				c.note("Note: %s.", warning)
			}
			return c.print(published, func(w io.Writer) {
				fmt.Fprintf(w, "Published %s as %s, paid to %s.\n", inert(published.Name), published.Agent, published.Payout)
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&request.To, "to", "", "post each input to this `URL`, and take its JSON reply as the result")
	flags.StringVar(&request.Exec, "exec", "", "run this shell `COMMAND` here for each call, with JSON on standard input and output")
	flags.StringVar(&request.Payout, "payout", "", "the `ADDRESS` that buyers pay; by default, the node's wallet")
	flags.StringVar(&signature, "operator-signature", "", "the `SIGNATURE` of an operator who is not the node's wallet; publish says what to sign")
	cmd.MarkFlagsMutuallyExclusive("to", "exec")
	return cmd
}

func unpublishCommand(c *cli) *cobra.Command {
	return &cobra.Command{
		Use:   "unpublish AGENT",
		Short: "Withdraw a service, by its agent id or name",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			gone, err := ask[native.Unpublished](cmd.Context(), c, http.MethodDelete, "/v1/node/services/"+url.PathEscape(args[0]), nil)
			if err != nil {
				return err
			}
			return c.print(gone, func(w io.Writer) { fmt.Fprintf(w, "Withdrew %s.\n", gone.Agent) })
		},
	}
}
