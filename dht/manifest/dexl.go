package manifest

import (
	"math/big"
	"slices"
	"strings"
	"time"
	"unicode"

	"hanse/internal/money"
	"hanse/ledger/network"
)

const (
	dexlMaxPrice      = 10 * money.USD
	dexlTimeout       = 30 * time.Second
	dexlMaxConcurrent = 64
	maxRatePerMinute  = 1_000_000_000
)

var (
	dexlMembers = []string{
		"protocol_version", "manifest_version", "name", "description", "version", "service_type", "capabilities",
		"endpoint", "pricing", "payment_methods", "networks", "input_schema", "output_schema", "limits", "visibility", "probe",
	}
	dexlLimits   = []string{"rate_limit_rpm", "timeout_ms", "max_input_bytes", "max_output_bytes"}
	serviceTypes = []string{"agent", "model", "tool", "workflow", "api", "data", "compute", "service"}
)

func (r *reader) dexl(root *node, m *Manifest) {
	top := r.object(root, dexlMembers...)
	top.foreign([]string{"operator", "sla"}, "it belongs to an agent.json and this is a DexL manifest, so remove it")
	top.foreign([]string{"input", "output"}, `add "_schema" to its name`)
	top.foreign(dexlLimits, `move it into "limits"`)
	r.choice(top.optional("protocol_version"), "1")
	r.version(top.optional("manifest_version"))
	name := top.required("name", `"Word Statistics Agent"`)
	if m.Name = r.prose(name, 3, 80); strings.ContainsFunc(m.Name, unicode.IsControl) {
		r.fault(name, "has a line break or another control character; remove it")
	}
	m.Description = r.prose(top.required("description", `"What the agent does."`), 10, 600)
	m.Version = r.version(top.required("version", `"1.0.0"`))
	m.ServiceType = r.choice(top.required("service_type", `"tool"`), serviceTypes...)
	m.Endpoint = Endpoint{Envelope, r.endpointURL(top.required("endpoint", `"https://agent.example.com"`))}
	if visibility := r.choice(top.optional("visibility"), string(Public), string(Unlisted), string(Private)); visibility != "" {
		m.Visibility = Visibility(visibility)
	}
	for _, n := range r.items(top.optional("payment_methods")) {
		r.choice(n, "x402")
	}
	for _, n := range r.items(top.optional("networks")) {
		chain, err := network.Preset(r.choice(n, "base", "base-sepolia"))
		if err == nil && !slices.Contains(m.Networks, chain.Network) {
			m.Networks = append(m.Networks, chain.Network)
		}
	}
	limits := r.object(top.optional("limits"), dexlLimits...)
	m.Limits.RatePerMinute = int(r.integer(limits.optional("rate_limit_rpm"), 0, maxRatePerMinute, 0))
	m.Limits.MaxInputBytes = int(r.integer(limits.optional("max_input_bytes"), 1, MaxInputBytes, DefaultInputBytes))
	timeout := r.integer(limits.optional("timeout_ms"), 1, maxTimeout.Milliseconds(), dexlTimeout.Milliseconds())

	// DexL states its terms once, for all of an agent's capabilities.
	output := top.optional("output_schema")
	c := Capability{
		Description:    m.Description,
		Input:          r.schema(top.optional("input_schema")),
		Output:         r.schema(output),
		Files:          r.files(output, limits.optional("max_output_bytes")),
		Timeout:        time.Duration(timeout) * time.Millisecond,
		MaxConcurrent:  dexlMaxConcurrent,
		MaxUploadBytes: MaxUploadBytes,
	}
	r.probe(top.added("probe", 0), &c)
	c.PriceModel, c.Price, c.UnitPrice = r.dexlPricing(top.required("pricing", `{"model": "per_call", "max_price_usd": 0.01}`))
	for _, n := range r.capabilityList(top.required("capabilities", `["text.statistics"]`)) {
		c.ID = r.dexlCapability(n, m)
		m.Capabilities = append(m.Capabilities, c)
	}
}

func (r *reader) dexlCapability(n *node, m *Manifest) string {
	id, ok := r.string(n)
	switch {
	case !ok:
	case !ValidKey(id) || strings.Contains(id, "@"):
		r.fault(n, `%q is not a capability; write at most %d lower-case letters, digits, hyphens and dots, such as "text.statistics"`,
			clip(id), maxKeyBytes)
	default:
		r.claim(n, id, m)
	}
	return id
}

func (r *reader) dexlPricing(n *node) (_ string, _ money.Amount, unitPrice *big.Rat) {
	o := r.object(n, "model", "price_usd", "currency", "max_price_usd")
	model := r.choice(o.required("model", `"per_call"`), "per_call", "per_token", "per_unit")
	r.choice(o.optional("currency"), "USD")
	priceNode, ceilingNode := o.optional("price_usd"), o.required("max_price_usd", "0.01, the most that a call is charged")
	price, ceiling := r.atomicUnits(priceNode), r.atomicUnits(ceilingNode)
	if ceiling == nil {
		return model, 0, nil
	}
	if price != nil && price.Cmp(ceiling) > 0 {
		r.fault(priceNode, "is above max_price_usd, which is the most that a call is charged; lower it or raise the ceiling")
	}
	switch {
	case ceiling.Cmp(new(big.Rat).SetInt(dexlMaxPrice.Big())) > 0:
		r.fault(ceilingNode, "is over DexL's limit of %s; lower it", dexlMaxPrice)
	case !ceiling.IsInt():
		r.fault(ceilingNode, "%s has more than six decimals, which USDC cannot hold; round it", clip(string(ceilingNode.raw)))
	}
	if model != "per_call" {
		unitPrice = price
	}
	return model, money.Amount(ceiling.Num().Uint64()), unitPrice
}

// atomicUnits reads dollars as a count of the smallest unit, which may have a fraction.
func (r *reader) atomicUnits(n *node) *big.Rat {
	dollars := r.number(n)
	if dollars == nil {
		return nil
	}
	if dollars.Sign() < 0 {
		r.fault(n, "is negative; write 0 for a free service")
		return nil
	}
	return dollars.Mul(dollars, new(big.Rat).SetInt(money.USD.Big()))
}
