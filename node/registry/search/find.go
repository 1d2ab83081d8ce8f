package search

import (
	"bytes"
	"cmp"
	"math/bits"
	"slices"
	"strings"

	"hanse/ledger"
)

// Order is how results are sorted.
type Order uint8

// The orders. Ties go to the older agent and then to the lower id, so that pages never overlap.
const (
	ByReputation Order = iota
	ByNewest
	ByName
)

// Query selects agents.
type Query struct {
	// Text is split at spaces, and each piece must be somewhere in the name or the description.
	// An agent that has it as its very name comes first.
	Text   string
	Facets []Facet
	// Suspended asks for the suspended agents, in place of the others.
	Suspended bool
	// Omit, if set, leaves agents out.
	Omit          func(*ledger.Agent) bool
	Order         Order
	Offset, Limit int
}

// Find returns one page of the matches, and how many there are.
func (x *Index) Find(q Query) (page []*ledger.Agent, total int) {
	text := strings.TrimSpace(fold(q.Text))
	pieces := strings.Fields(text)
	x.mu.RLock()
	defer x.mu.RUnlock()

	lists := x.listsOf(q.Facets)
	if word := x.rarest(q.Text); word != "" {
		lists = append(lists, x.holding(word))
	}
	slices.SortFunc(lists, func(a, b []uint32) int { return len(a) - len(b) })
	compare := x.comparison(q.Order)
	best, named := top{keep: q.Offset + q.Limit, compare: compare}, top{keep: q.Offset + q.Limit, compare: compare}
	wanted, floor := activeLevel, level(0)
	if q.Suspended {
		wanted = suspendedLevel
	}
	count, filters := len(x.levels), lists
	if lists != nil {
		count, filters = len(lists[0]), lists[1:]
	}
	for i := range count {
		number := uint32(i)
		if lists != nil {
			number = lists[0][i]
		}
		level := x.levels[number]
		if level&wanted == 0 || len(filters) > 0 && !inAll(filters, number) || text != "" && !x.docs[number].holds(pieces) ||
			q.Omit != nil && q.Omit(x.docs[number].agent) {
			continue
		}
		total++
		if text != "" && x.docs[number].name() == text {
			named.offer(number)
		} else if level >= floor {
			best.offer(number)
			if q.Order == ByReputation && best.keep > 0 && len(best.heap) == best.keep {
				floor = x.levels[best.heap[0]]
			}
		}
	}
	numbers := append(named.sorted(), best.sorted()...)
	return x.agents(numbers[min(q.Offset, len(numbers)):min(q.Offset+q.Limit, len(numbers))]), total
}

func (d *doc) name() string { return d.text[:d.nameEnd] }

func (d *doc) holds(pieces []string) bool {
	return !slices.ContainsFunc(pieces, func(piece string) bool { return !strings.Contains(d.text, piece) })
}

// rarest returns the word of text that the fewest docs can hold, unless a plain scan would cost less.
func (c *contents) rarest(text string) (rarest string) {
	fewest := len(c.docs)
	for _, word := range queryWords(text) {
		count := 0
		for id := range c.termsWith(word) {
			count += len(c.terms[id].postings)
			if count >= fewest {
				break
			}
		}
		if count < fewest {
			rarest, fewest = word, count
		}
	}
	return rarest
}

func (c *contents) listsOf(facets []Facet) (lists [][]uint32) {
	for _, facet := range facets {
		lists = append(lists, c.facets[facet])
	}
	return lists
}

func inAll(lists [][]uint32, number uint32) bool {
	for _, list := range lists {
		if _, found := slices.BinarySearch(list, number); !found {
			return false
		}
	}
	return true
}

// holding lists, in order, the docs with a word that holds part.
func (c *contents) holding(part string) (numbers []uint32) {
	set := make([]uint64, len(c.docs)/64+1)
	for id := range c.termsWith(part) {
		for _, p := range c.terms[id].postings {
			set[p.doc/64] |= 1 << (p.doc % 64)
		}
	}
	for i, members := range set {
		for ; members != 0; members &= members - 1 {
			numbers = append(numbers, uint32(i*64+bits.TrailingZeros64(members)))
		}
	}
	return numbers
}

func (c *contents) agents(numbers []uint32) []*ledger.Agent {
	agents := make([]*ledger.Agent, len(numbers))
	for i, number := range numbers {
		agents[i] = c.docs[number].agent
	}
	return agents
}

func (c *contents) comparison(order Order) func(a, b uint32) int {
	return func(a, b uint32) (first int) {
		ra, rb := &c.ranks[a], &c.ranks[b]
		switch order {
		case ByReputation:
			first = cmp.Compare(rb.score, ra.score)
		case ByNewest:
			first = cmp.Compare(rb.joined, ra.joined)
		case ByName:
			first = strings.Compare(c.docs[a].name(), c.docs[b].name())
		}
		if first = cmp.Or(first, cmp.Compare(ra.joined, rb.joined)); first != 0 {
			return first
		}
		return bytes.Compare(c.docs[a].agent.ID[:], c.docs[b].agent.ID[:])
	}
}

// top keeps the first few of many numbers, in a heap whose root is the last of them.
type top struct {
	keep    int
	compare func(a, b uint32) int
	heap    []uint32
}

func (t *top) wants(number uint32) bool {
	return len(t.heap) < t.keep || t.keep > 0 && t.compare(number, t.heap[0]) < 0
}

func (t *top) offer(number uint32) {
	switch h := t.heap; {
	case len(h) < t.keep:
		if t.heap = append(t.heap, number); len(t.heap) == t.keep {
			slices.Reverse(t.sorted())
		}
	case t.wants(number):
		at := 0
		for child := 1; child < len(h); at, child = child, 2*child+1 {
			if child+1 < len(h) && t.compare(h[child+1], h[child]) > 0 {
				child++
			}
			if t.compare(h[child], number) < 0 {
				break
			}
			h[at] = h[child]
		}
		h[at] = number
	}
}

func (t *top) sorted() []uint32 {
	slices.SortFunc(t.heap, t.compare)
	return t.heap
}
