package dht

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// nearby is how many peers a reply names near a key, and how many neighbours a node meets.
	nearby = 20
	// replicas is how many peers keep a listing under each key, and each costs a connection. A search counts on
	// any quorum of the nearest holders, which must therefore include one of these.
	replicas, holders = 14, 16
	// awaited is how many of the replicas a publication waits for.
	awaited = 12
	// referralsPerRange bounds the peers that one range may add to a walk, since they may not exist.
	referralsPerRange = 2 * nearby

	walkTimeout = 15 * time.Second
	// A peer is passed over once it has taken timeoutFactor round trips, within these bounds.
	timeoutFactor = 5
	minTimeout    = 500 * time.Millisecond
	maxTimeout    = 3 * time.Second
)

type progress uint8

const (
	unasked progress = iota
	waiting
	answered
	// overdue peers are passed over, but a late answer still counts.
	overdue
	failed
)

// candidate is a peer as one walk sees it.
type candidate struct {
	contact
	progress progress
	due      time.Time
	doubted  bool
}

type outcome struct {
	peer *candidate
	// take runs on the walk's goroutine and returns the closer peers. It is nil after a failure.
	take func() []peer.AddrInfo
}

// walk closes in on a key. Its user decides whom to ask and when to stop, on one goroutine.
type walk struct {
	*Directory
	target position
	began  time.Time
	// candidates is sorted by distance, and includes this node if it serves.
	candidates []*candidate
	known      map[peer.ID]bool
	// referrals counts the candidates that each range has named.
	referrals map[source]int
	outcomes  chan outcome
	ended     chan struct{}
	// reached is whether any peer has answered.
	reached bool
}

func (d *Directory) emptyWalk(k key) *walk {
	return &walk{
		Directory: d, target: k.position(), began: time.Now(),
		known: map[peer.ID]bool{d.host.ID(): true}, referrals: map[source]int{},
		outcomes: make(chan outcome, nearby), ended: make(chan struct{}),
	}
}

// newWalk starts from the contacts nearest k.
func (d *Directory) newWalk(k key) *walk {
	w := d.emptyWalk(k)
	if d.serving.Load() {
		own := contact{AddrInfo: peer.AddrInfo{ID: d.host.ID()}, position: d.contacts.self, from: self}
		w.candidates = []*candidate{{contact: own, progress: answered}}
	}
	// Hearsay and suspects have their own shares, so that they cannot crowd out peers that answer.
	good := func(c *contact) bool { return c.good(w.began) }
	w.seed(2*nearby, good)
	if len(w.known) == 1 {
		d.meetConnected() // A connection made just now may not have been reported yet.
		w.seed(2*nearby, good)
	}
	w.seed(nearby, func(c *contact) bool { return c.met.IsZero() && !c.suspect(w.began) })
	w.seed(nearby, func(c *contact) bool { return c.suspect(w.began) })
	return w
}

func (w *walk) seed(count int, match func(*contact) bool) {
	for _, c := range w.contacts.nearest(w.target, count, match) {
		w.add(c)
	}
}

func (w *walk) add(c contact) {
	if w.known[c.ID] {
		return
	}
	w.known[c.ID] = true
	at, _ := slices.BinarySearchFunc(w.candidates, c.position^w.target, func(other *candidate, distance position) int {
		return cmp.Compare(other.position^w.target, distance)
	})
	w.candidates = slices.Insert(w.candidates, at, &candidate{contact: c, doubted: c.suspect(w.began)})
}

// learn takes the nearest few of the peers that one reply named.
func (w *walk) learn(from source, peers []peer.AddrInfo) {
	var named []contact
	for _, p := range peers {
		if !w.known[p.ID] && len(p.Addrs) > 0 {
			named = append(named, w.contacts.lookup(p, w.began))
		}
	}
	slices.SortFunc(named, func(a, b contact) int { return cmp.Compare(a.position^w.target, b.position^w.target) })
	room := min(len(named), nearby)
	if left := referralsPerRange - w.referrals[from]; left < room && w.spansRanges() {
		room = max(left, 0)
	}
	w.referrals[from] += room
	for _, c := range named[:room] {
		w.add(c)
	}
}

// spansRanges is false in a network that lies in one or two ranges, which a walk must be let through.
func (w *walk) spansRanges() bool {
	distinct, _ := byRange(w.candidates)
	return len(distinct) >= quorum
}

// nearest returns count candidates that have not been passed over. The first distinct of them are each
// the nearest of a range. The others make up the number where there are too few ranges.
func (w *walk) nearest(count int) (top []*candidate, distinct int) {
	live := slices.DeleteFunc(slices.Clone(w.candidates), func(c *candidate) bool { return c.progress >= overdue })
	first, rest := byRange(live)
	top = slices.Concat(first, rest)
	return top[:min(len(top), count)], min(len(first), count)
}

// lost counts the peers that were passed over, though nothing had been wrong with them before.
func (w *walk) lost() (count int) {
	for _, c := range w.candidates {
		if c.progress >= overdue && !c.doubted {
			count++
		}
	}
	return count
}

func (w *walk) isSelf(c *candidate) bool { return c.ID == w.host.ID() }

// alone reports whether this node knows of no other, and so is the whole network.
func (w *walk) alone() bool { return len(w.known) == 1 && len(w.candidates) == 1 }

// timeoutFor is how long to wait for c. It is zero for a suspect that has just had its chance.
func (w *walk) timeoutFor(c *candidate) time.Duration {
	roundTrip := w.contacts.usualRoundTrip()
	switch {
	case c.doubted && !w.contacts.probe(c.ID, time.Now()):
		return 0
	case roundTrip == 0:
		return maxTimeout / 2
	case c.doubted:
		return min(3*roundTrip, maxTimeout)
	}
	return min(max(timeoutFactor*roundTrip, minTimeout), maxTimeout)
}

// start runs a request in the background. It outlives the walk, so that a late store still lands
// and a late answer still clears the peer of suspicion.
func (w *walk) start(c *candidate, timeout time.Duration, request func() (take func() []peer.AddrInfo)) {
	c.progress, c.due = waiting, time.Now().Add(timeout)
	if !w.spawn(func() {
		select {
		case w.outcomes <- outcome{c, request()}:
		case <-w.ended:
		}
	}) {
		c.progress = failed
	}
}

// run calls step at first and after each event, until it reports that the walk is done. Step may
// name a time at which to be called in any case.
func (w *walk) run(ctx context.Context, step func() (done bool, again time.Time)) error {
	defer close(w.ended)
	timer := time.NewTimer(walkTimeout)
	defer timer.Stop()
	for {
		done, again := step()
		wake := w.began.Add(walkTimeout)
		if done {
			// If nobody at all has answered, it is more likely this node that is slow.
			wake = w.began.Add(maxTimeout)
			hopeful := slices.ContainsFunc(w.candidates, func(c *candidate) bool { return c.progress == overdue && !c.doubted })
			if w.reached || !hopeful || !time.Now().Before(wake) {
				return nil
			}
		} else if !time.Now().Before(wake) {
			return ErrUnreachable
		}
		if !again.IsZero() && again.Before(wake) {
			wake = again
		}
		for _, c := range w.candidates {
			if c.progress == waiting && c.due.Before(wake) {
				wake = c.due
			}
		}
		timer.Reset(time.Until(wake))
		select {
		case o := <-w.outcomes:
			w.take(o)
		case <-timer.C:
		case <-ctx.Done():
			return ctx.Err()
		case <-w.ctx.Done():
			return ErrClosed
		}
		w.catchUp()
	}
}

// catchUp takes every answer that has come before it calls anyone late.
func (w *walk) catchUp() {
	for len(w.outcomes) > 0 {
		w.take(<-w.outcomes)
	}
	now := time.Now()
	for _, c := range w.candidates {
		if c.progress == waiting && !now.Before(c.due) {
			c.progress = overdue
			if !c.doubted {
				w.contacts.missed(c.AddrInfo, now)
			}
		}
	}
}

func (w *walk) take(o outcome) {
	if o.take == nil {
		o.peer.progress = failed
		return
	}
	o.peer.progress, w.reached = answered, true
	o.peer.from = w.locate(o.peer.ID)
	w.learn(o.peer.from, o.take())
}

// locate says where a peer that has just answered really is. One that has hung up counts as relayed.
func (w *walk) locate(id peer.ID) source {
	for _, conn := range w.host.Network().ConnsToPeer(id) {
		if from := sourceOf(conn); !from.relayed {
			return from
		}
	}
	return source{relayed: true}
}

// cover asks each of the nearest count peers, and returns once those that are awaited have all answered.
func (w *walk) cover(ctx context.Context, count int, request func(contact) (take func() []peer.AddrInfo)) error {
	return w.run(ctx, func() (done bool, _ time.Time) {
		done = true
		top, _ := w.nearest(count)
		for rank, c := range top {
			if c.progress == unasked {
				asked := c.contact
				w.start(c, w.timeoutFor(c), func() func() []peer.AddrInfo { return request(asked) })
			}
			done = done && (rank >= awaited || c.progress == answered)
		}
		return done, time.Time{}
	})
}
