package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"hanse/escrow"
	"hanse/gossip"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/publish"
	"hanse/node/upkeep/backup"
	"hanse/node/upkeep/copies"
)

func (n *Node) openLedger(houses []identity.NodeKey, peers ledger.Peers) (_ *ledger.Ledger, err error) {
	n.ledger, err = ledger.Open(ledger.Config{
		Rules: ledger.Rules{Network: n.network.ID, WorkBits: n.network.WorkBits}, Store: n.store, Key: n.keys.Node,
		Agent: n.keys.Agent, Archive: n.member.IsBootstrap,
		Anchors: append(slices.Clone(n.network.Anchors), identity.AgentOf(n.keys.Agent)),
		Keep:    houses, Peers: peers,
		Confirm: func(ctx context.Context) (bool, error) { return n.copies.Await(ctx) },
		Budget:  int64(n.Settings.Ledger.UntrustedMB) << 20, TrustedBudget: int64(n.Settings.Ledger.TrustedMB) << 20, Log: n.Log,
	})
	return n.ledger, err
}

// startLedger comes before any peer is dialled, so that each learns of the protocols at once.
func (n *Node) startLedger(context.Context) (err error) {
	open := func(peers ledger.Peers) (*ledger.Ledger, error) { return n.openLedger(n.member.Houses(), peers) }
	if n.gossip, err = gossip.Start(n.host, open, n.member.BootstrapPeers, n.Log); err != nil {
		return err
	}
	n.finally(n.gossip.Close)
	n.copies, err = copies.New(copies.Config{
		Host: n.host, Key: n.keys.Node, Store: n.store, Ledger: n.ledger, Gossip: n.gossip,
		Bootstrap: n.member.BootstrapPeers, Folder: string(n.Folder), Log: n.Log,
	})
	return err
}

func (n *Node) watchForCopies(book *escrow.Book) {
	n.background(func(ctx context.Context) {
		n.copies.Run(ctx, func(complete time.Time) error {
			return errors.Join(backup.EndAccess(n.store), book.Recover(n.keys.WalletAddress(), complete), n.channels.Recover(complete))
		})
	})
}

func (n *Node) awaitPeers(ctx context.Context) error {
	_, err := n.copies.Await(ctx)
	return err
}

// startWriting comes once peers can say whether the store is an old copy.
func (n *Node) startWriting(ctx context.Context) error {
	n.background(n.ledger.Run)
	// A node whose chain is closed or whose disk is full must still start, to settle what it owes.
	if err := publish.EnrollOperator(ctx, n.ledger, n.keys.Agent, n.wallet, n.Log); err != nil {
		n.Log.Error("the operator's agent cannot be put on the chain", "error", err)
	}
	return ctx.Err()
}

// latestLine lets the directory drop the listings of an agent's past homes.
func (n *Node) latestLine(agent identity.AgentID) identity.Line {
	standing, _ := n.ledger.Standing(agent) // Unread, the agent counts as unknown, and its listing stands.
	return standing.Line
}
