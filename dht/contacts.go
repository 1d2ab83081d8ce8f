package dht

import (
	"cmp"
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
)

const (
	// bucketSize is far above kad-dht's 20, so that most searches can dial their holders at once.
	bucketSize     = 512
	bucketPerRange = 32
	// A peer that missed a request is waited for only briefly, and at most once in probeInterval.
	probeInterval = 2 * time.Second
	// suspicionLapses is when a peer that nobody has tried since gets the benefit of the doubt.
	suspicionLapses = 10 * time.Minute
	staleContact    = time.Hour
)

// contact is a peer that is said, or known, to serve listings.
type contact struct {
	peer.AddrInfo
	position position
	// from is only a claim until the peer has been met.
	from source
	// met is zero for hearsay. missed is zero unless the last request went unanswered.
	met, missed, probed time.Time
}

func (c *contact) suspect(now time.Time) bool {
	return !c.missed.IsZero() && now.Sub(c.missed) < suspicionLapses
}

func (c *contact) good(now time.Time) bool { return !c.met.IsZero() && !c.suspect(now) }

// contacts is a Kademlia table with wide buckets. Hearsay never pushes out a peer that has answered.
type contacts struct {
	self position

	mu      sync.Mutex
	byID    map[peer.ID]*contact
	buckets [64][]*contact
	// roundTrip is a moving average over all peers.
	roundTrip time.Duration
}

func newContacts(self peer.ID) *contacts {
	return &contacts{self: peerKey(self).position(), byID: map[peer.ID]*contact{}}
}

// met notes that a peer is up and serving.
func (t *contacts) met(p peer.AddrInfo, from source, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.admit(contact{AddrInfo: p, from: from, met: now}, now); c != nil {
		if c.met.IsZero() {
			c.Addrs = p.Addrs
		}
		c.from, c.met, c.missed, c.probed = from, now, time.Time{}, time.Time{}
	}
}

// identified is met, with the addresses that the peer itself gave.
func (t *contacts) identified(p peer.AddrInfo, from source, now time.Time) {
	t.met(p, from, now)
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.byID[p.ID]; c != nil {
		c.Addrs = p.Addrs
	}
}

// remember adds a peer on the operator's word, as if it had answered long ago.
func (t *contacts) remember(p peer.AddrInfo, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p.Addrs = slices.Clone(p.Addrs)
	c := t.admit(contact{AddrInfo: p, from: source{name: string(p.ID)}, met: now.Add(-staleContact)}, now)
	if c != nil && now.Sub(c.met) >= staleContact {
		c.Addrs = multiaddr.Unique(slices.Concat(c.Addrs, p.Addrs))
	}
}

func (t *contacts) heardOf(peers []peer.AddrInfo, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range peers {
		if len(p.Addrs) > 0 {
			t.admit(contact{AddrInfo: p, from: claimedSource(p)}, now)
		}
	}
}

func (t *contacts) missed(p peer.AddrInfo, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.admit(contact{AddrInfo: p, from: claimedSource(p)}, now); c != nil {
		c.missed = now
	}
}

func (t *contacts) bucketOf(at position) *[]*contact {
	return &t.buckets[bits.LeadingZeros64(uint64(at^t.self))]
}

// admit returns the table's entry for the peer, or nil if there is no room for one.
func (t *contacts) admit(c contact, now time.Time) *contact {
	if known := t.byID[c.ID]; known != nil {
		return known
	}
	if c.position = peerKey(c.ID).position(); c.position == t.self {
		return nil
	}
	bucket := t.bucketOf(c.position)
	var spare *contact
	inRange := 0
	for _, other := range *bucket {
		if other.from == c.from && other.good(now) {
			inRange++
		}
		if other.met.IsZero() || !c.met.IsZero() && (other.suspect(now) || now.Sub(other.met) > staleContact) {
			spare = cmp.Or(spare, other)
		}
	}
	if !c.met.IsZero() && inRange >= bucketPerRange {
		return nil
	}
	if len(*bucket) >= bucketSize {
		if spare == nil {
			return nil
		}
		t.drop(spare)
	}
	*bucket = append(*bucket, &c)
	t.byID[c.ID] = &c
	return &c
}

func (t *contacts) drop(c *contact) {
	bucket := t.bucketOf(c.position)
	*bucket = slices.DeleteFunc(*bucket, func(other *contact) bool { return other == c })
	delete(t.byID, c.ID)
}

// remove forgets a peer that has said that it does not serve.
func (t *contacts) remove(id peer.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.byID[id]; c != nil {
		t.drop(c)
	}
}

// lookup returns what is known of a peer, or else just what was said of it.
func (t *contacts) lookup(p peer.AddrInfo, now time.Time) contact {
	t.mu.Lock()
	defer t.mu.Unlock()
	known := t.byID[p.ID]
	if known == nil {
		return contact{AddrInfo: p, position: peerKey(p.ID).position(), from: claimedSource(p)}
	}
	c := *known
	if !c.good(now) && len(p.Addrs) > 0 {
		c.Addrs = p.Addrs // It may have moved.
	}
	return c
}

// probe reports whether a suspect is due another chance, and takes it.
func (t *contacts) probe(id peer.ID, now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.byID[id]
	if c != nil && now.Sub(c.probed) < probeInterval {
		return false
	}
	if c != nil {
		c.probed = now
	}
	return true
}

func (t *contacts) timed(sample time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.roundTrip = cmp.Or(t.roundTrip, sample)
	t.roundTrip += (sample - t.roundTrip) / 8
}

func (t *contacts) usualRoundTrip() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.roundTrip
}

// nearest returns copies of count matching contacts: the nearest to the target of each range, and if
// there are too few ranges, the nearest of the rest.
func (t *contacts) nearest(target position, count int, match func(*contact) bool) []contact {
	t.mu.Lock()
	defer t.mu.Unlock()
	best := t.scan(target, count, true, func(c *contact) bool { return !c.from.relayed && match(c) })
	rest := t.scan(target, count-len(best), false, func(c *contact) bool { return match(c) && !slices.Contains(best, c) })
	copies := make([]contact, 0, len(best)+len(rest))
	for _, c := range slices.Concat(best, rest) {
		copies = append(copies, *c)
	}
	return copies
}

// scan returns the count matching contacts nearest the target, nearest first.
func (t *contacts) scan(target position, count int, onePerRange bool, match func(*contact) bool) (best []*contact) {
	if count == 0 {
		return nil
	}
	nearer := func(a, b *contact) int { return cmp.Compare(a.position^target, b.position^target) }
	for _, bucket := range t.buckets {
		for _, c := range bucket {
			if len(best) == count && nearer(c, best[count-1]) >= 0 || !match(c) {
				continue
			}
			rival := slices.IndexFunc(best, func(other *contact) bool { return onePerRange && other.from == c.from })
			if rival >= 0 {
				if nearer(c, best[rival]) >= 0 {
					continue
				}
				best = slices.Delete(best, rival, rival+1)
			}
			at, _ := slices.BinarySearchFunc(best, c, nearer)
			best = slices.Insert(best[:min(len(best), count-1)], at, c)
		}
	}
	return best
}

// recommend names peers near each key that have answered us, so that hearsay travels one hop only.
func (t *contacts) recommend(keys []key, count int, asker peer.ID, to scope, now time.Time) (peers []peer.AddrInfo) {
	named := map[peer.ID]bool{asker: true}
	for _, k := range keys {
		for _, c := range t.nearest(k.position(), count, func(c *contact) bool { return c.good(now) && c.ID != asker }) {
			if len(peers) == maxPeers {
				return peers
			}
			if !named[c.ID] {
				named[c.ID] = true
				if addrs := to.filter(c.Addrs); len(addrs) > 0 {
					peers = append(peers, peer.AddrInfo{ID: c.ID, Addrs: addrs})
				}
			}
		}
	}
	return peers
}
