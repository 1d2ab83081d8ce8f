package host

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/node/market/task"
)

const (
	// longestSleep lets the loop notice a clock that has jumped.
	longestSleep = time.Second
	// graceShare makes the grace an hour for a window of seven days.
	graceShare = 7 * 24
)

// timers knows when each live task of this host is due. The tasks on disk are the truth.
type timers struct {
	started task.Millis
	wake    chan struct{}

	mu    sync.Mutex
	times map[task.ID]task.Millis
	// soonest is no later than the earliest of times.
	soonest task.Millis
}

// due gives a party a little longer if its time ran out while the host was down. A job's deadline is fixed.
func (t *timers) due(text *task.Task) task.Millis {
	from, window := text.Timer()
	if window == 0 || text.Job != nil || from+window >= t.started {
		return from + window
	}
	return t.started + window/graceShare
}

func (t *timers) set(id task.ID, due task.Millis) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if due == 0 {
		delete(t.times, id)
		return
	}
	t.times[id] = due
	if due < t.soonest {
		t.soonest = due
		work.Signal(t.wake)
	}
}

// dueNow returns the tasks that are due. They stay so until they are set again.
func (t *timers) dueNow(now task.Millis) (ids []task.ID, next task.Millis) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.soonest <= now {
		t.soonest = math.MaxInt64
		for id, due := range t.times {
			t.soonest = min(t.soonest, due)
			if due <= now {
				ids = append(ids, id)
			}
		}
	}
	return ids, t.soonest
}

func (h *Host) runTimers(ctx context.Context) {
	for ctx.Err() == nil {
		ids, next := h.timers.dueNow(h.env.Now())
		var lapsing errgroup.Group
		lapsing.SetLimit(64)
		for _, id := range ids {
			lapsing.Go(func() error {
				// Locking a task runs its timer.
				rec, unlock, err := h.lockCurrent(ctx, id)
				if err == nil {
					h.timers.set(id, h.timers.due(&rec.Task))
					unlock()
				}
				return err
			})
		}
		sleep := min(next-h.env.Now(), task.Span(longestSleep)).Duration()
		if err := lapsing.Wait(); err != nil && ctx.Err() == nil {
			h.env.Log.Warn("a task's timer cannot run yet", "error", err)
			_ = work.Sleep(ctx, longestSleep) // The loop reads why it ended.
		}
		select {
		case <-ctx.Done():
		case <-h.timers.wake:
		case <-time.After(max(sleep, 10*time.Millisecond)):
		}
	}
}

func (h *Host) eachLive(visit func(*record)) error {
	ids, err := store.Keys(h.env.Store, livePrefix)
	for _, id := range ids {
		rec, err := h.load(task.ID([]byte(id)))
		if err != nil {
			return err
		}
		visit(rec)
	}
	return err
}
