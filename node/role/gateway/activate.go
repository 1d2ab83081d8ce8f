package gateway

import (
	"context"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/publish"
)

// A full gateway gives away the place of a guest that has been down for this long.
const abandoned = 24 * time.Hour

// VerifyEndpoint fetches the token from an agent's endpoint, and lists the agent if it is there.
func (g *Gateway) VerifyEndpoint(ctx context.Context, client string, owner common.Address, idOrName string) (Agent, error) {
	err := g.admit(client, "endpoint checks")
	if err != nil {
		return Agent{}, err
	}
	unlock, err := g.owners.Lock(ctx, owner)
	if err != nil {
		return Agent{}, err
	}
	defer unlock()
	id, err := g.ownAgent(owner, idOrName)
	if err == nil {
		_, err = g.activate(ctx, id)
	}
	if err != nil {
		return Agent{}, err
	}
	return g.Agent(id)
}

// activate lists an agent's application, or else its active manifest again. The caller holds its owner's lock.
func (g *Gateway) activate(ctx context.Context, id identity.AgentID) (publish.Published, error) {
	a, err := g.application(id)
	pending := a != nil
	live, _, active := g.cfg.Publisher.Guest(id)
	switch {
	case err != nil:
		return publish.Published{}, err
	case !pending && !active:
		return publish.Published{}, errNoAgent(id.String())
	case !pending:
		a = &application{Guest: live}
	}
	m, err := manifest.Parse(a.Guest.Manifest)
	if err != nil {
		return publish.Published{}, err
	}
	leave := func() {}
	defer func() { leave() }()
	published, err := g.cfg.Publisher.Host(ctx, a.Guest, m, func() (line identity.Line, err error) {
		if !active {
			if err := g.takePlace(ctx); err != nil {
				return nil, err
			}
			leave = g.leavePlace
		}
		if line, err = g.line(ctx, id, a.Join); err == nil {
			_, err = g.changeAccount(a.Guest.Consent.Owner, func(a *Account) error {
				a.Kept = true
				return nil
			})
		}
		return line, err
	})
	if err != nil || !pending {
		return published, err
	}
	return published, g.dropPending(id)
}

// line returns the agent's line at this home, doing the work of its join if it has yet to come here.
func (g *Gateway) line(ctx context.Context, id identity.AgentID, wire []byte) (identity.Line, error) {
	if err := g.cfg.Ledger.Flush(ctx); err != nil {
		return nil, err
	}
	standing, err := g.cfg.Ledger.Standing(id)
	here := standing.Known() && standing.Home() == g.cfg.Ledger.Self()
	switch {
	case err != nil:
		return nil, err
	case here && standing.Stranded:
		return nil, publish.ErrStranded
	case here:
		return standing.Line, nil
	}
	moved := fault.New("agent_moved", "the agent has joined another home; register it again to move it here")
	joins, err := identity.ParseLine(wire)
	line := slices.Concat(standing.Line, joins)
	if err != nil || line.Verify(g.network, 0) != nil {
		return nil, moved
	}
	if err := g.allow(g.joins, "agents"); err != nil {
		return nil, err
	}
	if err := g.working.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer g.working.Release(1)
	join := line.Last()
	join.Nonce, err = identity.FindWork(ctx, append(id[:], join.Challenge(g.network)...), g.cfg.Ledger.Rules().WorkBits)
	return line, err
}

func (g *Gateway) guests() []publish.Service {
	return slices.DeleteFunc(g.cfg.Publisher.Services(), func(s publish.Service) bool { return s.Owner == common.Address{} })
}

// vacancy returns the guest that must go, if one must, before another can come.
func (g *Gateway) vacancy(arriving int) (evict *publish.Service, err error) {
	guests := g.guests()
	if len(guests)+arriving < g.cfg.Settings.MaxAgents {
		return nil, nil
	}
	i := slices.IndexFunc(guests, func(s publish.Service) bool { return !s.DownSince.IsZero() && time.Since(s.DownSince) > abandoned })
	if i < 0 || len(guests)+arriving > g.cfg.Settings.MaxAgents {
		return nil, fault.New("gateway_full", "this gateway serves its limit of %d agents; register at another", g.cfg.Settings.MaxAgents)
	}
	return &guests[i], nil
}

// checkRoom refuses early what takePlace would refuse, and a wallet's agent too many.
func (g *Gateway) checkRoom(owner common.Address, agent identity.AgentID) error {
	names := g.namesOf(owner)
	if _, known := names[agent]; known {
		return nil
	}
	if len(names) >= g.cfg.Settings.MaxPerWallet {
		return fault.New("too_many_agents", "this gateway serves %d agents for each wallet; delete one first", g.cfg.Settings.MaxPerWallet)
	}
	_, err := g.vacancy(0)
	return err
}

func (g *Gateway) takePlace(ctx context.Context) error {
	g.mu.Lock()
	evict, err := g.vacancy(g.arriving)
	if err == nil {
		g.arriving++
	}
	g.mu.Unlock()
	if evict != nil {
		g.cfg.Log.Info("giving away the place of a guest that is down", "agent", evict.Agent)
		if err = g.cfg.Publisher.Remove(ctx, evict.Agent); err != nil {
			g.leavePlace()
		}
	}
	return err
}

func (g *Gateway) leavePlace() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.arriving--
}
