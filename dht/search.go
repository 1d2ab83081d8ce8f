package dht

import (
	"context"
	"crypto/sha256"
	"math/bits"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/ledger/identity"
)

const (
	// quorum is how many holders a search hears. One with nothing under the key may be new or lying,
	// so it takes emptyQuorum to settle for fewer that have something.
	quorum      = 3
	emptyQuorum = 8
	// A search asks wide peers at once, or narrow if that many holders are connected already.
	wide        = 12
	narrow      = 5
	maxInFlight = 2 * wide

	// firstBudget fits a new connection's congestion window. Each holder sends a different part.
	firstBudget = 25 << 10
	// A holder is asked up to maxRounds times for what it named and nobody has sent.
	// After soloRounds another holder must have named it too, so that one cannot drag a search out.
	maxRounds   = 8
	soloRounds  = 2
	slowestLink = 256 << 10 // bytes a second
	// maxInvalid is how many bad signatures of one reply are checked before the rest is ignored.
	maxInvalid = 8
)

// holderReply is what one holder says is under the key.
type holderReply struct {
	entries []entry
	at      time.Time
	rounds  int
}

// search is one walk that reads a key.
type search struct {
	*walk
	key key
	// leases and contents are verified. Nil marks bytes that failed.
	leases   map[digest]*lease
	contents map[identity.Hash]*content
	local    *holderReply
	heard    map[*candidate]*holderReply
	arriving map[*candidate]*unfinished
	asked    uint8
	// refetchAt leaves the other holders' parts a moment to arrive.
	refetchAt time.Time
}

// search asks the key's holders, and returns their live listings.
func (d *Directory) search(k key) ([]*Listing, error) {
	s := newSearch(d.newWalk(k), k)
	err := s.run(d.ctx, s.step)
	if top, _ := s.nearest(holders); err != nil && (!s.reached || s.count(top).heard < quorum) {
		return nil, err
	}
	listings := s.merge()
	if len(listings) == 0 && !s.reached && !s.alone() {
		return nil, ErrUnreachable
	}
	return listings, nil
}

// askHome reads an agent's key at its home alone, in case the holders are hiding it. It returns nil
// unless the ledger names a home that is a contact and has the listing.
func (d *Directory) askHome(ctx context.Context, agent identity.AgentID) *Listing {
	if d.config.LatestLine == nil {
		return nil
	}
	line := d.config.LatestLine(agent)
	if len(line) == 0 {
		return nil
	}
	home := d.contacts.lookup(peer.AddrInfo{ID: line.Last().Home.Peer()}, time.Now())
	if len(home.Addrs) == 0 {
		return nil
	}
	k := d.agentKey(agent)
	s := newSearch(d.emptyWalk(k), k)
	s.reached = true // The search before this one has waited out any slowness of our own.
	s.add(home)
	c := s.candidates[0]
	timeout := s.timeoutFor(c)
	if timeout == 0 {
		return nil
	}
	s.query(c, timeout, firstBudget)
	_ = s.run(ctx, func() (bool, time.Time) { return c.progress != waiting, time.Time{} }) // Silence is no listing.
	if listings := s.merge(); len(listings) > 0 {
		return listings[0]
	}
	return nil
}

func newSearch(w *walk, k key) *search {
	s := &search{
		walk: w, key: k, local: &holderReply{at: w.began}, heard: map[*candidate]*holderReply{}, arriving: map[*candidate]*unfinished{},
		leases: map[digest]*lease{}, contents: map[identity.Hash]*content{},
	}
	for _, r := range s.seen.under(k) {
		s.have(r)
	}
	for _, it := range s.shelf.under(k, s.began) {
		s.have(it.record)
		s.local.entries = append(s.local.entries, entry{digest: it.lease.digest, ttl: it.ttl, scope: it.scope})
	}
	return s
}

func (s *search) have(r record) {
	s.leases[r.lease.digest] = r.lease
	if r.content != nil {
		s.contents[r.content.hash] = r.content
	}
}

type tally struct{ heard, useful, waiting, open, connected int }

func (t tally) enough() bool { return t.useful >= quorum || t.heard >= emptyQuorum }

func (s *search) count(top []*candidate) (t tally) {
	for _, c := range top {
		said := s.heard[c]
		if s.isSelf(c) {
			said = s.local
		}
		switch {
		case said != nil:
			t.heard++
			t.connected++
			if len(said.entries) > 0 {
				t.useful++
			}
		default:
			t.open++
			if c.progress == waiting && !c.doubted {
				t.waiting++
			}
			if !c.doubted && s.connected(c.ID) {
				t.connected++
			}
		}
	}
	return t
}

func (s *search) step() (done bool, again time.Time) {
	for {
		top, distinct := s.nearest(holders)
		t, ranges := s.count(top), s.count(top[:distinct])
		// Holders that share a range make a quorum only once every other range has been heard.
		if t.open == 0 || ranges.enough() || ranges.open == 0 && t.enough() {
			return s.complete(t)
		}
		if !s.widen(top, t) {
			return false, time.Time{}
		}
	}
}

// widen asks more of the nearest peers. It reports whether it passed one over, which changes who they are.
func (s *search) widen(top []*candidate, t tally) (changed bool) {
	wanted := wide
	if t.connected >= narrow {
		wanted = narrow
	}
	room := maxInFlight
	for _, c := range s.candidates {
		if c.progress == waiting {
			room--
		}
	}
	room = min(room, wanted-min(t.useful, quorum-1)-t.waiting)
	for _, mustBeConnected := range []bool{true, false} {
		for _, c := range top {
			if c.progress != unasked || room <= 0 || mustBeConnected && (c.doubted || !s.connected(c.ID)) {
				continue
			}
			timeout := s.timeoutFor(c)
			if timeout == 0 {
				c.progress, changed = failed, true
				continue
			}
			s.query(c, timeout, firstBudget)
			if !c.doubted {
				room--
			}
		}
	}
	return changed
}

// complete fetches what the holders have named and nobody has sent.
func (s *search) complete(t tally) (done bool, again time.Time) {
	var owing []*candidate
	fetching := 0
	top, _ := s.nearest(nearby)
	for _, c := range top {
		if said := s.heard[c]; said != nil && s.owes(said, t) {
			if c.progress == waiting {
				fetching++
			} else if said.rounds < maxRounds {
				owing = append(owing, c)
			}
		}
	}
	if len(owing) == 0 || fetching > 0 {
		return fetching == 0, time.Time{}
	}
	if s.refetchAt.IsZero() {
		s.refetchAt = time.Now().Add(s.contacts.usualRoundTrip() / 8)
	}
	if t.waiting > 0 && time.Now().Before(s.refetchAt) {
		return false, s.refetchAt
	}
	if s.glean() {
		return s.complete(t)
	}
	for _, c := range owing[:min(len(owing), quorum)] {
		budget := min(firstBudget<<(2*s.heard[c].rounds), maxBudget)
		c.doubted = false
		s.query(c, s.timeoutFor(c)+time.Duration(budget)*time.Second/slowestLink, budget)
	}
	return false, time.Time{}
}

// owes reports whether a holder has named something that is still worth asking it for.
func (s *search) owes(said *holderReply, t tally) bool {
	if said.rounds < soloRounds || t.heard < quorum {
		return slices.ContainsFunc(said.entries, s.lacks)
	}
	seconded := map[digest]bool{}
	for _, other := range s.heard {
		if other != said {
			for _, e := range other.entries {
				seconded[e.digest] = true
			}
		}
	}
	return slices.ContainsFunc(said.entries, func(e entry) bool { return seconded[e.digest] && s.lacks(e) })
}

func (s *search) lacks(e entry) bool {
	l, known := s.leases[e.digest]
	if l != nil && e.ttl > 0 && !l.withdrawn() {
		_, known = s.contents[l.content]
	}
	return !known
}

func (s *search) query(c *candidate, timeout time.Duration, budget int) {
	// Reversed bits spread any number of starts evenly: 0, 1/2, 1/4, 3/4 and so on.
	q := &query{key: s.key, start: bits.Reverse8(s.asked), budget: uint32(budget), contents: []digest{readsGrants}}
	s.asked++
	for known := range s.leases {
		q.leases = append(q.leases, known)
	}
	for known := range s.contents {
		q.contents = append(q.contents, shorten(known))
	}
	q.leases, q.contents = q.leases[:min(len(q.leases), maxDigests)], q.contents[:min(len(q.contents), maxDigests)]
	req := &request{query: q}
	if s.heard[c] == nil {
		req.near, req.count = []key{s.key}, nearby
	}
	to, arriving := c.AddrInfo, &unfinished{query: q}
	s.arriving[c] = arriving
	s.start(c, timeout, func() func() []peer.AddrInfo {
		sent := time.Now()
		r, err := s.ask(to, req, arriving)
		if err != nil {
			return nil
		}
		return func() []peer.AddrInfo {
			s.hear(c, r.entries, q, sent)
			return r.peers
		}
	})
}

// check verifies a reply in the order that the holder filled it, and no more than the query's budget of it.
// It reports whether anything was sent, and how much of that was bad.
func (s *search) check(entries []entry, q *query) (sent bool, bad int) {
	budget := int(q.budget)
	for n := range entries {
		e := &entries[q.nth(n, len(entries))]
		size := len(e.lease) + len(e.content)
		sent = sent || size > 0
		if bad < maxInvalid && budget > 0 && s.lacks(*e) {
			budget -= size
			if !s.verify(*e) {
				bad++
			}
		}
		e.lease, e.content = nil, nil
	}
	return sent, bad
}

func (s *search) hear(c *candidate, entries []entry, q *query, at time.Time) {
	said := &holderReply{entries: entries, at: at, rounds: 1}
	sent, bad := s.check(entries, q)
	if before := s.heard[c]; before != nil {
		said.rounds += before.rounds
	}
	if bad == maxInvalid || !sent && said.rounds > 1 {
		said.rounds = maxRounds
	}
	s.heard[c] = said
}

// verify checks whatever is new in an entry. Bytes count as failed only under their true digest, so
// that one holder cannot spoil what another sends.
func (s *search) verify(e entry) bool {
	if _, known := s.leases[e.digest]; !known && len(e.lease) > 0 {
		if shorten(sha256.Sum256(e.lease)) != e.digest {
			return false
		}
		l, err := s.verifyLease(e.lease, s.seen.get)
		s.leases[e.digest] = l
		if err != nil {
			return false
		}
		if before := s.seen.get(l.id()).content; before != nil {
			s.contents[before.hash] = before
		}
	}
	l := s.leases[e.digest]
	if l == nil || len(e.content) == 0 {
		return true
	}
	if _, known := s.contents[l.content]; known {
		return true
	}
	if sha256.Sum256(e.content) != l.content {
		return false
	}
	c, err := s.parseContent(e.content)
	s.contents[l.content] = c
	return err == nil
}

// answers returns what this node holds, and what one holder of each range said. Where few ranges were heard, it takes every holder.
func (s *search) answers() []*holderReply {
	heard := slices.DeleteFunc(slices.Clone(s.candidates), func(c *candidate) bool { return s.heard[c] == nil })
	if distinct, _ := byRange(heard); len(distinct) >= quorum {
		heard = distinct
	}
	answers := []*holderReply{s.local}
	for _, c := range heard[:min(len(heard), nearby)] {
		answers = append(answers, s.heard[c])
	}
	return answers
}

// merge takes one listing from each holder in turn, so that none fills the answer alone. For each
// agent and replica the best lease that anyone has shown decides.
func (s *search) merge() []*Listing {
	now := time.Now()
	answers := s.answers()
	var sightings []sighting
	places := map[listingID]int{}
	shares := make([]int, len(answers))
	for turn := range 2 * maxEntries {
		for i, said := range answers {
			if turn >= len(said.entries) {
				continue
			}
			e := said.entries[turn]
			l := s.leases[e.digest]
			if l == nil || !l.plausible(now) {
				continue
			}
			place, known := places[l.id()]
			if !known {
				place, places[l.id()] = len(sightings), len(sightings)
				sightings = append(sightings, sighting{})
			}
			seen := &sightings[place]
			if seen.lease != l && s.beats(l, seen.lease) {
				if seen.lease != nil && seen.lease.line.Last().Home != l.line.Last().Home {
					*seen = sighting{}
				}
				seen.record = record{l, s.contents[l.content]}
			}
			if e.ttl > 0 && shares[i] < maxEntries && seen.lease.line.Last().Home == l.line.Last().Home {
				shares[i]++
				seen.until, seen.scope = latest(seen.until, said.at.Add(e.ttl)), max(seen.scope, e.scope)
			}
		}
	}
	listings := slices.DeleteFunc(s.seen.note(s.key, sightings, s.began, now), func(l *Listing) bool {
		return !s.shows(l, s.key)
	})
	return listings[:min(len(listings), MaxResults)]
}

// shows reports whether this node, as a reader, accepts the listing under k.
func (d *Directory) shows(l *Listing, k key) bool {
	return l.listedUnder(k) && d.mayList(l.content, k) && !d.moved(l.lease)
}
