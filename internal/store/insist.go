package store

import (
	"context"
	"errors"
	"time"
)

// Insist is Update for a write that nobody will ask for again: it waits out a full disk, until ctx ends.
// It tries at least once, and change may run several times.
func (s *Store) Insist(ctx context.Context, change func(*Tx) error) error {
	for wait := 50 * time.Millisecond; ; wait = min(2*wait, 5*time.Second) {
		err := s.Update(change)
		if !errors.Is(err, ErrDiskFull) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(wait):
		}
	}
}
