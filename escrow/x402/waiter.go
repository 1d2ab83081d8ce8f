package x402

import (
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
	"hanse/internal/work"
)

// overlap is how many of the newest blocks are searched again, in case a server lagged or they were
// replaced. It only saves time: the token's state shows whatever the search has missed.
const overlap = 4

// waiter is one call of Await.
type waiter struct {
	transfer escrow.Transfer
	since    uint64
	depth    depth
	began    time.Time
	// verified means that this rail has itself seen the nonce unused, a short time ago.
	verified bool
	// outcome gets one value. A pending one means that the payment could not be traced.
	outcome chan escrow.Outcome

	// The watcher's loop owns the rest.

	// next is the first block to search, and searched the head at which the search last caught up.
	next     uint64
	searched common.Hash
	// audited is when the token's state was last asked, and unusedAt the last block that had the nonce unused.
	audited  time.Time
	unusedAt uint64
	// sighting is the event that spent the nonce, until it is deep enough.
	sighting *sighting
	// missing is set while the state shows the nonce used, and no event has been found.
	missing *missing
	done    bool
}

type sighting struct {
	ethrpc.Log
	state escrow.State
	// block is the event's, once its header has been read.
	block ethrpc.Block
}

type missing struct {
	// usedAt is a block that had the nonce used, and noticed is when that was seen.
	usedAt  uint64
	noticed time.Time
	// searches counts those that ended with nothing. The next waits until resume.
	searches int
	resume   time.Time
	backoff  work.Backoff
}

func newWaiter(t escrow.Transfer, since uint64, depth depth, verified bool) *waiter {
	return &waiter{
		transfer: t, since: since, depth: depth, began: time.Now(), verified: verified, outcome: make(chan escrow.Outcome, 1),
		next: back(since+1, overlap), audited: time.Now(), unusedAt: since,
	}
}

// back returns the height that many blocks earlier, or zero.
func back(height, blocks uint64) uint64 { return height - min(height, blocks) }

// earliest is the first head at which the payment could count.
func (w *waiter) earliest(blockTime time.Duration) uint64 {
	landed := w.since + 1
	if w.sighting != nil {
		landed = uint64(w.sighting.Block)
	}
	return landed + w.depth.above(blockTime)
}

// searching reports whether the logs have yet to be searched at this head.
func (w *waiter) searching(head ethrpc.Block) bool {
	if w.done || w.sighting != nil {
		return false
	}
	if w.missing != nil {
		return !time.Now().Before(w.missing.resume)
	}
	return w.searched != head.Hash && !w.farBehind(head)
}

// farBehind reports whether asking the token's state is cheaper than searching every block since.
func (w *waiter) farBehind(head ethrpc.Block) bool {
	const blocks = 100
	return w.missing == nil && w.next+blocks < head.Height()
}

func (w *waiter) rewind(height uint64) {
	w.next, w.searched, w.sighting = height, common.Hash{}, nil
}

func (w *waiter) finish(state escrow.State, at ethrpc.Block, transaction common.Hash) {
	w.done = true
	w.outcome <- escrow.Outcome{State: state, Transaction: transaction, Block: at.Height(), Time: at.Timestamp()}
}
