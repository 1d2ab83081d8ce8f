package store

import (
	"context"
	"errors"
	"time"

	"hanse/internal/work"
)

// UpdateWhenRoom is Update for a write that nobody will ask for again: it waits out a full disk, until ctx ends.
// It tries at least once, and change may run several times.
func (s *Store) UpdateWhenRoom(ctx context.Context, change func(*Tx) error) error {
	backoff := work.Backoff{First: 50 * time.Millisecond, Max: 5 * time.Second}
	for {
		err := s.Update(change)
		if !errors.Is(err, ErrDiskFull) || backoff.Wait(ctx) != nil {
			return err
		}
	}
}
