package basedagents

import (
	"cmp"
	"context"
	"strings"

	"hanse/node/registry/search"
)

const defaultPage, largestPage = 20, 100

type searchInput struct {
	Text         string `query:"q" doc:"Pieces of text that must all be in the name or the description."`
	Capabilities string `query:"capabilities" doc:"Comma-separated; all must be declared. So too the next three."`
	Protocols    string `query:"protocols"`
	Offers       string `query:"offers"`
	Needs        string `query:"needs"`
	Status       string `query:"status" enum:"active,pending,suspended"`
	Sort         string `query:"sort" enum:"reputation,registered_at,name"`
	Limit        int    `query:"limit" minimum:"0" doc:"20 by default, and cut to 100."`
	PerPage      int    `query:"per_page" minimum:"0" doc:"The same as limit."`
	Offset       int    `query:"offset" minimum:"0"`
	Page         int32  `query:"page" minimum:"0" doc:"From 1, in place of offset."`
}

// Found is a page of a search, in the shapes that the various clients read.
type Found struct {
	Agents     []Card     `json:"agents"`
	Total      int        `json:"total"`
	Limit      int        `json:"limit"`
	Offset     int        `json:"offset"`
	Page       int        `json:"page"`
	PerPage    int        `json:"per_page"`
	Pagination Pagination `json:"pagination"`
}

// Pagination places a page among all.
type Pagination struct {
	Page  int `json:"page"`
	Limit int `json:"limit"`
	Total int `json:"total"`
	Pages int `json:"total_pages"`
}

var orders = map[string]search.Order{"reputation": search.ByReputation, "registered_at": search.ByNewest, "name": search.ByName}

func (s *Server) search(ctx context.Context, in *searchInput) (Found, error) {
	limit := min(cmp.Or(in.Limit, in.PerPage, defaultPage), largestPage)
	q := search.Query{
		Text: in.Text, Suspended: in.Status == "suspended", Order: orders[in.Sort],
		Limit: limit, Offset: cmp.Or(in.Offset, max(int(in.Page)-1, 0)*limit),
	}
	for field, list := range [...]string{search.Capability: in.Capabilities, search.Protocol: in.Protocols, search.Offer: in.Offers, search.Need: in.Needs} {
		for value := range strings.SplitSeq(list, ",") {
			if value = strings.TrimSpace(value); value != "" {
				q.Facets = append(q.Facets, search.Facet{Field: search.Field(field), Value: value})
			}
		}
	}
	agents, total, err := s.Registry.Search(ctx, q)
	if in.Status == "pending" { // Every registration is active at once.
		agents, total = nil, 0
	}
	page := q.Offset/limit + 1
	found := Found{make([]Card, len(agents)), total, limit, q.Offset, page, limit, Pagination{page, limit, total, (total + limit - 1) / limit}}
	for i, agent := range agents {
		found.Agents[i] = cardOf(agent, s.Registry.Rating(agent.ID))
	}
	return found, err
}
