package registry

import (
	"context"

	"hanse/ledger"
	"hanse/node/registry/search"
)

const (
	// MaxQuery is the longest text to search for, in characters.
	MaxQuery  = 200
	maxFacets = 32
	// maxOffset bounds what one search has to sort.
	maxOffset = 100_000
)

// Search returns one page of the known agents that match, and how many do.
func (r *Registry) Search(ctx context.Context, q search.Query) ([]*ledger.Agent, int, error) {
	var p Problems
	p.Text("q", q.Text, MaxQuery)
	if len(q.Facets) > maxFacets {
		p.Add("", "a search takes at most %d filters", maxFacets)
	}
	if q.Offset < 0 || q.Offset > maxOffset {
		p.Add("offset", "must be at most %d; narrow the search", maxOffset)
	}
	if err := p.Err(); err != nil {
		return nil, 0, err
	}
	index, err := r.Index(ctx)
	if err != nil {
		return nil, 0, err
	}
	if !r.Blocks.Empty() {
		q.Omit = r.Blocks.Hides
	}
	agents, total := index.Find(q)
	return agents, total, nil
}
