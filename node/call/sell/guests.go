package sell

import (
	"errors"
	"sync"
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger/identity"
)

// GuestLimits bound what all of a gateway's guests together can make it do. Zero lifts a limit.
type GuestLimits struct {
	CallsAtOnce int
	// PaidCallsPerDay bounds the gas that the gateway pays for them.
	PaidCallsPerDay int
}

// One guest may use this fraction of each limit.
const guestsPart = 4

// tally counts something for each guest and for all.
type tally struct {
	each map[identity.AgentID]int
	all  int
}

func (t *tally) full(agent identity.AgentID, limit int) bool {
	return limit > 0 && (t.all >= limit || t.each[agent] >= max(limit/guestsPart, 1))
}

func (t *tally) add(agent identity.AgentID, n int) {
	if t.each == nil {
		t.each = map[identity.AgentID]int{}
	}
	t.all += n
	t.each[agent] += n
	if t.each[agent] <= 0 {
		delete(t.each, agent)
	}
}

// guests enforces GuestLimits.
type guests struct {
	mu sync.Mutex
	// Free calls have places of their own, so that they cannot crowd out paid ones.
	runningFree, runningPaid, paid tally
	day                            string
}

func (g *guests) running(r request) *tally {
	if r.capability.Price == 0 {
		return &g.runningFree
	}
	return &g.runningPaid
}

// refusal needs mu.
func (g *guests) refusal(r request, limits GuestLimits) error {
	if day := today(); day != g.day {
		g.day, g.paid = day, tally{}
	}
	switch {
	case g.running(r).full(r.Agent, limits.CallsAtOnce):
		return fault.New("busy", "the gateway of %s is running as many calls for it as it allows", r.service.Manifest.Name)
	case r.costsGas() && g.paid.full(r.Agent, limits.PaidCallsPerDay):
		return fault.New("rate_limited", "the gateway of %s settles no more payments for it this UTC day", r.service.Manifest.Name)
	}
	return nil
}

func (g *guests) hasRoom(r request, limits GuestLimits) error {
	if !r.service.Terms.Link.Guest {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.refusal(r, limits)
}

// admit counts a guest's call. leave may be called twice. A call that did not go ahead gives back its part of the day's.
func (g *guests) admit(r request, limits GuestLimits) (leave func(wentAhead bool), err error) {
	if !r.service.Terms.Link.Guest {
		return func(bool) {}, nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.refusal(r, limits); err != nil {
		return nil, err
	}
	paid, left := r.costsGas(), false
	g.running(r).add(r.Agent, 1)
	if paid {
		g.paid.add(r.Agent, 1)
	}
	return func(wentAhead bool) {
		g.mu.Lock()
		defer g.mu.Unlock()
		if left {
			return
		}
		left = true
		g.running(r).add(r.Agent, -1)
		if paid && !wentAhead {
			g.paid.add(r.Agent, -1)
		}
	}, nil
}

// costsGas is true of a call that is, or may yet be, paid by a transfer of its own.
func (r request) costsGas() bool { return r.capability.Price > 0 && !r.partial }

// guestCallsPrefix keeps each guest's count of such calls by day, so that a restart does not renew the limit.
const guestCallsPrefix = "sale-guest-calls/"

type guestCalls struct {
	Agent identity.AgentID `json:"agent"`
	Count int              `json:"count"`
}

func today() string { return time.Now().UTC().Format(time.DateOnly) }

func countGuestCall(tx *store.Tx, agent identity.AgentID) error {
	key := guestCallsPrefix + today() + "/" + agent.String()
	calls, err := store.Load[guestCalls](tx, key)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return tx.SaveFor(key, guestCalls{agent, calls.Count + 1}, 48*time.Hour)
}

// resume comes before the first call.
func (g *guests) resume(r store.Reader) error {
	g.day = today()
	all, err := store.LoadAll[guestCalls](r, guestCallsPrefix+g.day)
	for _, calls := range all {
		g.paid.add(calls.Agent, calls.Count)
	}
	return err
}
