package ledger

import (
	"context"
	"crypto/sha256"
	"maps"
	"slices"
	"time"

	"hanse/ledger/identity"
)

func (l *Ledger) writeCheckpoint(ctx context.Context) error {
	due, err := l.checkpointDue()
	if err != nil || !due {
		return err
	}
	l.lastCheckpoint = l.now()
	c, err := l.NextCheckpoint(ctx)
	if err != nil || !c.coversPrevious() || l.breaksLine(ctx, l.self, c) {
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
			last = min(last, max(chain.Covered(last.Epoch()), inEpoch([]Position{c.Previous}, last.Epoch())))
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
