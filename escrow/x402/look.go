package x402

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"hanse/escrow"
)

const (
	// widestSpan and payersPerQuery keep a log query within the limits of most public endpoints.
	widestSpan     = 490
	payersPerQuery = 200
	// overlap is how many blocks are searched again, in case a server lagged or they were replaced.
	overlap = 4
	// lookBack is how far before since a lost event is sought, in case that block was replaced.
	lookBack = 256
)

// round is one look at the chain. Events find outcomes fast; the token's state is the authority
// that catches what a log query missed, and alone can show expiry.
type round struct {
	*watcher
	head   block
	blocks map[uint64]block
}

// look finishes the waiters that it can, and reports whether any has more blocks to search.
func (c *watcher) look(ctx context.Context, waiters []*waiter) (behind bool, err error) {
	head, err := c.client.block(ctx, latest)
	if err != nil {
		return false, err
	}
	r := round{watcher: c, head: head, blocks: map[uint64]block{head.height(): head}}

	unsearched := slices.DeleteFunc(slices.Clone(waiters), func(w *waiter) bool { return w.searched == head.Hash })
	slices.SortFunc(unsearched, func(a, b *waiter) int { return cmp.Compare(a.next, b.next) })
	for len(unsearched) > 0 {
		first := min(unsearched[0].next, head.height())
		last := min(first+c.span-1, head.height())
		count := 1
		for count < min(len(unsearched), payersPerQuery) && min(unsearched[count].next, head.height()) <= last {
			count++
		}
		err = cmp.Or(err, r.search(ctx, unsearched[:count], first, last))
		unsearched = unsearched[count:]
	}
	err = cmp.Or(err, r.audit(ctx, waiters))
	return slices.ContainsFunc(waiters, func(w *waiter) bool { return !w.done && w.searched != head.Hash }), err
}

func (r round) block(ctx context.Context, height uint64) (b block, err error) {
	b, known := r.blocks[height]
	if !known {
		if b, err = r.client.block(ctx, hexutil.Uint64(height)); err == nil {
			r.blocks[height] = b
		}
	}
	return b, err
}

// search reads the events of the waiters' payers, up to block last.
func (r round) search(ctx context.Context, waiters []*waiter, first, last uint64) error {
	byPayer := map[common.Hash][]event{}
	for _, w := range waiters {
		byPayer[addressWord(w.transfer.From)] = nil
	}
	var events []event
	err := r.client.do(ctx, newCall(&events, "eth_getLogs", map[string]any{
		"address": r.token.Token, "fromBlock": hexutil.Uint64(first - min(first, overlap)), "toBlock": hexutil.Uint64(last),
		"topics": [][]common.Hash{{usedTopic, cancelledTopic, transferTopic}, slices.Collect(maps.Keys(byPayer))},
	}))
	// Endpoints word their limits on range and size differently, so any failure narrows the next query.
	if width := last - first + 1; err != nil {
		r.span = max(width/2, 1)
		return err
	} else if width >= r.span {
		r.span = min(r.span+r.span/4+1, widestSpan)
	}

	for _, e := range events {
		if len(e.Topics) > 1 {
			byPayer[e.Topics[1]] = append(byPayer[e.Topics[1]], e)
		}
	}
	for _, w := range waiters {
		state, spent := decide(w.transfer, byPayer[addressWord(w.transfer.From)])
		if state != escrow.Pending && uint64(spent.Block) <= w.deepest(r.head) {
			err = cmp.Or(err, r.conclude(ctx, w, state, spent))
			continue
		}
		w.next = max(w.next, min(last, w.deepest(r.head))+1)
		if last == r.head.height() {
			w.searched = r.head.Hash
		}
	}
	return err
}

// conclude ends a wait on an event, if its block is still part of the chain.
func (r round) conclude(ctx context.Context, w *waiter, state escrow.State, spent event) error {
	if state == escrow.Diverted {
		// That rests on a Transfer being absent, which only the whole receipt can show.
		var receipt struct {
			Logs []event `json:"logs"`
		}
		if err := r.client.do(ctx, newCall(&receipt, "eth_getTransactionReceipt", spent.Transaction)); err != nil {
			return err
		}
		if state, spent = decide(w.transfer, receipt.Logs); state == escrow.Pending {
			return fmt.Errorf("%s lacks the receipt of an event that it reported", r.client.endpoint)
		}
	}
	at, err := r.block(ctx, uint64(spent.Block))
	if err == nil && at.Hash == spent.BlockHash && at.height() <= w.deepest(r.head) {
		w.finish(state, at, spent.Transaction)
	}
	return err
}

// audit asks the token about each nonce that may have expired, or has waited long.
func (r round) audit(ctx context.Context, waiters []*waiter) error {
	type question struct {
		*waiter
		at   block
		used word
	}
	var questions []*question
	var calls []*call
	for _, w := range waiters {
		// Long stretches of an unused nonce need no search.
		farBehind := w.next+r.span < w.deepest(r.head)
		due := time.Since(w.audited) >= r.auditEvery || farBehind && !w.spent
		if w.done || !due && (w.spent || !expiredAt(w.transfer, r.head)) {
			continue
		}
		at, err := r.block(ctx, w.deepest(r.head))
		if err != nil {
			return err
		}
		if due || expiredAt(w.transfer, at) {
			q := &question{waiter: w, at: at}
			questions, calls = append(questions, q), append(calls, r.token.usedCall(&q.used, at.pinned(), w.transfer))
		}
	}
	if len(calls) == 0 {
		return nil
	}
	r.client.try(ctx, calls...)
	err := firstError(calls...)
	for i, q := range questions {
		if calls[i].Error != nil {
			continue
		}
		wasSpent := q.spent
		q.audited, q.spent = time.Now(), q.used.isTrue()
		switch {
		case !q.spent && expiredAt(q.transfer, q.at):
			q.finish(escrow.Expired, q.at, common.Hash{})
		case !q.spent:
			q.next = q.at.height() + 1
		case q.next > q.at.height():
			q.next, q.searched = q.since-min(q.since, lookBack), common.Hash{}
			if wasSpent {
				err = cmp.Or(err, errors.New("the token shows a nonce as used, but the RPC returns no event for it"))
			}
		}
	}
	return err
}

func expiredAt(t escrow.Transfer, b block) bool { return int64(b.Time) >= t.ValidBefore }
