package ledger

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"math"
	"slices"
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

func (l *Ledger) writeCheckpoint(ctx context.Context) error {
	due, err := l.checkpointDue()
	if err != nil || !due {
		return err
	}
	l.lastCheckpoint = l.now()
	c, err := l.NextCheckpoint(ctx)
	if err != nil {
		return err
	}
	_, err = l.Append(ctx, c.Entry(l.rules, l.self, l.agent))
	return err
}

func (l *Ledger) checkpointDue() (bool, error) {
	chain, now := l.Chain(l.self), l.now()
	closed := chain.Fork != 0 || chain.False != 0
	if l.agent == nil || len(chain.Heads) == 0 || closed || chain.unchecked() || now.Sub(l.lastCheckpoint).Abs() < checkpointPause {
		return false, nil
	}
	if s := chain.Snapshot; s != nil && s.Time.Sub(now) > MaxSkew && chain.Whole() {
		// The clock was wrong, so the snapshot lacks what only seemed old.
		return false, l.forgetSnapshot(l.self)
	}
	if s := chain.Snapshot; s != nil {
		grown := chain.Bytes-s.ChainBytes >= max(leastGrowth, s.Bytes/4)
		return grown && now.Sub(s.Time) >= checkpointPause && s.Agent == identity.AgentOf(l.agent), nil
	}
	first, err := l.Block(Place{l.self, At(chain.Heads[0].Position.Epoch(), 1)})
	if err != nil {
		return false, err
	}
	return chain.Bytes >= epochCost+leastGrowth && now.Sub(first.Time) >= checkpointPause, nil
}

// NextCheckpoint sums up this node's chain as it stands. Config.Agent must be set.
func (l *Ledger) NextCheckpoint(ctx context.Context) (*Checkpoint, error) {
	chain := l.Chain(l.self)
	c := &Checkpoint{
		Agent: identity.AgentOf(l.agent), Time: l.now().Truncate(time.Millisecond).UTC(),
		Previous: chain.Snapshot.position(), Rules: slices.Sorted(maps.Keys(liveRules)),
	}
	for _, head := range chain.Heads {
		last := head.Position
		if time.UnixMilli(head.Next).Sub(c.Time) > MaxSkew {
			// Peers do not hold what a wrong clock has dated ahead.
			last = chain.Covered(last.Epoch())
		}
		if last.Height() == 0 {
			continue
		}
		b, err := l.Block(Place{l.self, last})
		if err != nil {
			return nil, err
		}
		c.Covers, c.Hashes = append(c.Covers, last), append(c.Hashes, b.Hash)
	}
	err := l.rules.summarize(c, l.between(ctx, l.self, chain.Snapshot, c), func(p page) error {
		c.Pages = append(c.Pages, sha256.Sum256(p.raw))
		return nil
	})
	return c, err
}

// checkUpTo checks, oldest first, the checkpoints that lead from a chain's snapshot to the one at a place.
func (l *Ledger) checkUpTo(ctx context.Context, last Place) error {
	path, err := l.pathTo(last)
	for i := 0; i < len(path) && err == nil; i++ {
		err = l.check(ctx, Place{last.Node, path[i]})
	}
	switch {
	case errors.Is(err, ErrGap), errors.Is(err, store.ErrNotFound):
		return nil // The next round tries again.
	case err != nil && !errors.Is(err, errUnusable):
		return err
	}
	if chain := l.Chain(last.Node); chain.unchecked() {
		err := l.amend(last.Node, func(c Chain) Chain {
			c.Tried = last.Position
			return c
		})
		if err != nil {
			return err
		}
	}
	return l.dropCovered(ctx, last.Node)
}

// pathTo follows checkpoints back for as long as they could be checked.
func (l *Ledger) pathTo(last Place) (path []Position, err error) {
	chain := l.Chain(last.Node)
	for at := last; chain.Holds(at.Position) && !chain.Lacks(at.Position) && at.Position != chain.Snapshot.position(); {
		b, err := l.Block(at)
		if err != nil {
			return nil, err
		}
		c := l.rules.CheckpointIn(b)
		if c == nil || !chain.Whole() && !c.includes(chain.Snapshot) {
			break
		}
		path, at.Position = append(path, at.Position), c.Previous
	}
	slices.Reverse(path)
	return path, nil
}

var (
	errUnusable = errors.New("the checkpoint is of no use to this node")
	errDiffers  = errors.New("the checkpoint differs from its chain")
)

// check computes a checkpoint's snapshot. If that has the hashes that the author signed, the chain is read from it.
func (l *Ledger) check(ctx context.Context, at Place) error {
	b, err := l.Block(at)
	if err != nil {
		return err
	}
	chain, c := l.Chain(at.Node), l.rules.CheckpointIn(b)
	if c == nil {
		return errUnusable
	}
	from := chain.Snapshot
	if c.Previous == 0 && chain.Whole() {
		from = nil
	}
	switch {
	case !c.includes(from), from != nil && from.Agent != c.Agent, l.refuses(chain, c):
		return errUnusable
	case !l.mayRewrite(chain), slices.ContainsFunc(c.Covers, func(p Position) bool { return !chain.Holds(p) }):
		return ErrGap
	}
	size, err := l.storePages(ctx, from, c)
	if err != nil || from != chain.Snapshot {
		l.rewritten[at.Node] += chain.Bytes
	} else if from != nil {
		l.rewritten[at.Node] += from.Bytes
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	now := l.Chain(at.Node)
	switch {
	case !now.sameBasis(chain), err == nil && !l.hasPages(c):
		err = ErrGap
	case err == nil:
		snapshot := c.snapshot(size)
		snapshot.Fetched = from != nil && from.Fetched
		err = l.save(now.withSnapshot(snapshot), false)
	case errors.Is(err, errDiffers) && c.Previous == from.position():
		err = cmp.Or(l.markFalse(at), errUnusable)
	case errors.Is(err, errDiffers):
		// After a restore, an honest author may go on from another snapshot than its readers have.
		err = errUnusable
	}
	return cmp.Or(l.sweep(at.Node), err)
}

// refuses reports whether a chain must not be read from a checkpoint, even if that is true.
func (l *Ledger) refuses(chain Chain, c *Checkpoint) bool {
	tooLarge := int64(len(c.Pages)-1)*MaxPage > l.budget/shares/2 && !l.Trusted(chain.Node)
	return tooLarge || !c.understood() || c.block.Time.Sub(l.now()) > MaxSkew ||
		chain.Pruned != 0 || chain.Voids(c.block.Position) || chain.False != 0 && c.block.Position >= chain.False
}

// storePages returns what they count against the budget, or errDiffers.
func (l *Ledger) storePages(ctx context.Context, from *Snapshot, c *Checkpoint) (size int64, err error) {
	node := c.block.Node
	for i, last := range c.Covers {
		b, err := l.Block(Place{node, last})
		if err != nil {
			return 0, err
		}
		if b.Hash != c.Hashes[i] {
			return 0, errDiffers
		}
	}
	count := 0
	err = l.rules.summarize(c, l.between(ctx, node, from, c), func(p page) error {
		if count == len(c.Pages) || sha256.Sum256(p.raw) != c.Pages[count] {
			return errDiffers
		}
		count, size = count+1, size+p.weight()
		return l.write([]row{p.row(c.page(count - 1))})
	})
	if err == nil && count < len(c.Pages) {
		err = errDiffers
	}
	return size, err
}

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

// Unsummed returns up to limit chains whose latest checkpoint this node could not compute, and may fetch.
func (l *Ledger) Unsummed(limit int) (nodes []identity.NodeKey) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for node, chain := range l.chains {
		if len(nodes) < limit && chain.stuck() {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// wholeChain is the last position of any chain.
const wholeChain = Position(math.MaxUint64)
