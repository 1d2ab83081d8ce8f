package dht

import (
	"context"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

// An open connection shows that a home is alive at no further cost. So a home may tie a lease to the
// connection that carries it, and the holder then serves it for only a grace after that has closed.
// A lease that every holder has tied can be long, and is seldom renewed.

const (
	// noticeTime is how long a holder may take to find that a home has crashed: 45 seconds for its
	// connection to time out, and then one sweep.
	noticeTime = time.Minute
	// connectionsTracked bounds the peers of which Needs can be true.
	connectionsTracked = 4096
)

// grace is how long holders should serve a tied lease once its connection has closed. It is zero for a
// lifetime so short that only renewals can keep to it.
func (d *Directory) grace() time.Duration {
	if d.config.Lifetime < DefaultLifetime {
		return 0
	}
	return d.config.Lifetime - noticeTime
}

// longestLease is the most that a lease of this node's may have left.
func (d *Directory) longestLease() time.Duration {
	if d.grace() == 0 {
		return d.config.Lifetime
	}
	return MaxLifetime
}

// takesTies is false of a peer of an earlier release, and of one that has yet to identify itself.
func (d *Directory) takesTies(id peer.ID) bool {
	supported, _ := d.host.Peerstore().FirstSupportedProtocol(id, d.tiedProtocol)
	return supported != ""
}

// willTie comes before a long lease is offered, which a peer that cannot tie it would serve long after a crash.
// Such a peer makes the next lease a short one.
func (d *Directory) willTie(to peer.AddrInfo, e *edition) bool {
	ctx, cancel := context.WithTimeout(d.ctx, requestTimeout)
	defer cancel()
	if d.host.Connect(ctx, to) != nil { // This also waits for the peer to identify itself.
		d.contacts.missed(to, time.Now())
		return false
	}
	if !d.takesTies(to.ID) {
		e.ties.note(to.ID, nil)
		return false
	}
	return true
}

// Needs reports whether the connection to a peer may have a lease tied to it, or has served a search lately.
func (d *Directory) Needs(id peer.ID) bool {
	at, used := d.used.Peek(id)
	return used && time.Since(at) < MaxLifetime
}

// tie is a holder's side of it. One with no grace never breaks.
type tie struct {
	conn  network.Conn
	grace time.Duration
}

// tie binds the lease, if it is still the one held.
func (s *shelf) tie(l *lease, to tie) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.agents[l.id()]; h != nil && h.lease == l {
		h.tie = to
	}
}

// checkTie starts the grace once the connection has closed.
func (h *held) checkTie(now time.Time) {
	if h.tie.grace == 0 || h.tie.conn == nil || !h.tie.conn.IsClosed() {
		return
	}
	if end := now.Add(h.tie.grace); end.Before(h.until) {
		h.until = end
	}
	h.tie = tie{}
}

// ties is a home's side: the peers that have answered an edition. Its zero value is empty.
type ties struct {
	mu sync.Mutex
	// conns has nil for a peer that did not tie it.
	conns map[peer.ID]network.Conn
	// missed says that peers which should hold the edition do not, so it cannot be left to run.
	missed atomic.Bool
}

func (t *ties) note(id peer.ID, conn network.Conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.conns == nil {
		t.conns = map[peer.ID]network.Conn{}
	}
	t.conns[id] = conn
}

func (t *ties) copy() map[peer.ID]network.Conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.conns)
}

// tied reports whether there are holders, and all of them have tied the edition.
func (t *ties) tied() bool {
	conns := slices.Collect(maps.Values(t.copy()))
	return len(conns) > 0 && !slices.Contains(conns, nil) && !t.missed.Load()
}

// hold reports whether, besides, none of the connections has closed.
func (t *ties) hold() bool {
	for _, conn := range t.copy() {
		if conn == nil || conn.IsClosed() {
			return false
		}
	}
	return t.tied()
}

// settled reports whether the publication can do without a renewal this time.
func (d *Directory) settled(p *publication) bool {
	d.mu.Lock()
	e, reach := p.current, maps.Clone(p.reach)
	d.mu.Unlock()
	if time.Until(e.until) <= d.config.Lifetime || e.lease.lapsed(time.Now()) || !e.ties.hold() || len(e.keys) == 0 {
		return false
	}
	k := e.keys[rand.N(len(e.keys))]
	return !d.outgrown(e, k, reach[k])
}

// outgrown asks one holder whether more peers have arrived near a key than a search has a margin for.
func (d *Directory) outgrown(e *edition, k key, reach position) bool {
	now, answered := time.Now(), e.ties.copy()
	holding := d.contacts.nearest(k.position(), replicas, func(c *contact) bool { return answered[c.ID] != nil })
	if len(holding) == 0 {
		return true
	}
	r, err := d.ask(holding[rand.N(len(holding))].AddrInfo, &request{near: []key{k}, count: replicas})
	if err != nil {
		return true
	}
	taken := map[source]bool{}
	for _, c := range holding {
		taken[c.from] = true
	}
	newcomers := 0
	for _, p := range r.peers {
		c := d.contacts.lookup(p, now)
		// A second peer of a range is a holder only where ranges are too few, and then the reach has no end.
		wouldHold := reach == math.MaxUint64 || c.position^k.position() <= reach && !taken[c.from]
		if wouldHold && answered[c.ID] == nil && !c.suspect(now) {
			newcomers++
		}
	}
	return newcomers > holders-replicas
}
