package store

import (
	"cmp"
	"errors"
	"strings"

	"github.com/dgraph-io/badger/v4"
)

// snapshot is the data as of one commit: the recent writes up to it, over what Badger holds.
// It asks its health after each read, because Badger passes over what it cannot read.
type snapshot struct {
	base   *base
	recent *recent
	commit uint64
	health *health
}

// entry is a key that a snapshot holds. Its value is in item, if it comes from Badger.
type entry struct {
	key string
	write
	item *badger.Item
}

func (e entry) size() int {
	if e.item != nil {
		return int(e.item.ValueSize())
	}
	return len(e.value)
}

func (s snapshot) find(key string) (entry, error) {
	w, isRecent := s.recent.get(key, s.commit)
	found := entry{key: key, write: w}
	var err error
	if !isRecent {
		found.item, err = s.base.txn.Get([]byte(key))
	}
	if w.isGone() || errors.Is(err, badger.ErrKeyNotFound) {
		found, err = entry{}, ErrNotFound
	}
	return found, cmp.Or(s.health.err(), err)
}

func (s snapshot) Get(key string) (value []byte, err error) {
	err = s.read(key, func(stored []byte) error {
		value = append([]byte{}, stored...)
		return nil
	})
	if errors.Is(err, errPackExpired) {
		err = ErrNotFound
	}
	return value, err
}

// read visits one value, which is valid only during the visit.
func (s snapshot) read(key string, visit func([]byte) error) error {
	found, err := s.find(key)
	if err != nil {
		return err
	}
	if found.item == nil {
		return visit(found.value)
	}
	moved := false
	err = found.item.Value(func(stored []byte) error {
		moved = len(stored) == 0 && found.size() > 0
		if moved {
			return nil
		}
		return s.unpack(found, stored, visit)
	})
	if !moved {
		return err
	}
	// The garbage collector may just have moved the value. It waits for a scan.
	return s.Scan(key, "", func(_ string, stored []byte) error { return cmp.Or(visit(stored), Stop) })
}

func (s snapshot) Scan(prefix, from string, visit func(key string, value []byte) error) error {
	var lent []byte
	err := s.walk(prefix, from, func(e entry) error {
		// A visitor may change its value in place, and other readers share a recent one.
		lent = append(lent[:0], e.value...)
		e.value = lent
		return s.value(e, func(value []byte) error { return visit(e.key, value) })
	})
	if errors.Is(err, Stop) {
		return nil
	}
	return err
}

// walk merges the recent writes and Badger's keys, in order. It meets packs only under their own prefix.
func (s snapshot) walk(prefix, from string, visit func(entry) error) error {
	from = max(prefix, from)
	items := s.base.txn.NewIterator(badger.IteratorOptions{Prefix: []byte(prefix)})
	defer items.Close()
	items.Seek([]byte(from))
	recentKey, recentWrite := s.recent.first(prefix, from, s.commit)
	for items.Valid() || recentKey != "" {
		var e entry
		if items.Valid() {
			item := items.Item()
			e = entry{key: string(item.Key()), write: write{expiresAt: item.ExpiresAt()}, item: item}
		}
		storedKey := e.key
		if recentKey != "" && (storedKey == "" || recentKey <= storedKey) {
			e = entry{key: recentKey, write: recentWrite}
			recentKey, recentWrite = s.recent.first(prefix, recentKey+"\x00", s.commit)
		}
		hidden := len(prefix) < len(packPrefix) && strings.HasPrefix(e.key, packPrefix)
		if !hidden && (e.item != nil || !e.isGone()) {
			if err := visit(e); err != nil && !errors.Is(err, errPackExpired) {
				return err
			}
		}
		if e.key == storedKey {
			items.Next()
		}
	}
	return s.health.err()
}

// value visits the value of an entry that walk gave. Badger gives one that it cannot read as empty.
func (s snapshot) value(e entry, visit func([]byte) error) error {
	if err := s.health.err(); err != nil {
		return err
	}
	if e.item == nil {
		return visit(e.value)
	}
	return e.item.Value(func(stored []byte) error {
		if len(stored) == 0 && e.size() > 0 {
			return s.health.note(damage("a value log", "lacks the value of %.80q", e.key))
		}
		return s.unpack(e, stored, visit)
	})
}
