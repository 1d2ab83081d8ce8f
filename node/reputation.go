package node

import (
	"context"

	"hanse/dht"
	"hanse/ledger/identity"
	"hanse/node/config"
	"hanse/node/role/verifier"
	"hanse/reputation"
)

func (n *Node) openReputation(context.Context) (err error) {
	n.reputation, err = reputation.Open(reputation.Config{
		Ledger: n.ledger, Store: n.store, Dir: string(n.Folder), Key: n.keys.Agent, Anchors: n.network.Anchors, Log: n.Log,
		PrivateCalls: n.Settings.Reputation.PrivateCalls, PublishEvery: n.Settings.Reputation.PublishEvery.Duration,
	})
	if err == nil {
		// Calls may still end after the engine has stopped.
		n.onClose(n.reputation.Save)
	}
	return err
}

func (n *Node) startVerifier(context.Context) error {
	if settings := n.Settings.Verifier; n.member.Has(config.VerifierRole) {
		n.verifier = verifier.New(verifier.Config{
			Catalog: n.catalog, Buyer: n.buyer, Homes: n.homes, Online: verifier.Pinger{Host: n.host}.Online, Store: n.store,
			Interval: settings.Interval.Duration, Revisit: settings.Revisit.Duration, Budget: settings.Budget.Amount, Log: n.Log,
		})
		n.metrics.Verifier(n.verifier)
		n.background(n.verifier.Run)
	}
	return nil
}

// trustedWith names the agents that a search fetches by id.
func (n *Node) trustedWith(capability string) []identity.AgentID {
	return n.reputation.View().Offering(capability, dht.MaxTrusted)
}
