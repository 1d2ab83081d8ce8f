package llama

import (
	"runtime"
	"sync/atomic"
	"time"
)

// spinFor is how long a worker spins before it gives its core away. A token takes hundreds of
// steps, each shorter than a thread takes to wake; but on a busy machine spinning is pure waste.
const spinFor = 50 * time.Microsecond

// team spreads tasks over the cores. The caller works too, and never waits for a helper that has
// not taken a task. Helpers end when idle, so there is nothing to close. One caller at a time.
type team struct {
	current atomic.Pointer[step]
	// alive[w] is set while a goroutine acts as worker w. Worker 0 is the caller.
	alive []atomic.Bool
	// done carries word from the helper that finishes a step to a caller that has gone to sleep.
	done chan struct{}
}

type step struct {
	do          func(worker, task int)
	tasks       int32
	taken, left atomic.Int32
}

func newTeam() *team {
	return &team{alive: make([]atomic.Bool, runtime.GOMAXPROCS(0)), done: make(chan struct{}, 1)}
}

// run calls do once for each task. No two calls at the same time have the same worker.
func (t *team) run(tasks int, do func(worker, task int)) {
	if tasks == 1 {
		do(0, 0)
		return
	}
	s := &step{do: do, tasks: int32(tasks)}
	s.left.Store(s.tasks)
	t.current.Store(s)
	for worker := 1; worker < min(tasks, len(t.alive)); worker++ {
		if !t.alive[worker].Load() {
			t.alive[worker].Store(true)
			go t.help(worker)
		}
	}
	s.work(0)
	finished := func() bool { return s.left.Load() == 0 }
	if !spinUntil(finished) {
		// A word left over from an earlier step only costs another look.
		for !finished() {
			<-t.done
		}
	}
}

// work takes tasks until there are none, and reports whether it finished the last one.
func (s *step) work(worker int) bool {
	var count int32
	for task := s.taken.Add(1); task <= s.tasks; task = s.taken.Add(1) {
		s.do(worker, int(task-1))
		count++
	}
	return count > 0 && s.left.Add(-count) == 0
}

func (t *team) help(worker int) {
	defer t.alive[worker].Store(false)
	var s *step
	for spinUntil(func() bool { return t.current.Load() != s }) {
		if s = t.current.Load(); s.work(worker) {
			select {
			case t.done <- struct{}{}:
			default:
			}
		}
	}
}

// spinUntil counts its looks as well as the time, so it also ends under a test's frozen clock.
func spinUntil(ready func() bool) bool {
	if ready() {
		return true
	}
	start := time.Now()
	for range 10_000 {
		if ready() {
			return true
		}
		if time.Since(start) > spinFor {
			break
		}
	}
	return false
}
