package memory

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

const (
	// leastHeadroom is how much garbage may gather between collections, however little there is to scan.
	leastHeadroom = 64 << 20
	// ordinaryMemory leaves a node of 400 MB room for its code and its mapped files.
	ordinaryMemory = 260 << 20
)

var pacing sync.Once

// PaceCollector keeps the heap near what is in use, unless the operator has set GOGC.
//
// Left alone, Go lets the heap grow to twice its live size. But a collection costs only what it scans, and most
// of a busy node's heap is buffers without pointers. So the room for garbage follows the part that is scanned.
// A fixed limit on the heap would instead slow down a node that needs more, for a model or a large ledger.
func PaceCollector() {
	if os.Getenv("GOGC") == "" {
		pacing.Do(func() { pace(struct{}{}) })
	}
}

// pace runs again after each collection.
func pace(struct{}) {
	live, scanned := read("/gc/heap/live:bytes"), read("/gc/scan/heap:bytes")
	debug.SetGCPercent(headroomPercent(live, scanned))
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(softLimit(live+overhead(), scanned))
	}
	runtime.AddCleanup(new(*byte), pace, struct{}{})
}

func read(metric string) uint64 {
	sample := []metrics.Sample{{Name: metric}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// overhead is what the runtime holds besides objects and free pages, such as stacks.
func overhead() uint64 {
	heap := read("/memory/classes/heap/objects:bytes") + read("/memory/classes/heap/free:bytes") + read("/memory/classes/heap/released:bytes")
	total := read("/memory/classes/total:bytes")
	return total - min(total, heap)
}

func headroom(scanned uint64) uint64 { return max(scanned, leastHeadroom) }

func headroomPercent(live, scanned uint64) int {
	return int(min(1+100*headroom(scanned)/(live+1), 100))
}

// softLimit has a node that is near ordinaryMemory give up half of its headroom at most, and return free pages at once.
// One that is far past it would gain little, and has no limit.
func softLimit(inUse, scanned uint64) int64 {
	if inUse > ordinaryMemory*3/2 {
		return math.MaxInt64
	}
	return int64(max(ordinaryMemory, inUse+headroom(scanned)/2))
}
