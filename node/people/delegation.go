package people

import (
	"slices"
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger/identity"
)

const (
	backersPrefix  = "people/backers/"
	maxDelegations = 50
)

// Delegation is a person's word that they stand behind an agent. It lets the agent do nothing in their name.
type Delegation struct {
	Agent   identity.AgentID `json:"agent_id"`
	Created time.Time        `json:"created_at"`
}

func (a *Account) delegation(agent identity.AgentID) int {
	return slices.IndexFunc(a.Delegations, func(d Delegation) bool { return d.Agent == agent })
}

// Delegate backs an agent. Doing so twice changes nothing.
func (p *People) Delegate(act Act, agent identity.AgentID) error {
	return p.change(act.account, func(tx *store.Tx, a *Account) error {
		switch {
		case a.delegation(agent) >= 0:
			return nil
		case len(a.Delegations) >= maxDelegations:
			return fault.New("conflict", "an account backs at most %d agents", maxDelegations)
		}
		a.Delegations = append(a.Delegations, Delegation{agent, time.Now().UTC()})
		return addTo(tx, backersPrefix+string(agent[:]), 1)
	})
}

// Revoke takes a delegation back.
func (p *People) Revoke(act Act, agent identity.AgentID) error {
	return p.change(act.account, func(tx *store.Tx, a *Account) error {
		i := a.delegation(agent)
		if i < 0 {
			return notFound("delegation")
		}
		a.Delegations = slices.Delete(a.Delegations, i, i+1)
		return addTo(tx, backersPrefix+string(agent[:]), -1)
	})
}

// Backed reports whether a person with an account here backs the agent.
func (p *People) Backed(agent identity.AgentID) bool {
	backers, _ := tally(p.Store, backersPrefix+string(agent[:])) // Unread, it has none.
	return backers > 0
}
