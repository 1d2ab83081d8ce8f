package x402

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
	"hanse/internal/money"
	"hanse/internal/ptr"
)

// receiptOf returns an empty receipt for a transaction that the RPC does not know.
func receiptOf(ctx context.Context, client *ethrpc.Client, transaction common.Hash) (ethrpc.Receipt, error) {
	var receipt *ethrpc.Receipt
	err := client.Do(ctx, ethrpc.ReceiptCall(&receipt, transaction))
	if ethrpc.Refused(err) {
		err = nil
	}
	return *ptr.OrZero(receipt), err
}

// UseIn implements escrow.Token, from the transaction's receipt.
func (r *Rail) UseIn(ctx context.Context, t escrow.Transfer, transaction common.Hash) (escrow.Use, error) {
	receipt, err := receiptOf(ctx, r.client, transaction)
	if err != nil {
		return escrow.Use{}, err
	}
	state, spent := decide(t, receipt.Logs)
	if state == escrow.Pending {
		return escrow.Use{}, escrow.ErrNotShown
	}
	at, err := r.client.Header(ctx, uint64(spent.Block))
	switch {
	case errors.Is(err, ethrpc.ErrNoBlock), ethrpc.Refused(err), err == nil && at.Hash != spent.BlockHash:
		return escrow.Use{}, fmt.Errorf("%w: the block of transaction %s is missing or was replaced", escrow.ErrNotShown, transaction)
	case err != nil:
		return escrow.Use{}, err
	}
	use := escrow.Use{Transaction: transaction, Block: at.Height(), Time: at.Timestamp()}
	for _, moved := range receipt.Logs {
		if moved.Index == spent.Index+1 && len(moved.Topics) == 3 {
			t.To, t.Amount = movement(moved)
			if state, _ := decide(t, receipt.Logs); state == escrow.Settled {
				use.To, use.Amount = t.To, t.Amount
			}
		}
	}
	return use, nil
}

// View implements escrow.View.
type View struct {
	rail *Rail
	ethrpc.Block
}

// View returns the newest block's.
func (r *Rail) View(ctx context.Context) (escrow.View, error) {
	head, err := r.client.Head(ctx)
	return View{r, head}, err
}

// Final reports whether a use is deep enough for an amount to count.
func (v View) Final(use escrow.Use, amount money.Amount) bool {
	return v.rail.depthFor(amount).reached(v.Block, use.Block, use.Time)
}

// Expired reports whether the transfer's time ran out so long before this block that no reorganisation will let it land.
func (v View) Expired(t escrow.Transfer) bool {
	depth := v.rail.depthFor(t.Amount)
	margin := max(depth.age, time.Duration(depth.blocks-1)*v.rail.client.BlockTime())
	return v.Timestamp().Add(-margin).Unix() >= t.ValidBefore
}

// Balance is what an address held.
func (v View) Balance(ctx context.Context, owner common.Address) (money.Amount, error) {
	var balance word
	err := v.rail.client.Do(ctx, v.rail.token.balanceCall(&balance, v.Pinned(), owner))
	return balance.amount(), err
}

// Frozen fails with ErrPaused or ErrBlacklisted if the wallet could not move its money.
func (v View) Frozen(ctx context.Context, wallet common.Address) error {
	return v.rail.frozen(ctx, v.Pinned(), wallet)
}

// Used says of each transfer whether its nonce had been spent. It takes one RPC call for 500.
func (v View) Used(ctx context.Context, ts ...escrow.Transfer) ([]bool, error) {
	words, calls, used := make([]word, len(ts)), make([]*ethrpc.Call, len(ts)), make([]bool, len(ts))
	for i, t := range ts {
		calls[i] = v.rail.token.usedCall(&words[i], v.Pinned(), t)
	}
	err := v.rail.client.Do(ctx, calls...)
	for i := range words {
		used[i] = words[i].isTrue()
	}
	return used, err
}

// Trace looks for how a nonce was spent: in the hinted transaction, and else in one request's worth of
// logs from block first. With ErrNotShown, next is where to go on, or zero if no block is left.
func (v View) Trace(ctx context.Context, t escrow.Transfer, hint common.Hash, first uint64) (use escrow.Use, next uint64, err error) {
	r := v.rail
	if hint != (common.Hash{}) {
		use, err := r.UseIn(ctx, t, hint)
		if !errors.Is(err, escrow.ErrNotShown) {
			return use, first, err
		}
	}
	filter := r.token.events([]common.Hash{usedTopic, cancelledTopic}, []common.Hash{addressWord(t.From)}, []common.Hash{t.Nonce})
	logs, reached, err := r.client.Logs(ctx, filter, min(first, v.Height()), v.Height())
	switch {
	case ethrpc.Refused(err):
		return escrow.Use{}, 0, escrow.ErrNotShown
	case err != nil:
		return escrow.Use{}, first, err
	case len(logs) > 0:
		use, err = r.UseIn(ctx, t, logs[0].Transaction)
		return use, 0, err
	case reached == v.Height():
		return escrow.Use{}, 0, escrow.ErrNotShown
	}
	return escrow.Use{}, reached + 1, escrow.ErrNotShown
}

// Find is the view's Trace, repeated up to its block. If it fails on the way, the next Find goes on from there.
func (r *Rail) Find(ctx context.Context, v escrow.View, t escrow.Transfer, hint common.Hash, first uint64) (escrow.Use, error) {
	if next, begun := r.searches.Get(t.Name()); begun {
		first = next
	}
	for {
		use, next, err := v.Trace(ctx, t, hint, first)
		if err == nil || next == 0 {
			r.searches.Remove(t.Name())
			return use, err
		}
		if !errors.Is(err, escrow.ErrNotShown) {
			return use, err
		}
		r.searches.Add(t.Name(), next)
		hint, first = common.Hash{}, next
	}
}
