package ledgertest

import (
	"context"
	"sync/atomic"

	"hanse/ledger"
)

// Recaller is ledger.Peers' Recall.
type Recaller = func(ctx context.Context, first ledger.Place, last ledger.Position) []*ledger.Block

// peers lets a test choose a ledger's network after it has filled the ledger.
type peers struct {
	announce atomic.Pointer[func(*ledger.Block, *ledger.Fork)]
	recall   atomic.Pointer[Recaller]
}

func (p *peers) Announce(b *ledger.Block, f *ledger.Fork) {
	if announce := p.announce.Load(); announce != nil {
		(*announce)(b, f)
	}
}

func (p *peers) Recall(ctx context.Context, first ledger.Place, last ledger.Position) []*ledger.Block {
	if recall := p.recall.Load(); recall != nil {
		return (*recall)(ctx, first, last)
	}
	return nil
}

// Announce sets who hears of the node's blocks and forks, until a Restart.
func (n *Node) Announce(announce func(*ledger.Block, *ledger.Fork)) {
	n.peers.announce.Store(&announce)
}

// RecallWith sets how the node fetches old blocks, until a Restart.
func (n *Node) RecallWith(recall Recaller) { n.peers.recall.Store(&recall) }

// Among is a gossip.OpenLedger that gives the node's open ledger those peers.
func (n *Node) Among(peers ledger.Peers) (*ledger.Ledger, error) {
	n.Announce(peers.Announce)
	n.RecallWith(peers.Recall)
	return n.Ledger, nil
}
