package ledger

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"slices"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

// checkUpTo checks, oldest first, the checkpoints that lead from a chain's snapshot to the one at a place.
func (l *Ledger) checkUpTo(ctx context.Context, last Place) error {
	path, err := l.pathTo(last)
	for i := 0; i < len(path) && (err == nil || errors.Is(err, errUnusable)); i++ {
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
		if c == nil || at != last && !chain.Whole() && !c.includes(chain.Snapshot) {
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
	if c == nil || l.refuses(chain, c) {
		return errUnusable
	}
	if l.breaksLine(ctx, at.Node, c) {
		l.writing.Lock()
		defer l.writing.Unlock()
		return cmp.Or(l.markFalse(at), errUnusable)
	}
	from := chain.Snapshot
	if c.Previous == 0 && chain.Whole() {
		from = nil
	}
	switch {
	case !c.includes(from), from != nil && from.Agent != c.Agent:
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
		err = l.save(now.holding(setOf(c.totalsTypes()...)).withSnapshot(snapshot), false)
	case errors.Is(err, errDiffers) && c.Previous == from.position():
		err = cmp.Or(l.markFalse(at), errUnusable)
	case errors.Is(err, errDiffers):
		// After a restore, an honest author may go on from another snapshot than its readers have.
		err = errUnusable
	}
	return cmp.Or(l.sweep(at.Node), err)
}

// breaksLine reports whether the block that a checkpoint names as its Previous shows it to be false.
func (l *Ledger) breaksLine(ctx context.Context, node identity.NodeKey, c *Checkpoint) bool {
	at := Place{node, c.Previous}
	b, _ := l.Block(at) // A block that cannot be had proves nothing.
	if b == nil && c.Previous != 0 && l.Chain(node).Lacks(c.Previous) {
		if recalled, err := l.Recall(ctx, at, c.Previous); err == nil {
			b = recalled[0]
		}
	}
	return b != nil && !c.follows(l.rules.CheckpointIn(b))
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
