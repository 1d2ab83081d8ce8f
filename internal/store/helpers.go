package store

import (
	"errors"
	"fmt"
	"math"
)

// AwaitWrites returns once the updates that are under way can be read. Work that is started from inside an
// update calls it before it reads.
func (s *Store) AwaitWrites() error { return s.Update(func(*Tx) error { return nil }) }

// OrZero turns a missing record into its zero value.
func OrZero[T any](record T, err error) (T, error) {
	if errors.Is(err, ErrNotFound) {
		err = nil
	}
	return record, err
}

// Descending is the part of a key that makes a scan meet the greatest number, or the latest time, first.
func Descending(n int64) string { return fmt.Sprintf("%016x", math.MaxInt64-n) }
