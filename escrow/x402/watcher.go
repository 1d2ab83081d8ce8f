package x402

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"hanse/escrow/ethrpc"
	"hanse/internal/work"
)

const (
	// failingLimit is how long the watcher may fail before the rail takes no more payments.
	failingLimit = 20 * time.Second
	// blindFor is how long a payment whose event the RPC would not show counts against that RPC.
	blindFor = 15 * time.Minute
)

// pollAfter slows polling as the wait grows, so that a poll adds little to any payment's time.
func (a access) pollAfter(waited time.Duration) time.Duration {
	return min(max(waited/32, a.fastest), a.slowest)
}

// watcher follows the chain for all waiters at once, and rests while there are none.
type watcher struct {
	access
	wake chan struct{}
	// sender, unless it is nil, hears of each transaction that decided a payment.
	sender *sender

	// mu guards the fields below.
	mu      sync.Mutex
	waiters map[*waiter]struct{}
	// hurried is when a waiter last came, or a transfer was last submitted.
	hurried time.Time
	// failure is the last look's, and failing is when looks began to fail.
	failure error
	failing time.Time
	// blind is when the RPC last lacked the event of a new payment. Any event that it shows clears it.
	blind time.Time
}

func (c *watcher) add(w *waiter) {
	c.mu.Lock()
	c.waiters[w] = struct{}{}
	c.mu.Unlock()
	c.hurry()
}

func (c *watcher) remove(w *waiter) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.waiters, w)
}

// hurry returns to the fastest polling, because news is near.
func (c *watcher) hurry() {
	c.mu.Lock()
	c.hurried = time.Now()
	c.mu.Unlock()
	work.Signal(c.wake)
}

func (c *watcher) waiting() (waiters []*waiter, quiet time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	waiters = slices.Collect(maps.Keys(c.waiters))
	return slices.DeleteFunc(waiters, func(w *waiter) bool { return w.done }), time.Since(c.hurried)
}

// problem says why a new payment might land unseen.
func (c *watcher) problem() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.blind) < blindFor {
		return fmt.Errorf("%s shows no event for a payment that has landed: set payments.rpc to one that serves logs", c.client)
	}
	if c.failure != nil && len(c.waiters) > 0 && time.Since(c.failing) > failingLimit {
		return fmt.Errorf("this node cannot see payments land: %w", c.failure)
	}
	return nil
}

func (c *watcher) noteFailure(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure == nil {
		c.failing = time.Now()
	}
	c.failure = err
}

func (c *watcher) noteBlind(since time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.blind = since
}

func (c *watcher) run(ctx context.Context) {
	warnings := rate.Sometimes{Interval: time.Minute}
	backoff := work.Backoff{First: 2 * c.fastest, Max: c.slowest}
	var last round
	for ctx.Err() == nil {
		waiters, quiet := c.waiting()
		if len(waiters) == 0 {
			c.noteFailure(nil)
			c.rest(ctx, nil)
			continue
		}
		if wait := c.untilNextLook(last, waiters, quiet); wait > 0 && !c.rest(ctx, time.After(wait)) {
			continue
		}
		waiters, _ = c.waiting()
		if len(waiters) == 0 {
			continue
		}
		last = round{watcher: c, waiters: waiters}
		err := last.look(ctx)
		last.ended = time.Now()
		c.noteFailure(err)
		if err == nil || ctx.Err() != nil {
			backoff.Reset()
			_ = work.Sleep(ctx, c.fastest) // The loop's condition sees the end.
			continue
		}
		// One server of several may lack a block for a moment.
		if !errors.Is(err, ethrpc.ErrNoBlock) {
			warnings.Do(func() { c.log.Warn("cannot follow the chain; payments stay pending", "error", err) })
		}
		_ = backoff.Wait(ctx)
	}
}

// rest reports true if it lasted until over.
func (c *watcher) rest(ctx context.Context, over <-chan time.Time) bool {
	select {
	case <-over:
		return true
	case <-c.wake:
	case <-ctx.Done():
	}
	return false
}

// untilNextLook spares a public RPC the polls that come before a block that could decide something.
func (c *watcher) untilNextLook(last round, waiters []*waiter, quiet time.Duration) time.Duration {
	if last.behind {
		return 0
	}
	idle := time.Since(last.ended)
	soonest := c.pollAfter(quiet) - idle
	if c.client.Local() {
		return soonest
	}
	blockTime := c.client.BlockTime()
	first := slices.MinFunc(waiters, func(a, b *waiter) int { return cmp.Compare(a.earliest(blockTime), b.earliest(blockTime)) })
	news := c.client.Until(max(first.earliest(blockTime), last.head.Height()+1))
	latest := c.slowest - min(idle, time.Since(first.began))
	return max(soonest, min(news, latest))
}
