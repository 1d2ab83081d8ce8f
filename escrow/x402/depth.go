package x402

import (
	"time"

	"hanse/escrow/ethrpc"
	"hanse/internal/money"
)

// mostBlocks is where a large sum stops adding depth.
const mostBlocks = 100

// depth is what must stand on a payment before it counts: blocks, its own included, and time by the
// chain's clock. The time keeps a chain with faster blocks as safe as one with 2 s blocks.
type depth struct {
	blocks uint64
	age    time.Duration
}

func (r *Rail) depthFor(amount money.Amount) depth {
	confirmations := max(r.token.Confirmations, 1)
	times := uint64(1)
	switch {
	case amount > 100*money.USD:
		times = 10
	case amount > 10*money.USD:
		times = 3
	}
	blocks := max(confirmations, min(times*confirmations, mostBlocks))
	return depth{blocks, time.Duration(blocks-1) * r.waits.confirmation}
}

// reached reports whether the block of that height and time is deep enough under head.
func (d depth) reached(head ethrpc.Block, height uint64, at time.Time) bool {
	return height+d.blocks <= head.Height()+1 && head.Timestamp().Sub(at) >= d.age
}

// deepest is the newest block with enough blocks on it.
func (d depth) deepest(head ethrpc.Block) uint64 { return back(head.Height()+1, d.blocks) }

// above is about how many blocks must follow the payment's own.
func (d depth) above(blockTime time.Duration) uint64 { return max(d.blocks-1, uint64(d.age/blockTime)) }
