package ethrpc

import (
	"cmp"
	"fmt"
	"sync"
	"time"
)

const (
	// usualBlockTime stands until two heads have shown the real one.
	usualBlockTime                      = 2 * time.Second
	shortestBlockTime, longestBlockTime = 20 * time.Millisecond, 12 * time.Second
	// measureOver is about how far back the block time is measured.
	measureOver = 10 * time.Minute

	// A server is stalled if its head stays put for stallAfter and stallBlocks, or is older than oldestHead.
	stallAfter  = 10 * time.Second
	stallBlocks = 5
	oldestHead  = 2 * time.Minute
)

// clock learns the chain's rhythm from the heads that calls bring back. It asks nothing itself.
type clock struct {
	mu        sync.Mutex
	blockTime time.Duration
	// The block time is measured from older. newer takes its place in due course.
	older, newer Block
	// head is the highest seen, and appeared is the best guess at when it could first be read.
	head     Block
	appeared time.Time
}

func (k *clock) note(head Block, now time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if head.Number < k.head.Number {
		return
	}
	if k.appeared.IsZero() {
		k.older, k.newer, k.head, k.appeared = head, head, head, now
	}
	if head.Timestamp().Sub(k.newer.Timestamp()) > measureOver {
		k.older, k.newer = k.newer, head
	}
	// Timestamps are whole seconds, so a shorter span says too little.
	if span := head.Timestamp().Sub(k.older.Timestamp()); span >= 2*time.Second && head.Number > k.older.Number {
		k.blockTime = min(max(span/time.Duration(head.Number-k.older.Number), shortestBlockTime), longestBlockTime)
	}

	step := cmp.Or(k.blockTime, usualBlockTime)
	k.appeared = k.appeared.Add(step * time.Duration(head.Number-k.head.Number))
	k.head = head
	switch age := now.Sub(k.appeared); {
	case age < 0:
		k.appeared = now
	case age >= step:
		// The next block is overdue, so it is expected shortly.
		k.appeared = now.Add(step/4 - step)
	}
}

// BlockTime is the time between blocks, as measured so far.
func (c *Client) BlockTime() time.Duration {
	c.clock.mu.Lock()
	defer c.clock.mu.Unlock()
	return cmp.Or(c.clock.blockTime, usualBlockTime)
}

// BlocksIn is how many blocks cover a span of time. It is never fewer than at two seconds a block.
func (c *Client) BlocksIn(span time.Duration) uint64 {
	step := min(c.BlockTime(), usualBlockTime)
	return uint64((span + step - 1) / step)
}

// Until guesses how long it is until a block can be read. That is zero or less for one that is due.
func (c *Client) Until(height uint64) time.Duration {
	k := &c.clock
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.appeared.IsZero() || height <= k.head.Height() {
		return 0
	}
	return time.Until(k.appeared.Add(cmp.Or(k.blockTime, usualBlockTime) * time.Duration(height-k.head.Height())))
}

// expectedHeight guesses the newest block's. It reports false before any head was seen.
func (c *Client) expectedHeight() (uint64, bool) {
	k := &c.clock
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.head.Height() + uint64(time.Since(k.appeared)/cmp.Or(k.blockTime, usualBlockTime)), !k.appeared.IsZero()
}

// noteHeads learns from the answers that hold a head, and makes a stalled server give way to a sound one.
func (c *Client) noteHeads(s *server, queries []*query) {
	for _, q := range queries {
		var head Block
		if q.key != headKey || q.decode(&head) != nil {
			continue
		}
		if head == (Block{}) {
			q.err = &failure{fmt.Errorf("%s has no newest block", s), down}
			continue
		}
		c.clock.note(head, time.Now())
		s.noteHeight(head.Height())
		stall := c.stall(s, head)
		if s.Loopback || stall == nil {
			continue
		}
		s.rest()
		if c.pick().restsUntil().IsZero() {
			failAll(queries, &failure{stall, down})
		}
	}
}

func (s *server) noteHeight(height uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if height > s.height || s.moved.IsZero() {
		s.height, s.moved = height, time.Now()
	}
}

// stillFor is how long the server's head has been seen to stay put.
func (s *server) stillFor() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.moved.IsZero() {
		return 0
	}
	return time.Since(s.moved)
}

// Stalled fails if a head that was just read shows that the server has stopped following the chain.
// A chain on this machine may make no blocks while it is idle, so there it counts only as far as
// something has waited for one.
func (c *Client) Stalled(head Block, waited time.Duration) error {
	s := c.pick()
	if s.Loopback && min(s.stillFor(), waited) < 2*stallAfter {
		return nil
	}
	return c.stall(s, head)
}

func (c *Client) stall(s *server, head Block) error {
	if still := s.stillFor(); still > max(stallAfter, stallBlocks*c.BlockTime()) {
		return fmt.Errorf("%s has shown no block after %d for %s", s, head.Number, still.Round(time.Second))
	}
	if age := time.Since(head.Timestamp()); age > oldestHead {
		return fmt.Errorf("the newest block of %s is %s old: it lags, or this machine's clock is wrong", s, age.Round(time.Second))
	}
	return nil
}
