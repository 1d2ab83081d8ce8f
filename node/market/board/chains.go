package board

import (
	"context"
	"errors"
	"maps"
	"slices"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/market/task"
)

// Progress is the last block that has been read of each epoch of a chain.
type Progress map[uint32]ledger.Position

// Visit is given a task's entry, and whether that passed its check.
type Visit func(record ledger.Record, passed bool)

// FellBehind reports whether the next blocks to read have made way for a checkpoint.
func (p Progress) FellBehind(chain ledger.Chain) bool {
	return slices.ContainsFunc(chain.Heads, func(head ledger.Head) bool { return chain.Lacks(p.next(head.Position.Epoch())) })
}

func (p Progress) next(epoch uint32) ledger.Position { return max(p[epoch], ledger.At(epoch, 0)) + 1 }

// ReadCheckpoint visits the task entries that a chain's checkpoint keeps, if it has one, and says where to go on.
func (b *Board) ReadCheckpoint(chain ledger.Chain, visit Visit) (Progress, error) {
	read := Progress{}
	if chain.Snapshot == nil {
		return read, nil
	}
	for _, last := range chain.Snapshot.Covers {
		read[last.Epoch()] = last
	}
	err := b.ledger.EachKept(chain, func(r ledger.Record, passed bool) error {
		if slices.Contains(task.AllTypes, r.Type) {
			visit(r, passed)
		}
		return nil
	})
	if errors.Is(err, store.ErrNotFound) {
		err = fault.New("chain_incomplete", "the chain of %s has just gone on to a new checkpoint; try again", chain.Node)
	}
	return read, err
}

// ReadChain visits the task entries of a chain that lie past read, and moves that on. It fetches the blocks that a
// checkpoint has replaced. Those that a fork has voided are visited too, because a fork erases no debt.
func (b *Board) ReadChain(ctx context.Context, node identity.NodeKey, read Progress, visit Visit) error {
	chain := b.ledger.Chain(node)
	for _, head := range chain.Heads {
		epoch := head.Position.Epoch()
		var parent *ledger.Block
		for at := read.next(epoch); chain.Holds(at); at = read.next(epoch) {
			// The head is never fetched, so fetched blocks must lead up to a stored one.
			blocks, err := b.BlocksFrom(ctx, ledger.Place{Node: node, Position: at}, head.Position-1)
			if err != nil {
				return err
			}
			for _, block := range blocks {
				if parent != nil && block.Previous != parent.Hash {
					return fault.New("conflict", "a peer sent old blocks of %s that do not lead to its chain; ask a bootstrap node", node)
				}
				b.visitBlock(block, visit)
				read[epoch], parent = block.Position, block
			}
		}
	}
	first := ledger.Place{Node: node, Position: read.next(chain.Fork.Epoch())}
	if !chain.Voids(first.Position) {
		return nil
	}
	before := maps.Clone(read)
	return b.ledger.EachVoided(first, func(r ledger.Record, passed bool) {
		if slices.Contains(task.AllTypes, r.Type) && r.At.Position > before[r.At.Epoch()] {
			visit(r, passed)
			read[r.At.Epoch()] = r.At.Position
		}
	})
}

// BlocksFrom returns the stored block at a place, or else fetches some from there to last. A voided one is not fetched.
func (b *Board) BlocksFrom(ctx context.Context, place ledger.Place, last ledger.Position) ([]*ledger.Block, error) {
	chain, at := b.ledger.Chain(place.Node), place.Position
	block, err := b.ledger.Block(place)
	switch {
	case !errors.Is(err, store.ErrNotFound):
		return []*ledger.Block{block}, errors.Join(err, ctx.Err())
	case chain.Voids(at):
		return nil, nil
	case at < chain.Pruned:
		return nil, fault.New("conflict", "this node has dropped the old blocks of %s; name it in tasks.houses to keep them all", chain.Node)
	}
	return b.ledger.Recall(ctx, place, last)
}

func (b *Board) visitBlock(block *ledger.Block, visit Visit) {
	for i, e := range block.Entries {
		if slices.Contains(task.AllTypes, e.Type) {
			visit(ledger.Record{Entry: e, At: block.Place, Index: i}, b.ledger.Rules().Passes(block, i))
		}
	}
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
	if !standing.Known() || slices.ContainsFunc(standing.Line, func(join identity.Join) bool { return join.Home == p.HomeOf(id) }) {
		return true
	}
	// Otherwise an agent could disown its acts with a longer line of joins, and so fail an honest house's audit.
	joined, _ := b.ledger.EverJoined(p.Agent, p.HomeOf(id))
	return joined
}
