package dht

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"hanse/ledger/identity"
)

const (
	// MaxResults is how many listings a search of one key returns. No holder gives more than half.
	MaxResults = 2 * maxEntries
	// MaxTrusted is how many of Config.Trusted's agents a search fetches by id, from the front.
	MaxTrusted = 64

	// maxSearches keeps a node within the streams that a peer allows it by default.
	maxSearches = 48
	maxQueued   = 4096
)

// Find returns the live listings that offer a capability, named with or without its major version.
// They are one to an agent, in no ranked order.
func (d *Directory) Find(ctx context.Context, capability string) ([]*Listing, error) {
	k := d.capabilityKey(capability)
	listings, err := d.read(ctx, k)
	if d.config.Trusted == nil || ctx.Err() != nil {
		return listings, err
	}
	trusted := d.config.Trusted(capability)
	trusted = trusted[:min(len(trusted), MaxTrusted)]
	fetched := make([]*Listing, len(trusted))
	var group errgroup.Group
	group.SetLimit(maxSearches / 2)
	for i, agent := range trusted {
		if slices.ContainsFunc(listings, func(l *Listing) bool { return l.Agent == agent }) ||
			slices.Contains(trusted[:i], agent) || d.seen.justAbsent(agent, time.Now()) {
			continue
		}
		group.Go(func() error {
			l, err := d.Get(ctx, agent)
			if errors.Is(err, ErrNotFound) {
				d.seen.noteAbsent(agent, time.Now())
			} else if err == nil && d.shows(l, k) {
				fetched[i] = l
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if fetched = slices.DeleteFunc(fetched, func(l *Listing) bool { return l == nil }); len(fetched) > 0 {
		return append(fetched, listings...), nil
	}
	return listings, err
}

// Named returns the live public listings whose manifest has this slug.
func (d *Directory) Named(ctx context.Context, slug string) ([]*Listing, error) {
	return d.read(ctx, d.slugKey(slug))
}

// Get returns an agent's listing, or ErrNotFound. It may be up to five seconds old.
func (d *Directory) Get(ctx context.Context, agent identity.AgentID) (*Listing, error) {
	k := d.agentKey(agent)
	for _, l := range []*Listing{d.own(agent), d.seen.fresh(agent, time.Now())} {
		if l == nil || !d.shows(l, k) {
			continue
		}
		if held := d.shelf.get(l.lease.id()).lease; held == nil || !d.beats(held, l.lease) {
			return l, nil
		}
	}
	listings, err := d.read(ctx, k)
	if len(listings) > 0 {
		return listings[0], nil
	}
	if err == nil || errors.Is(err, ErrUnreachable) {
		if l := d.askHome(ctx, agent); l != nil {
			return l, nil
		}
	}
	return nil, cmp.Or(err, ctx.Err(), ErrNotFound)
}

// Forget makes the next Get of the agent ask its holders.
func (d *Directory) Forget(agent identity.AgentID) { d.seen.doubt(agent) }

// flight is one search, shared by all who asked before it began.
type flight struct {
	done     chan struct{}
	listings []*Listing
	err      error
}

// read joins the next search of k. It never joins a running one, whose answer may predate the call.
func (d *Directory) read(ctx context.Context, k key) ([]*Listing, error) {
	f, err := d.board(k)
	if err != nil {
		return nil, err
	}
	select {
	case <-f.done:
		return slices.Clone(f.listings), f.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (d *Directory) board(k key) (*flight, error) {
	d.flightsMu.Lock()
	defer d.flightsMu.Unlock()
	next, running := d.flights[k]
	switch {
	case next != nil:
		return next, nil
	case running:
	case len(d.flights) >= maxQueued:
		return nil, ErrBusy
	case !d.spawn(func() { d.fly(k) }):
		return nil, ErrClosed
	}
	d.flights[k] = &flight{done: make(chan struct{})}
	return d.flights[k], nil
}

// fly searches k for as long as anyone is waiting.
func (d *Directory) fly(k key) {
	for more := true; more; {
		queued, cancel := context.WithTimeout(d.ctx, walkTimeout)
		err := d.searches.Acquire(queued, 1)
		cancel()

		d.flightsMu.Lock()
		f := d.flights[k]
		d.flights[k] = nil
		d.flightsMu.Unlock()

		switch {
		case err == nil:
			f.listings, f.err = d.search(k)
			d.searches.Release(1)
		case d.ctx.Err() != nil:
			f.err = ErrClosed
		default:
			f.err = ErrBusy
		}
		close(f.done)

		d.flightsMu.Lock()
		more = d.flights[k] != nil
		if !more {
			delete(d.flights, k)
		}
		d.flightsMu.Unlock()
	}
}
