package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"hanse/dht/manifest"
	"hanse/internal/money"
	"hanse/node/publish/adopt"
)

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
