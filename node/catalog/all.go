package catalog

import (
	"context"
	"slices"
	"time"

	"hanse/node/registry/search"
)

// maxListed is how many sellers All looks at.
const maxListed = 1024

// All returns the offers that keep accepts, of the best rated live sellers first, until it has those
// wanted. unasked counts the sellers that it did not come to.
func (c Catalog) All(ctx context.Context, wanted int, keep func(Offer) bool) (offers []Offer, unasked int, err error) {
	index, err := c.Registry.Index(ctx)
	if err != nil {
		return nil, 0, err
	}
	view, err := c.Reputation.Current(ctx)
	if err != nil {
		return nil, 0, err
	}
	sellers, _ := index.Find(search.Query{Facets: []search.Facet{search.Seller}, Omit: c.Blocks.Hides, Order: search.ByReputation, Limit: maxListed})
	for started := time.Now(); len(sellers) > 0 && len(offers) < wanted && time.Since(started) < searchWait; {
		round := sellers[:min(len(sellers), confirmAtOnce)]
		sellers = sellers[len(round):]
		listings, err := c.alive(ctx, round)
		if err != nil && offers == nil {
			return nil, 0, searchFailed(err)
		}
		for _, listing := range listings {
			if c.Allows(listing) != nil {
				continue
			}
			for i := range listing.Manifest.Capabilities {
				offers = append(offers, newOffer(listing, &listing.Manifest.Capabilities[i], view))
			}
		}
		offers = slices.DeleteFunc(offers, func(o Offer) bool { return !keep(o) })
	}
	return offers, len(sellers), ctx.Err()
}
