package x402

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"golang.org/x/time/rate"

	"hanse/escrow"
)

// waiter is one call of Await.
type waiter struct {
	transfer escrow.Transfer
	since    uint64
	depth    uint64
	outcome  chan escrow.Outcome

	// The watcher's loop owns the rest.

	// next is the first block that is yet to be searched at full depth.
	next uint64
	// searched is the head at which the search last caught up.
	searched common.Hash
	// audited is when the token's state was last asked, or the wait began.
	audited time.Time
	// spent means that the state showed the nonce used, so an event must exist.
	spent bool
	done  bool
}

// deepest is the newest block that counts for this waiter.
func (w *waiter) deepest(head block) uint64 { return head.height() + 1 - min(w.depth, head.height()+1) }

func (w *waiter) finish(state escrow.State, at block, transaction common.Hash) {
	w.done = true
	w.outcome <- escrow.Outcome{State: state, Transaction: transaction, Block: at.height(), Time: time.Unix(int64(at.Time), 0).UTC()}
}

// watcher follows the chain for all waiters at once, and rests while there are none.
type watcher struct {
	client     *client
	token      token
	auditEvery time.Duration
	log        *slog.Logger
	wake       chan struct{}

	// span is how many blocks one log query covers. The loop owns it.
	span uint64

	mu      sync.Mutex
	waiters map[*waiter]struct{}
	// stirred is when a waiter last came, or a transfer was last submitted.
	stirred time.Time
}

func newWatcher(client *client, token token, auditEvery time.Duration, log *slog.Logger) *watcher {
	return &watcher{
		client: client, token: token, auditEvery: auditEvery, log: log,
		wake: make(chan struct{}, 1), span: widestSpan, waiters: map[*waiter]struct{}{},
	}
}

func (c *watcher) add(t escrow.Transfer, since uint64) *waiter {
	w := &waiter{
		transfer: t, since: since, depth: depth(c.token.Confirmations, t.Amount),
		outcome: make(chan escrow.Outcome, 1), next: since + 1, audited: time.Now(),
	}
	c.mu.Lock()
	c.waiters[w] = struct{}{}
	c.mu.Unlock()
	c.hurry()
	return w
}

func (c *watcher) remove(w *waiter) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.waiters, w)
}

// hurry returns to the fastest polling, because news is near.
func (c *watcher) hurry() {
	c.mu.Lock()
	c.stirred = time.Now()
	c.mu.Unlock()
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *watcher) waiting() (waiters []*waiter, quiet time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	waiters = slices.Collect(maps.Keys(c.waiters))
	return slices.DeleteFunc(waiters, func(w *waiter) bool { return w.done }), time.Since(c.stirred)
}

func (c *watcher) run(ctx context.Context) {
	pace, warnings := c.client.endpoint.pace, rate.Sometimes{Interval: time.Minute}
	for rest := pace.fastest; ; {
		var again <-chan time.Time
		if waiters, quiet := c.waiting(); len(waiters) > 0 {
			behind, err := c.look(ctx, waiters)
			if err != nil && ctx.Err() == nil {
				warnings.Do(func() { c.log.Warn("cannot follow the chain; payments stay pending", "error", err) })
				rest = min(2*rest, pace.slowest)
			} else {
				rest = pace.fastest
			}
			if behind {
				quiet = 0
			}
			again = time.After(pace.after(quiet))
			sleep(ctx, rest)
		}
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		case <-again:
		}
	}
}
