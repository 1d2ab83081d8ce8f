package ledger

import (
	"context"
	"errors"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

// A checkpoint is false if the rules make another snapshot from what it sums up. The proof is a copy of
// its chain that starts before it. Readers then go without that checkpoint and all later ones.

// markFalse needs writing.
func (l *Ledger) markFalse(at Place) error {
	chain := l.Chain(at.Node)
	if chain.Bytes == 0 || chain.False != 0 && chain.False <= at.Position {
		return nil
	}
	l.log.Warn("a node signed a false checkpoint; its blocks are kept from there on", "node", at.Node, "at", at.Position)
	misled := chain.Snapshot.position() >= at.Position
	var err error
	if misled {
		chain, err = l.withoutSnapshot(chain, wholeChain)
	}
	if err != nil {
		return err
	}
	chain.False, chain.Offered = at.Position, 0
	return errors.Join(l.save(chain, misled), l.sweep(at.Node))
}

// withoutSnapshot returns a chain that rests on blocks alone, for the caller to save. If it lacks any,
// all up to last are deleted, to be fetched again. The caller holds writing.
func (l *Ledger) withoutSnapshot(chain Chain, last Position) (Chain, error) {
	if chain.Whole() {
		chain.Tried = 0
		return chain.withSnapshot(nil), nil
	}
	if err := l.dropUpTo(Place{chain.Node, last}); err != nil {
		return chain, err
	}
	l.reopen()
	return Chain{Node: chain.Node, Fork: chain.Fork, Proof: chain.Proof, False: chain.False, Bytes: HeaderSize}, nil
}

// forgetSnapshot has a chain that is held whole read, and its checkpoints checked, from its first block.
func (l *Ledger) forgetSnapshot(node identity.NodeKey) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	chain := l.Chain(node)
	if chain.Snapshot == nil || !chain.Whole() {
		return nil
	}
	chain.Tried = 0
	return errors.Join(l.save(chain.withSnapshot(nil), true), l.sweep(node))
}

// Disputed returns the places of up to limit checkpoints that this node holds and has found false.
func (l *Ledger) Disputed(limit int) (places []Place) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for node := range l.disputed {
		if len(places) == limit {
			break
		}
		if chain := l.chains[node]; chain.Holds(chain.False) {
			places = append(places, Place{node, chain.False})
		}
	}
	return places
}

// noteDispute needs mu.
func (l *Ledger) noteDispute(chain Chain) {
	if chain.False != 0 {
		l.disputed[chain.Node] = struct{}{}
	} else {
		delete(l.disputed, chain.Node)
	}
}

// RestsOn reports whether this node has taken on a peer's word what would be wrong if a checkpoint were false.
func (l *Ledger) RestsOn(at Place) bool {
	chain := l.Chain(at.Node)
	return at.Node != l.self && chain.Snapshot != nil && chain.Snapshot.Fetched && chain.Snapshot.At >= at.Position
}

// Examine judges a peer's claim that a checkpoint is false. fetch copies the peer's proof into an empty
// ledger in memory, so that a wrong claim costs this node nothing that it holds.
func (l *Ledger) Examine(ctx context.Context, at Place, claimant Peers, fetch func(*Ledger) error) (proven bool, err error) {
	memory, err := store.OpenMemory()
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, memory.Close()) }()
	proof, err := Open(Config{Rules: l.rules, Store: memory, Key: l.key, Keep: []identity.NodeKey{at.Node}, Now: l.now, Peers: claimant})
	if err != nil {
		return false, err
	}
	if err := fetch(proof); err != nil {
		return false, err
	}
	if err := proof.checkUpTo(ctx, at); err != nil {
		return false, err
	}
	found := proof.Chain(at.Node).False
	if found == 0 {
		return false, nil
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	return true, l.markFalse(Place{at.Node, found})
}
