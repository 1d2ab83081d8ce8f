// Package storetest makes a store fail as a crash or a full disk does.
package storetest

import (
	"errors"

	"hanse/internal/store"
)

// Outcome is what becomes of one update.
type Outcome int

const (
	// Commits lets the update through.
	Commits Outcome = iota
	// CrashesBefore loses the update, and CrashesAfter commits it. Either fails it, and all that follow.
	CrashesBefore
	CrashesAfter
	// FindsNoRoom refuses this update alone, as a full disk does.
	FindsNoRoom
)

// Faulty returns a handle on the store that can fail at any write. decide sees each update's values by key,
// one update at a time. Close the store itself, and never the handle.
func Faulty(s *store.Store, decide func(writes map[string][]byte) Outcome) *store.Store {
	crashed := false // Only the store's writer touches it.
	return s.Through(func(change func(*store.Tx) error) error {
		var end Outcome
		err := s.Update(func(tx *store.Tx) error {
			if crashed {
				return store.ErrClosed
			}
			if err := change(tx); err != nil || len(tx.Writes()) == 0 {
				return err
			}
			if end = decide(tx.Writes()); end == FindsNoRoom {
				return store.ErrDiskFull
			}
			crashed = end != Commits
			if end == CrashesBefore {
				return store.ErrClosed
			}
			return nil
		})
		if end == CrashesAfter {
			return errors.Join(err, store.ErrClosed)
		}
		return err
	})
}
