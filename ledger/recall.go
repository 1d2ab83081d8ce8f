package ledger

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"hanse/internal/fault"
	"hanse/ledger/identity"
)

// ErrNotRecalled means that no peer in reach has served blocks that a checkpoint let this node go without.
var ErrNotRecalled error = fault.New("unavailable", "this node keeps only the recent blocks of that chain, and reaches no node "+
	"that has the old ones; ask the chain's own node or a bootstrap node")

// Recall fetches one or more of the blocks from first to last, which the chain Lacks. It stores none.
func (l *Ledger) Recall(ctx context.Context, first Place, last Position) ([]*Block, error) {
	if l.peers == nil {
		return nil, ErrNotRecalled
	}
	blocks := l.peers.Recall(ctx, first, last)
	if len(blocks) == 0 {
		return nil, ErrNotRecalled
	}
	return blocks, nil
}

// backfill completes the trusted chains that this node keeps whole, and had to take from a checkpoint.
func (l *Ledger) backfill(ctx context.Context) error {
	const mostFailures = 4
	chains := slices.DeleteFunc(l.Chains(), func(c Chain) bool {
		return len(c.Floors) == 0 || c.Pruned != 0 || !l.KeepsAll(c.Node) || !l.Trusted(c.Node)
	})
	rand.Shuffle(len(chains), func(i, j int) { chains[i], chains[j] = chains[j], chains[i] })
	for i, failures := 0, 0; i < len(chains) && failures < mostFailures; i++ {
		err := l.backfillChain(ctx, chains[i].Node)
		if errors.Is(err, ErrNotRecalled) {
			failures++
		} else if err != nil {
			return err
		}
	}
	return nil
}

// backfillChain works downwards, so that each block is checked against the one above it.
func (l *Ledger) backfillChain(ctx context.Context, node identity.NodeKey) error {
	const blocksAtOnce = 128
	for chain := l.Chain(node); len(chain.Floors) > 0; chain = l.Chain(node) {
		if !l.Wants(node) {
			return nil
		}
		floor := chain.Floors[0]
		var blocks []*Block
		for next := floor - Position(min(blocksAtOnce, floor.Height()-1)); next < floor; next = blocks[len(blocks)-1].Position + 1 {
			more, err := l.Recall(ctx, Place{node, next}, floor-1)
			if err != nil {
				return err
			}
			blocks = append(blocks, more...)
		}
		if err := l.storeBelow(Place{node, floor}, blocks); err != nil {
			return err
		}
	}
	// The checkpoint was taken on a peer's word, and can now be checked.
	return l.forgetSnapshot(node)
}

func (l *Ledger) storeBelow(floor Place, blocks []*Block) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	chain := l.Chain(floor.Node)
	if !slices.Contains(chain.Floors, floor.Position) || chain.Pruned != 0 {
		return ErrNotRecalled
	}
	above, err := l.Block(floor)
	if err != nil {
		return err
	}
	t := l.newBatch()
	for _, b := range slices.Backward(blocks) {
		if b.Hash != above.Previous {
			return ErrNotRecalled
		}
		// What was stored before the checkpoint was taken may be of another branch.
		if err := l.newBatch().compare(b); errors.Is(err, ErrForked) {
			return ErrNotRecalled
		} else if !errors.Is(err, ErrKnown) {
			return err
		}
		stored, x := b.row(), l.rules.index(b)
		if l.store.Size(stored.key) == 0 {
			chain.Bytes += int64(stored.weight())
		}
		t.rows, above = append(append(t.rows, stored), x.rows...), b
		t.indexes.agents = append(t.indexes.agents, x.agents...)
		chain = chain.holding(x.types)
	}
	t.changed[floor.Node] = chain.withFloor(above.Position)
	return t.commit()
}
