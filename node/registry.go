package node

import (
	"context"
	"slices"

	"hanse/internal/guard"
	"hanse/node/api"
	"hanse/node/api/basedagents"
	"hanse/node/config"
	"hanse/node/registry"
)

func (n *Node) openRegistry(context.Context) error {
	settings := n.Settings.Registry
	n.guard = guard.New(guard.Options{AllowLoopback: settings.AllowLoopbackURLs})
	n.finally(n.guard.Close)
	cfg := registry.Config{
		Store: n.store, Ledger: n.ledger, Guard: n.guard, Blocks: n.blocks, Gateway: slices.Contains(n.roles(), config.Gateway),
		MaxAgents: settings.MaxAgents, ChangesPerMinute: settings.ChangesPerMinute, Log: n.Log,
	}
	if n.rail != nil {
		cfg.Contracts = registry.Contracts{Network: n.chain.Network, Signer: n.rail.ContractSigner}
	}
	if settings.SkillLookups {
		cfg.Lookups = registry.PublicLookups
	}
	n.registry = registry.New(cfg)
	n.background(n.registry.Run)
	return nil
}

// startRegistry makes the BasedAgents API, to which later steps add their routes.
func (n *Node) startRegistry(context.Context) error {
	n.gate = api.NewGate(n.keys.Token, n.Settings.API.RequestsPerSecond)
	n.startInbox()
	n.basedAgents = &basedagents.Server{
		Registry: n.registry, Inbox: n.inbox, Gate: n.gate, Version: Version(), PublicURL: n.Settings.Registry.PublicURL, Log: n.Log,
	}
	n.basedAgents.Mount(n.localRoutes)
	return nil
}
