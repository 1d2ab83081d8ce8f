package store

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"

	"github.com/dgraph-io/badger/v4"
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
	defer now.release()
	return read(snapshot{now.txn, s.health})
}

// Get reads committed data.
func (s *Store) Get(key string) (value []byte, err error) {
	err = s.View(func(r Reader) error {
		value, err = r.Get(key)
		return err
	})
	return value, err
}

// Commits is a number that grows with each commit.
func (s *Store) Commits() uint64 {
	now := s.latest.hold()
	defer now.release()
	return now.txn.ReadTs()
}

// Size is about the length of a committed value, which it does not read. It is zero if there is none.
func (s *Store) Size(key string) (size int) {
	_ = s.View(func(r Reader) error { // The Get that follows reports a failure.
		item, err := r.(snapshot).txn.Get([]byte(key))
		if err == nil {
			size = int(item.ValueSize())
		}
		return err
	})
	return size
}

// Scan reads committed data.
func (s *Store) Scan(prefix, from string, visit func(key string, value []byte) error) error {
	return s.View(func(r Reader) error { return r.Scan(prefix, from, visit) })
}

// snapshot asks its health after each read, because Badger passes over what it cannot read.
type snapshot struct {
	txn    *badger.Txn
	health *health
}

func (s snapshot) Get(key string) (value []byte, err error) {
	item, err := s.txn.Get([]byte(key))
	if errors.Is(err, badger.ErrKeyNotFound) {
		err = ErrNotFound
	}
	if err = cmp.Or(s.health.err(), err); err != nil {
		return nil, err
	}
	keep := func(found []byte) error {
		value = append([]byte{}, found...)
		return nil
	}
	err = item.Value(keep)
	if err != nil || len(value) > 0 || item.ValueSize() == 0 {
		return value, err
	}
	// The garbage collector may just have moved the value. It waits for a scan.
	err = s.Scan(key, "", func(_ string, found []byte) error { return cmp.Or(keep(found), Stop) })
	return value, err
}

func (s snapshot) Scan(prefix, from string, visit func(key string, value []byte) error) error {
	items := s.txn.NewIterator(badger.IteratorOptions{Prefix: []byte(prefix)})
	defer items.Close()
	for items.Seek([]byte(max(prefix, from))); items.Valid(); items.Next() {
		item := items.Item()
		err := s.value(item, func(value []byte) error { return visit(string(item.Key()), value) })
		if errors.Is(err, Stop) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return s.health.err()
}

// value visits the value of an iterator's item. Badger gives one that it cannot read as empty.
func (s snapshot) value(item *badger.Item, visit func([]byte) error) error {
	return item.Value(func(value []byte) error {
		if len(value) == 0 && item.ValueSize() > 0 {
			return s.health.note(damage("a value log", "lacks the value of %.80q", item.Key()))
		}
		if err := s.health.err(); err != nil {
			return err
		}
		return visit(value)
	})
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
	err = r.Scan(prefix, "", func(key string, value []byte) error {
		record, err := decode[T](key, value)
		records = append(records, record)
		return err
	})
	return records, err
}

func decode[T any](key string, value []byte) (record T, err error) {
	if err = json.Unmarshal(value, &record); err != nil {
		err = fmt.Errorf("stored record %q: %w", key, err)
	}
	return record, err
}
