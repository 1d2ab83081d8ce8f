package sell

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

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/inference"
	"hanse/node/call/link"
)

const (
	// quoteMember carries a quote through the buyer and back, so that the home stores nothing before it is paid.
	quoteMember  = "quote"
	quoteTimeout = 5 * time.Second
	quotesAtOnce = 32
)

// inform answers the quote and describe actions. Nothing that the service says reaches the caller but a price.
func (s *Seller) inform(ctx context.Context, in Incoming) (call.Reply, error) {
	r, err := s.find(in)
	if err != nil {
		return call.Reply{}, err
	}
	var result any = jsontext.Value(r.service.Split.Listed.Raw)
	if in.Request.Action == call.DescribeAction {
		err = s.probe(r)
	} else {
		result, err = s.quotation(ctx, r)
	}
	if err != nil {
		return call.Reply{}, err
	}
	id := uuid.New().String()
	answer := call.Answer{ProtocolVersion: call.ProtocolVersion, RequestID: id, TraceID: cmp.Or(in.Request.TraceID, id), Status: call.Completed}
	if answer.Result, err = json.Marshal(result); err != nil {
		return call.Reply{}, err
	}
	body, err := json.Marshal(answer)
	return call.Reply{Status: http.StatusOK, Body: body}, err
}

func (s *Seller) quotation(ctx context.Context, r request) (q call.Quotation, err error) {
	terms, m := r.service.Terms, r.service.Manifest
	prices := call.PriceList{Agent: terms.Agent, Manifest: m, PayTo: terms.Payout, Fee: terms.Fee, Chain: s.cfg.Wallet.Chain}
	if len(r.Request.Input) == 0 {
		if r.capability, err = call.Choose(m, r.Request.Capability); err != nil {
			return q, err
		}
		return prices.Quote(r.capability, r.capability.OwnPrice()), nil
	}
	if r.capability, err = call.Fit(m, r.Request.Capability, r.Request.Input); err != nil {
		return q, err
	}
	price := r.capability.OwnPrice()
	if r.quoted() {
		if price, err = s.quote(ctx, r); err != nil {
			return q, err
		}
	}
	q = prices.Quote(r.capability, price)
	q.Ceiling = false
	if r.capability.Metered() && r.service.Quotes() {
		if estimate, err := s.askService(ctx, r); err == nil && estimate <= price {
			q.EstimateUSD = call.USD(estimate)
		}
	}
	return q, nil
}

// quoted reports whether the service sets this call's price. Only agent.json does, so no fee is added to it.
func (r request) quoted() bool {
	return r.capability.Quoted() && r.capability.Price > 0 && r.service.Quotes()
}

// quote returns the service's price, if it is within both ceilings.
func (s *Seller) quote(ctx context.Context, r request) (money.Amount, error) {
	price, err := s.askService(ctx, r)
	switch name := r.service.Manifest.Name; {
	case err != nil:
		return 0, err
	case price == 0:
		return 0, fault.New("bad_quote", "%s quoted nothing, and a payment cannot be of zero", name)
	case price > r.capability.Price:
		return 0, fault.New(call.PriceAboveMax, "%s quoted %s, which is over its own maxPrice of %s", name, price, r.capability.Price)
	case !r.Request.Affords(price):
		return 0, fault.New(call.PriceAboveMax, "%s quoted %s, which is over the request's budget", name, price)
	}
	return price, nil
}

func (s *Seller) askService(ctx context.Context, r request) (money.Amount, error) {
	// Quotes have places of their own, so that asking never takes a paying caller's.
	quotes := &manifest.Capability{ID: "@quote", MaxConcurrent: quotesAtOnce}
	free, err := r.load.takePlace(ctx, quotes, briefWait)
	if err != nil {
		return 0, errBusy(r.service.Manifest, quotes)
	}
	defer free()
	ctx, cancel := context.WithTimeout(ctx, quoteTimeout)
	defer cancel()
	id := uuid.New().String()
	price, err := r.service.quoter.Quote(ctx, link.Job{
		RequestID: id, TraceID: cmp.Or(r.Request.TraceID, id), Agent: r.Agent.String(), Capability: r.capability.ID,
		PriceUSD: call.USD(r.capability.OwnPrice()), Input: r.Request.Input, Timeout: quoteTimeout,
	})
	if err == nil {
		return price, nil
	}
	s.cfg.Log.Warn("a service gave no quote", "agent", r.Agent, "error", err)
	if failure, told := errors.AsType[*link.Failure](err); told {
		return 0, fault.New("no_quote", "%s gave no quote: %s", r.service.Manifest.Name, failure.Message)
	}
	return 0, fault.New("service_down", "the service behind %s gave no quote within %s", r.service.Manifest.Name, quoteTimeout)
}

// sealQuote ties a price to one manifest, capability and input, until a Unix time.
func (s *Seller) sealQuote(r request, price money.Amount, until int64) string {
	quoted := identity.Digest("quote", r.Agent.String(), r.service.digest.String(), r.capability.ID,
		call.ContentHash("", r.Request.Input), price.Atomic(), strconv.FormatInt(until, 10))
	mac := hmac.New(sha256.New, s.cfg.Key.Seed())
	mac.Write(quoted[:])
	return fmt.Sprintf("%d.%x", until, mac.Sum(nil)[:16])
}

func (s *Seller) honours(r request, price money.Amount, seal string) bool {
	// A model's buyer chooses its own ceiling, and the reply is cut to fit.
	if model := r.capability.Model; model != nil {
		asked, err := inference.ReadRequest(model.Kind, r.Request.Input)
		return err == nil && asked.Least(r.capability) <= price && price <= r.capability.Price
	}
	digits, _, _ := strings.Cut(seal, ".")
	until, _ := strconv.ParseInt(digits, 10, 64) // What is no number has expired.
	return time.Now().Unix() <= until && r.Request.Affords(price) && hmac.Equal([]byte(seal), []byte(s.sealQuote(r, price, until)))
}
