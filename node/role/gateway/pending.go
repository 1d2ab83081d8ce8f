package gateway

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/publish"
)

const (
	pendingPrefix = "hosted/pending/"
	pendingTime   = 7 * 24 * time.Hour
	// A registration beyond mostPending pushes out the oldest, so unproven ones cannot close the gateway.
	mostPending = 1024
)

// application is a registration that awaits its proof.
type application struct {
	Guest publish.Guest `json:"guest"`
	Name  string        `json:"name"`
	// Join is in its wire form, and may lack its work.
	Join    []byte    `json:"join"`
	Expires time.Time `json:"expires"`
}

// waiting is what stays in memory of an application.
type waiting struct {
	owner   common.Address
	name    string
	expires time.Time
}

func (a application) waiting() waiting { return waiting{a.Guest.Consent.Owner, a.Name, a.Expires} }

func (g *Gateway) loadPending() error {
	applications, err := store.LoadAll[application](g.cfg.Store, pendingPrefix)
	for _, a := range applications {
		g.pending[a.Guest.Agent] = a.waiting()
	}
	return err
}

func (g *Gateway) application(agent identity.AgentID) (a application, found bool, err error) {
	if a, err = store.Load[application](g.cfg.Store, pendingPrefix+agent.String()); errors.Is(err, store.ErrNotFound) {
		return a, false, nil
	}
	return a, err == nil, err
}

func (g *Gateway) savePending(a application) error {
	var pushedOut []identity.AgentID
	g.mu.Lock()
	g.pending[a.Guest.Agent] = a.waiting()
	if len(g.pending) > mostPending {
		pushedOut = append(pushedOut, slices.MinFunc(slices.Collect(maps.Keys(g.pending)), func(a, b identity.AgentID) int {
			return g.pending[a].expires.Compare(g.pending[b].expires)
		}))
		delete(g.pending, pushedOut[0])
	}
	g.mu.Unlock()
	return g.cfg.Store.Update(func(tx *store.Tx) error {
		for _, old := range pushedOut {
			tx.Delete(pendingPrefix + old.String())
		}
		return tx.SaveFor(pendingPrefix+a.Guest.Agent.String(), a, pendingTime)
	})
}

func (g *Gateway) dropPending(agent identity.AgentID) error {
	g.mu.Lock()
	delete(g.pending, agent)
	g.mu.Unlock()
	return g.cfg.Store.Delete(pendingPrefix + agent.String())
}

// namesOf returns the names of a wallet's agents, active or not.
func (g *Gateway) namesOf(owner common.Address) map[identity.AgentID]string {
	names := map[identity.AgentID]string{}
	for _, service := range g.guests() {
		if service.Owner == owner {
			names[service.Agent] = service.Name
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for agent, w := range g.pending {
		if w.owner == owner && time.Now().Before(w.expires) {
			names[agent] = w.name
		}
	}
	return names
}
