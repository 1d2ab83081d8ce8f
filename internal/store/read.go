package store

import (
	"encoding/json/v2"
	"errors"
	"fmt"
)

// Stop, returned by a visitor, ends a scan without an error.
var Stop = errors.New("stop the scan") //nolint:staticcheck // A signal like io.EOF, not a failure.

// Reader is a Store, a snapshot of one, or a Tx.
type Reader interface {
	// Get returns a copy of the value, or ErrNotFound.
	Get(key string) ([]byte, error)
	// Scan visits the keys under prefix in order, starting at from if that is not empty.
	// A value is valid only during its visit.
	Scan(prefix, from string, visit func(key string, value []byte) error) error
}

// View runs read on one consistent snapshot of committed data, and waits for no commit. read must not call the Store.
func (s *Store) View(read func(Reader) error) error {
	s.open.RLock()
	defer s.open.RUnlock()
	if s.closed {
		return ErrClosed
	}
	now := s.latest.hold()
	defer now.base.release()
	return read(now)
}

// Get reads committed data.
func (s *Store) Get(key string) (value []byte, err error) {
	err = s.View(func(r Reader) error {
		value, err = r.Get(key)
		return err
	})
	return value, err
}

// Commits is a number that grows with each commit. It starts again at each Open, and is never zero.
func (s *Store) Commits() uint64 {
	now := s.latest.hold()
	defer now.base.release()
	return now.commit
}

// Size is about the length of a committed value, which it does not read. It is zero if there is none.
func (s *Store) Size(key string) (size int) {
	_ = s.View(func(r Reader) error { // The Get that follows reports a failure.
		found, err := r.(snapshot).find(key)
		size = found.size()
		if err != nil || found.item == nil || found.item.UserMeta() != inPack {
			return err
		}
		return found.item.Value(func(stored []byte) error {
			at, _ := readPlace(stored)
			size = int(at.size)
			return nil
		})
	})
	return size
}

// Scan reads committed data.
func (s *Store) Scan(prefix, from string, visit func(key string, value []byte) error) error {
	return s.View(func(r Reader) error { return r.Scan(prefix, from, visit) })
}

// Load reads a record that Tx.Save wrote.
func Load[T any](r Reader, key string) (record T, err error) {
	value, err := r.Get(key)
	if err != nil {
		return record, err
	}
	return decode[T](key, value)
}

// LoadAll reads every record under prefix, in key order.
func LoadAll[T any](r Reader, prefix string) (records []T, err error) {
	err = Each(r, prefix, func(record T) error {
		records = append(records, record)
		return nil
	})
	return records, err
}

func decode[T any](key string, value []byte) (record T, err error) {
	if err = json.Unmarshal(value, &record); err != nil {
		err = fmt.Errorf("stored record %q: %w", key, err)
	}
	return record, err
}
