package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/ledger"
	"hanse/node/registry"
	"hanse/node/registry/search"
	"hanse/reputation"
)

const (
	// maxCandidates is how many of the index's best matches one search may ask the DHT about.
	maxCandidates = 256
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
	index, err := c.Registry.Index(ctx)
	if err != nil {
		return nil, err
	}
	view, err := c.Reputation.Current(ctx)
	if err != nil {
		return nil, err
	}
	candidates := slices.DeleteFunc(index.Best(typed, []search.Facet{search.Seller}, maxCandidates), func(a *ledger.Agent) bool {
		return view.Score(a.ID).Value < q.MinScore || c.Blocks.Hides(a)
	})
	var offers []Offer
	for started := time.Now(); len(candidates) > 0 && len(offers) < wanted && time.Since(started) < searchWait; {
		round := candidates[:min(len(candidates), confirmAtOnce)]
		candidates = candidates[len(round):]
		listings, err := c.alive(ctx, round)
		if err != nil && offers == nil {
			return nil, searchFailed(err)
		}
		listings = slices.DeleteFunc(listings, func(l *dht.Listing) bool { return c.Allows(l) != nil })
		var each [][]Offer
		for _, listing := range c.widen(ctx, listings, func(*manifest.Manifest) bool { return true }) {
			each = append(each, matchingOffers(listing, typed, q, view))
		}
		offers = append(offers, inTurn(each)...)
	}
	return offers, ctx.Err()
}

// alive returns the public listings of those agents that have one, in order. It fails only if the network is out of reach.
func (c Catalog) alive(ctx context.Context, agents []*ledger.Agent) ([]*dht.Listing, error) {
	ctx, cancel := context.WithTimeout(ctx, confirmWait)
	defer cancel()
	listings, failures := make([]*dht.Listing, len(agents)), make([]error, len(agents))
	var asking sync.WaitGroup
	for i, agent := range agents {
		asking.Go(func() { listings[i], failures[i] = c.Directory.Get(ctx, agent.ID) })
	}
	asking.Wait()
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
