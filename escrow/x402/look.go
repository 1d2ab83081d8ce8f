package x402

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
	"hanse/internal/work"
)

const (
	// payersPerQuery keeps a log query within the limits of most public endpoints.
	payersPerQuery = 200
	// nearby is how many blocks apart waiters may be, and still share a query.
	nearby = 32
	// usualLag is how far one server of an endpoint may trail another.
	usualLag = 10 * time.Second
	// lookBack is how long before a payment was recorded its missing event is sought.
	lookBack = 10 * time.Minute
	// thoroughSearch is the number of the first search for a missing event that goes back that far.
	thoroughSearch = 3
)

// round is one look at the chain. Events find outcomes fast; the token's state is the authority
// that catches what a log query missed, and alone can show expiry.
type round struct {
	*watcher
	waiters []*waiter
	head    ethrpc.Block
	// behind means that some waiter has more blocks to search.
	behind bool
	ended  time.Time
}

// look finishes the waiters that it can.
func (r *round) look(ctx context.Context) error {
	if err := r.readHead(ctx); err != nil {
		return err
	}
	searchErr := r.search(ctx)
	confirmErr := r.confirm(ctx)
	auditErr := r.audit(ctx)
	r.giveUp()
	r.behind = len(r.where(func(w *waiter) bool { return w.searching(r.head) })) > 0

	oldest := slices.MinFunc(r.waiters, func(a, b *waiter) int { return a.began.Compare(b.began) })
	return cmp.Or(searchErr, confirmErr, auditErr, r.client.Stalled(r.head, time.Since(oldest.began)))
}

func (r *round) where(keep func(*waiter) bool) []*waiter {
	return slices.DeleteFunc(slices.Clone(r.waiters), func(w *waiter) bool { return w.done || !keep(w) })
}

func byNextBlock(a, b *waiter) int { return cmp.Compare(a.next, b.next) }

// readHead gets the newest events in the same request, where requests are scarce.
func (r *round) readHead(ctx context.Context) (err error) {
	unseen := r.where(func(w *waiter) bool { return w.sighting == nil && w.missing == nil })
	if r.client.Local() || len(unseen) == 0 || len(unseen) > payersPerQuery {
		r.head, err = r.client.Head(ctx)
		return err
	}
	head, logs, gotLogs, err := r.client.HeadAndLogs(ctx, r.filter(unseen), slices.MinFunc(unseen, byNextBlock).next)
	r.head = head
	if err == nil && gotLogs {
		r.deal(unseen, logs, head.Height())
	}
	return err
}

func (r *round) filter(waiters []*waiter) ethrpc.Filter {
	payers := map[common.Hash]bool{}
	for _, w := range waiters {
		payers[addressWord(w.transfer.From)] = true
	}
	return r.token.events([]common.Hash{usedTopic, cancelledTopic, transferTopic}, slices.Collect(maps.Keys(payers)))
}

// search reads the events of the waiters' payers, one request for each group of them.
func (r *round) search(ctx context.Context) (err error) {
	left := r.where(func(w *waiter) bool { return w.searching(r.head) })
	slices.SortFunc(left, byNextBlock)
	for len(left) > 0 {
		count := 1
		for count < min(len(left), payersPerQuery) && left[count].next <= left[0].next+nearby {
			count++
		}
		err = cmp.Or(err, r.searchFor(ctx, left[:count]))
		left = left[count:]
	}
	return err
}

func (r *round) searchFor(ctx context.Context, waiters []*waiter) error {
	head := r.head.Height()
	logs, reached, err := r.client.Logs(ctx, r.filter(waiters), min(waiters[0].next, head), head)
	if err == nil {
		r.deal(waiters, logs, reached)
		return nil
	}
	if !ethrpc.Refused(err) {
		return err
	}
	// The RPC may have pruned an old payment's blocks, which is no failure to follow the chain.
	onlyMissing := true
	for _, w := range waiters {
		if w.missing == nil {
			onlyMissing = false
		} else {
			r.missAgain(w)
		}
	}
	if onlyMissing {
		return nil
	}
	return err
}

// deal gives each waiter its event among those up to block reached, or moves its search on.
func (r *round) deal(waiters []*waiter, logs []ethrpc.Log, reached uint64) {
	byPayer := map[common.Hash][]ethrpc.Log{}
	for _, e := range logs {
		if len(e.Topics) > 1 {
			byPayer[e.Topics[1]] = append(byPayer[e.Topics[1]], e)
		}
	}
	for _, w := range waiters {
		state, event := decide(w.transfer, byPayer[addressWord(w.transfer.From)])
		switch {
		case state != escrow.Pending:
			w.sighting = &sighting{Log: event, state: state}
			r.noteBlind(time.Time{})
		case w.missing != nil && reached >= min(w.missing.usedAt, r.head.Height()):
			r.missAgain(w)
		case reached < r.head.Height():
			w.next = max(w.next, reached+1)
		default:
			w.next, w.searched = max(w.next, back(reached+1, overlap)), r.head.Hash
		}
	}
}

// missAgain plans the next search for a missing event. Most look only where it should be.
func (r *round) missAgain(w *waiter) {
	m := w.missing
	m.searches++
	m.resume = time.Now().Add(m.backoff.Next())
	if (m.searches+1)%thoroughSearch == 0 {
		w.rewind(back(w.since, r.client.BlocksIn(lookBack)))
	} else {
		w.rewind(back(w.unusedAt, r.client.BlocksIn(usualLag)))
	}
	if w.verified && m.searches >= thoroughSearch {
		r.noteBlind(time.Now())
	}
}

// giveUp ends the waits whose authorization is over, and whose event the RPC has not shown in a thorough search.
func (r *round) giveUp() {
	for _, w := range r.where(func(w *waiter) bool { return w.missing != nil && w.sighting == nil }) {
		searchedEnough := w.missing.searches >= thoroughSearch && time.Since(w.missing.noticed) >= r.waits.untraced
		if searchedEnough && expiredAt(w.transfer, r.head) {
			w.finish(escrow.Pending, r.head, common.Hash{})
		}
	}
}

// confirm ends the waits whose event is deep enough, if its block is still part of the chain.
func (r *round) confirm(ctx context.Context) error {
	deep := r.where(func(w *waiter) bool {
		return w.sighting != nil && w.depth.reached(r.head, uint64(w.sighting.Block), w.sighting.block.Timestamp())
	})
	heights := make([]uint64, len(deep))
	for i, w := range deep {
		heights[i] = uint64(w.sighting.Block)
	}
	blocks, err := r.headers(ctx, heights)
	if err != nil {
		return err
	}
	for _, w := range deep {
		seen := w.sighting
		seen.block = blocks[uint64(seen.Block)]
		switch {
		case seen.block.Hash != seen.BlockHash:
			w.rewind(back(min(w.next, uint64(seen.Block)), overlap))
		case w.depth.reached(r.head, seen.block.Height(), seen.block.Timestamp()):
			err = cmp.Or(err, r.conclude(ctx, w))
		}
	}
	return err
}

// headers asks only for those that are not the head.
func (r *round) headers(ctx context.Context, heights []uint64) (map[uint64]ethrpc.Block, error) {
	slices.Sort(heights)
	heights = slices.DeleteFunc(slices.Compact(heights), func(height uint64) bool { return height == r.head.Height() })
	blocks, err := r.client.Headers(ctx, heights...)
	byHeight := map[uint64]ethrpc.Block{r.head.Height(): r.head}
	for _, block := range blocks {
		byHeight[block.Height()] = block
	}
	return byHeight, err
}

func (r *round) conclude(ctx context.Context, w *waiter) error {
	seen := w.sighting
	if seen.state == escrow.Diverted {
		// That rests on a Transfer being absent, which only the whole receipt can show.
		receipt, err := receiptOf(ctx, r.client, seen.Transaction)
		if err != nil {
			return err
		}
		seen.state, _ = decide(w.transfer, receipt.Logs)
	}
	if seen.state == escrow.Pending {
		r.noteMissing(w, seen.block.Height())
		r.missAgain(w)
		return nil
	}
	if r.sender != nil {
		r.sender.noteLanded(w.transfer.Name(), seen.Transaction)
	}
	w.finish(seen.state, seen.block, seen.Transaction)
	return nil
}

// audit asks the token about each nonce that may have expired, or has waited long.
func (r *round) audit(ctx context.Context) error {
	due := r.where(func(w *waiter) bool {
		waitedLong := time.Since(w.audited) >= r.waits.audit
		return w.sighting == nil && (waitedLong || w.farBehind(r.head) || w.missing == nil && r.longExpired(w))
	})
	used, calls := make([]word, len(due)), make([]*ethrpc.Call, len(due))
	for i, w := range due {
		calls[i] = r.token.usedCall(&used[i], r.head.Pinned(), w.transfer)
	}
	if err := r.client.Do(ctx, calls...); err != nil {
		return err
	}
	var lapsed []*waiter
	for i, w := range due {
		w.audited = time.Now()
		if used[i].isTrue() {
			r.noteMissing(w, r.head.Height())
			continue
		}
		w.missing, w.unusedAt, w.next = nil, r.head.Height(), back(r.head.Height()+1, overlap)
		if r.longExpired(w) {
			lapsed = append(lapsed, w)
		}
	}
	return r.expire(ctx, lapsed)
}

func (r *round) noteMissing(w *waiter, usedAt uint64) {
	if w.missing == nil {
		w.missing = &missing{usedAt: usedAt, noticed: time.Now(), backoff: work.Backoff{First: r.waits.audit / 10, Max: 6 * r.waits.audit}}
		w.rewind(back(w.unusedAt, r.client.BlocksIn(usualLag)))
	}
}

// longExpired reports whether the authorization ended as long ago as its depth demands.
func (r *round) longExpired(w *waiter) bool {
	return r.head.Timestamp().Add(-w.depth.age).Unix() >= w.transfer.ValidBefore
}

// expire ends the waits of nonces that are unused at the head, once enough blocks stand on one that was too late for them.
func (r *round) expire(ctx context.Context, waiters []*waiter) error {
	heights := make([]uint64, len(waiters))
	for i, w := range waiters {
		heights[i] = w.depth.deepest(r.head)
	}
	blocks, err := r.headers(ctx, heights)
	if err != nil {
		return err
	}
	for _, w := range waiters {
		if at := blocks[w.depth.deepest(r.head)]; expiredAt(w.transfer, at) {
			w.finish(escrow.Expired, at, common.Hash{})
		}
	}
	return nil
}

func expiredAt(t escrow.Transfer, b ethrpc.Block) bool { return int64(b.Time) >= t.ValidBefore }
