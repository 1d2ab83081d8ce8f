package gateway

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/publish"
)

// Status is how a registration stands, in DexL's words.
type Status string

const (
	Pending Status = "pending_verification"
	Active  Status = "active"
)

// Agent is a guest as its owner sees it.
type Agent struct {
	ID     identity.AgentID
	Status Status
	Draft  dht.Draft
	// Listed is true while searches, or for an unlisted agent its id, find it.
	Listed  bool
	Problem string
}

func errNoAgent(idOrName string) error {
	return fault.New("not_found", "this wallet has no agent %.80q at this gateway", idOrName)
}

// Agent returns a guest's active version, or else the one that awaits its proof.
func (g *Gateway) Agent(id identity.AgentID) (Agent, error) {
	if _, draft, active := g.cfg.Publisher.Guest(id); active {
		agent, guests := Agent{ID: id, Status: Active, Draft: draft}, g.guests()
		if i := slices.IndexFunc(guests, func(s publish.Service) bool { return s.Agent == id }); i >= 0 {
			agent.Listed, agent.Problem = guests[i].Listed, guests[i].Problem
		}
		return agent, nil
	}
	a, err := g.application(id)
	if err != nil || a == nil {
		return Agent{}, errors.Join(err, errNoAgent(id.String()))
	}
	m, err := manifest.Parse(a.Guest.Manifest)
	if err != nil {
		return Agent{}, err
	}
	draft, err := g.cfg.Publisher.Draft(a.Guest, m)
	return Agent{ID: id, Status: Pending, Draft: draft}, err
}

// Agents lists a wallet's agents, by name.
func (g *Gateway) Agents(owner common.Address) (agents []Agent, err error) {
	for id := range g.namesOf(owner) {
		switch agent, err := g.Agent(id); {
		case err == nil:
			agents = append(agents, agent)
		case !fault.Is(err, "not_found"):
			return nil, err
		}
	}
	slices.SortFunc(agents, func(a, b Agent) int { return strings.Compare(a.Draft.Manifest.Name, b.Draft.Manifest.Name) })
	return agents, nil
}

func (g *Gateway) ownAgent(owner common.Address, idOrName string) (identity.AgentID, error) {
	for id, name := range g.namesOf(owner) {
		if id.String() == idOrName || strings.EqualFold(name, idOrName) || (&manifest.Manifest{Name: name}).Slug() == idOrName {
			return id, nil
		}
	}
	return identity.AgentID{}, errNoAgent(idOrName)
}

// Delete withdraws a wallet's agent and frees its place. Registering its name again brings back its id.
func (g *Gateway) Delete(ctx context.Context, owner common.Address, idOrName string) (identity.AgentID, error) {
	unlock, err := g.owners.Lock(ctx, owner)
	if err != nil {
		return identity.AgentID{}, err
	}
	defer unlock()
	id, err := g.ownAgent(owner, idOrName)
	if err != nil {
		return id, err
	}
	return id, errors.Join(g.dropPending(id), g.cfg.Publisher.Remove(ctx, id))
}
