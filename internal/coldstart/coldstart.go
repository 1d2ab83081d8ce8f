// Package coldstart puts off a program's first garbage collection, as soon as it is imported.
//
// The libraries make about 7 MB while they initialise, and keep most of it. Go would collect twice meanwhile,
// which is a quarter of the time of a short command.
package coldstart

import (
	"os"
	"runtime"
	"runtime/debug"
	"sync"
)

// The first collection comes when the heap is 4 MB times this share.
const usualPercent, startPercent = 100, 400

// End goes back to Go's usual pace. The first collection does so too. Call it before setting another pace.
var End = func() {}

// This package imports little, so Go initialises it before most others.
func init() {
	if os.Getenv("GOGC") != "" {
		return
	}
	debug.SetGCPercent(startPercent)
	End = sync.OnceFunc(func() { debug.SetGCPercent(usualPercent) })
	runtime.AddCleanup(new([64]byte), func(struct{}) { End() }, struct{}{})
}
