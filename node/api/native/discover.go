package native

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"hanse/internal/money"
	"hanse/node/api"
	"hanse/node/call/outside"
	"hanse/node/catalog"
	"hanse/node/registry/search"
	"hanse/node/tokens"
	"hanse/reputation"
)

const defaultPage, largestPage = 20, 100

// Hit is one result of a search.
type Hit struct {
	Seller
	Priced
}

// Page is some of a search's results, best first.
type Page struct {
	Agents []Hit `json:"agents"`
	Total  int   `json:"total"`
	Limit  int   `json:"limit"`
	Offset int   `json:"offset"`
	// Suggestions are what to try when nothing was found.
	Suggestions []string `json:"suggestions,omitempty"`
	// Outside holds unrated results from the operator's catalogues, and OutsideErrors says which of those failed.
	Outside       []outside.Hit `json:"outside,omitempty"`
	OutsideErrors []string      `json:"outside_errors,omitempty"`
	// Capabilities takes the place of Agents when nothing was asked for.
	Capabilities []search.Offered `json:"capabilities,omitempty"`
}

// discover searches by the capability, or else by q, which is what a person typed. An empty q lists the capabilities on offer.
func (s *Server) discover(r *http.Request) (any, error) {
	ctx, p := r.Context(), paramsOf(r)
	query, typed := readQuery(p), p.Get("q")
	page := Page{Limit: min(p.count("limit", defaultPage), largestPage), Offset: p.count("offset", 0)}
	var offers []catalog.Offer
	var err error
	switch {
	case p.err != nil:
		return nil, p.err
	case query.Capability != "" || !p.Has("q"):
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
		return nil, err
	}
	page.Total = len(offers)
	if page.Total == 0 && typed != "" {
		page.Suggestions = s.Catalog.Suggest(ctx, typed)
	}
	for _, offer := range within(offers, page) {
		page.Agents = append(page.Agents, Hit{sellerOf(offer), pricedOf(offer.Capability)})
	}
	s.addOutside(r, &page, query)
	return page, nil
}

func readQuery(p *params) catalog.Query {
	query := catalog.Query{Capability: p.Get("capability")}
	if text := cmp.Or(p.Get("max_price_usd"), p.Get("max_price")); text != "" {
		ceiling, err := money.ParseUSD(text)
		p.check(err, "max_price_usd: %.200s", err)
		query.MaxPrice = &ceiling
	}
	var err error
	query.MinScore, err = reputation.ParseScore(cmp.Or(p.Get("min_score"), "0"))
	p.check(err, "min_score: %v", err)
	query.MinSuccess, err = reputation.ParseShare(cmp.Or(p.Get("min_success"), "0"))
	p.check(err, "min_success: %v", err)
	query.MaxLatency = time.Duration(p.count("max_latency_ms", 0)) * time.Millisecond
	return query
}

func within[T any](all []T, page Page) []T {
	return all[min(page.Offset, len(all)):min(page.Offset+page.Limit, len(all))]
}

// addOutside puts what the operator's catalogues have on a search's first page, for a caller that could pay it.
func (s *Server) addOutside(r *http.Request, page *Page, query catalog.Query) {
	words := r.URL.Query().Get("q")
	unratedWillDo := query.MinScore == 0 && query.MinSuccess == 0 && query.MaxLatency == 0
	if len(s.Catalogues.URLs) == 0 || words == "" || page.Offset > 0 || !unratedWillDo || !s.mayCallURLs(r) {
		return
	}
	page.Outside, page.OutsideErrors = s.Catalogues.Search(r.Context(), words, page.Limit)
	page.Outside = slices.DeleteFunc(page.Outside, func(hit outside.Hit) bool { return query.MaxPrice != nil && hit.Price > *query.MaxPrice })
}

func (s *Server) mayCallURLs(r *http.Request) bool {
	if !strings.HasPrefix(api.Bearer(r), tokens.Prefix) {
		return s.Gate.IsOperator(r)
	}
	account, err := s.Tokens.Authenticate(api.Bearer(r))
	return err == nil && tokens.MayCallURLs(s.Store, account) == nil
}
