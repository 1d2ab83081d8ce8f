package memory

import (
	"context"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

const (
	// workRoom is shared by the computations under way. A larger one runs alone.
	workRoom = 64 << 20
	// collectEvery is how much may be given back before it is really freed.
	collectEvery = 96 << 20
)

var (
	working = semaphore.NewWeighted(workRoom)
	garbage atomic.Int64
)

// Work waits for room for a computation that needs about size bytes, and itself waits for nothing.
func Work(size int) (done func()) {
	if size <= 4*small {
		return func() {}
	}
	weight := int64(min(size, workRoom))
	_ = working.Acquire(context.Background(), weight) // It fails only when the context ends.
	return func() {
		collect(int64(size))
		working.Release(weight)
	}
}

// collect frees large values soon after their room is given back, since others will take that room at once.
func collect(size int64) {
	if garbage.Add(size) >= collectEvery {
		garbage.Store(0)
		runtime.GC()
	}
}
