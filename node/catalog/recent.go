package catalog

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"hanse/dht"
	"hanse/ledger/identity"
)

const (
	// A search's answer is used again for up to KeptFor. From renewAfter on, using it starts the next search.
	KeptFor, renewAfter = 5 * time.Second, time.Second
	searchesKept        = 64
)

// Recent keeps a buyer's latest searches, so that a run of calls does not wait for the network each time.
type Recent struct {
	answers *lru.Cache[question, *answer]
}

// question is a capability, or else an agent's name.
type question struct {
	text   string
	isName bool
}

type answer struct {
	listings []*dht.Listing
	asked    time.Time
	renewing atomic.Bool
}

// NewRecent holds no search yet.
func NewRecent() *Recent {
	answers, _ := lru.New[question, *answer](searchesKept) // It fails only for a size below one.
	return &Recent{answers}
}

// Lately returns a catalog that may answer from its Recent searches.
func (c Catalog) Lately() Catalog {
	c.lately = true
	return c
}

// ask is the one way to the directory's searches.
func (c Catalog) ask(ctx context.Context, q question) ([]*dht.Listing, error) {
	if !c.lately {
		return c.askAnew(ctx, q)
	}
	kept, ok := c.Recent.answers.Get(q)
	if !ok || time.Since(kept.asked) > KeptFor {
		return c.askAnew(ctx, q)
	}
	if time.Since(kept.asked) > renewAfter && kept.renewing.CompareAndSwap(false, true) {
		go c.askAnew(context.Background(), q) //nolint:errcheck // The directory bounds it, and a failure leaves the answer to expire.
	}
	return slices.Clone(kept.listings), nil
}

func (c Catalog) askAnew(ctx context.Context, q question) ([]*dht.Listing, error) {
	search := c.Directory.Find
	if q.isName {
		search = c.Directory.Named
	}
	asked := time.Now()
	listings, err := search(ctx, q.text)
	// Strangers can search too, so any other search only brings a kept answer up to date.
	if err == nil && (c.lately || c.Recent.answers.Contains(q)) {
		c.Recent.answers.Add(q, &answer{listings: slices.Clone(listings), asked: asked})
	}
	return listings, err
}

// Forget drops what is cached of an agent's listing, after it has proved out of date.
func (c Catalog) Forget(agent identity.AgentID) {
	c.Directory.Forget(agent)
	for _, q := range c.Recent.answers.Keys() {
		kept, ok := c.Recent.answers.Peek(q)
		if ok && slices.ContainsFunc(kept.listings, func(l *dht.Listing) bool { return l.Agent == agent }) {
			c.Recent.answers.Remove(q)
		}
	}
}
