package manifest

import (
	"encoding/json/v2"
	"math/big"
	"regexp"
	"strings"

	"hanse/internal/money"
)

// The kinds of a Model.
const (
	Chat       = "chat"
	Embeddings = "embeddings"
)

// ModelList is a free capability that each seller of models has, so that one search finds them all.
const ModelList = "compute.models@1"

const (
	// MaxContext bounds a model's context length, in tokens.
	MaxContext = 1 << 24
	// maxTokenPrice is for a million tokens. With MaxContext, it keeps a cost within 64 bits.
	maxTokenPrice = 10_000 * money.USD
	// maxModelName leaves room in a capability's id.
	maxModelName = 100
)

// Model says that a capability takes OpenAI's requests, and is paid by the token.
type Model struct {
	Kind string `json:"kind"`
	// Context is in tokens, and zero if the seller does not know it.
	Context      int64  `json:"contextLength,omitzero"`
	Quantization string `json:"quantization,omitempty"`
	// The prices are for a million tokens.
	PriceIn     Dollars `json:"priceIn"`
	PriceCached Dollars `json:"priceCached"`
	PriceOut    Dollars `json:"priceOut"`
}

// Dollars is an amount that a manifest writes as a string of dollars.
type Dollars money.Amount

// MarshalText implements encoding.TextMarshaler.
func (d Dollars) MarshalText() ([]byte, error) { return []byte(money.Amount(d).Dollars()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Dollars) UnmarshalText(text []byte) error {
	amount, err := money.ParseUSD(string(text))
	*d = Dollars(amount)
	return err
}

// model reads a capability's "model". Older nodes ignore that member, so only its author is told of a fault.
// Such a capability's units are atomic ones: the service's link works out the cost.
func (r *reader) model(n *node, c *Capability) {
	if n == nil {
		return
	}
	var m Model
	var why string
	switch err := json.Unmarshal(n.raw, &m); {
	case err != nil:
		why = `is not like {"kind": "chat", "contextLength": 8192, "priceIn": "0.10", "priceCached": "0.02", "priceOut": "0.40"}`
	case m.Kind != Chat && m.Kind != Embeddings:
		why = `needs a "kind" of "chat" or "embeddings"`
	case m.Context < 0 || m.Context > MaxContext || len(m.Quantization) > 32:
		why = "has a context length or a quantization that is out of range"
	case money.Amount(max(m.PriceIn, m.PriceOut)) > maxTokenPrice || m.PriceCached > m.PriceIn:
		why = "has a price over " + maxTokenPrice.String() + ", or cached input that costs more than fresh"
	case c.Price > 0 && !c.Quoted():
		why = `goes with the pricing model "quote", whose maxPrice is the most that one call may cost`
	default:
		c.Model, c.UnitPrice = &m, big.NewRat(1, 1)
	}
	if why != "" && r.thorough {
		r.fault(n, "%s", why)
	}
}

// ComparedPrice is what rival offers are ranked by: the price of a call, or of a million tokens of which a quarter are output.
func (c *Capability) ComparedPrice() money.Amount {
	if c.Model == nil {
		return c.Price
	}
	return money.Amount(3*c.Model.PriceIn+c.Model.PriceOut+3) / 4
}

var (
	quantized  = regexp.MustCompile(`(?i)[-_.:]((i?q\d\w*)|(b?fp?(8|16|32))|(int[48])|awq|gptq)$`)
	notInModel = regexp.MustCompile(`[^a-z0-9]+`)
)

// ModelName is the name by which every node knows a model, whatever folder, file or tag a server has it under.
// It also returns the quantization, where the served name ends in one.
func ModelName(served string) (name, quantization string) {
	name = served[strings.LastIndexAny(served, `/\`)+1:]
	name = strings.TrimSuffix(strings.TrimSuffix(name, ".gguf"), ":latest")
	if suffix := quantized.FindString(name); suffix != "" {
		name, quantization = strings.TrimSuffix(name, suffix), suffix[1:]
	}
	name = notInModel.ReplaceAllString(strings.ToLower(name), "-")
	return strings.Trim(name[:min(len(name), maxModelName)], "-"), quantization
}

// ModelID is the capability under which a model is sold.
func ModelID(kind, model string) string {
	name, _ := ModelName(model)
	return "compute." + kind + "-" + name + "@1"
}

// ModelName undoes ModelID.
func (c *Capability) ModelName() string {
	return strings.TrimSuffix(strings.TrimPrefix(c.ID, "compute."+c.Model.Kind+"-"), "@1")
}
