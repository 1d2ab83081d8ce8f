package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/node/call/inference"
	"hanse/node/call/link"
	"hanse/node/publish/generate"
)

const (
	// mostModels fit one listing, beside manifest.ModelList.
	mostModels = 31
	// assumedContext sizes the price of the dearest call, where nobody gives a context length.
	assumedContext = 1 << 17
	// embeddingBatch is how many full inputs the dearest call for embeddings holds.
	embeddingBatch = 2048
)

// Models says how to sell the models of an OpenAI-compatible server. Each map is keyed by a model's name, and
// its empty key stands for all the others.
type Models struct {
	// Sell gives the name to sell a served model under, or an empty one for its own. With none, all are sold.
	Sell map[string]string `json:"sell,omitempty"`
	// Embeddings names the embedding models whose names do not show it.
	Embeddings []string `json:"embeddings,omitempty"`
	// The prices are for a million tokens. Cached input costs as fresh input does, unless it has a price.
	PriceIn      map[string]money.Amount `json:"price_in_atomic,omitempty"`
	PriceCached  map[string]money.Amount `json:"price_cached_atomic,omitempty"`
	PriceOut     map[string]money.Amount `json:"price_out_atomic,omitempty"`
	Context      map[string]int64        `json:"context_length,omitempty"`
	Quantization map[string]string       `json:"quantization,omitempty"`
}

var embeddingName = regexp.MustCompile(`embed|minilm|mpnet|(^|-)(bge|gte|e5)-`)

// names is what a seller may call one model: the server's name for it, and the one it is sold under.
type names []string

func (n names) match(given string) bool {
	plain, _ := manifest.ModelName(given)
	return slices.Contains(n, given) || plain != "" && slices.Contains(n, plain)
}

// settingFor finds the value that is given for a model, or else for all.
func settingFor[V any](model names, values map[string]V, used map[string]bool) (V, bool) {
	for given, value := range values {
		if model.match(given) {
			used[given] = true
			return value, true
		}
	}
	value, ok := values[""]
	return value, ok
}

// describeModels names the agent after the server's first model, unless the request or an earlier manifest names it.
func describeModels(ctx context.Context, operator common.Address, request Request, earlier *manifest.Manifest) (Draft, error) {
	served, err := link.ServedModels(ctx, request.Spec)
	if err != nil {
		return Draft{}, fault.New("service_down", "the server does not answer: %v", err)
	}
	if len(served) == 0 {
		return Draft{}, fault.New("invalid_manifest", "the server lists no models")
	}
	name, _ := manifest.ModelName(served[0].ID)
	if earlier != nil {
		name = earlier.Name
	}
	agent := &generate.Agent{Name: manifest.ValidName(cmp.Or(request.Name, name)), Operator: operator, Description: "Runs language models, and charges by the token."}
	draft, err := request.Models.draft(agent, served)
	if err != nil {
		return draft, fault.New("invalid_manifest", "%v", err)
	}
	return draft, nil
}

func (r Models) draft(agent *generate.Agent, served []link.ServedModel) (draft Draft, err error) {
	var has []string
	used := map[string]bool{"": true}
	for _, model := range served {
		has = append(has, model.ID)
		capability, err := r.capability(model, used)
		switch {
		case errors.Is(err, errNotChosen):
			continue
		case err != nil:
			return draft, fmt.Errorf("%.80s %w", model.ID, err)
		case len(agent.Capabilities) == mostModels:
			err = fmt.Errorf("one agent sells at most %d models; publish it under another --name", mostModels)
		default:
			_, err = agent.Add(capability)
		}
		if err != nil {
			draft.Skipped = append(draft.Skipped, fmt.Sprintf("%.80s: %v", model.ID, err))
		}
	}
	for _, given := range r.named() {
		if !used[given] {
			return draft, fmt.Errorf("%.80q is not among the models for sale; the server has %.80q", given, has)
		}
	}
	anything := generate.Verbatim(`{"type": "object"}`)
	_, err = agent.Add(generate.Capability{ID: manifest.ModelList, Description: "Lists the models for sale.", Input: anything, Output: anything, Safe: true})
	draft.Manifest = string(agent.Write())
	return draft, err
}

func (r Models) named() []string {
	return slices.Concat(r.Embeddings, keys(r.Sell), keys(r.PriceIn), keys(r.PriceCached), keys(r.PriceOut), keys(r.Context), keys(r.Quantization))
}

func keys[V any](m map[string]V) []string { return slices.Collect(maps.Keys(m)) }

var errNotChosen = errors.New("the seller did not choose it")

func (r Models) capability(served link.ServedModel, used map[string]bool) (c generate.Capability, err error) {
	name, quantization := manifest.ModelName(served.ID)
	known := names{served.ID, name}
	soldAs, chosen := settingFor(known, r.Sell, used)
	if len(r.Sell) > 0 && !chosen {
		return c, errNotChosen
	}
	if soldAs != "" {
		name, _ = manifest.ModelName(soldAs)
		known = append(known, name)
	}
	m := &manifest.Model{Kind: manifest.Chat}
	at := slices.IndexFunc(r.Embeddings, known.match)
	if at >= 0 {
		used[r.Embeddings[at]] = true
	}
	if at >= 0 || embeddingName.MatchString(name) {
		m.Kind = manifest.Embeddings
	}
	length, _ := settingFor(known, r.Context, used)
	m.Context = min(cmp.Or(length, served.MaxModelLen, served.ContextLength, served.Meta.Context, served.Meta.Trained), manifest.MaxContext)
	stated, _ := settingFor(known, r.Quantization, used)
	m.Quantization = cmp.Or(stated, quantization)
	if err := r.price(m, known, used); err != nil {
		return c, err
	}
	c = generate.Capability{
		ID: manifest.ModelID(m.Kind, name), Tool: served.ID, Model: m, Price: dearestCall(m),
		Description: "Chat completions of the model " + name + ", in OpenAI's form.",
		Input:       generate.Verbatim(`{"type": "object", "required": ["messages"], "properties": {"messages": {"type": "array"}}}`),
		// Any output, because a reply may be a stream.
		Output: generate.Verbatim(`{}`),
	}
	if m.Kind == manifest.Embeddings {
		c.Description = "Embeddings by the model " + name + ", in OpenAI's form."
		c.Input, c.Output = generate.Verbatim(`{"type": "object", "required": ["input"]}`), generate.Verbatim(`{"type": "object"}`)
	}
	return c, nil
}

func (r Models) price(m *manifest.Model, known names, used map[string]bool) error {
	in, hasIn := settingFor(known, r.PriceIn, used)
	out, hasOut := settingFor(known, r.PriceOut, used)
	cached, hasCached := settingFor(known, r.PriceCached, used)
	if !hasIn || !hasOut && m.Kind == manifest.Chat {
		return errors.New("needs --price-in and --price-out, in USD for a million tokens")
	}
	if !hasCached {
		cached = in
	}
	if m.Kind == manifest.Embeddings {
		out = 0
	}
	m.PriceIn, m.PriceCached, m.PriceOut = manifest.Dollars(in), manifest.Dollars(min(cached, in)), manifest.Dollars(out)
	return nil
}

// dearestCall fills the context with input, and again with output.
func dearestCall(m *manifest.Model) money.Amount {
	length := cmp.Or(m.Context, assumedContext)
	if m.Kind == manifest.Embeddings {
		return inference.Usage{Prompt: min(length*embeddingBatch, manifest.MaxContext)}.Cost(m)
	}
	return inference.Usage{Prompt: length, Completion: length}.Cost(m)
}
