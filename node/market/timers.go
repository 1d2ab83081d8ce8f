package market

import (
	"context"
	"math"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// longestSleep lets the loop notice a clock that has jumped.
	longestSleep = time.Second
	// graceShare makes the grace an hour for a window of seven days.
	graceShare = 7 * 24
)

// timers knows when each live task of this host is due. The tasks on disk are the truth.
type timers struct {
	started Millis
	wake    chan struct{}

	mu    sync.Mutex
	times map[ID]Millis
	// soonest is no later than the earliest of times.
	soonest Millis
}

func (t *timers) init(now Millis) {
	t.started, t.wake, t.times, t.soonest = now, make(chan struct{}, 1), map[ID]Millis{}, math.MaxInt64
}

// due gives a party a little longer if its time ran out while the host was down. A job's deadline is fixed.
func (t *timers) due(task *Task) Millis {
	from, window := task.timer()
	if window == 0 || task.Job != nil || from+window >= t.started {
		return from + window
	}
	return t.started + window/graceShare
}

func (t *timers) set(id ID, due Millis) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if due == 0 {
		delete(t.times, id)
		return
	}
	if t.times[id] = due; due < t.soonest {
		t.soonest = due
		signal(t.wake)
	}
}

// ripe returns the tasks that are due. They stay so until they are set again.
func (t *timers) ripe(now Millis) (ids []ID, next Millis) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.soonest <= now {
		t.soonest = math.MaxInt64
		for id, due := range t.times {
			if t.soonest = min(t.soonest, due); due <= now {
				ids = append(ids, id)
			}
		}
	}
	return ids, t.soonest
}

func (m *Market) runTimers(ctx context.Context) {
	for ctx.Err() == nil {
		ids, next := m.timers.ripe(m.now())
		var lapsing errgroup.Group
		lapsing.SetLimit(64)
		for _, id := range ids {
			lapsing.Go(func() error { return m.lapse(ctx, id) })
		}
		sleep := min(next-m.now(), span(longestSleep)).Duration()
		if err := lapsing.Wait(); err != nil && ctx.Err() == nil {
			m.cfg.Log.Warn("a task's timer cannot run yet", "error", err)
			_ = pause(ctx, longestSleep) // The loop reads why it ended.
		}
		select {
		case <-ctx.Done():
		case <-m.timers.wake:
		case <-time.After(max(sleep, 10*time.Millisecond)):
		}
	}
}

func (m *Market) lapse(ctx context.Context, id ID) error {
	h, unlock, err := m.lockCurrent(ctx, id)
	if err == nil {
		m.timers.set(id, m.timers.due(&h.Task))
		unlock()
	}
	return err
}

func (m *Market) eachLive(visit func(*hosted)) error {
	var ids []ID
	err := m.cfg.Store.Scan(livePrefix, "", func(key string, _ []byte) error {
		ids = append(ids, ID([]byte(strings.TrimPrefix(key, livePrefix))))
		return nil
	})
	for _, id := range ids {
		h, err := m.loadHosted(id)
		if err != nil {
			return err
		}
		visit(h)
	}
	return err
}
