package ledger

import (
	"cmp"
	"context"
	"errors"
	"time"

	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
)

const (
	// An author writes a checkpoint at most once in checkpointPause, and only after its chain has grown by
	// leastGrowth and by a quarter of its snapshot. So summing up costs a fixed multiple of writing.
	checkpointPause = 24 * time.Hour
	leastGrowth     = 16 << 10
	// keepBlocksFor is how long a reader keeps the blocks that a snapshot covers, for peers that were away.
	keepBlocksFor = 14 * 24 * time.Hour
	// compactInterval is the least pause between rounds of Compact.
	compactInterval = time.Minute
	// In half a day, checks may rewrite a chain mostRewrites times over. An honest author needs half of that.
	mostRewrites = 8
	rowsAtOnce   = 4096
)

// Compact writes this node's checkpoint if one is due, checks the new ones on all chains, and deletes
// the old blocks that those cover. A node that keeps every block fetches those that it lacks.
func (l *Ledger) Compact(ctx context.Context) error {
	l.compacting.Lock()
	defer l.compacting.Unlock()
	if l.now().Sub(l.rewrittenSince).Abs() >= checkpointPause/2 {
		l.rewritten, l.rewrittenSince = map[identity.NodeKey]int64{}, l.now()
	}
	failure := l.writeCheckpoint(ctx)
	for _, chain := range l.Chains() {
		if chain.unchecked() && l.mayRewrite(chain) && ctx.Err() == nil {
			failure = cmp.Or(failure, l.checkUpTo(ctx, Place{chain.Node, chain.Offered}))
		}
	}
	return cmp.Or(failure, l.backfill(ctx), ctx.Err())
}

func (l *Ledger) mayRewrite(chain Chain) bool {
	return l.rewritten[chain.Node] <= mostRewrites*chain.Bytes
}

// keepCompacting rests longer than it works, whatever authors write.
func (l *Ledger) keepCompacting(ctx context.Context) {
	for pause := compactInterval; work.Sleep(ctx, pause) == nil; {
		started := time.Now()
		if err := l.Compact(ctx); err != nil && ctx.Err() == nil {
			l.log.Warn("a checkpoint could not be written or checked", "error", err)
		}
		pause = max(compactInterval, 4*time.Since(started))
	}
}

// KeepsAll reports whether no checkpoint makes this node delete a chain's blocks.
func (l *Ledger) KeepsAll(node identity.NodeKey) bool { return node == l.self || l.archive() }

// amend changes a chain's record, unless the chain has gone.
func (l *Ledger) amend(node identity.NodeKey, change func(Chain) Chain) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	chain := l.Chain(node)
	if chain.Bytes == 0 {
		return nil
	}
	return l.save(change(chain), false)
}

// save commits a chain's record. With reset, feeds read the chain again. The caller holds writing.
func (l *Ledger) save(chain Chain, reset bool) error {
	t := l.newBatch()
	t.changed[chain.Node] = chain
	if reset {
		t.reset = append(t.reset, chain.Node)
	}
	return t.commit()
}

// dropCovered deletes the old blocks that a chain's snapshot stands for. The last of each epoch stays, for the
// next to be checked against.
func (l *Ledger) dropCovered(ctx context.Context, node identity.NodeKey) (err error) {
	for more := !l.KeepsAll(node); more && err == nil; {
		l.writing.Lock()
		more, err = l.dropSomeCovered(node, l.now().Add(-keepBlocksFor))
		l.writing.Unlock()
		err = cmp.Or(err, ctx.Err())
	}
	return err
}

// dropSomeCovered spares the blocks after a time. The caller holds writing.
func (l *Ledger) dropSomeCovered(node identity.NodeKey, recent time.Time) (more bool, err error) {
	chain := l.Chain(node)
	if chain.Snapshot == nil || chain.Pruned != 0 {
		return false, nil
	}
	var rows []row
	for _, last := range chain.Snapshot.Covers {
		err := l.eachStored(Place{node, At(last.Epoch(), 1)}, last-1, func(b *Block) error {
			more = len(rows) == rowsAtOnce
			if more || b.Time.After(recent) && !chain.Lacks(b.Position) {
				return store.Stop
			}
			chain = chain.withFloor(max(b.Position+1, inEpoch(chain.Floors, last.Epoch())))
			chain.Bytes = max(chain.Bytes-int64(b.row().weight()), epochCost+chain.Snapshot.Bytes)
			rows = append(rows, row{key: blockPrefix + b.key()})
			return nil
		})
		if err != nil && !errors.Is(err, store.Stop) {
			return false, err
		}
	}
	if rows == nil {
		return false, nil
	}
	// Readers learn of the new floors before the blocks go.
	if err := l.save(chain, false); err != nil {
		return false, err
	}
	return more, l.write(rows)
}
