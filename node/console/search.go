package console

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"hanse/internal/fault"
	"hanse/node/api/native"
)

// A search with limits and no words shows this many sellers of each capability, and asks for this many capabilities at once.
const sellersOfEach, searchesAtOnce = 5, 8

type searchPage struct {
	Query, MaxPrice, MinScore, MinSuccess string
	native.Page
	// Problem is why the search failed, and Next the following page.
	Problem, Next string
}

// Limited is true if any limit is set.
func (p searchPage) Limited() bool { return p.MaxPrice+p.MinScore+p.MinSuccess != "" }

func (c *Console) search(r *http.Request) (page, error) {
	asked := r.URL.Query()
	typed := func(name string) string { return strings.TrimSpace(asked.Get(name)) }
	p := searchPage{Query: typed("q"), MaxPrice: typed("max_price"), MinScore: typed("min_score"), MinSuccess: typed("min_success")}
	if err := c.find(r.Context(), &p, asked.Get("offset")); err != nil {
		p.Problem = fault.From(err).Message
	}
	if next := p.Offset + pageSize; next < p.Total {
		asked.Set("offset", strconv.Itoa(next))
		p.Next = root + "search?" + asked.Encode()
	}
	return page{Template: "search", Title: "Search", Section: "search", Data: p}, nil
}

func (c *Console) find(ctx context.Context, p *searchPage, offset string) error {
	ceiling, err := dollars("the highest price", p.MaxPrice)
	if err != nil {
		return err
	}
	limits := url.Values{"min_score": {p.MinScore}}
	if p.MinSuccess != "" {
		limits.Set("min_success", strings.TrimRight(p.MinSuccess, " %")+"%")
	}
	if ceiling != nil {
		limits.Set("max_price_usd", ceiling.Dollars())
	}
	discover := func(query url.Values) (native.Page, error) {
		maps.Copy(query, limits)
		return get[native.Page](ctx, c, "/v1/network/discover?"+query.Encode())
	}
	p.Page, err = discover(url.Values{"q": {p.Query}, "offset": {offset}, "limit": {strconv.Itoa(pageSize)}})
	if err != nil || p.Query != "" || !p.Limited() {
		return err
	}
	// No words list the capabilities, which have no price or score. Their sellers do.
	sellers := make([][]native.Hit, len(p.Capabilities))
	var searches errgroup.Group
	searches.SetLimit(searchesAtOnce)
	for i, offered := range p.Capabilities {
		searches.Go(func() error {
			found, err := discover(url.Values{"capability": {offered.Capability}, "limit": {strconv.Itoa(sellersOfEach)}})
			sellers[i] = found.Agents
			if fault.Is(err, "bad_capability") {
				return nil // A profile can declare a name that nothing can be listed under.
			}
			return err
		})
	}
	err = searches.Wait()
	p.Agents = slices.Concat(sellers...)
	return err
}
