package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/work"
	"hanse/ledger"
	"hanse/node/registry"
	"hanse/node/registry/search"
	"hanse/reputation"
)

const (
	// maxCandidates is how many of the index's best matches one search may ask the DHT about.
	maxCandidates = 256
	// maxListed is how many sellers All looks at.
	maxListed     = 1024
	confirmAtOnce = 32
	// confirmWait bounds one round of asking, which a seller that is down would otherwise hold up.
	confirmWait = 3 * time.Second
	searchWait  = 4 * confirmWait
)

// Find takes what a person typed: a capability, or words. Words are matched with the names,
// descriptions and capabilities on the ledger, best first, until wanted live offers are found.
// A single plain word is a capability if some live agent sells that.
func (c Catalog) Find(ctx context.Context, typed string, q Query, wanted int) ([]Offer, error) {
	var p registry.Problems
	p.Required("the search", typed, registry.MaxQuery)
	if p.Err() != nil {
		return nil, p.Err()
	}
	if q.Capability = strings.ToLower(strings.TrimSpace(typed)); manifest.ValidKey(q.Capability) {
		if offers, err := c.Search(ctx, q); err != nil || len(offers) > 0 || strings.ContainsAny(q.Capability, ".-@") {
			return offers, err
		}
	}
	index, view, err := c.indexed(ctx)
	if err != nil {
		return nil, err
	}
	candidates := slices.DeleteFunc(index.Best(typed, []search.Facet{search.Seller}, maxCandidates), func(a *ledger.Agent) bool {
		return view.Score(a.ID).Value < q.MinScore || c.Blocks.Hides(a)
	})
	offers, _, err := c.gather(ctx, candidates, wanted, func(listings []*dht.Listing) []Offer {
		var each [][]Offer
		for _, listing := range c.widen(ctx, listings, func(*manifest.Manifest) bool { return true }) {
			each = append(each, matchingOffers(listing, typed, q, view))
		}
		return inTurn(each)
	})
	return offers, err
}

// All returns the offers that keep accepts, of the best rated live sellers first, until it has those
// wanted. unasked counts the sellers that it did not come to.
func (c Catalog) All(ctx context.Context, wanted int, keep func(Offer) bool) (offers []Offer, unasked int, err error) {
	index, view, err := c.indexed(ctx)
	if err != nil {
		return nil, 0, err
	}
	sellers, _ := index.Find(search.Query{Facets: []search.Facet{search.Seller}, Omit: c.Blocks.Hides, Order: search.ByReputation, Limit: maxListed})
	return c.gather(ctx, sellers, wanted, func(listings []*dht.Listing) (offers []Offer) {
		for _, listing := range listings {
			for i := range listing.Manifest.Capabilities {
				offers = append(offers, newOffer(listing, &listing.Manifest.Capabilities[i], view))
			}
		}
		return slices.DeleteFunc(offers, func(o Offer) bool { return !keep(o) })
	})
}

func (c Catalog) indexed(ctx context.Context) (*search.Index, *reputation.View, error) {
	index, err := c.Registry.Index(ctx)
	if err != nil {
		return nil, nil, err
	}
	view, err := c.Reputation.Current(ctx)
	return index, view, err
}

// gather asks for the agents' listings a round at a time, until offersOf has given those wanted.
func (c Catalog) gather(ctx context.Context, agents []*ledger.Agent, wanted int, offersOf func([]*dht.Listing) []Offer) (offers []Offer, unasked int, err error) {
	for started := time.Now(); len(agents) > 0 && len(offers) < wanted && time.Since(started) < searchWait; {
		round := agents[:min(len(agents), confirmAtOnce)]
		agents = agents[len(round):]
		listings, err := c.alive(ctx, round)
		if err != nil && offers == nil {
			return nil, 0, searchFailed(err)
		}
		offers = append(offers, offersOf(c.allowed(listings))...)
	}
	return offers, len(agents), ctx.Err()
}

// alive returns the public listings of those agents that have one, in order. It fails only if the network is out of reach.
func (c Catalog) alive(ctx context.Context, agents []*ledger.Agent) ([]*dht.Listing, error) {
	ctx, cancel := context.WithTimeout(ctx, confirmWait)
	defer cancel()
	listings, failures := work.Map(agents, func(agent *ledger.Agent) (*dht.Listing, error) { return c.Directory.Get(ctx, agent.ID) })
	listings = slices.DeleteFunc(listings, func(l *dht.Listing) bool { return l == nil || l.Manifest.Visibility != manifest.Public })
	if len(listings) == 0 && errors.Is(errors.Join(failures...), dht.ErrUnreachable) {
		return nil, dht.ErrUnreachable
	}
	return listings, nil
}

// matchingOffers lists the capabilities that have some of the words, those with most first. If only the
// agent itself has them, its cheapest capability stands for it.
func matchingOffers(listing *dht.Listing, words string, q Query, view *reputation.View) (offers []Offer) {
	type match struct {
		capability *manifest.Capability
		shared     int
	}
	overlap := search.Overlap(words)
	var matches []match
	for i := range listing.Manifest.Capabilities {
		capability := &listing.Manifest.Capabilities[i]
		matches = append(matches, match{capability, overlap(capability.ID + " " + capability.Description)})
	}
	slices.SortStableFunc(matches, func(a, b match) int {
		return cmp.Or(b.shared-a.shared, cmp.Compare(a.capability.Price, b.capability.Price))
	})
	for i, m := range matches {
		if m.shared == 0 && i > 0 {
			break
		}
		if offer, fits := q.offer(listing, m.capability, view); fits {
			offers = append(offers, offer)
		}
	}
	return offers
}

// inTurn takes one offer from each agent at a time, so that no large agent fills a page alone.
func inTurn(each [][]Offer) (offers []Offer) {
	for turn := 0; len(each) > 0; turn++ {
		each = slices.DeleteFunc(each, func(some []Offer) bool { return len(some) <= turn })
		for _, some := range each {
			offers = append(offers, some[turn])
		}
	}
	return offers
}

// Offered lists the capabilities that the ledger shows on offer. Not every seller need be alive.
func (c Catalog) Offered(ctx context.Context) ([]search.Offered, error) {
	index, err := c.Registry.Index(ctx)
	if err != nil {
		return nil, err
	}
	return index.Offered(), nil
}

// Suggest returns what to try after a search for typed found nothing. It does not wait for a node that is still indexing.
func (c Catalog) Suggest(ctx context.Context, typed string) []string {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	index, err := c.Registry.Index(ctx)
	if err != nil {
		return nil
	}
	return index.Suggest(typed)
}
