package catalog

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/reputation"
)

// Offer is one capability of one listed agent.
type Offer struct {
	*dht.Listing
	Capability *manifest.Capability
	// Score is nil for an unrated agent.
	Score       *float64
	Performance reputation.Performance
	// Remembered is the listed manifest, if the offer may come from an earlier search.
	Remembered []byte
	rank       reputation.Rank
}

func newOffer(listing *dht.Listing, capability *manifest.Capability, view *reputation.View) Offer {
	return Offer{Listing: listing, Capability: capability, Score: view.Score(listing.Agent).Shown(), Performance: view.Performance(listing.Agent)}
}

// Rate makes an Offer of a capability that was chosen without a search.
func (c Catalog) Rate(ctx context.Context, listing *dht.Listing, capability *manifest.Capability) (Offer, error) {
	view, err := c.Reputation.Current(ctx)
	if err != nil {
		return Offer{}, err
	}
	return newOffer(listing, capability, view), nil
}

// Query selects offers.
type Query struct {
	Capability string
	// MaxPrice is nil for any price.
	MaxPrice *money.Amount
	// Each of these three, if it is above zero, also leaves out the sellers whose figure is unknown.
	MinScore, MinSuccess float64
	MaxLatency           time.Duration
	// Keep, if set, leaves out the offers that it does not accept.
	Keep func(Offer) bool
	// Buying says that the first offer will be called, so that it may be one on trial.
	Buying bool
}

// offer rates a capability, and says whether it is within the query's bounds.
func (q Query) offer(listing *dht.Listing, capability *manifest.Capability, view *reputation.View) (Offer, bool) {
	offer := newOffer(listing, capability, view)
	affordable := q.MaxPrice == nil || lowestPrice(capability) <= *q.MaxPrice
	return offer, affordable && q.CheckStanding(offer) == nil && (q.Keep == nil || q.Keep(offer))
}

// lowestPrice is the least that a call may cost. A quoted or metered capability lists only its ceiling.
func lowestPrice(c *manifest.Capability) money.Amount {
	switch {
	case c.Quoted():
		return min(c.Price, 1)
	case c.Metered():
		return c.Charge(1)
	}
	return c.Price
}

// CheckStanding says why a seller falls short of the query's score, success or latency.
func (q Query) CheckStanding(o Offer) error {
	name, p := o.Manifest.Name, o.Performance
	switch {
	case q.MinScore > 0 && o.Score == nil:
		return fault.New("score_below_min", "%s is unrated, and the call asks for a score of %g", name, q.MinScore)
	case q.MinScore > 0 && *o.Score < q.MinScore:
		return fault.New("score_below_min", "%s scores %.3f, which is under the minimum of %g", name, *o.Score, q.MinScore)
	case q.MinSuccess > 0 && (p.Success == nil || *p.Success < q.MinSuccess):
		return fault.New("success_below_min", "%s is not known to succeed in %.4g%% of its calls: %s", name, 100*q.MinSuccess, p.Summary())
	case q.MaxLatency > 0 && (p.LatencyMillis == nil || *p.LatencyMillis > q.MaxLatency.Milliseconds()):
		return fault.New("latency_above_max", "%s is not known to answer within %s: %s", name, q.MaxLatency, p.Summary())
	}
	return nil
}

// sortOffers orders rival offers by rank, and then by price.
func sortOffers(offers []Offer, view *reputation.View) {
	for i, rank := range view.Ranks(terms(offers)) {
		offers[i].rank = rank
	}
	// The id breaks ties, so that pages do not overlap.
	slices.SortFunc(offers, func(a, b Offer) int {
		return cmp.Or(cmp.Compare(b.rank, a.rank), cmp.Compare(a.Capability.ComparedPrice(), b.Capability.ComparedPrice()), bytes.Compare(a.Agent[:], b.Agent[:]))
	})
}

func terms(offers []Offer) []reputation.Offer {
	all := make([]reputation.Offer, len(offers))
	for i, o := range offers {
		all[i] = reputation.Offer{Agent: o.Agent, Price: o.Capability.ComparedPrice(), Ceiling: o.Capability.Quoted() || o.Capability.Metered()}
	}
	return all
}

// Rivals returns the first offer and those after it whose rank is within a fifth of its own, which may
// share calls with it. A score alone would let in a seller with one lucky call. An offer on trial has none.
func Rivals(offers []Offer) []Offer {
	count := min(len(offers), 1)
	for ; count < len(offers); count++ {
		rank, best := int(offers[count].rank), int(offers[0].rank)
		if rank > best || 5*rank < 4*best {
			break
		}
	}
	return offers[:count]
}
