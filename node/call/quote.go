package call

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
	"uuid"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht/fee"
	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/call/link"
)

const (
	// The envelope's actions that cost nothing and do no work.
	QuoteAction, describeAction = "quote", "describe"
	// PriceAboveMax is agent.json's code for a quote over the seller's or the buyer's ceiling.
	PriceAboveMax = "PRICE_ABOVE_MAX"

	// quoteMember carries a quote through the buyer and back, so that the home stores nothing before it is paid.
	quoteMember  = "quote"
	quoteTimeout = 5 * time.Second
	quotesAtOnce = 32
)

func (r Request) executes() bool { return r.Action == "" || r.Action == "execute" }

func (r Request) affords(price money.Amount) bool {
	return r.Budget.MaxPriceUSD == nil || float64(price)/1e6 <= *r.Budget.MaxPriceUSD
}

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

// inform answers the quote and describe actions. Nothing that the service says reaches the caller but a price.
func (s *Seller) inform(ctx context.Context, in Incoming) (Reply, error) {
	w, err := s.find(in)
	if err != nil {
		return Reply{}, err
	}
	var result any = jsontext.Value(w.service.Manifest.Raw)
	if in.Request.Action == describeAction {
		err = s.probe(w)
	} else {
		result, err = s.quotation(ctx, w)
	}
	if err != nil {
		return Reply{}, err
	}
	id := uuid.New().String()
	answer := Answer{ProtocolVersion: protocolVersion, RequestID: id, TraceID: cmp.Or(in.Request.TraceID, id), Status: Completed}
	if answer.Result, err = json.Marshal(result); err != nil {
		return Reply{}, err
	}
	body, err := json.Marshal(answer)
	return Reply{Status: http.StatusOK, Body: body}, err
}

func (s *Seller) quotation(ctx context.Context, w wanted) (q Quotation, err error) {
	terms, m := w.service.Terms, w.service.Manifest
	prices := PriceList{Agent: terms.Agent, Manifest: m, PayTo: terms.Payout, Fee: terms.Fee, Chain: s.cfg.Chain}
	if len(w.Request.Input) == 0 {
		if w.capability, err = Choose(m, w.Request.Capability); err != nil {
			return q, err
		}
		return prices.Quote(w.capability, w.capability.OwnPrice()), nil
	}
	if w.capability, err = Fit(m, w.Request.Capability, w.Request.Input); err != nil {
		return q, err
	}
	price := w.capability.OwnPrice()
	if w.quoted() {
		if price, err = s.quote(ctx, w); err != nil {
			return q, err
		}
	}
	q = prices.Quote(w.capability, price)
	q.Ceiling = false
	if w.capability.Metered() && w.service.Quotes() {
		if estimate, err := s.askService(ctx, w); err == nil && estimate <= price {
			q.EstimateUSD = USD(estimate)
		}
	}
	return q, nil
}

// quoted reports whether the service sets this call's price. Only agent.json does, so no fee is added to it.
func (w wanted) quoted() bool {
	return w.capability.Quoted() && w.capability.Price > 0 && w.service.Quotes()
}

// quote returns the service's price, if it is within both ceilings.
func (s *Seller) quote(ctx context.Context, w wanted) (money.Amount, error) {
	price, err := s.askService(ctx, w)
	switch name := w.service.Manifest.Name; {
	case err != nil:
		return 0, err
	case price == 0:
		return 0, fault.New("bad_quote", "%s quoted nothing, and a payment cannot be of zero", name)
	case price > w.capability.Price:
		return 0, fault.New(PriceAboveMax, "%s quoted %s, which is over its own maxPrice of %s", name, price, w.capability.Price)
	case !w.Request.affords(price):
		return 0, fault.New(PriceAboveMax, "%s quoted %s, which is over the request's budget", name, price)
	}
	return price, nil
}

func (s *Seller) askService(ctx context.Context, w wanted) (money.Amount, error) {
	// Quotes have places of their own, so that asking never takes a paying caller's.
	leave, err := w.load.admit(&manifest.Manifest{Name: w.service.Manifest.Name}, &manifest.Capability{ID: "@quote", MaxConcurrent: quotesAtOnce})
	if err != nil {
		return 0, err
	}
	defer leave()
	ctx, cancel := context.WithTimeout(ctx, quoteTimeout)
	defer cancel()
	id := uuid.New().String()
	price, err := w.service.quoter.Quote(ctx, link.Job{
		RequestID: id, TraceID: cmp.Or(w.Request.TraceID, id), Agent: w.Agent.String(), Capability: w.capability.ID,
		PriceUSD: USD(w.capability.OwnPrice()), Input: w.Request.Input, Timeout: quoteTimeout,
	})
	if err == nil {
		return price, nil
	}
	s.cfg.Log.Warn("a service gave no quote", "agent", w.Agent, "error", err)
	if failure, told := errors.AsType[*link.Failure](err); told {
		return 0, fault.New("no_quote", "%s gave no quote: %s", w.service.Manifest.Name, failure.Message)
	}
	return 0, fault.New("service_down", "the service behind %s gave no quote within %s", w.service.Manifest.Name, quoteTimeout)
}

// sealQuote ties a price to one manifest, capability and input, until a Unix time.
func (s *Seller) sealQuote(w wanted, price money.Amount, until int64) string {
	quoted := digest("quote", w.Agent.String(), w.service.digest.String(), w.capability.ID,
		contentHash("", w.Request.Input), price.Atomic(), strconv.FormatInt(until, 10))
	mac := hmac.New(sha256.New, s.cfg.Key.Seed())
	mac.Write(quoted[:])
	return fmt.Sprintf("%d.%x", until, mac.Sum(nil)[:16])
}

func (s *Seller) honours(w wanted, price money.Amount, seal string) bool {
	digits, _, _ := strings.Cut(seal, ".")
	until, _ := strconv.ParseInt(digits, 10, 64) // What is no number has expired.
	return time.Now().Unix() <= until && w.Request.affords(price) && hmac.Equal([]byte(seal), []byte(s.sealQuote(w, price, until)))
}
