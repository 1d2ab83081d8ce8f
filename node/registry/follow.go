package registry

import (
	"context"
	"errors"
	"maps"
	"time"

	"hanse/internal/fault"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/registry/search"
)

const (
	// loadWait is how long a search waits for the index after a start.
	loadWait = 20 * time.Second
	// catchUpWait is how long a write waits to be searchable.
	catchUpWait = 3 * time.Second
	// A join is news for this long.
	newsFor = 10 * time.Minute
)

// follower keeps the index in step with the ledger.
type follower struct {
	index  *search.Index
	loaded chan struct{}
	// asks brings channels to close once the index shows all that the ledger holds.
	asks   chan chan struct{}
	joined chan *ledger.Agent
}

func newFollower() follower {
	return follower{search.New(), make(chan struct{}), make(chan chan struct{}), make(chan *ledger.Agent, 256)}
}

// Run keeps the index up to date until ctx ends.
func (r *Registry) Run(ctx context.Context) {
	feed := r.Ledger.FollowLive()
	defer feed.Close()
	for done := r.loaded; ; {
		if err := r.catchUp(ctx, feed, done == r.loaded); err != nil {
			if ctx.Err() == nil {
				r.Log.Error("the search index has stopped following the ledger; restart the node", "error", err)
			}
			return
		}
		if done != nil {
			close(done)
		}
		select {
		case <-ctx.Done():
			return
		case <-feed.Wake():
			done = nil
		case done = <-r.asks:
		}
	}
}

// catchUp reads the ledger's index of joins, and no block.
func (r *Registry) catchUp(ctx context.Context, feed *ledger.Feed, all bool) error {
	changed, forgotten := map[identity.AgentID]struct{}{}, map[identity.NodeKey]bool{}
	err := feed.Read(ledger.Follower{
		Changed: func(id identity.AgentID) { changed[id] = struct{}{} },
		Forget:  func(node identity.NodeKey) { forgotten[node] = true },
	})
	if err == nil && (all || len(forgotten) > 0) {
		err = r.Ledger.EachJoin(func(id identity.AgentID, node identity.NodeKey) {
			if all || forgotten[node] {
				changed[id] = struct{}{}
			}
		})
	}
	for id := range r.Ledger.Preloaded(maps.Keys(changed)) {
		if err = errors.Join(err, ctx.Err()); err != nil {
			break
		}
		err = r.reindex(id)
	}
	return err
}

func (r *Registry) reindex(id identity.AgentID) error {
	agent, err := r.Ledger.Agent(id)
	// An unlisted service has an empty profile, and another home may not have kept to the limits.
	if errors.Is(err, ledger.ErrUnknownAgent) || err == nil && (agent.Profile.Name == "" || oversized(&agent.Profile)) {
		r.index.Remove(id)
		return nil
	}
	if err == nil && r.index.Put(agent) && r.Now().Sub(agent.Joined).Abs() < newsFor {
		select {
		case r.joined <- agent:
		default:
		}
	}
	return err
}

// Joined delivers agents that have just registered, anywhere. In a burst it drops some.
func (r *Registry) Joined() <-chan *ledger.Agent { return r.joined }

// awaitIndex lets a client find what it has just written.
func (r *Registry) awaitIndex() {
	done, timeout := make(chan struct{}), time.After(catchUpWait)
	select {
	case r.asks <- done:
		select {
		case <-done:
		case <-timeout:
		}
	case <-timeout:
	}
}

// Index returns the index of all known agents, once it has been read from the ledger.
func (r *Registry) Index(ctx context.Context) (*search.Index, error) {
	select {
	case <-r.loaded:
		return r.index, nil
	default:
	}
	select {
	case <-r.loaded:
		return r.index, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(loadWait):
		return nil, fault.New("unavailable", "the node is still indexing its agents; try again shortly")
	}
}
