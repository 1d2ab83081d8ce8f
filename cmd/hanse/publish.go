package main

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"hanse/dht/manifest"
	"hanse/node/api/native"
	"hanse/node/call/link"
	"hanse/node/publish"
)

func publishCommand(c *cli) *cobra.Command {
	var service serviceFlags
	var adopted adoptFlags
	cmd := &cobra.Command{
		Use:   "publish [FILE]",
		Short: "List a service, and return once it can be found",
		Long: "List the service that a manifest describes. It stays listed, across restarts, while it answers\n" +
			"its health check. Publishing the same name again replaces it, and keeps the keys that are not named\n" +
			"unless its host changes. A changed agent.json needs a higher version.\n" +
			"With --mcp or --a2a the manifest can be left out, and is then written from the service's own description.",
		RunE: func(cmd *cobra.Command, args []string) error {
			request, err := service.request(append(args, "")[0])
			if err == nil && request.Grant == nil {
				err = adopted.complete(cmd.Context(), c, &request)
			}
			if err != nil {
				return err
			}
			if adopted.dryRun && request.Grant != nil {
				request.Manifest = request.Grant.Manifest
			}
			if adopted.dryRun {
				_, err := io.WriteString(c.rawOutput(), request.Manifest)
				return err
			}
			published, err := ask[publish.Published](cmd.Context(), c, http.MethodPost, "/v1/node/services", request)
			noteEach(c, "Note: %s.", published.Warnings)
			return report(c, published, err, func(w io.Writer, published publish.Published) {
				fmt.Fprintf(w, "Published %s as %s, paid to %s.\n", inert(published.Name), published.Agent, published.Payout)
				if published.Secret != "" {
					fmt.Fprintf(w, "The service's secret is %s\n", inert(published.Secret))
				}
			})
		},
	}
	service.addTo(cmd)
	adopted.addTo(cmd)
	return cmd
}

// serviceFlags say how a service is reached and paid.
type serviceFlags struct {
	publish.Request
	to, headers, query, env []string
	signature, grant        string
}

func (f *serviceFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.to, "to", nil, "send each input to this `URL`, and take its reply as the result; repeat it for several backends; CAPABILITY=URL gives one capability its own")
	flags.StringArrayVar(&f.headers, "header", nil, "a `HEADER` for the service, such as 'X-API-Key: env:KEY'; it is never published or logged")
	flags.StringArrayVar(&f.query, "query", nil, "the same for a key in the query, as `NAME=VALUE`, such as 'api_key=env:KEY'")
	flags.BoolVar(&f.Fresh, "fresh", false, "keep none of the keys, checks and payout address that the service was last published with")
	flags.StringVar(&f.Health, "health", "", "a `URL` that answers GET with 2xx while the service is well")
	flags.StringVar(&f.Exec, "exec", "", "run this shell `COMMAND` here for each call, with JSON on standard input and output")
	flags.StringVar(&f.QuoteTo, "quote-to", "", "post each input to this `URL` for its price, where the pricing model is \"quote\"")
	flags.StringVar(&f.Secret, "service-secret", "", "the `SECRET` of a websocket, webhook or DexL service; by default, the node makes one")
	settings(flags, "service-secret")
	flags.StringVar(&f.Payout, "payout", "", "the `ADDRESS` that buyers pay; by default, the node's wallet")
	flags.StringVar(&f.signature, "operator-signature", "", "the `SIGNATURE` of an operator who is not the node's wallet; publish says what to sign")
	flags.StringVar(&f.grant, "grant", "", "sell for another node's agent, by the `FILE` that 'hanse replica add' printed there")
	flags.StringVar(&f.MCP, "mcp", "", "sell the tools of the MCP server that this shell `COMMAND` starts, or of the one at this URL")
	flags.StringArrayVar(&f.env, "env", nil, "pass the variable `NAME`, or NAME=VALUE, to that command, which gets little else")
	flags.StringVar(&f.A2A, "a2a", "", "sell the skills of the A2A agent whose card is at, or under, this `URL`")
	flags.StringVar(&f.OpenAI, "openai", "", "sell, by the token, the models of the OpenAI-compatible server at this `URL`")
	cmd.MarkFlagsMutuallyExclusive("to", "exec", "mcp", "a2a", "openai")
}

func (f *serviceFlags) request(file string) (request publish.Request, err error) {
	request = f.Request
	request.ToEach = map[string]string{}
	if f.grant != "" {
		if request.Grant, err = readGrant(f.grant); err != nil {
			return request, err
		}
	}
	if file != "" {
		// The node has the last word on these two rules.
		m, err := readManifest(file, manifest.Options{AllowLocalEndpoints: true, AllowAudit: true})
		if err != nil {
			return request, err
		}
		request.Manifest = string(m.Raw)
	}
	if err := f.launch(&request.Spec); err != nil {
		return request, err
	}
	for _, to := range f.to {
		if name, target, ok := strings.Cut(to, "="); ok && manifest.ValidKey(name) {
			request.ToEach[name] = target
		} else if request.To == "" {
			request.To = to
		} else {
			request.Backends = append(request.Backends, to)
		}
	}
	if err := request.OperatorSignature.UnmarshalText([]byte(f.signature)); err != nil {
		return request, fmt.Errorf("--operator-signature: %w", err)
	}
	if request.Query, err = parseEach("--query", f.query, link.ParseQuery); err != nil {
		return request, err
	}
	if request.Headers, err = parseEach("--header", f.headers, link.ParseHeader); err == nil && request.Exec != "" {
		request.Dir, err = os.Getwd()
	}
	return request, err
}

func (c *cli) unpublish(cmd *cobra.Command, args []string) error {
	return show(cmd.Context(), c, http.MethodDelete, "/v1/node/services/"+url.PathEscape(args[0]), nil, func(w io.Writer, gone native.Unpublished) { fmt.Fprintf(w, "Withdrew %s.\n", gone.Agent) })
}
