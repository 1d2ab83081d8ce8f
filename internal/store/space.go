package store

import (
	"fmt"
	"sync"
	"time"

	"hanse/internal/fault"
)

// ErrDiskFull means that the store refused to write, and lost nothing. It writes again once there is room.
var ErrDiskFull error = fault.New("disk_full",
	"the node's disk is full, so it has stopped writing; nothing was lost, and it goes on once there is room")

// Badger writes through memory maps, where a full disk kills the process instead of returning an
// error. So the store stops while there is still room for the work that Badger does unasked.
const (
	// flushRoom holds a memory table when it is written out.
	flushRoom = 12 << 20
	// compactionRoom holds the output of the largest compactions.
	compactionRoom = 232 << 20
	// checkEvery is how many bytes may be written between looks at the free space.
	checkEvery = 1 << 20
)

// checkRoom makes sure that writing size bytes leaves that room.
func (s *Store) checkRoom(size uint64) error {
	size += checkEvery + 2*flushRoom
	if requireFree(s.db.Opts().Dir, size+compactionRoom) == nil {
		return nil
	}
	var tables int64
	for _, level := range s.db.Levels() {
		tables += level.Size
	}
	return requireFree(s.db.Opts().Dir, size+min(uint64(tables), compactionRoom))
}

// measureFree is replaced by tests.
var measureFree = recentFreeSpace

// roomy holds, by folder, the last measure that found far more space than a store needs.
var roomy sync.Map

type measure struct {
	free uint64
	at   time.Time
}

// recentFreeSpace spares most commits on a roomy disk their system call.
func recentFreeSpace(dir string) (uint64, error) {
	const plenty, goodFor = 4 << 30, 100 * time.Millisecond
	stored, _ := roomy.Load(dir)
	if last, known := stored.(measure); known && time.Since(last.at).Abs() < goodFor {
		return last.free, nil
	}
	free, err := freeSpace(dir)
	if err == nil && free > plenty {
		roomy.Store(dir, measure{free, time.Now()})
	}
	return free, err
}

// requireFree passes a store in memory, which has no dir.
func requireFree(dir string, need uint64) error {
	if dir == "" {
		return nil
	}
	free, err := measureFree(dir)
	if err == nil && free < need {
		err = fmt.Errorf("%w (%d MB are free and it needs %d MB)", ErrDiskFull, free>>20, need>>20)
	}
	return err
}
