package dht

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"hanse/ledger/identity"
)

// publication is one of this node's agents. Its fields are guarded by Directory.mu.
type publication struct {
	right
	current *edition
	// former are keys that the agent has left, and until when an old copy may be under each.
	former map[key]time.Time
	// reach is, for each key, how far from it a peer may be and still be one of its replicas.
	reach map[key]position
}

// right is why this node may list an agent: the line names it as the home, or else grant is set.
type right struct {
	line  identity.Line
	grant *Grant
}

func (d *Directory) idOf(r right) listingID {
	id := listingID{agent: r.line.Last().Agent}
	if r.grant != nil {
		id.replica = identity.NodeOf(d.config.Key)
	}
	return id
}

// edition is one signed lease of a publication.
type edition struct {
	record
	listing *Listing // nil for a tombstone
	until   time.Time
	// keys are the listing's own and the former ones.
	keys []key
	// stocked are the peers known to have the content. Renewals inherit it.
	stocked *peerSet
	// long is set where the lease outlasts the lifetime, and so may be offered only with a tie.
	long bool
	ties ties
}

// Publish signs a listing and returns once it can be found. It is then renewed until Withdraw or
// Close, and replaces the agent's previous one. Holders counts the other nodes that acknowledged
// it, under the key where they are fewest. With no peers it is 0, and the listing goes out when they
// appear. A private manifest is listed nowhere.
//
// A draft that is not valid changes nothing. After any other error the agent is not listed.
func (d *Directory) Publish(ctx context.Context, draft Draft) (holders int, err error) {
	c, err := d.check(draft)
	if err != nil {
		return 0, err
	}
	if len(c.keys) == 0 {
		return 0, d.Withdraw(ctx, c.agent)
	}
	by := right{slices.Clone(draft.Line), draft.Grant}
	id := d.idOf(by)
	d.mu.Lock()
	p := d.published[id]
	if p == nil {
		p = &publication{former: map[key]time.Time{}, reach: map[key]position{}}
	}
	e, err := d.sign(p, by, c, 0)
	d.mu.Unlock()
	if err != nil {
		return 0, err
	}
	if holders, err = d.announce(ctx, p, e); err != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		if p.current.content == c && d.published[id] == p {
			if tombstone, err := d.sign(p, p.right, nil, 0); err == nil {
				d.spawn(func() { _, _ = d.announce(d.ctx, p, tombstone) })
			}
		}
	}
	return holders, err
}

func (d *Directory) check(draft Draft) (*content, error) {
	if draft.Manifest == nil {
		return nil, errors.New("a listing needs a manifest")
	}
	if err := draft.Line.Verify(d.network, d.workBits); err != nil {
		return nil, err
	}
	elsewhere := draft.Grant == nil && draft.Line.Last().Home != identity.NodeOf(d.config.Key)
	if elsewhere || d.moved(&lease{agent: draft.Line.Last().Agent, line: draft.Line}) {
		return nil, ErrMoved
	}
	if draft.Grant != nil && d.CheckGrant(draft) != nil {
		return nil, ErrGrant
	}
	raw, err := encodeContent(draft)
	if err != nil {
		return nil, ErrOperator // Only the signature's length can be out of range.
	}
	c, err := d.parseContent(raw)
	if err != nil {
		return nil, err
	}
	if !d.belongs(c, draft.Line) {
		return nil, ErrOperator
	}
	for k := range c.keys {
		if !d.mayList(c, k) {
			return nil, ErrNotAnchor
		}
	}
	return c, nil
}

// Withdraw replaces the agent's listing with a tombstone, and returns once searches see that.
// It does nothing for an agent that is not published, and leaves the notice of a grant.
func (d *Directory) Withdraw(ctx context.Context, agent identity.AgentID) error {
	d.mu.Lock()
	p := cmp.Or(d.published[listingID{agent: agent}], d.published[listingID{agent, identity.NodeOf(d.config.Key)}])
	if p == nil || p.current.lease.isNotice() {
		d.mu.Unlock()
		return nil
	}
	e, err := p.current, error(nil)
	if e.content != nil {
		e, err = d.sign(p, p.right, nil, 0)
	}
	d.mu.Unlock()
	if err == nil {
		_, err = d.announce(ctx, p, e)
	}
	if errors.Is(err, ErrMoved) {
		return nil // The new home's listing overrules ours already.
	}
	return err
}

// sign makes p's next edition, with a version over above, and shelves it. Without content it is a
// tombstone. The caller holds d.mu.
func (d *Directory) sign(p *publication, by right, c *content, above uint64) (*edition, error) {
	if d.ctx.Err() != nil {
		return nil, ErrClosed
	}
	now, line, id := time.Now(), by.line, d.idOf(by)
	e := &edition{record: record{content: c}, until: now.Add(d.config.Lifetime), stocked: new(peerSet)}
	e.long = c != nil && p.current != nil && p.current.content == c && p.current.ties.tied()
	// A tombstone must outlast every lease that it overrules.
	if e.long || c == nil {
		e.until = now.Add(d.longestLease())
	}
	if held := d.shelf.get(id).lease; held != nil && held.line.Last().Home == line.Last().Home {
		above = max(above, held.version)
	}
	former := maps.Clone(p.former)
	if before := p.current; before != nil {
		above = max(above, before.lease.version)
		if before.content != nil {
			for k := range before.content.keys {
				former[k] = now.Add(d.longestLease())
			}
		}
		if before.content == c {
			e.stocked = before.stocked
		}
	}
	maps.DeleteFunc(former, func(k key, until time.Time) bool { return e.listedUnder(k) || now.After(until) })
	e.keys = slices.Collect(maps.Keys(former))

	var hash identity.Hash
	addrs := loopback.filter(d.host.Addrs())
	if c != nil {
		hash, e.keys = c.hash, slices.AppendSeq(e.keys, maps.Keys(c.keys))
	} else {
		addrs = nil
	}
	var err error
	version := max(above+1, uint64(now.UnixMicro()))
	if e.lease, err = parseLease(d.signLease(d.config.Key, line, by.grant, hash, version, e.until, addrs)); err != nil {
		return nil, err
	}
	if d.shelf.put(e.record, self, e.keys, e.until).winner != nil {
		if p.current != nil && p.line.Compare(line, d.network) <= 0 {
			delete(d.published, id)
		}
		return nil, ErrMoved
	}
	if c != nil {
		e.listing = e.record.listing(loopback)
	}
	maps.DeleteFunc(p.reach, func(k key, _ position) bool { return !slices.Contains(e.keys, k) })
	p.right, p.current, p.former, d.published[id] = by, e, former, p
	d.seen.doubt(id.agent)
	return e, nil
}

// own returns the listing of one of this node's agents that has no replicas, or nil.
func (d *Directory) own(agent identity.AgentID) *Listing {
	d.mu.Lock()
	defer d.mu.Unlock()
	p, granted := d.published[listingID{agent: agent}], d.published[listingID{agent, identity.NodeOf(d.config.Key)}]
	if p == nil || granted != nil {
		return nil
	}
	return p.current.listing
}

// announce spreads an edition. If holders have a higher version, which this node signed before its
// clock stepped back, it signs again above that.
func (d *Directory) announce(ctx context.Context, p *publication, e *edition) (int, error) {
	const attempts = 3
	for range attempts {
		result, err := d.spread(ctx, p, e)
		if err != nil {
			return 0, err
		}
		if result.winner == nil {
			return result.holders, result.refusal
		}
		if e, err = d.outbid(p, e, result.winner); e == nil {
			return result.holders, err
		}
	}
	return 0, fmt.Errorf("%w: %s; is another node running with this node's key?", ErrRefused, stale)
}

// outbid answers a lease that beat e. It returns the edition to spread next, if any.
func (d *Directory) outbid(p *publication, e *edition, winner *lease) (*edition, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch id := e.lease.id(); {
	case d.published[id] != p:
		return nil, nil
	case winner.line.Compare(p.line, d.network) > 0:
		delete(d.published, id)
		d.shelf.put(record{lease: winner}, self, nil, time.Now().Add(d.config.Lifetime))
		return nil, ErrMoved
	case d.beats(winner, p.current.lease):
		return d.sign(p, p.right, p.current.content, winner.version)
	case p.current.content == e.content:
		return p.current, nil // A renewal overtook us, and may not have arrived everywhere yet.
	}
	return nil, nil
}
