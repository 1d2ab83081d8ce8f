package console

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"hanse/internal/fault"
	"hanse/node/api/native"
	"hanse/reputation"
)

type searchPage struct {
	Query, MaxPrice, MinScore string
	native.Page
	Hits []hit
	// Problem is why the search failed, and Next the following page.
	Problem, Next string
}

type hit struct {
	native.Hit
	Standing reputation.Score
}

func (c *Console) search(r *http.Request) (page, error) {
	asked := r.URL.Query()
	p := searchPage{Query: strings.TrimSpace(asked.Get("q")), MaxPrice: asked.Get("max_price"), MinScore: asked.Get("min_score")}
	ceiling, err := dollars("the highest price", p.MaxPrice)
	if err == nil {
		query := url.Values{"q": {p.Query}, "min_score": {p.MinScore}, "offset": {asked.Get("offset")}, "limit": {strconv.Itoa(pageSize)}}
		if ceiling != nil {
			query.Set("max_price_usd", ceiling.Dollars())
		}
		p.Page, err = get[native.Page](r.Context(), c, "/v1/network/discover?"+query.Encode())
	}
	if err != nil {
		p.Problem = fault.From(err).Message
	}
	for _, found := range p.Agents {
		p.Hits = append(p.Hits, hit{found, c.Score(found.Agent)})
	}
	if next := p.Offset + pageSize; next < p.Total {
		asked.Set("offset", strconv.Itoa(next))
		p.Next = root + "search?" + asked.Encode()
	}
	return page{Template: "search", Title: "Search", Section: "search", Data: p}, nil
}
