// Package verifier is the role that probes listed agents by itself, and files what it saw.
package verifier

import (
	"context"
	"log/slog"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/buy"
	"hanse/node/catalog"
)

const (
	// maxProbes is how many probes may be under way, so that a few slow agents do not stop the rest.
	maxProbes = 8
	// draws is how many agents are drawn at each turn, and lookups how many of their listings are sought.
	draws, lookups = 256, 4
	lookupTimeout  = 15 * time.Second
	// retryFactor is how much sooner an agent is probed again if it did not pass.
	retryFactor = 5
)

// Config is what a Verifier works with.
type Config struct {
	Catalog catalog.Catalog
	Buyer   *buy.Buyer
	Homes   call.Homes
	// Online reports whether this node can reach the part of the network that a home is in.
	Online func(context.Context, call.Home) bool
	Store  *store.Store
	// Interval is the pause between probes, and Revisit how long an agent that passed is left alone.
	Interval, Revisit time.Duration
	// Budget is what probes may cost in a UTC day.
	Budget money.Amount
	Log    *slog.Logger
}

// Verifier probes agents in a random order.
type Verifier struct {
	Config
	// due holds when each agent may next be probed.
	due *lru.Cache[identity.AgentID, time.Time]

	mu sync.Mutex
	// totals lacks Spent and Recent.
	totals Status
	latest *lru.Cache[identity.AgentID, Visit]
}

// New makes a Verifier. Run must follow.
func New(config Config) *Verifier {
	v := &Verifier{Config: config, totals: Status{Since: time.Now().UTC(), NotRun: map[string]int{}, Budget: config.Budget}}
	v.due, _ = lru.New[identity.AgentID, time.Time](64 << 10) // These fail only for a size below 1.
	v.latest, _ = lru.New[identity.AgentID, Visit](maxRecent)
	return v
}

// Run probes until ctx ends.
func (v *Verifier) Run(ctx context.Context) {
	var probes sync.WaitGroup
	defer probes.Wait()
	slots := make(chan struct{}, maxProbes)
	for turns := time.Tick(v.Interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-turns:
		}
		if len(slots) == maxProbes {
			continue
		}
		if listing := v.assign(ctx); listing != nil {
			slots <- struct{}{}
			probes.Go(func() {
				v.visit(ctx, listing)
				<-slots
			})
		}
	}
}

// assign draws a live agent that is due. One that is not listed has claimed nothing, so nothing is filed.
func (v *Verifier) assign(ctx context.Context) *dht.Listing {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	sought := 0
	for _, agent := range v.Catalog.Reputation.View().Draw(draws) {
		if due, _ := v.due.Get(agent); time.Now().Before(due) {
			continue
		}
		v.rest(agent, v.Revisit/retryFactor)
		listing, skipped := v.lookUp(ctx, agent)
		if skipped == "" {
			v.rest(agent, longestProbe)
			return listing
		}
		v.note(Visit{Agent: agent, Name: v.Catalog.Registry.Name(agent), Check: Skipped, NotRun: skipped})
		sought++
		if sought == lookups {
			break
		}
	}
	return nil
}

// lookUp returns an agent's listing, or the reason to skip it.
func (v *Verifier) lookUp(ctx context.Context, agent identity.AgentID) (_ *dht.Listing, skipped string) {
	listing, err := v.Catalog.Directory.Get(ctx, agent)
	switch {
	case err != nil:
		return nil, notListed
	case v.Catalog.Allows(listing) != nil:
		return nil, blocked
	case listing.Manifest.Visibility != manifest.Public:
		return nil, notPublic
	}
	return listing, ""
}

func (v *Verifier) rest(agent identity.AgentID, d time.Duration) { v.due.Add(agent, time.Now().Add(d)) }
