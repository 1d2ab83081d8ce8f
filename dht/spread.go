package dht

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"hanse/internal/work"
)

// concurrentAgents is how many publications are renewed or withdrawn at once.
const concurrentAgents = 64

// spreadResult is how an edition fared at the holders of its keys.
type spreadResult struct {
	holders int
	// winner is the best verified lease that beat the edition.
	winner *lease
	// refusal is set if peers answered and none would keep the agent under its id.
	refusal error
}

// spread walks to each of the edition's keys, storing as it goes.
func (d *Directory) spread(ctx context.Context, p *publication, e *edition) (spreadResult, error) {
	result := spreadResult{holders: math.MaxInt}
	var mu sync.Mutex
	var group errgroup.Group
	count := replicas
	if e.stocked.empty() {
		count = holders // A caller is waiting, and with spares the dead are replaced in the same round.
	}
	for _, k := range e.keys {
		group.Go(func() error {
			w := d.newWalk(k)
			acknowledged, refused := 0, status(0)
			var begun atomic.Bool
			err := w.cover(ctx, count, func(c contact) func() []peer.AddrInfo {
				// Renewals ask the first holder and a few others for news of nearer peers, which is enough.
				first := !begun.Swap(true)
				delivered := d.deliver(c.AddrInfo, e, k, first || !e.stocked.has(c.ID) || rand.N(replicas) < quorum-1)
				if delivered == nil {
					return nil
				}
				return func() []peer.AddrInfo {
					if delivered.status == stored {
						acknowledged++
					} else {
						refused = delivered.status
					}
					if winner := d.rival(e, delivered.winner); winner != nil {
						mu.Lock()
						defer mu.Unlock()
						if d.beats(winner, result.winner) {
							result.winner = winner
						}
					}
					return delivered.peers
				}
			})
			d.noteReach(p, k, w)
			if acknowledged == 0 || w.lost() > holders-replicas {
				e.ties.missed.Store(true)
			}
			mu.Lock()
			defer mu.Unlock()
			if e.content == nil || e.listedUnder(k) {
				result.holders = min(result.holders, acknowledged)
			}
			if acknowledged == 0 && refused != 0 {
				if k == d.agentKey(e.lease.agent) {
					result.refusal = fmt.Errorf("%w: %s", ErrRefused, refused)
				} else {
					d.log.Debug("holders of a key refused a listing", "agent", e.lease.agent, "why", refused.String())
				}
			}
			if errors.Is(err, ErrUnreachable) {
				return nil // It stays published, and goes out when peers answer.
			}
			return err
		})
	}
	err := group.Wait()
	result.holders = min(result.holders, replicas)
	return result, err
}

// rival returns the lease that a holder showed, if it truly beats the edition.
func (d *Directory) rival(e *edition, raw []byte) *lease {
	if len(raw) == 0 {
		return nil
	}
	l, err := d.verifyLease(raw, d.shelf.get)
	if err != nil || l.id() != e.lease.id() || !d.beats(l, e.lease) {
		return nil
	}
	return l
}

func (d *Directory) noteReach(p *publication, k key, w *walk) {
	reach := position(math.MaxUint64)
	// While there are too few ranges, a peer from a new one is a holder however far it is.
	if top, distinct := w.nearest(replicas); distinct == replicas {
		reach = top[replicas-1].position ^ w.target
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	p.reach[k] = reach
}

// renew signs a listing anew and spreads it. A tombstone is sent again until it runs out.
func (d *Directory) renew(p *publication) {
	d.mu.Lock()
	e, err := p.current, error(nil)
	id := e.lease.id()
	over := e.content == nil && time.Until(e.until) < time.Second || e.lease.lapsed(time.Now())
	if over && d.published[id] == p {
		delete(d.published, id)
	}
	current := d.published[id] == p
	if current && e.content != nil {
		e, err = d.sign(p, p.right, e.content, 0)
	}
	d.mu.Unlock()
	if current && err == nil {
		_, err = d.announce(d.ctx, p, e)
	}
	if err != nil && d.ctx.Err() == nil {
		d.log.Warn("could not renew a listing", "agent", id.agent, "error", err)
	}
}

func (d *Directory) eachPublication(do func(*publication)) {
	var group errgroup.Group
	group.SetLimit(concurrentAgents)
	for _, p := range d.publications() {
		group.Go(func() error {
			do(p)
			return nil
		})
	}
	_ = group.Wait()
}

func (d *Directory) publications() []*publication {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := make([]*publication, 0, len(d.published))
	for _, p := range d.published {
		all = append(all, p)
	}
	return all
}

// welcome offers a peer that has just connected the listings that it should hold. It may be new, or
// have restarted with an empty shelf.
func (d *Directory) welcome(to peer.AddrInfo) {
	at := peerKey(to.ID).position()
	d.eachPublication(func(p *publication) {
		var keys []key
		d.mu.Lock()
		e := p.current
		for _, k := range e.keys {
			if reach, walked := p.reach[k]; !walked || at^k.position() <= reach {
				keys = append(keys, k)
			}
		}
		d.mu.Unlock()
		work.Each(keys, func(_ int, k key) {
			delivered := d.deliver(to, e, k, false)
			if delivered == nil || delivered.status == stored {
				return
			}
			// After this machine has slept, the lease is older than it seems here, and every holder refuses it.
			e.ties.missed.Store(true)
			if d.rival(e, delivered.winner) != nil {
				d.renewSoon()
			}
		})
	})
}

// peerSet is a bounded set. Its zero value is empty.
type peerSet struct {
	mu    sync.Mutex
	peers *simplelru.LRU[peer.ID, struct{}]
}

func (s *peerSet) has(id peer.ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peers != nil && s.peers.Contains(id)
}

func (s *peerSet) empty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peers == nil
}

func (s *peerSet) add(id peer.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.peers == nil {
		s.peers, _ = simplelru.NewLRU[peer.ID, struct{}](2048, nil) // It fails only for a size below one.
	}
	s.peers.Add(id, struct{}{})
}
