package store

import (
	"bytes"
	"errors"
	"io"
	"reflect"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/ristretto/v2/z"
)

// flush gives Badger the recent writes in one commit, so that it always holds a state that the store had.
func (w *writer) flush() error {
	txn := w.db.NewTransaction(true)
	defer txn.Discard()
	// The number of the last commit must outlast a compaction, for the mark and the journal name it.
	// So each commit writes the format again, which never expires.
	format, err := w.view().Get(formatKey)
	if err != nil {
		return err
	}
	if err := txn.Set([]byte(formatKey), format); err != nil {
		return err
	}
	packed := w.pack()
	for _, e := range packed {
		if err := txn.SetEntry(e); err != nil {
			return err
		}
	}
	for key, h := range w.now.recent.keys {
		if packed[key] != nil {
			continue
		}
		if err := w.stage(txn, h); err != nil {
			return err
		}
	}
	if err := txn.Commit(); err != nil {
		return err
	}
	w.now.base, w.now.recent, w.unflushed = newBase(w.db), newRecent(), weight{}
	w.journal.restart(w.now.base.txn.ReadTs())
	dropSpareBuffers(w.db)
	return nil
}

func (w *writer) stage(txn *badger.Txn, h *versions) error {
	key := []byte(h.key)
	if h.newest.expiresAt != deleted {
		return txn.SetEntry(&badger.Entry{Key: key, Value: h.newest.value, ExpiresAt: h.newest.expiresAt})
	}
	// A key that came and went since the last flush needs no tombstone, which later scans would have to pass.
	if h.newest.older != nil && !w.now.base.hasHeld(key) {
		return w.health.err()
	}
	return txn.Delete(key)
}

// hasHeld counts an expired value too, which would come back if the clock were set back.
func (b *base) hasHeld(key []byte) bool {
	all := b.txn.NewKeyIterator(key, badger.IteratorOptions{})
	defer all.Close()
	all.Rewind()
	return all.Valid()
}

// replay gives Badger the commits that a crash left in the journal.
func (w *writer) replay() error {
	held, err := readJournal(w.journal.dir)
	if err != nil || held.last.Number == 0 || held.last.Base != w.now.base.txn.ReadTs() {
		return err
	}
	for records := bytes.NewReader(held.records); ; {
		key, write, err := nextRecord(records)
		if errors.Is(err, io.EOF) {
			return w.flush()
		}
		if err != nil {
			return err
		}
		w.now.recent.add(string(key), write, 0)
	}
}

// dropSpareBuffers leaves Badger one of the eight buffers that it keeps for building tables. It uses them in turn, so
// in a busy store all grow to the largest size, about 30 MB. It has no setting for this.
func dropSpareBuffers(db *badger.DB) {
	pool := (*z.AllocatorPool)(reflect.ValueOf(db).Elem().FieldByName("allocPool").UnsafePointer())
	largest := pool.Get(0, "")
	for range 7 {
		spare := pool.Get(0, "")
		if spare.Allocated() > largest.Allocated() {
			largest, spare = spare, largest
		}
		spare.Release()
	}
	pool.Return(largest)
}
