package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"hanse/dht/manifest"
	"hanse/internal/money"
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

// modelFlags choose and price the models of an OpenAI-compatible server.
type modelFlags struct {
	sell, embeddings, in, cached, out, context, quantization []string
}

func (f *modelFlags) addTo(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.sell, "model", nil, "with --openai: sell only this `MODEL`; MODEL=NAME sells it under another name")
	flags.StringArrayVar(&f.embeddings, "embeddings", nil, "with --openai: this `MODEL` makes embeddings, although its name does not say so")
	flags.StringArrayVar(&f.in, "price-in", nil, "with --openai: the `USD` for a million input tokens; MODEL=USD gives one model its own, as with the next four")
	flags.StringArrayVar(&f.out, "price-out", nil, "with --openai: the `USD` for a million output tokens")
	flags.StringArrayVar(&f.cached, "price-cached", nil, "with --openai: the `USD` for a million cached input tokens; by default, as --price-in")
	flags.StringArrayVar(&f.context, "context-length", nil, "with --openai: the context length in `TOKENS`; by default, what the server says")
	flags.StringArrayVar(&f.quantization, "quantization", nil, "with --openai: the quantization, as a `NAME` such as Q4_K_M")
}

func (f *modelFlags) given() bool {
	return len(slices.Concat(f.sell, f.embeddings, f.in, f.cached, f.out, f.context, f.quantization)) > 0
}

func (f *modelFlags) parse() (m adopt.Models, err error) {
	m.Embeddings, m.Sell = f.embeddings, map[string]string{}
	for _, text := range f.sell {
		served, name, _ := strings.Cut(text, "=")
		m.Sell[served] = name
	}
	var failures [5]error
	m.PriceIn, failures[0] = byName("--price-in", f.in, money.ParseUSD)
	m.PriceOut, failures[1] = byName("--price-out", f.out, money.ParseUSD)
	m.PriceCached, failures[2] = byName("--price-cached", f.cached, money.ParseUSD)
	m.Context, failures[3] = byName("--context-length", f.context, func(text string) (int64, error) { return strconv.ParseInt(text, 10, 32) })
	m.Quantization, failures[4] = byName("--quantization", f.quantization, func(text string) (string, error) { return text, nil })
	return m, cmp.Or(failures[:]...)
}

// tokenPriceText words a model's prices.
func tokenPriceText(m *manifest.Model) string {
	in, out := money.Amount(m.PriceIn), money.Amount(m.PriceOut)
	if m.Kind == manifest.Embeddings {
		return fmt.Sprintf("%s a million tokens", in)
	}
	return fmt.Sprintf("%s in, %s out, a million tokens", in.Dollars(), out)
}
