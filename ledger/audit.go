package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"hanse/ledger/identity"
)

// EachBlock visits the bytes of a chain's blocks, some at a time, in order. It recalls those that the chain Lacks.
func (l *Ledger) EachBlock(ctx context.Context, chain Chain, visit func(blocks [][]byte) error) error {
	for _, head := range chain.Heads {
		for next := At(head.Position.Epoch(), 1); next <= head.Position && next.Height() > 0; {
			at := Place{chain.Node, next}
			blocks, err := l.Blocks(at, head.Position, readSize)
			if err == nil && len(blocks) == 0 && l.Chain(chain.Node).Lacks(next) {
				var old []*Block
				old, err = l.Recall(ctx, at, head.Position)
				for _, b := range old {
					blocks = append(blocks, b.raw)
				}
			}
			if err == nil && len(blocks) == 0 {
				err = fmt.Errorf("the block of %s is missing", at)
			}
			if err = errors.Join(err, ctx.Err()); err != nil {
				return err
			}
			if err := visit(blocks); err != nil {
				return err
			}
			next += Position(len(blocks))
		}
	}
	return nil
}

// VerifyAll verifies blocks on every core. Each result is a block or an error.
func (r Rules) VerifyAll(raws [][]byte) ([]*Block, []error) {
	blocks, errs := make([]*Block, len(raws)), make([]error, len(raws))
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(len(raws), runtime.GOMAXPROCS(0)) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(raws); i = int(next.Add(1)) - 1 {
				blocks[i], errs[i] = r.Verify(raws[i])
			}
		})
	}
	workers.Wait()
	return blocks, errs
}

// Ignored counts the block's entries that failed their Check.
func (b *Block) Ignored() int { return bytes.Count(b.verdicts, []byte{failed}) }

// Replay checks chains from their first blocks, trusting nothing that was stored about them.
type Replay struct {
	Rules
	// Chains is what the blocks and proofs so far add up to.
	Chains map[identity.NodeKey]Chain
	// Blocks and Entries count what was verified. Ignored counts the entries that failed their Check.
	Blocks, Entries, Ignored int
}

// Add verifies the next blocks, and names the first that is wrong.
func (r *Replay) Add(raws [][]byte) error {
	blocks, errs := r.VerifyAll(raws)
	for i, b := range blocks {
		var chain Chain
		if errs[i] == nil {
			chain, errs[i] = r.Chains[b.Node].extended(b)
		}
		if errs[i] != nil {
			header, _ := ParseHeader(raws[i])
			return fmt.Errorf("the block of %s: %w", header.Place, errs[i])
		}
		chain.Node = b.Node
		r.Chains[b.Node] = chain
		r.Blocks, r.Entries, r.Ignored = r.Blocks+1, r.Entries+len(b.Entries), r.Ignored+b.Ignored()
	}
	return nil
}

// AddProof verifies a fork proof, which must come before its chain's blocks.
func (r *Replay) AddProof(raw []byte) error {
	fork, err := r.VerifyFork(raw)
	if err != nil {
		return fmt.Errorf("a fork proof: %w", err)
	}
	chain := r.Chains[fork.Node].cut(fork, nil)
	chain.Node = fork.Node
	r.Chains[fork.Node] = chain
	return nil
}
