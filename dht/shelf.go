package dht

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"hanse/ledger/identity"
)

// maxEntries is how many listings one holder gives to one search.
const maxEntries = 256

// limits bound what a holder keeps for others. Its own listings are not counted against them.
type limits struct {
	bytes, bytesPerRange, bytesPerLocalPeer int
	perPublisher, perKey, perKeyAndRange    int
}

var defaultLimits = limits{
	bytes: 64 << 20, bytesPerRange: 8 << 20, bytesPerLocalPeer: 32 << 20,
	perPublisher: 4096, perKey: 2048, perKeyAndRange: 128,
}

// self is the source of this node's own listings.
var self = source{scope: loopback}

// held is the best record that a holder has seen for one listingID.
type held struct {
	record
	from source
	// until ends the lease by our clock. Up to keep, there may be older copies to overrule.
	until, keep time.Time
	keys        map[key]struct{}
	charged     int
	tie         tie
}

// index is the agents under one key.
type index struct {
	slots    map[*held]slot
	bySource map[source]int
	// order is nil after a change.
	order []*held
}

type slot struct {
	until   time.Time
	arrival uint64
}

// shelf is what a node holds. It has verified records only, and reads no clock.
type shelf struct {
	rules
	limits

	mu       sync.Mutex
	agents   map[listingID]*held
	indexes  map[key]*index
	byHome   map[identity.NodeKey]int
	bySource map[source]int // bytes
	total    int            // bytes
	arrivals uint64
}

func newShelf(r rules, l limits) *shelf {
	return &shelf{
		rules: r, limits: l,
		agents: map[listingID]*held{}, indexes: map[key]*index{},
		byHome: map[identity.NodeKey]int{}, bySource: map[source]int{},
	}
}

// get returns a record, which may have run out, or a zero one.
func (s *shelf) get(id listingID) record {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.agents[id]; h != nil {
		return h.record
	}
	return record{}
}

func (s *shelf) usage(now time.Time) (live, bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range s.agents {
		if h.content != nil && now.Before(h.until) {
			live++
		}
	}
	return live, s.total
}

// put keeps r if it is the agent's best, and lists it under those of keys that are its own.
// Under keys that only an earlier record had, r now overrules that record.
func (s *shelf) put(r record, from source, keys []key, until time.Time) receipt {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.agents[r.lease.id()]
	if h != nil && s.beats(h.lease, r.lease) {
		return receipt{slices.Repeat([]status{stale}, len(keys)), h.lease.raw}
	}
	if h == nil {
		h = &held{keys: map[key]struct{}{}}
	}
	if !s.makeRoom(h, r, from) {
		return refuse(keys, full)
	}
	if h.lease != nil {
		s.account(h, -1)
	}
	h.record, h.from, h.until, h.charged, h.tie = r, from, until, r.size(), tie{}
	h.keep = latest(h.keep, until.Add(MaxSkew))
	s.account(h, +1)
	s.agents[r.lease.id()] = h

	statuses := make([]status, len(keys))
	for i, k := range keys {
		statuses[i] = stored
		if r.listedUnder(k) && !s.list(h, k) {
			statuses[i] = full
		}
	}
	return receipt{statuses: statuses}
}

func refuse(keys []key, why status) receipt {
	return receipt{statuses: slices.Repeat([]status{why}, len(keys))}
}

func (s *shelf) account(h *held, sign int) {
	for k := range h.keys {
		count(s.indexes[k].bySource, h.from, sign)
	}
	if h.from != self {
		count(s.byHome, h.lease.signer(), sign)
		count(s.bySource, h.from, sign*h.charged)
		s.total += sign * h.charged
	}
}

func count[K comparable](counts map[K]int, k K, change int) {
	counts[k] += change
	if counts[k] == 0 {
		delete(counts, k)
	}
}

// makeRoom reports whether r may take h's place. A full shelf sheds from the source with most on it.
func (s *shelf) makeRoom(h *held, r record, from source) bool {
	if from == self {
		return true
	}
	home, growth, allowed := r.lease.signer(), r.size(), s.bytesPerLocalPeer
	if h.lease != nil && h.from == from {
		growth -= h.charged
	}
	if from.scope == public {
		allowed = s.bytesPerRange
	}
	newcomer := h.lease == nil || h.lease.signer() != home
	if newcomer && s.byHome[home] >= s.perPublisher || s.bySource[from]+growth > allowed {
		return false
	}
	for s.total+growth > s.bytes {
		greediest := heaviest(s.bySource)
		if s.bySource[greediest] <= s.bySource[from]+growth {
			return false
		}
		before := s.total
		for _, other := range s.agents {
			if other.from == greediest && other != h {
				s.remove(other)
				break
			}
		}
		if s.total == before {
			return false
		}
	}
	return true
}

func heaviest(counts map[source]int) (worst source) {
	most := 0
	for from, n := range counts {
		if n > most && from != self {
			worst, most = from, n
		}
	}
	return worst
}

// list puts h under k. A full key sheds from the source with most under it.
func (s *shelf) list(h *held, k key) bool {
	in := s.indexes[k]
	if in == nil {
		in = &index{slots: map[*held]slot{}, bySource: map[source]int{}}
	}
	place, known := in.slots[h]
	if !known {
		if h.from != self && (!s.shedFormerKey(h) || !s.makeSlot(in, k, h.from)) {
			return false
		}
		s.arrivals++
		place.arrival, in.order, h.keys[k] = s.arrivals, nil, struct{}{}
		in.bySource[h.from]++
	}
	place.until = latest(place.until, h.until)
	in.slots[h], s.indexes[k] = place, in
	return true
}

// shedFormerKey stops an agent that keeps changing its capabilities from gathering keys without end.
func (s *shelf) shedFormerKey(h *held) bool {
	const formerKeys = 64
	if len(h.keys) < len(h.content.keys)+formerKeys {
		return true
	}
	for k := range h.keys {
		if !h.listedUnder(k) {
			s.unlist(h, k)
			return true
		}
	}
	return false
}

func (s *shelf) makeSlot(in *index, k key, from source) bool {
	crowded := from.scope == public && in.bySource[from] >= s.perKeyAndRange
	if !crowded && len(in.slots) < s.perKey {
		return true
	}
	loser := from
	if !crowded {
		if greediest := heaviest(in.bySource); in.bySource[greediest] > in.bySource[from]+1 {
			loser = greediest
		}
	}
	for other := range in.slots {
		// A source may always swap one of its withdrawn listings for a live one.
		if other.from == loser && (loser != from || !other.listedUnder(k)) {
			s.unlist(other, k)
			return true
		}
	}
	return false
}

func (s *shelf) unlist(h *held, k key) {
	in := s.indexes[k]
	delete(h.keys, k)
	delete(in.slots, h)
	count(in.bySource, h.from, -1)
	in.order = nil
	if len(in.slots) == 0 {
		delete(s.indexes, k)
	}
}

func (s *shelf) remove(h *held) {
	for k := range h.keys {
		s.unlist(h, k)
	}
	s.account(h, -1)
	delete(s.agents, h.lease.id())
}

// sweep frees what can no longer be served or overrule anything.
func (s *shelf) sweep(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range s.agents {
		h.checkTie(now)
		for k := range h.keys {
			if now.After(s.indexes[k].slots[h].until.Add(MaxSkew)) {
				s.unlist(h, k)
			}
		}
		if now.After(h.keep) {
			s.remove(h)
		}
	}
}

// item is a record as served under one key. Without a ttl it only overrules older ones.
type item struct {
	record
	ttl   time.Duration
	scope scope
}

// under returns the live listings under k, and the leases that overrule former ones, up to
// maxEntries of each.
func (s *shelf) under(k key, now time.Time) (items []item) {
	s.mu.Lock()
	defer s.mu.Unlock()
	in := s.indexes[k]
	if in == nil {
		return nil
	}
	live, overruling := 0, 0
	for _, h := range in.fairOrder() {
		ttl := min(in.slots[h].until.Sub(now), h.until.Sub(now))
		switch listed := h.listedUnder(k); {
		case listed && ttl > 0 && live < maxEntries:
			live++
			items = append(items, item{h.record, ttl, h.from.scope})
		case !listed && overruling < maxEntries:
			overruling++
			items = append(items, item{record: record{lease: h.lease}})
		}
	}
	return items
}

// fairOrder takes each source's oldest listing, then each one's second, and so on. Those that fit
// a reply then go by agent id, so that holders of the same listings agree on their order.
func (in *index) fairOrder() []*held {
	if in.order == nil {
		in.order = slices.SortedFunc(maps.Keys(in.slots), func(a, b *held) int {
			return cmp.Compare(in.slots[a].arrival, in.slots[b].arrival)
		})
		turn, taken := make(map[*held]int, len(in.order)), map[source]int{}
		for _, h := range in.order {
			turn[h] = taken[h.from]
			taken[h.from]++
		}
		slices.SortStableFunc(in.order, func(a, b *held) int { return turn[a] - turn[b] })
		slices.SortFunc(in.order[:min(len(in.order), maxEntries)], func(a, b *held) int {
			return cmp.Or(bytes.Compare(a.lease.agent[:], b.lease.agent[:]), bytes.Compare(a.lease.replica[:], b.lease.replica[:]))
		})
	}
	return in.order
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
