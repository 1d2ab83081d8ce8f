package market

import (
	"context"
	"errors"
	"sync"
	"time"
)

const quickestRetry = 100 * time.Millisecond

// crew runs at most one goroutine for each key. The work is on disk, so a shift only repeats a round
// that starts from there, and recovery is the same path. The zero crew is ready.
type crew[K comparable] struct {
	mu     sync.Mutex
	shifts map[K]*shift
}

type shift struct {
	wake chan struct{}
	// The crew's lock guards these. changed is closed and replaced when trouble is set or the shift ends.
	changed chan struct{}
	standing
}

// standing is how a shift is going.
type standing struct {
	began time.Time
	// trouble is why the last round failed, and retry when the next starts.
	trouble error
	retry   time.Time
}

// errNotYet asks for another round without being trouble.
var errNotYet = errors.New("not yet")

// rouse makes sure that a round starts after this call. Rounds repeat, ever more slowly, until one
// returns nil.
func (c *crew[K]) rouse(m *Market, key K, slowest time.Duration, round func(context.Context) error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.shifts[key]; s != nil {
		s.trouble = nil
		signal(s.wake)
		return
	}
	if c.shifts == nil {
		c.shifts = map[K]*shift{}
	}
	s := &shift{wake: make(chan struct{}, 1), changed: make(chan struct{}), standing: standing{began: time.Now()}}
	c.shifts[key] = s
	m.spawn(func(ctx context.Context) {
		for ctx.Err() == nil {
			err := round(ctx)
			pause := min(max(time.Since(s.began)/10, quickestRetry), slowest)
			if c.report(key, s, err, pause) {
				return
			}
			select {
			case <-ctx.Done():
			case <-s.wake:
			case <-time.After(pause):
			}
		}
	})
}

func (c *crew[K]) report(key K, s *shift, err error, pause time.Duration) (over bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(s.wake) > 0 {
		return false
	}
	if s.trouble, s.retry = err, time.Now().Add(pause); errors.Is(err, errNotYet) {
		s.trouble = nil
	}
	close(s.changed)
	if s.changed = make(chan struct{}); err == nil {
		delete(c.shifts, key)
	}
	return err == nil
}

// wait returns when the key has no shift, when enough says so after a round, or when ctx ends.
func (c *crew[K]) wait(ctx context.Context, key K, enough func(standing) bool) {
	for {
		c.mu.Lock()
		s := c.shifts[key]
		if s == nil {
			c.mu.Unlock()
			return
		}
		changed, now := s.changed, s.standing
		c.mu.Unlock()
		if enough(now) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (c *crew[K]) standing(key K) standing {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.shifts[key]; s != nil {
		return s.standing
	}
	return standing{}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
