package node

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/api/native"
	"hanse/node/blocklist"
	"hanse/node/config"
)

// Blocks is all that a node blocks, and the exceptions that its operator has made.
type Blocks struct {
	Entries []blocklist.Entry `json:"blocks"`
}

// Block is the body of a request to block.
type Block struct {
	Reason string `json:"reason,omitzero"`
}

func (n *Node) openBlocks(context.Context) (err error) {
	own := []network.Party{network.Node(n.ledger.Self()), network.Agent(identity.AgentOf(n.keys.Agent)), network.Wallet(n.keys.WalletAddress())}
	n.blocks, err = blocklist.Open(blocklist.Config{Store: n.store, Ledger: n.ledger, Own: own, IgnoreNetwork: n.Settings.IgnoreNetworkBlocks}, n.latest())
	return err
}

// shareHouses gives the market the houses that may take new deposits. The charter's lock is held.
func (n *Node) shareHouses() {
	houses := slices.DeleteFunc(slices.Clone(n.houses()), func(house identity.NodeKey) bool { return n.blocks.Check(network.Node(house)) != nil })
	n.market.SetHouses(houses, slices.Contains(n.roles(), config.HouseRole))
}

// routeBlocks adds the operator's routes for `hanse block` and `hanse unblock`.
func (n *Node) routeBlocks() {
	n.localRoutes.Handle("GET /v1/node/blocks", n.native.Operator(func(*http.Request) (any, error) { return Blocks{n.blocks.Entries()}, nil }))
	n.localRoutes.Handle("PUT /v1/node/blocks/{id}", n.native.Operator(func(r *http.Request) (any, error) {
		var block Block
		var err error
		if r.ContentLength != 0 {
			if block, err = native.Read[Block](n.native, r); err != nil {
				return nil, err
			}
		}
		return n.setBlock(r.Context(), r.PathValue("id"), true, block.Reason)
	}))
	n.localRoutes.Handle("DELETE /v1/node/blocks/{id}", n.native.Operator(func(r *http.Request) (any, error) {
		return n.setBlock(r.Context(), r.PathValue("id"), false, "")
	}))
}

func (n *Node) setBlock(ctx context.Context, named string, block bool, reason string) (entry blocklist.Entry, err error) {
	party, err := n.partyNamed(ctx, strings.TrimSpace(named))
	if err != nil {
		return entry, err
	}
	err = n.charter.Hold(func(*network.Network) error {
		entry, err = n.blocks.Set(party, block, reason)
		n.shareHouses()
		return err
	})
	if id, isAgent := party.AsAgent(); err == nil && !block && isAgent {
		if still := n.blocks.CheckAgent(id); still != nil {
			return entry, fault.New(blocklist.Code, "the agent has no block of its own now, but %v; unblock that too", still)
		}
	}
	return entry, err
}

// partyNamed also takes a name that only one agent has.
func (n *Node) partyNamed(ctx context.Context, named string) (party network.Party, err error) {
	malformed := party.UnmarshalText([]byte(named))
	if malformed == nil {
		return party, nil
	}
	if slices.ContainsFunc([]string{identity.AgentPrefix, "0x", "12D3"}, func(start string) bool { return strings.HasPrefix(named, start) }) {
		return party, fault.New("bad_request", "%v", malformed)
	}
	agent, err := n.registry.Resolve(named)
	if err == nil {
		return network.Agent(agent.ID), nil
	}
	if !fault.Is(err, "not_found") {
		return party, err
	}
	// The name may be a slug, or that of an agent whose chain has not arrived.
	everyone := n.catalog
	everyone.Blocks = nil
	listing, err := everyone.Resolve(ctx, named)
	if err != nil {
		return party, err
	}
	return network.Agent(listing.Agent), nil
}
