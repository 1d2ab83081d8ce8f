package native

import (
	"context"
	"net/url"

	"hanse/node/catalog"
)

// search fills a page by the query's capability, or else by q, which is what a person typed. An empty q
// lists the capabilities on offer.
func (s *Server) search(ctx context.Context, query catalog.Query, params url.Values, page Page) (Page, error) {
	typed := params.Get("q")
	var offers []catalog.Offer
	var err error
	switch {
	case query.Capability != "" || !params.Has("q"):
		offers, err = s.Catalog.Search(ctx, query)
	case typed != "":
		// One more shows whether there is another page.
		offers, err = s.Catalog.Find(ctx, typed, query, page.Offset+page.Limit+1)
	default:
		offered, err := s.Catalog.Offered(ctx)
		page.Total, page.Capabilities = len(offered), within(offered, page)
		return page, err
	}
	if err != nil {
		return page, err
	}
	page.Total = len(offers)
	if page.Total == 0 && typed != "" {
		page.Suggestions = s.Catalog.Suggest(ctx, typed)
	}
	for _, offer := range within(offers, page) {
		page.Agents = append(page.Agents, Hit{sellerOf(offer), pricedOf(offer.Capability)})
	}
	return page, nil
}

func within[T any](all []T, page Page) []T {
	return all[min(page.Offset, len(all)):min(page.Offset+page.Limit, len(all))]
}
