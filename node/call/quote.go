package call

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht/fee"
	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/ledger/network"
)

const (
	// The envelope's actions that cost nothing and do no work.
	QuoteAction, DescribeAction = "quote", "describe"
	// RefundAction reaches a payment scheme, and no service.
	RefundAction = "refund"
	// PriceAboveMax is agent.json's code for a quote over the seller's or the buyer's ceiling.
	PriceAboveMax = "PRICE_ABOVE_MAX"
)

// Quotation is what a call would cost, in DexL's members.
type Quotation struct {
	Agent      identity.AgentID `json:"agent_id"`
	Capability string           `json:"capability"`
	Price      money.Amount     `json:"price_atomic"`
	PriceUSD   jsontext.Value   `json:"price_usd"`
	// Ceiling is true where the service prices each job, and no input was given for it to price.
	Ceiling bool `json:"is_ceiling"`
	// EstimateUSD is a metered DexL service's own figure. The ceiling is charged all the same.
	EstimateUSD jsontext.Value `json:"estimate_usd,omitzero"`
	// DeliverBy supposes that the call is paid now.
	DeliverBy time.Time `json:"deliverBy"`
	Breakdown struct {
		AgentUSD jsontext.Value `json:"agent_price_usd"`
		FeeUSD   jsontext.Value `json:"network_fee_usd"`
		Rule     quotedRule     `json:"fee_rule"`
	} `json:"breakdown"`
	// Payment is nil for a free call.
	Payment *quotedPayment `json:"payment"`
}

type quotedRule struct {
	Scope     string         `json:"scope"`
	Percent   jsontext.Value `json:"percent"`
	Fixed     jsontext.Value `json:"fixed_usd"`
	Min       jsontext.Value `json:"min_usd,omitzero"`
	Max       jsontext.Value `json:"max_usd,omitzero"`
	ChargedTo string         `json:"charged_to,omitempty"`
}

type quotedPayment struct {
	Protocol string `json:"protocol"`
	Network  string `json:"network,omitempty"`
	Asset    string `json:"asset,omitempty"`
	PayTo    string `json:"pay_to"`
}

// PriceList is what it takes to quote an agent. Fee and Chain may be nil.
type PriceList struct {
	Agent    identity.AgentID
	Manifest *manifest.Manifest
	PayTo    common.Address
	Fee      *fee.Fee
	Chain    *network.Chain
}

// Quote breaks down a call at the agent's own price.
func (p PriceList) Quote(capability *manifest.Capability, price money.Amount) Quotation {
	split := p.Fee.Split(p.Manifest.Dialect, price)
	q := Quotation{
		Agent: p.Agent, Capability: capability.ID, Price: split.Total, PriceUSD: USD(split.Total), Ceiling: capability.Quoted(),
		DeliverBy: time.Now().Add(capability.Timeout).UTC().Truncate(time.Millisecond),
	}
	q.Breakdown.AgentUSD, q.Breakdown.FeeUSD = USD(split.Share), USD(split.Fee)
	q.Breakdown.Rule = quotedRule{Scope: "none", Percent: jsontext.Value("0"), Fixed: USD(0)}
	if f := p.Fee; f != nil {
		q.Breakdown.Rule = quotedRule{Scope: f.Scope, Percent: jsontext.Value(f.Percent.String()), Fixed: USD(f.Fixed), Min: USD(f.Min), ChargedTo: "seller"}
		if f.Max > 0 {
			q.Breakdown.Rule.Max = USD(f.Max)
		}
		if p.Manifest.Dialect == manifest.DexL {
			q.Breakdown.Rule.ChargedTo = "buyer"
		}
	}
	if split.Total > 0 {
		q.Payment = &quotedPayment{Protocol: "x402", PayTo: p.PayTo.Hex()}
		if p.Chain != nil {
			q.Payment.Network, q.Payment.Asset = p.Chain.Network, p.Chain.Token.Hex()
		}
	}
	return q
}

// HeldTo takes one figure from a home's quote, and the rest from the signed listing.
func (p PriceList) HeldTo(capability *manifest.Capability, answer []byte) (Quotation, error) {
	var said struct {
		Result Quotation `json:"result"`
	}
	if json.Unmarshal(answer, &said) != nil || said.Result.Price > capability.Price {
		return Quotation{}, fault.New("bad_answer", "the seller's node sent a quote that its listing does not allow")
	}
	price := capability.OwnPrice()
	if capability.Quoted() {
		price = said.Result.Price
	}
	q := p.Quote(capability, price)
	if estimate, err := money.ParseUSD(string(said.Result.EstimateUSD)); err == nil && estimate <= price {
		q.EstimateUSD = USD(estimate)
	}
	q.Ceiling = false
	return q, nil
}
