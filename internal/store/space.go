package store

import (
	"errors"
	"fmt"
)

// ErrDiskFull means that the store refused to write, and lost nothing. It writes again once there is room.
var ErrDiskFull = errors.New("the disk is full")

// Badger writes through memory maps, where a full disk kills the process instead of returning an
// error. So the store stops while there is still room for the work that Badger does unasked.
const (
	// flushRoom holds a memory table when it is written out.
	flushRoom = 12 << 20
	// compactionRoom holds the output of the largest compactions.
	compactionRoom = 232 << 20
)

func (s *Store) checkRoom() error {
	if requireFree(s.db.Opts().Dir, 2*flushRoom+compactionRoom) == nil {
		return nil
	}
	var tables int64
	for _, level := range s.db.Levels() {
		tables += level.Size
	}
	return requireFree(s.db.Opts().Dir, 2*flushRoom+min(uint64(tables), compactionRoom))
}

// requireFree passes a store in memory, which has no dir.
func requireFree(dir string, need uint64) error {
	if dir == "" {
		return nil
	}
	free, err := freeSpace(dir)
	if err == nil && free < need {
		err = fmt.Errorf("%w: %d MB are free and the store needs %d MB; nothing was lost, so free some space and try again", ErrDiskFull, free>>20, need>>20)
	}
	return err
}
