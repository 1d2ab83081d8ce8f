package call

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"hanse/dht/manifest"
	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/call/files"
	"hanse/node/catalog"
)

const (
	// mostSellers bounds how many homes one call asks.
	mostSellers = 8
	// askTimeout is how long a home may take over a 402, and what a free call gets beyond its own limit.
	askTimeout = 12 * time.Second
)

// place finds a seller. It returns a delivery whose payment is on disk, or else a free call's result.
func (b *Buyer) place(ctx context.Context, o Order, a *attempt) (paid *delivery, result *Result, err error) {
	err = b.eachSeller(ctx, o, func(offer catalog.Offer) (done bool, err error) {
		a.describe(func(s *Summary) { s.Agent, s.Capability = offer.Agent, offer.Capability.ID })
		d := newDelivery(o, offer)
		if offer.Capability.Price == 0 {
			a.place()
			result, err = b.callFree(ctx, d, offer, a)
			return err == nil, err
		}
		terms, err := b.askPrice(ctx, o, d, offer)
		if err != nil {
			return false, err
		}
		if err = b.pay(ctx, o, &d, offer, terms); err == nil {
			paid = &d
		}
		return true, err
	})
	return paid, result, err
}

// Plan is what a call would do.
type Plan struct {
	Agent      identity.AgentID `json:"agent_id"`
	Name       string           `json:"name"`
	Capability string           `json:"capability"`
	Price      money.Amount     `json:"price_atomic"`
	PayTo      string           `json:"pay_to"`
	// Score is nil for an unrated agent.
	Score *float64 `json:"score"`
}

// Plan makes all of a call's checks, and stops before a payment is signed or a service is given work.
func (b *Buyer) Plan(ctx context.Context, o Order) (plan Plan, err error) {
	if err := o.check(); err != nil {
		return plan, err
	}
	err = b.eachSeller(ctx, o, func(offer catalog.Offer) (bool, error) {
		plan = Plan{Agent: offer.Agent, Name: offer.Manifest.Name, Capability: offer.Capability.ID, PayTo: offer.Payout.Hex(), Score: offer.Score}
		if offer.Capability.Price == 0 {
			return true, nil
		}
		terms, err := b.askPrice(ctx, o, newDelivery(o, offer), offer)
		if err != nil {
			return false, err
		}
		plan.Price = terms.Amount
		_, err = b.cfg.canPay(ctx, terms.Amount)
		return true, err
	})
	return plan, err
}

// eachSeller tries the sellers that suit the order, best first. Unless try is done, the seller refused
// and nothing was signed, so another can be asked.
func (b *Buyer) eachSeller(ctx context.Context, o Order, try func(catalog.Offer) (done bool, err error)) error {
	offers, err := b.offers(ctx, o)
	if err != nil {
		return err
	}
	var refusals []error
	asked := 0
	for _, offer := range offers {
		err := b.suits(ctx, o, offer)
		if err == nil {
			var done bool
			if done, err = try(offer); done {
				return err
			}
			b.catalog.Directory.Forget(offer.Agent)
			asked++
		}
		b.cfg.Log.Debug("passed over a seller", "agent", offer.Agent, "why", err)
		if refusals = append(refusals, err); asked == mostSellers || ctx.Err() != nil {
			break
		}
	}
	return noSeller(refusals)
}

// offers takes the target as a capability first, and then as an agent.
func (b *Buyer) offers(ctx context.Context, o Order) ([]catalog.Offer, error) {
	byID := strings.HasPrefix(o.Target, identity.AgentPrefix)
	if !byID && o.Capability == "" {
		offers, err := b.catalog.Search(ctx, catalog.Query{Capability: o.Target})
		if len(offers) > 0 {
			return offers, b.notAName(ctx, o.Target)
		}
		if err != nil && !fault.Is(err, "bad_capability") {
			return nil, err
		}
	}
	// A capability that nobody offers must not fall to an agent whose name merely resembles it.
	listing, err := b.catalog.Resolve(ctx, o.Target)
	if !byID && (fault.Is(err, "not_found") || (err == nil && o.Target != listing.Manifest.Slug() && !strings.EqualFold(o.Target, listing.Manifest.Name))) {
		err = fault.New("not_found", "no agent offers or is named %.80q; its service or its node may be down", o.Target)
	}
	if err != nil {
		return nil, err
	}
	capability, err := Choose(listing.Manifest, o.Capability)
	if err != nil {
		return nil, err
	}
	score, err := b.catalog.Score(ctx, listing.Agent)
	return []catalog.Offer{{Listing: listing, Capability: capability, Score: score.Shown()}}, err
}

// notAName refuses a capability that is also the name of an agent who does not sell it. Anyone can list
// a capability, and would otherwise take the calls that were meant for that agent.
func (b *Buyer) notAName(ctx context.Context, target string) error {
	if strings.ContainsAny(target, ".@") {
		return nil
	}
	named, err := b.catalog.Resolve(ctx, target)
	if fault.Is(err, "not_found") {
		return nil
	} else if err != nil {
		return err
	}
	if _, sells := named.Manifest.Capability(strings.ToLower(target)); sells && named.Manifest.Visibility == manifest.Public {
		return nil
	}
	return fault.New("ambiguous_name",
		"%.80q is both a capability and the name of %s; call that id, or one from `hanse find`", target, named.Agent)
}

// suits makes the refusals that need no word with the seller.
func (b *Buyer) suits(ctx context.Context, o Order, offer catalog.Offer) error {
	if _, err := Fit(offer.Manifest, offer.Capability.ID, o.Input); err != nil {
		return err
	}
	price := offer.Capability.Price
	switch {
	case o.MinScore > 0 && offer.Score == nil:
		return fault.New("score_below_min", "%s is unrated, and the call asks for a score of %g", offer.Manifest.Name, o.MinScore)
	case o.MinScore > 0 && *offer.Score < o.MinScore:
		return fault.New("score_below_min", "%s scores %.3f, which is under the minimum of %g", offer.Manifest.Name, *offer.Score, o.MinScore)
	case price == 0:
		return nil
	case o.MaxPrice != nil && !offer.Capability.Quoted() && price > *o.MaxPrice:
		return errAboveMax(offer, *o.MaxPrice)
	case b.cfg.Rail == nil:
		return ErrNoChain
	}
	if err := b.cfg.roomFor(offer.Capability); err != nil {
		return err
	}
	// A quoted price is only a ceiling, and the 402 has the real one.
	if offer.Capability.Quoted() {
		return nil
	}
	return b.cfg.Book.Affords(string(AccountOf(ctx)), price)
}

func errAboveMax(offer catalog.Offer, most money.Amount) error {
	return fault.New("price_above_max", "%s costs %s, which is over the maximum of %s", offer.Manifest.Name, offer.Capability.Price, most)
}

// roomFor refuses, before payment, a call whose file might not fit.
func (c Config) roomFor(capability *manifest.Capability) error {
	if !capability.Files.Declared {
		return nil
	}
	return c.Files.paid.HasRoom(capability.Files.MaxBytes)
}

// noSeller reports the best seller's refusal, preferring one that is not about the input: a seller
// whose schema does not fit was never a candidate.
func noSeller(refusals []error) error {
	best := refusals[0]
	for _, refusal := range refusals {
		if !fault.Is(refusal, "invalid_input") {
			best = refusal
			break
		}
	}
	report := *fault.From(best)
	if len(refusals) > 1 {
		report.Message = fmt.Sprintf("none of %d sellers could take the call; the best said: %s", len(refusals), report.Message)
	}
	return &report
}

// askPrice fetches a 402, and holds it to the signed listing, the order and the budget.
func (b *Buyer) askPrice(ctx context.Context, o Order, d delivery, offer catalog.Offer) (terms x402.Offer, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	reply, err := b.send(ctx, d)
	if err != nil {
		return terms, err
	}
	defer reply.Close()
	switch reply.Status {
	case http.StatusOK:
		return terms, errChanged(offer)
	case http.StatusPaymentRequired:
	default:
		return terms, reply.Refusal()
	}
	if terms, err = x402.ReadChallenge(reply.Challenge, *b.cfg.Chain); err != nil {
		return terms, fault.New("bad_challenge", "%s cannot be paid from this node: %v", offer.Manifest.Name, err)
	}
	if terms.Amount == 0 || terms.Amount > offer.Capability.Price || terms.PayTo != offer.Payout {
		return terms, errChanged(offer)
	}
	if o.MaxPrice != nil && terms.Amount > *o.MaxPrice {
		return terms, fault.New(PriceAboveMax, "%s quotes %s, which is over the maximum of %s", offer.Manifest.Name, terms.Amount, *o.MaxPrice)
	}
	return terms, b.cfg.Book.Affords(string(AccountOf(ctx)), terms.Amount)
}

func errChanged(offer catalog.Offer) error {
	changed := fault.New("bad_challenge", "%s asks for another price or wallet than its listing shows", offer.Manifest.Name)
	changed.Retryable = true
	return changed
}

func (b *Buyer) send(ctx context.Context, d delivery) (Reply, error) {
	body, err := json.Marshal(d.Request)
	if err != nil {
		return Reply{}, err
	}
	return b.homes.Execute(ctx, d.Home, d.Agent, body, d.Payment, "")
}

// callFree returns an error only if the seller did not start on the call.
func (b *Buyer) callFree(ctx context.Context, d delivery, offer catalog.Offer, a *attempt) (*Result, error) {
	in := b.intake(d, offer.Capability, a, nil)
	started := time.Now()
	asking, cancel := memory.WithTimeout(ctx, askTimeout+offer.Capability.Timeout)
	defer cancel()
	reply, err := b.send(asking, d)
	switch {
	case err != nil:
		return nil, err
	case reply.Status == http.StatusPaymentRequired:
		return nil, errChanged(offer)
	case reply.Status != http.StatusOK:
		return nil, reply.Refusal()
	}
	answer, err := in.read(reply)
	if err == nil {
		err = in.download(ctx, answer, time.Minute)
	}
	answer = in.end(answer, err)
	if ctx.Err() == nil && !errors.Is(err, files.ErrFull) {
		b.observe(d, offer.Manifest, answer, 0, time.Since(started))
	}
	if fault.Is(err, "bad_answer") && reply.Stream == nil {
		return nil, err
	}
	return &Result{ID: d.ID, Agent: d.Agent, Answer: answer}, nil
}

func (b *Buyer) observe(d delivery, m *manifest.Manifest, answer Answer, paid money.Amount, took time.Duration) {
	outcome := Outcome{ID: d.ID, Agent: d.Agent, Capability: d.Request.Capability, Public: m.Visibility == manifest.Public, Amount: paid, Took: took}
	if answer.Error != nil {
		outcome.Failure = answer.Error.Code
	}
	if b.cfg.Observe != nil {
		b.cfg.Observe(outcome)
	}
}
