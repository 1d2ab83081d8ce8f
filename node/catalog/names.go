package catalog

import (
	"context"
	"strings"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/ledger/network"
)

// Identify turns what an operator typed into an agent's id. It takes any id, because an agent can be pinned or
// blocked before its chain has arrived, and a name that only one agent has, blocked or not.
func (c Catalog) Identify(ctx context.Context, idOrName string) (identity.AgentID, error) {
	idOrName = strings.TrimSpace(idOrName)
	if strings.HasPrefix(idOrName, identity.AgentPrefix) {
		id, err := identity.ParseAgentID(idOrName)
		if err != nil {
			return id, fault.New("bad_request", "%v", err)
		}
		return id, nil
	}
	agent, err := c.Registry.Resolve(idOrName)
	if err == nil {
		return agent.ID, nil
	}
	if !fault.Is(err, "not_found") {
		return identity.AgentID{}, err
	}
	// The name may be a slug, or that of an agent whose chain has not arrived.
	c.Blocks = nil
	listing, unlisted := c.Resolve(ctx, idOrName)
	switch {
	case unlisted == nil:
		return listing.Agent, nil
	case fault.Is(unlisted, "not_found"):
		return identity.AgentID{}, err
	}
	return identity.AgentID{}, unlisted
}

// IdentifyParty is Identify, but it also takes a node's peer id or a wallet's address.
func (c Catalog) IdentifyParty(ctx context.Context, typed string) (party network.Party, err error) {
	typed = strings.TrimSpace(typed)
	malformed := party.UnmarshalText([]byte(typed))
	if malformed == nil {
		return party, nil
	}
	if strings.HasPrefix(typed, "0x") || strings.HasPrefix(typed, "12D3") {
		return party, fault.New("bad_request", "%v", malformed)
	}
	agent, err := c.Identify(ctx, typed)
	return network.Agent(agent), err
}
