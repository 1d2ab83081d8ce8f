package store

import (
	"errors"
	"fmt"
	"math"
	"time"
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

// Set is an update of one write, as are SetFor, Save, SaveFor and Delete.
func (s *Store) Set(key string, value []byte) error { return s.SetFor(key, value, 0) }

func (s *Store) SetFor(key string, value []byte, lifetime time.Duration) error {
	return s.Update(func(tx *Tx) error {
		tx.SetFor(key, value, lifetime)
		return nil
	})
}

func (s *Store) Save(key string, record any) error { return s.SaveFor(key, record, 0) }

func (s *Store) SaveFor(key string, record any, lifetime time.Duration) error {
	return s.Update(func(tx *Tx) error { return tx.SaveFor(key, record, lifetime) })
}

func (s *Store) Delete(keys ...string) error {
	return s.Update(func(tx *Tx) error {
		for _, key := range keys {
			tx.Delete(key)
		}
		return nil
	})
}

// Keys lists, in order, what follows the prefix in each key that has it.
func Keys(r Reader, prefix string) (ends []string, err error) {
	err = r.Scan(prefix, "", func(key string, _ []byte) error {
		ends = append(ends, key[len(prefix):])
		return nil
	})
	return ends, err
}

// Each visits the records under prefix in key order, without holding them all. visit may return Stop.
func Each[T any](r Reader, prefix string, visit func(T) error) error {
	return r.Scan(prefix, "", func(key string, value []byte) error {
		record, err := decode[T](key, value)
		if err != nil {
			return err
		}
		return visit(record)
	})
}
