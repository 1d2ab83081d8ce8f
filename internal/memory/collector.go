package memory

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// leastHeadroom is how much garbage may gather between collections, however little there is to scan.
const leastHeadroom = 64 << 20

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
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	metrics.Read(samples)
	live, scanned := samples[0].Value.Uint64(), samples[1].Value.Uint64()
	debug.SetGCPercent(headroomPercent(live, scanned))
	runtime.AddCleanup(new(*byte), pace, struct{}{})
}

func headroomPercent(live, scanned uint64) int {
	headroom := max(scanned, leastHeadroom)
	return int(min(1+100*headroom/(live+1), 100))
}
