package store

import (
	"fmt"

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
var measureFree = freeSpace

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
