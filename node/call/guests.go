package call

import (
	"sync"
	"time"

	"hanse/internal/fault"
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
	if t.each[agent] += n; t.each[agent] == 0 {
		delete(t.each, agent)
	}
}

// guests enforces GuestLimits.
type guests struct {
	mu sync.Mutex
	// Free calls have places of their own, so that they cannot crowd out paid ones.
	runningFree, runningPaid, paid tally
	day                            time.Time
}

func (g *guests) running(w wanted) *tally {
	if w.capability.Price == 0 {
		return &g.runningFree
	}
	return &g.runningPaid
}

// refusal needs mu.
func (g *guests) refusal(w wanted, limits GuestLimits) error {
	if today := time.Now().UTC().Truncate(24 * time.Hour); !today.Equal(g.day) {
		g.day, g.paid = today, tally{}
	}
	switch {
	case g.running(w).full(w.Agent, limits.CallsAtOnce):
		return fault.New("busy", "the gateway of %s is running as many calls for it as it allows", w.service.Manifest.Name)
	case w.capability.Price > 0 && g.paid.full(w.Agent, limits.PaidCallsPerDay):
		return fault.New("rate_limited", "the gateway of %s settles no more payments for it this UTC day", w.service.Manifest.Name)
	}
	return nil
}

func (g *guests) hasRoom(w wanted, limits GuestLimits) error {
	if !w.service.Terms.Link.Guest {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.refusal(w, limits)
}

func (g *guests) admit(w wanted, limits GuestLimits) (leave func(), err error) {
	if !w.service.Terms.Link.Guest {
		return func() {}, nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.refusal(w, limits); err != nil {
		return nil, err
	}
	if g.running(w).add(w.Agent, 1); w.capability.Price > 0 {
		g.paid.add(w.Agent, 1)
	}
	return sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.running(w).add(w.Agent, -1)
	}), nil
}
