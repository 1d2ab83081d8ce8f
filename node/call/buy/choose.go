package buy

import (
	"context"
	"fmt"
	"strings"
	"time"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/catalog"
)

// mostSellers bounds how many homes one call asks.
const mostSellers = 8

// mostFetched bounds how many sellers' schemas one call fetches.
const mostFetched = 32

// eachSeller tries the sellers that suit the order, best first. Unless try is done, the seller refused
// and nothing is owed, so another can be asked. buying lets the catalog put a new seller first, on trial.
func (b *Buyer) eachSeller(ctx context.Context, o call.Order, buying bool, try func(catalog.Offer) (done bool, err error)) error {
	last, _ := b.runs.Peek(o.Target)
	if buying && b.cfg.Lately != nil && time.Since(last) < catalog.KeptFor {
		// The sellers of a moment ago need no search. If none takes the call, the network may have others.
		try = onceEach(o, try)
		done, err := b.eachOffer(ctx, remembering{b.cfg.Lately}, o, buying, try)
		if done || ctx.Err() != nil {
			return err
		}
	}
	_, err := b.eachOffer(ctx, b.cfg.Catalog, o, buying, try)
	return err
}

func (b *Buyer) eachOffer(ctx context.Context, from Catalog, o call.Order, buying bool, try func(catalog.Offer) (bool, error)) (done bool, err error) {
	offers, err := offersFor(ctx, from, o, buying)
	if err != nil {
		return false, err
	}
	if buying {
		b.traffic.spread(catalog.Rivals(offers), b.cfg.Schemes)
		b.traffic.resume(o, offers)
	}
	var refusals []error
	asked, fetched := 0, 0
	for _, offer := range offers {
		if offer.Capability.Outlined() {
			fetched++
		}
		offer, err := from.Detail(ctx, offer)
		if err == nil {
			offer, err = b.priceModel(ctx, o, offer)
		}
		if err == nil {
			err = b.suits(ctx, o, offer)
		}
		if err == nil {
			done, err = b.eachServer(ctx, o, offer, try)
			if done {
				return true, err
			}
			b.cfg.Catalog.Forget(offer.Agent)
			asked++
		}
		b.cfg.Log.Debug("passed over a seller", "agent", offer.Agent, "why", err)
		refusals = append(refusals, err)
		if asked == mostSellers || fetched == mostFetched || ctx.Err() != nil {
			break
		}
	}
	return false, noSeller(refusals)
}

// offersFor takes the target as a capability first, and then as an agent.
func offersFor(ctx context.Context, from Catalog, o call.Order, buying bool) ([]catalog.Offer, error) {
	byID := strings.HasPrefix(o.Target, identity.AgentPrefix)
	if !byID && o.Capability == "" {
		offers, err := from.Search(ctx, catalog.Query{Capability: o.Target, Buying: buying})
		if len(offers) > 0 {
			return offers, notAName(ctx, from, o.Target)
		}
		if err != nil && !fault.Is(err, "bad_capability") {
			return nil, err
		}
	}
	// A capability that nobody offers must not fall to an agent whose name merely resembles it.
	listing, err := from.Resolve(ctx, o.Target)
	if !byID && (fault.Is(err, "not_found") || (err == nil && o.Target != listing.Manifest.Slug() && !strings.EqualFold(o.Target, listing.Manifest.Name))) {
		err = fault.New("not_found", "no agent offers or is named %.80q; its service or its node may be down", o.Target)
	}
	if err != nil {
		return nil, err
	}
	capability, err := call.Choose(listing.Manifest, o.Capability)
	if err != nil {
		return nil, err
	}
	offer, err := from.Rate(ctx, listing, capability)
	return []catalog.Offer{offer}, err
}

// queryOf holds the order's bounds on a seller's standing.
func queryOf(o call.Order) catalog.Query {
	return catalog.Query{MinScore: o.MinScore, MinSuccess: o.MinSuccess, MaxLatency: time.Duration(o.MaxLatencyMillis) * time.Millisecond}
}

// notAName refuses a capability that is also the name of an agent who does not sell it. Anyone can list
// a capability, and would otherwise take the calls that were meant for that agent.
func notAName(ctx context.Context, from Catalog, target string) error {
	if strings.ContainsAny(target, ".@") {
		return nil
	}
	named, err := from.Resolve(ctx, target)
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
func (b *Buyer) suits(ctx context.Context, o call.Order, offer catalog.Offer) error {
	if _, err := call.Fit(offer.Manifest, offer.Capability.ID, o.Input); err != nil {
		return err
	}
	if err := b.cfg.Uploads.Holds(offer.Capability, o.Input); err != nil {
		return err
	}
	if err := queryOf(o).CheckStanding(offer); err != nil {
		return err
	}
	// A quoted price is only a ceiling, and the 402 has the real one. An escrowed call asks for none, and pays the ceiling.
	price, quoted := offer.Capability.Price, offer.Capability.Quoted() && !o.Escrowed()
	switch {
	case price == 0:
		return nil
	case o.MaxTotal != nil && price > *o.MaxTotal:
		return errAboveMax(offer, *o.MaxTotal)
	case o.MaxPrice != nil && !quoted && price > *o.MaxPrice:
		return errAboveMax(offer, *o.MaxPrice)
	}
	if err := b.cfg.Files.HasRoom(offer.Capability); err != nil || quoted {
		return err
	}
	return b.cfg.Wallet.Book.Affords(string(call.AccountOf(ctx)), price)
}

func errAboveMax(offer catalog.Offer, most money.Amount) error {
	return fault.New("price_above_max", "%s costs %s, which is over the maximum of %s", offer.Manifest.Name, offer.Capability.Price, most)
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
