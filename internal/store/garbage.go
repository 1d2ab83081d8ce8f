package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"

	"github.com/dgraph-io/badger/v4"

	"hanse/internal/textfile"
)

// collectingName is a file that is there while values may have been moved, and not yet hidden again.
const collectingName = "COLLECTING"

// collectGarbage frees the value logs of which that share is garbage.
//
// Badger moves each value of such a log that it still has a version for, even one that a tombstone hides. The
// moved version lies above its tombstone, so a compaction can drop the tombstone alone, and the key comes back.
// A version that expires hides an older one no better. So both are written again, above what is moved.
//
// Badger drops an expired value and may keep its key, which would look like damage if the clock were set back.
// So those keys are deleted, before a log goes and after.
func (s *Store) collectGarbage(ctx context.Context, share float64) error {
	// While this is open, compactions drop nothing that is written after it.
	pin := s.db.NewTransaction(false)
	defer pin.Discard()
	if err := s.hideOldValues(ctx); err != nil {
		return err
	}
	sign := filepath.Join(s.db.Opts().Dir, collectingName)
	if err := textfile.Write(sign, nil); err != nil {
		return err
	}
	err := s.db.RunValueLogGC(share)
	if errors.Is(err, badger.ErrNoRewrite) {
		return os.Remove(sign)
	}
	for err == nil && ctx.Err() == nil {
		err = s.db.RunValueLogGC(share)
	}
	// This must come before the pin goes, even at a stop.
	if err := s.hideOldValues(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	return os.Remove(sign)
}

// endCutCollection finishes one that a crash has cut short, before any compaction can run.
func endCutCollection(opts badger.Options, log *slog.Logger) error {
	sign := filepath.Join(opts.Dir, collectingName)
	if _, err := os.Stat(sign); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	s, err := open(opts.WithNumCompactors(0).WithNumLevelZeroTablesStall(math.MaxInt32), &health{dir: opts.Dir, log: log})
	if err != nil {
		return err
	}
	if err := cmp.Or(s.hideOldValues(context.Background()), s.Close()); err != nil {
		return err
	}
	return os.Remove(sign)
}

// hideOldValues returns once Badger has the new versions.
func (s *Store) hideOldValues(ctx context.Context) error {
	keys, err := s.keysWithOldValues(ctx)
	if err != nil || len(keys) == 0 {
		return err
	}
	var waits []func() error
	// A write of the format makes a flush.
	for _, key := range append(keys, formatKey) {
		waits = append(waits, s.Queue(func(tx *Tx) error { return tx.rewrite(key) }))
	}
	for _, wait := range waits {
		if err := wait(); err != nil {
			return err
		}
	}
	return nil
}

// keysWithOldValues finds the keys that have an old large value which would outlast their newest version,
// and those whose newest value is large and has expired.
func (s *Store) keysWithOldValues(ctx context.Context) (keys []string, err error) {
	txn := s.db.NewTransaction(false)
	defer txn.Discard()
	items := txn.NewIterator(badger.IteratorOptions{AllVersions: true})
	defer items.Close()
	var key []byte
	// hiddenUntil is the expiry of the key's newest version, which comes first.
	var hiddenUntil uint64
	countRead := s.readCounter()
	for items.Rewind(); items.Valid() && ctx.Err() == nil; items.Next() {
		item := items.Item()
		countRead(int(item.KeySize() + item.ValueSize()))
		if !bytes.Equal(item.Key(), key) {
			key, hiddenUntil = item.KeyCopy(key), item.ExpiresAt()
			if item.IsDeletedOrExpired() {
				hiddenUntil = deleted
			}
			if hiddenUntil == deleted && item.ValueSize() >= largeValue {
				keys, hiddenUntil = append(keys, string(key)), 0
			}
			continue
		}
		outlasts := hiddenUntil != 0 && (item.ExpiresAt() == 0 || item.ExpiresAt() > hiddenUntil)
		if outlasts && item.ValueSize() >= largeValue && !item.IsDeletedOrExpired() {
			keys, hiddenUntil = append(keys, string(key)), 0
		}
	}
	return keys, errors.Join(ctx.Err(), s.health.err())
}

// rewrite writes a key as it is, or deletes it again.
func (tx *Tx) rewrite(key string) error {
	tx.collecting = true
	found, err := tx.find(key)
	if err == nil {
		found.value, err = tx.Get(key)
	}
	if errors.Is(err, ErrNotFound) {
		tx.Delete(key)
		return nil
	}
	if found.item != nil {
		found.expiresAt = found.item.ExpiresAt()
	}
	tx.writes[key] = change{write: found.write}
	return err
}
