package board

import (
	"context"
	"errors"
	"slices"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/market/task"
)

// ReadChain visits the task entries of a chain that lie past read, and moves that on. Blocks that a
// fork has voided are visited too, because a fork erases no debt.
func (b *Board) ReadChain(ctx context.Context, node identity.NodeKey, read map[uint32]ledger.Position, visit func(ledger.Record)) error {
	chain := b.ledger.Chain(node)
	var epochs []uint32
	for _, head := range chain.Heads {
		epochs = append(epochs, head.Position.Epoch())
	}
	if chain.Fork != 0 {
		epochs = append(epochs, chain.Fork.Epoch())
	}
	for _, epoch := range epochs {
		for at := max(read[epoch], ledger.At(epoch, 0)) + 1; chain.Holds(at) || chain.Voids(at); at++ {
			block, err := b.ledger.Block(ledger.Place{Node: node, Position: at})
			if errors.Is(err, store.ErrNotFound) && chain.Voids(at) {
				break
			}
			if errors.Is(err, store.ErrNotFound) && at < chain.Pruned {
				return fault.New("conflict", "this node has dropped the old blocks of %s; name it in tasks.houses to keep them all", node)
			}
			if err = errors.Join(err, ctx.Err()); err != nil {
				return err
			}
			for i, e := range block.Entries {
				if slices.Contains(task.AllTypes, e.Type) {
					visit(ledger.Record{Entry: e, At: block.Place, Index: i})
				}
			}
			read[epoch] = at
		}
	}
	return nil
}

// Plausible is false for a task in which its host speaks for an agent that never lived there.
func (b *Board) Plausible(t *task.Task) bool {
	return b.LivedAt(&t.Poster, t.ID) && (t.Worker == nil || b.LivedAt(t.Worker, t.ID))
}

// LivedAt gives an agent that this node has never heard of the benefit of the doubt.
func (b *Board) LivedAt(p *task.Proof, id task.ID) bool {
	if p.Human() {
		return true
	}
	standing, _ := b.ledger.Standing(p.Agent) // Unread, it counts as unknown.
	for i := range standing.Line {
		if standing.Line[i].Home == p.HomeOf(id) {
			return true
		}
	}
	if !standing.Known() {
		return true
	}
	// Otherwise an agent could disown its acts with a longer line of joins, and so fail an honest house's audit.
	joined, _ := b.ledger.EverJoined(p.Agent, p.HomeOf(id))
	return joined
}
