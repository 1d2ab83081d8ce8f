package node

import (
	"cmp"
	"context"
	"net/url"
	"strings"

	"hanse/ledger/identity"
	"hanse/node/config"
	"hanse/node/inbox"
	"hanse/node/people"
	"hanse/node/registry"
	"hanse/node/trust"
)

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

// startTrust starts the scoring, and the inbox through which an agent hears of its score.
func (n *Node) startTrust(context.Context) error {
	settings := n.Settings.Registry
	n.inbox = inbox.New(inbox.Config{
		Registry: n.registry, Web: n.homes.Web, MessagesPerHour: settings.MessagesPerHour, Monitor: &n.work, Log: n.Log,
		BaseURL: cmp.Or(strings.TrimSuffix(settings.PublicURL, "/"), "http://"+n.Settings.API.Listen),
	})
	n.background(n.inbox.Run)
	n.trust = trust.Trust{
		Engine: n.reputation, Catalog: n.catalog, Registry: n.registry, Inbox: n.inbox, Gossip: n.gossip, IsAnchor: n.member.IsAnchor, Log: n.Log,
	}
	n.background(func(ctx context.Context) { n.reputation.Run(ctx, n.trust.ShareScores) })
	return nil
}

func (n *Node) openPeople(context.Context) error {
	settings := n.Settings.Console
	cfg := people.Config{Store: n.store, Node: identity.NodeOf(n.keys.Node), Origin: n.origin(), MaxAccounts: settings.MaxAccounts, Monitor: &n.work, Log: n.Log}
	server, from, err := settings.Mail()
	if server != nil {
		cfg.Mailer = &people.Mailer{Server: server, User: settings.SMTPUser, Password: settings.SMTPPassword, From: from}
	}
	if err != nil {
		return err
	}
	n.people = people.New(cfg)
	n.background(n.people.SendNews)
	return nil
}

// localOrigin is the API's address with a name, since no passkey can belong to an IP address.
func (n *Node) localOrigin() string { return strings.Replace(n.URL, "//127.0.0.1:", "//localhost:", 1) }

// origin is where people reach the node, as a browser writes it.
func (n *Node) origin() string {
	site, _ := url.Parse(cmp.Or(n.Settings.Registry.PublicURL, n.localOrigin())) // The settings have been validated.
	usualPort := map[string]string{"http": ":80", "https": ":443"}[site.Scheme]
	return site.Scheme + "://" + strings.TrimSuffix(strings.ToLower(site.Host), usualPort)
}
