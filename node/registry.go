package node

import (
	"cmp"
	"context"
	"strings"

	"hanse/internal/guard"
	"hanse/node/config"
	"hanse/node/inbox"
	"hanse/node/registry"
)

func (n *Node) openGuard(context.Context) error {
	n.guard = guard.New(guard.Options{AllowLoopback: n.Settings.Registry.AllowLoopbackURLs})
	n.finally(n.guard.Close)
	return nil
}

func (n *Node) openRegistry(context.Context) error {
	settings := n.Settings.Registry
	cfg := registry.Config{
		Store: n.store, Ledger: n.ledger, Guard: n.guard, Blocks: n.blocks, Gateway: n.member.Has(config.Gateway),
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

func (n *Node) startInbox(context.Context) error {
	settings := n.Settings.Registry
	n.inbox = inbox.New(inbox.Config{
		Registry: n.registry, Web: n.homes.Web, MessagesPerHour: settings.MessagesPerHour, Monitor: &n.work, Log: n.Log,
		BaseURL: cmp.Or(strings.TrimSuffix(settings.PublicURL, "/"), "http://"+n.Settings.API.Listen),
	})
	n.background(n.inbox.Run)
	return nil
}
