package x402

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"hanse/escrow"
	"hanse/internal/money"
)

// mostSpans bounds one search for a nonce's event: about two days of Base.
const mostSpans = 200

// ErrNoUse means that no event spends the nonce, where it was looked for.
var ErrNoUse = errors.New("no event there spends the authorization's nonce")

// Use is what became of a spent nonce. To and Amount are zero if it was cancelled.
type Use struct {
	To          common.Address `json:"to"`
	Amount      money.Amount   `json:"amount_atomic"`
	Transaction common.Hash    `json:"transaction"`
	Block       uint64         `json:"block"`
	Time        time.Time      `json:"time"`
}

// Pays reports whether the nonce was spent on this very transfer.
func (u Use) Pays(t escrow.Transfer) bool { return u.To == t.To && u.Amount == t.Amount }

// UseIn reads from a transaction's receipt how it spent the transfer's nonce.
func (r *Rail) UseIn(ctx context.Context, t escrow.Transfer, transaction common.Hash) (Use, error) {
	var receipt struct {
		Logs []event `json:"logs"`
	}
	if err := r.client.do(ctx, newCall(&receipt, "eth_getTransactionReceipt", transaction)); err != nil {
		return Use{}, err
	}
	state, spent := decide(t, receipt.Logs)
	if state == escrow.Pending {
		return Use{}, ErrNoUse
	}
	at, err := r.client.block(ctx, spent.Block)
	if err == nil && at.Hash != spent.BlockHash {
		err = fmt.Errorf("%s returned a receipt from a block that was replaced", r.client.endpoint)
	}
	use := Use{Transaction: transaction, Block: at.height(), Time: time.Unix(int64(at.Time), 0).UTC()}
	for _, moved := range receipt.Logs {
		if moved.Index == spent.Index+1 && len(moved.Topics) == 3 {
			t.To, t.Amount = common.BytesToAddress(moved.Topics[2][:]), word(common.BytesToHash(moved.Data)).amount()
			if state, _ := decide(t, receipt.Logs); state == escrow.Settled {
				use.To, use.Amount = t.To, t.Amount
			}
		}
	}
	return use, err
}

// View reads the token as it stood at one block. A chain node forgets a block's state within minutes.
type View struct {
	rail *Rail
	at   block
}

// View returns the newest block's.
func (r *Rail) View(ctx context.Context) (View, error) {
	head, err := r.client.block(ctx, latest)
	return View{r, head}, err
}

// Height is the block's.
func (v View) Height() uint64 { return v.at.height() }

// Time is the block's.
func (v View) Time() time.Time { return time.Unix(int64(v.at.Time), 0) }

// Final reports whether a block is deep enough for an amount to count.
func (v View) Final(block uint64, amount money.Amount) bool {
	return block+depth(v.rail.token.Confirmations, amount) <= v.Height()+1
}

// Balance is what an address held.
func (v View) Balance(ctx context.Context, owner common.Address) (money.Amount, error) {
	var balance word
	err := v.rail.client.do(ctx, v.rail.token.balanceCall(&balance, v.at.pinned(), owner))
	return balance.amount(), err
}

// Used says of each transfer whether its nonce had been spent.
func (v View) Used(ctx context.Context, ts ...escrow.Transfer) ([]bool, error) {
	words, calls, used := make([]word, len(ts)), make([]*call, len(ts)), make([]bool, len(ts))
	for i, t := range ts {
		calls[i] = v.rail.token.usedCall(&words[i], v.at.pinned(), t)
	}
	err := v.rail.client.do(ctx, calls...)
	for i := range words {
		used[i] = words[i].isTrue()
	}
	return used, err
}

// ExpiredBy reports whether a final block at this height was too late for the transfer.
func (v View) ExpiredBy(ctx context.Context, t escrow.Transfer, height uint64) (bool, error) {
	if height == 0 || height > v.Height() || !v.Final(height, t.Amount) {
		return false, nil
	}
	at, err := v.rail.client.block(ctx, hexutil.Uint64(height))
	return err == nil && expiredAt(t, at), err
}

// Trace finds how a nonce was spent: in the hinted transaction, or else in the blocks from last back to first.
func (v View) Trace(ctx context.Context, t escrow.Transfer, hint common.Hash, first, last uint64) (Use, error) {
	r := v.rail
	if hint != (common.Hash{}) {
		if use, err := r.UseIn(ctx, t, hint); !errors.Is(err, ErrNoUse) {
			return use, err
		}
	}
	span, searched := uint64(widestSpan), 0
	for last = min(last, v.Height()); last >= first && last > 0; {
		if searched++; searched > mostSpans {
			return Use{}, fmt.Errorf("no event spends nonce %s in the latest blocks that were searched", t.Nonce)
		}
		var events []event
		from := max(first, last-min(last, span-1))
		err := r.client.do(ctx, newCall(&events, "eth_getLogs", map[string]any{
			"address": r.token.Token, "fromBlock": hexutil.Uint64(from), "toBlock": hexutil.Uint64(last),
			"topics": [][]common.Hash{{usedTopic, cancelledTopic}, {addressWord(t.From)}, {t.Nonce}},
		}))
		switch {
		case err != nil && span < 8:
			return Use{}, err
		case err != nil:
			span /= 4
		case len(events) > 0:
			return r.UseIn(ctx, t, events[0].Transaction)
		default:
			last = max(from, 1) - 1
		}
	}
	return Use{}, ErrNoUse
}
