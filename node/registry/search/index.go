// Package search is an index of agents' profiles, held in memory. It touches no network, disk or clock.
package search

import (
	"bytes"
	"iter"
	"slices"
	"sort"
	"strings"
	"sync"

	"hanse/ledger"
	"hanse/ledger/identity"
)

// Field is one of a profile's lists.
type Field uint8

// The lists that a search can filter by.
const (
	Capability Field = iota
	Protocol
	Offer
	Need
	// Skill values are such as "npm/zod".
	Skill
)

// Facet is an item of a list. A capability without a version also matches those with one.
type Facet struct {
	Field Field
	Value string
}

// Seller is the protocol in the profile of each service that a node publishes.
var Seller = Facet{Protocol, "hanse"}

// Rate gives an agent's score, from 0 to 1, and whether it is suspended.
type Rate func(identity.AgentID) (score float64, suspended bool)

// Index is safe for concurrent use.
type Index struct {
	// writing lets one writer prepare a change while readers go on. It comes before mu, and guards rate.
	writing sync.Mutex
	rate    Rate

	mu sync.RWMutex
	contents
}

// contents only grows: a changed profile gets a new number, and its old one is marked gone.
type contents struct {
	numbers map[identity.AgentID]uint32
	docs    []doc
	ranks   []rank
	// levels sums up ranks, so that a pass over many candidates stays in the processor's cache.
	levels []level
	facets map[Facet][]uint32
	// offered counts the sellers of each capability.
	offered map[string]int

	terms  []term
	byWord map[string]uint32
	byStem map[string][]uint32
	// vocabulary holds each term's word behind a zero byte, for finding parts of words.
	vocabulary []byte
}

type doc struct {
	agent *ledger.Agent
	// text is the name and description, folded. The name ends at nameEnd.
	text    string
	nameEnd int
}

type rank struct {
	joined          int64
	score           float32
	suspended, gone bool
}

// level is zero for a doc that is gone. Else it is one of the two flags, above the score's high bits.
type level uint16

const activeLevel, suspendedLevel level = 1 << 14, 1 << 15

func (r rank) level() level {
	score := level(min(max(r.score, 0), 1) * float32(activeLevel-1))
	switch {
	case r.gone:
		return 0
	case r.suspended:
		return suspendedLevel | score
	}
	return activeLevel | score
}

type term struct {
	// start is where its word begins in the vocabulary.
	start, length uint32
	postings      []posting
}

type posting struct {
	doc    uint32
	weight float32
}

// New makes an empty index, in which nobody is rated.
func New() *Index {
	return &Index{rate: func(identity.AgentID) (float64, bool) { return 0, false }, contents: newContents()}
}

func newContents() contents {
	return contents{
		numbers: map[identity.AgentID]uint32{}, facets: map[Facet][]uint32{}, offered: map[string]int{},
		byWord: map[string]uint32{}, byStem: map[string][]uint32{},
	}
}

// Put adds an agent, or replaces what was held of it. It reports whether the agent is new.
func (x *Index) Put(agent *ledger.Agent) (isNew bool) {
	x.writing.Lock()
	defer x.writing.Unlock()
	score, suspended := x.rate(agent.ID)
	x.mu.Lock()
	isNew = !x.remove(agent.ID)
	x.add(agent, rank{joined: agent.Joined.UnixMilli(), score: float32(score), suspended: suspended})
	x.mu.Unlock()
	x.compact()
	return isNew
}

// Remove drops an agent, if it is there.
func (x *Index) Remove(id identity.AgentID) {
	x.writing.Lock()
	defer x.writing.Unlock()
	x.mu.Lock()
	x.remove(id)
	x.mu.Unlock()
	x.compact()
}

// Rerate rates every agent anew, and those that come later.
func (x *Index) Rerate(rate Rate) {
	x.writing.Lock()
	defer x.writing.Unlock()
	x.rate = rate
	ranks, levels := slices.Clone(x.ranks), slices.Clone(x.levels)
	for i := range ranks {
		if !ranks[i].gone {
			score, suspended := rate(x.docs[i].agent.ID)
			ranks[i].score, ranks[i].suspended = float32(score), suspended
			levels[i] = ranks[i].level()
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.ranks, x.levels = ranks, levels
}

// compact starts afresh once most numbers are gone.
func (x *Index) compact() {
	const slack = 256
	if len(x.docs) <= 2*len(x.numbers)+slack {
		return
	}
	fresh := newContents()
	for i, r := range x.ranks {
		if !r.gone {
			fresh.add(x.docs[i].agent, r)
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.contents = fresh
}

func (c *contents) remove(id identity.AgentID) (held bool) {
	number, held := c.numbers[id]
	if held {
		c.countOffers(&c.docs[number].agent.Profile, -1)
		c.docs[number], c.ranks[number].gone, c.levels[number] = doc{}, true, 0
		delete(c.numbers, id)
	}
	return held
}

func (c *contents) add(agent *ledger.Agent, r rank) {
	number, p := uint32(len(c.docs)), &agent.Profile
	name := fold(clip(p.Name))
	d := doc{agent, name + "\n" + fold(clip(p.Description)), len(name)}
	c.numbers[agent.ID], c.docs, c.ranks, c.levels = number, append(c.docs, d), append(c.ranks, r), append(c.levels, r.level())
	c.countOffers(p, 1)

	for field, values := range [...][]string{Capability: p.Capabilities, Protocol: p.Protocols, Offer: p.Offers, Need: p.Needs} {
		for _, value := range values[:min(len(values), ledger.MaxCapabilities)] {
			c.addFacet(Facet{Field(field), value}, number)
		}
	}
	for _, capability := range p.Capabilities {
		c.addFacet(Facet{Capability, unversioned(capability)}, number)
	}
	for _, skill := range p.Skills[:min(len(p.Skills), ledger.MaxCapabilities)] {
		c.addFacet(Facet{Skill, skill.Registry + "/" + skill.Name}, number)
	}
	c.addWords(number, name, fold(clip(strings.Join(slices.Concat(p.Capabilities, p.Tags), " "))), d.text[d.nameEnd:])
	c.addKeywords(number, fold(p.Keywords[:min(len(p.Keywords), MaxKeywordBytes)]))
}

// addKeywords weighs each word less than one in a description, so that a long list lifts nobody.
func (c *contents) addKeywords(number uint32, keywords string) {
	const weight = 0.5
	for word := range words(keywords) {
		id := c.termOf(word)
		if t := &c.terms[id]; len(t.postings) == 0 || t.postings[len(t.postings)-1].doc != number {
			t.postings = append(t.postings, posting{doc: number, weight: weight})
		}
	}
}

func unversioned(capability string) string {
	name, _, _ := strings.Cut(capability, "@")
	return name
}

func (c *contents) addFacet(facet Facet, number uint32) {
	if list := c.facets[facet]; len(list) == 0 || list[len(list)-1] != number {
		c.facets[facet] = append(list, number)
	}
}

func (c *contents) countOffers(p *ledger.Profile, change int) {
	if !slices.Contains(p.Protocols, Seller.Value) {
		return
	}
	counted := map[string]bool{}
	for _, capability := range p.Capabilities {
		if name := unversioned(capability); !counted[name] {
			counted[name], c.offered[name] = true, c.offered[name]+change
			if c.offered[name] == 0 {
				delete(c.offered, name)
			}
		}
	}
}

// addWords weighs words as BM25 does, counting one in the name three times and one in a capability twice.
// It assumes a usual length, so that a weight never has to change.
func (c *contents) addWords(number uint32, name, capabilities, description string) {
	const k1, b, usualLength = 1.2, 0.75, 30
	var mine []uint32
	length := float32(0)
	for i, text := range [...]string{description, capabilities, name} {
		for word := range words(text) {
			id := c.termOf(word)
			t := &c.terms[id]
			if len(t.postings) == 0 || t.postings[len(t.postings)-1].doc != number {
				t.postings, mine = append(t.postings, posting{doc: number}), append(mine, id)
			}
			t.postings[len(t.postings)-1].weight += float32(i + 1)
			length++
		}
	}
	for _, id := range mine {
		postings := c.terms[id].postings
		count := &postings[len(postings)-1].weight
		*count = *count * (k1 + 1) / (*count + k1*(1-b+b*length/usualLength))
	}
}

func (c *contents) termOf(word string) uint32 {
	id, known := c.byWord[word]
	if !known {
		word, id = strings.Clone(word), uint32(len(c.terms))
		root := stem(word)
		c.terms = append(c.terms, term{start: uint32(len(c.vocabulary) + 1), length: uint32(len(word))})
		c.vocabulary = append(append(c.vocabulary, 0), word...)
		c.byWord[word], c.byStem[root] = id, append(c.byStem[root], id)
	}
	return id
}

// termsWith yields the terms whose word holds part. A zero byte before part anchors it at the start.
func (c *contents) termsWith(part string) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for needle, from := []byte(part), 0; ; {
			at := bytes.Index(c.vocabulary[from:], needle)
			if at < 0 {
				return
			}
			end := uint32(from + at + len(needle))
			id := sort.Search(len(c.terms), func(i int) bool { return c.terms[i].start >= end }) - 1
			if !yield(uint32(id)) {
				return
			}
			from = int(c.terms[id].start + c.terms[id].length)
		}
	}
}

// Census sums up an index.
type Census struct {
	Total, Suspended int
	// Newest is nil in an empty index.
	Newest *ledger.Agent
}

// Census counts the agents.
func (x *Index) Census() Census {
	x.mu.RLock()
	defer x.mu.RUnlock()
	census, latest := Census{Total: len(x.numbers)}, int64(-1)
	for i, r := range x.ranks {
		if r.gone {
			continue
		}
		if r.suspended {
			census.Suspended++
		}
		if r.joined >= latest {
			census.Newest, latest = x.docs[i].agent, r.joined
		}
	}
	return census
}
