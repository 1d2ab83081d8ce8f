package dht

import (
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"hanse/ledger/identity"
)

const (
	seenAgents = 1 << 14
	seenBytes  = 32 << 20
	seenKeys   = 256
	seenGrants = 2048
	// freshFor is how long Get serves a listing without asking its holders again.
	freshFor = 5 * time.Second
)

// sighting is the best that one search heard of an agent.
type sighting struct {
	record
	// until is when holders stop serving it, by our clock. It is zero if none serves it.
	until time.Time
	scope scope
}

type memory struct {
	record
	listing    *Listing
	freshUntil time.Time
	// keep is when no older lease can pass for live any more.
	keep time.Time
}

// seen is a reader's cache of verified records. It saves fetching and checking them again, and
// keeps a stale holder from undoing what a search has already learnt.
type seen struct {
	rules

	mu     sync.Mutex
	agents *simplelru.LRU[listingID, memory]
	keys   *simplelru.LRU[key, []listingID]
	bytes  int
	// grants has the latest grant seen of each agent.
	grants *simplelru.LRU[identity.AgentID, *Grant]
	// absent says when a trusted agent was last looked for in vain.
	absent *simplelru.LRU[identity.AgentID, time.Time]
}

func newSeen(r rules) *seen {
	s := &seen{rules: r}
	// NewLRU fails only for a size below one.
	s.agents, _ = simplelru.NewLRU(seenAgents, func(_ listingID, m memory) { s.bytes -= m.size() })
	s.keys, _ = simplelru.NewLRU[key, []listingID](seenKeys, nil)
	s.grants, _ = simplelru.NewLRU[identity.AgentID, *Grant](seenGrants, nil)
	s.absent, _ = simplelru.NewLRU[identity.AgentID, time.Time](seenAgents, nil)
	return s
}

func (s *seen) get(id listingID) record {
	s.mu.Lock()
	defer s.mu.Unlock()
	m, _ := s.agents.Peek(id)
	return m.record
}

// under returns the records that the last search of k heard of.
func (s *seen) under(k key) (records []record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ids, _ := s.keys.Get(k)
	for _, id := range ids {
		if m, ok := s.agents.Peek(id); ok {
			records = append(records, m.record)
		}
	}
	return records
}

// note takes in a search that began at asked, and returns the listings that are live in the light
// of all that has been seen.
func (s *seen) note(k key, sightings []sighting, asked, now time.Time) (live []*Listing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var ids []listingID
	for _, heard := range sightings {
		id := heard.lease.id()
		s.noteGrant(heard.lease.grant)
		if heard.content != nil && !s.belongs(heard.content, heard.lease.line) {
			heard.content = nil
		}
		m, known := s.agents.Peek(id)
		if known {
			s.bytes -= m.size()
		}
		if !known || now.After(m.keep) || heard.lease != m.lease && s.beats(heard.lease, m.lease) {
			if m.content != nil && m.content.hash != heard.lease.content {
				m.content = nil
			}
			m.lease, m.listing = heard.lease, nil
			m.keep = latest(m.keep, heard.lease.expires.Add(MaxSkew))
		}
		if m.content == nil && heard.lease.content == m.lease.content {
			m.content = heard.content
		}
		sameHome := heard.lease.line.Last().Home == m.lease.line.Last().Home
		if m.content != nil && sameHome && heard.until.After(now) && m.lease.plausible(now) {
			if m.listing == nil || m.listing.scope != heard.scope {
				m.listing = m.record.listing(heard.scope)
			}
			m.freshUntil = asked.Add(min(freshFor, heard.until.Sub(asked)))
			live = append(live, m.listing)
		}
		s.bytes += m.size()
		s.agents.Add(id, m)
		if len(ids) < 2*MaxResults {
			ids = append(ids, id)
		}
	}
	if len(ids) > 0 {
		s.keys.Add(k, ids)
	}
	for s.bytes > seenBytes {
		s.agents.RemoveOldest()
	}
	return s.oneEach(live)
}

func (s *seen) noteGrant(g *Grant) {
	if g == nil {
		return
	}
	newest, _ := s.grants.Get(g.Agent())
	if g.Replaces(newest, s.network) {
		s.grants.Add(g.Agent(), g)
	}
}

// oneEach combines the listings of each agent, and keeps their order.
func (s *seen) oneEach(live []*Listing) (combined []*Listing) {
	if !slices.ContainsFunc(live, func(l *Listing) bool { return l.Grant != nil }) {
		return live
	}
	byAgent := map[identity.AgentID][]*Listing{}
	for _, l := range live {
		byAgent[l.Agent] = append(byAgent[l.Agent], l)
	}
	for _, l := range live {
		newest, _ := s.grants.Peek(l.Agent)
		if one := combine(byAgent[l.Agent], newest); one != nil {
			combined = append(combined, one)
		}
		delete(byAgent, l.Agent)
	}
	return combined
}

// idsOf names the listings that an agent may have, and its latest grant.
func (s *seen) idsOf(agent identity.AgentID) (ids []listingID, newest *Grant) {
	ids = []listingID{{agent: agent}}
	newest, granted := s.grants.Get(agent)
	if granted {
		for _, replica := range newest.Replicas {
			ids = append(ids, listingID{agent, replica})
		}
	}
	return ids, newest
}

// fresh returns the agent's listing if a search has just confirmed it.
func (s *seen) fresh(agent identity.AgentID, now time.Time) *Listing {
	s.mu.Lock()
	defer s.mu.Unlock()
	var live []*Listing
	ids, newest := s.idsOf(agent)
	for _, id := range ids {
		m, _ := s.agents.Get(id)
		if m.listing != nil && now.Before(m.freshUntil) && !m.lease.lapsed(now) {
			live = append(live, m.listing)
		}
	}
	return combine(live, newest)
}

// doubt ends the listing's freshness. Its version is kept, to refuse older ones.
func (s *seen) doubt(agent identity.AgentID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.absent.Remove(agent)
	ids, _ := s.idsOf(agent)
	for _, id := range ids {
		if m, ok := s.agents.Peek(id); ok {
			m.listing = nil
			s.agents.Add(id, m)
		}
	}
}

func (s *seen) noteAbsent(agent identity.AgentID, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.absent.Add(agent, now)
}

func (s *seen) justAbsent(agent identity.AgentID, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, ok := s.absent.Peek(agent)
	return ok && now.Sub(at) < freshFor
}
