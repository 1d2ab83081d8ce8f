package search

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"hanse/ledger"
)

const (
	// A word of at least leastPrefix bytes also matches the longer words that it begins, for less.
	leastPrefix  = 4
	prefixWeight = 0.5
)

// tally is one doc's match so far.
type tally struct {
	total float32
	// best is what total holds for the query's word number last, which counts from 1.
	best        float32
	last, words uint8
}

var tallies = sync.Pool{New: func() any { return new([]tally) }}

// Best returns the agents that match some of the query's words, best first. A match counts by its
// BM25 weight, times the words that it has, times one plus the agent's score. Suspended agents and
// those without capabilities are left out.
func (x *Index) Best(query string, facets []Facet, limit int) []*ledger.Agent {
	asked := queryWords(query)
	x.mu.RLock()
	defer x.mu.RUnlock()
	pooled := tallies.Get().(*[]tally)
	defer tallies.Put(pooled)
	*pooled = slices.Grow((*pooled)[:0], len(x.docs))[:len(x.docs)]
	tally := *pooled
	clear(tally)
	for i, word := range asked {
		x.match(word, uint8(i+1), tally)
	}

	tie, filters := x.comparison(ByReputation), x.listsOf(facets)
	best := top{keep: limit, compare: func(a, b uint32) int {
		if first := cmp.Compare(tally[b].total, tally[a].total); first != 0 {
			return first
		}
		return tie(a, b)
	}}
	for i := range tally {
		t, r, number := &tally[i], &x.ranks[i], uint32(i)
		if t.words == 0 || r.gone || r.suspended {
			continue
		}
		t.total *= float32(t.words) * (1 + r.score)
		if best.wants(number) && inAll(filters, number) && len(x.docs[i].agent.Profile.Capabilities) > 0 {
			best.offer(number)
		}
	}
	return x.agents(best.sorted())
}

// match adds, for each doc, the weight of the best of the forms in which it has the word.
func (c *contents) match(word string, number uint8, tallies []tally) {
	forms := map[uint32]float32{}
	if len(word) >= leastPrefix {
		for id := range c.termsWith("\x00" + word) {
			forms[id] = prefixWeight
		}
	}
	for _, id := range c.byStem[stem(word)] {
		forms[id] = 1
	}
	holders := 0
	for id := range forms {
		holders += len(c.terms[id].postings)
	}
	rarity := float32(math.Log1p((float64(max(len(c.docs)-holders, 0)) + 0.5) / (float64(holders) + 0.5)))
	for id, closeness := range forms {
		for _, p := range c.terms[id].postings {
			t, weight := &tallies[p.doc], p.weight*closeness*rarity
			if t.last != number {
				t.last, t.best = number, 0
				t.words++
			}
			if weight > t.best {
				t.total, t.best = t.total+weight-t.best, weight
			}
		}
	}
}
