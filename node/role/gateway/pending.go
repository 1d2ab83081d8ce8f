package gateway

import (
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
	agent   identity.AgentID
	owner   common.Address
	name    string
	expires time.Time
}

func (a application) waiting() waiting {
	return waiting{a.Guest.Agent, a.Guest.Consent.Owner, a.Name, a.Expires}
}

func (g *Gateway) loadPending() error {
	applications, err := store.LoadAll[application](g.cfg.Store, pendingPrefix)
	slices.SortFunc(applications, func(a, b application) int { return a.Expires.Compare(b.Expires) })
	for _, a := range applications {
		g.pending.Add(a.Guest.Agent, a.waiting())
	}
	return err
}

// application is nil for an agent that has none waiting.
func (g *Gateway) application(agent identity.AgentID) (*application, error) {
	return store.OrZero(store.Load[*application](g.cfg.Store, pendingPrefix+agent.String()))
}

func (g *Gateway) savePending(a application) error {
	// The store runs one update at a time, so no other application comes between these steps.
	return g.cfg.Store.Update(func(tx *store.Tx) error {
		oldest, _, _ := g.pending.GetOldest()
		pushedOut := g.pending.Add(a.Guest.Agent, a.waiting())
		if pushedOut {
			tx.Delete(pendingPrefix + oldest.String())
		}
		return tx.SaveFor(pendingPrefix+a.Guest.Agent.String(), a, pendingTime)
	})
}

func (g *Gateway) dropPending(agent identity.AgentID) error {
	g.pending.Remove(agent)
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
	for _, w := range g.pending.Values() {
		if w.owner == owner && time.Now().Before(w.expires) {
			names[w.agent] = w.name
		}
	}
	return names
}
