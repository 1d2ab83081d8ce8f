package main

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"hanse/dht/manifest"
	"hanse/node/call/link"
	"hanse/node/publish"
	"hanse/node/publish/adopt"
)

// launch completes the spec of an MCP server. A variable that is not set here is read by the node.
func (f *serviceFlags) launch(spec *link.Spec) (err error) {
	if spec.MCP == "" {
		if len(f.env) > 0 {
			return errors.New("--env goes with --mcp")
		}
		return nil
	}
	for _, text := range f.env {
		name, value, given := strings.Cut(text, "=")
		variable := link.Header{Name: name, Value: value}
		if !given {
			if variable.Value = os.Getenv(name); variable.Value == "" {
				variable.Env = name
			}
		}
		spec.Env = append(spec.Env, variable)
	}
	spec.Launch = rand.Text()
	spec.Dir, err = os.Getwd()
	return err
}

// adoptFlags shape the manifest that is written for an MCP server or an A2A agent.
type adoptFlags struct {
	adopt.Request
	prices, ids []string
	models      modelFlags
	dryRun      bool
}

func (f *adoptFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.Name, "name", "", "without FILE: the agent's `NAME`; by default, the service's own")
	flags.StringArrayVar(&f.prices, "price", nil, "without FILE: the price of a call in `USD`, 0.01 by default; TOOL=USD gives one tool or skill its own")
	flags.StringSliceVar(&f.Only, "only", nil, "without FILE: sell only this `TOOL` or skill; may be repeated")
	flags.StringSliceVar(&f.Include, "include", nil, "without FILE: also sell this `TOOL`, although it writes; may be repeated")
	flags.BoolVar(&f.Writes, "allow-writes", false, "without FILE: also sell all tools that write")
	flags.StringArrayVar(&f.ids, "id", nil, "without FILE: sell a tool or skill under a shared capability, as `TOOL=ID`")
	f.models.addTo(flags)
	flags.BoolVar(&f.dryRun, "dry-run", false, "without FILE: print the manifest, to edit and publish as FILE, and list nothing")
}

// complete gives a request without a manifest the one that the node writes.
func (f *adoptFlags) complete(ctx context.Context, c *cli, request *publish.Request) error {
	adopted := request.MCP != "" || request.A2A != "" || request.OpenAI != ""
	switch {
	case f.models.given() && (request.OpenAI == "" || request.Manifest != ""):
		return errors.New("the flags for models and their prices are for --openai without a FILE")
	case request.OpenAI != "" && (f.prices != nil || f.Only != nil || f.Include != nil || f.Writes || f.ids != nil):
		return errors.New("with --openai, choose models with --model, and price them with --price-in and --price-out")
	case request.Manifest == "" && !adopted:
		return errors.New("name a manifest FILE, which `hanse init` writes, or give --mcp, --a2a or --openai")
	case request.Manifest != "" && (f.Name != "" || f.prices != nil || f.Only != nil || f.Include != nil || f.Writes || f.ids != nil || f.dryRun):
		return errors.New("--name, --price, --only, --include, --allow-writes, --id and --dry-run are for --mcp or --a2a without a FILE")
	case !adopted:
		return nil
	}
	var err error
	if f.IDs, err = parseIDs(f.ids); err != nil {
		return err
	}
	if f.Models, err = f.models.parse(); err != nil {
		return err
	}
	if f.Prices, err = byName("--price", f.prices, parseDollars); err != nil {
		return err
	}
	if price, given := f.Prices[""]; given {
		f.Price = &price
		delete(f.Prices, "")
	}
	f.Spec, f.Fresh = request.Spec, request.Fresh
	draft, err := ask[adopt.Draft](ctx, c, http.MethodPost, "/v1/node/drafts", f.Request)
	if request.Manifest != "" {
		// That was to wait for a slow server's start. Publishing reports what is wrong with it.
		return nil
	}
	if err != nil {
		return err
	}
	request.Manifest, request.Generated = draft.Manifest, true
	m, err := manifest.Parse([]byte(draft.Manifest))
	if err != nil {
		return err
	}
	for _, capability := range m.Capabilities {
		price := priceText(capability.Price)
		if capability.Model != nil {
			price = tokenPriceText(capability.Model)
		}
		c.note("For anyone, at %s: %s", price, capability.ID)
	}
	if request.A2A != "" && (f.Only != nil || len(f.Prices) > 0) {
		c.note("Note: A2A does not bind an agent to the skill that is named, so a buyer of one skill may get any.")
	}
	noteEach(c, "Left out %s", draft.Skipped)
	return nil
}
