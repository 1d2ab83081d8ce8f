package store

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/dgraph-io/badger/v4"
)

// ErrTooBig means that one update wrote more than a commit holds: about 1 MB, where a value over
// 32 KB counts as a few bytes.
var ErrTooBig = errors.New("the update is too large for one commit")

const (
	maxGroup    = 1024
	maxKeyBytes = 65_000
	// mostYields bounds how long a commit waits for company.
	mostYields = 16
	// prepareEvery is how many commits pass between looks for a new write-ahead log.
	prepareEvery = 64
)

type update struct {
	change func(*Tx) error
	done   chan error
}

// Update runs change once, on the writer, and returns when its writes are synced to disk.
// If change fails, it leaves no trace. It must not block or call the Store.
//
// While the disk is nearly full, updates that write get ErrDiskFull.
// After a failed commit nobody knows what the disk holds, so every later update fails too.
func (s *Store) Update(change func(*Tx) error) error { return s.Queue(change)() }

// Queue is Update with the wait left to the caller, who calls it once. The change runs before that of
// any later call, and is committed no later, so the two can share one sync.
func (s *Store) Queue(change func(*Tx) error) (wait func() error) {
	u := &update{change: change, done: make(chan error, 1)}
	select {
	case s.updates <- u:
	case <-s.closing:
	}
	return func() error {
		select {
		case err := <-u.done:
			return err
		case <-s.stopped:
		}
		if len(u.done) > 0 {
			return <-u.done
		}
		return ErrClosed
	}
}

func (s *Store) write() {
	defer close(s.stopped)
	w := writer{db: s.db, latest: s.latest, health: s.health, marker: s.marker, room: s.checkRoom, remembered: map[string]any{}}
	w.threshold = s.db.Opts().ValueThreshold
	for {
		select {
		case <-s.closing:
			return
		case u := <-s.updates:
			w.add(u)
		}
		w.gather(s.updates)
		w.commit()
		w.tendLog()
	}
}

// gather adds the updates that wait. In a busy node it first lets the other goroutines run, since they may be
// about to bring more, and a sync costs as much as several updates. With a core to spare, that takes no time.
func (w *writer) gather(updates <-chan *update) {
	for yields := 0; len(w.group) < maxGroup; {
		select {
		case u := <-updates:
			w.add(u)
			continue
		default:
		}
		if !w.busy || yields == mostYields {
			break
		}
		yields++
		runtime.Gosched()
		if len(updates) == 0 {
			break
		}
	}
	w.busy = len(w.group) > 1 || len(updates) > 0
}

// tendLog prepares each new log of a store that is busy enough to gain by it.
func (w *writer) tendLog() {
	w.commits++
	if w.commits%prepareEvery != 0 {
		return
	}
	if _, err := os.Stat(w.prepared); err == nil {
		return // Badger deletes a log soon after it has begun the next.
	}
	logs := filesOf(w.db.Opts().Dir, writeAheadExt)
	if len(logs) > 0 {
		w.prepared = logs[len(logs)-1]
		prepareLog(w.prepared)
	}
}

// writer gathers updates into one Badger transaction.
type writer struct {
	db     *badger.DB
	latest *latest
	health *health
	marker *marker
	room   func(size uint64) error
	// threshold is the size from which a value goes to the value log.
	threshold int64
	txn       *badger.Txn
	group     []member
	size      int64
	count     int64
	// bytes is the size of the group's writes, and cleared how much of that the disk is known to hold.
	bytes, cleared uint64
	// lasting says that the group sets a key that never expires.
	lasting bool
	broken  error
	// busy says that the last commit had company.
	busy bool
	// remembered holds the records that Tx.Remember saved last.
	remembered map[string]any
	// commits counts them, and prepared is the last log that prepareLog was given.
	commits  int
	prepared string
}

// member is answered only after the commit, even if it failed: it may have read a groupmate's write.
type member struct {
	done chan error
	err  error
}

func (w *writer) add(u *update) {
	err := w.apply(u.change)
	w.group = append(w.group, member{u.done, err})
}

func (w *writer) apply(change func(*Tx) error) error {
	if err := w.health.err(); err != nil {
		return err
	}
	if w.broken != nil {
		return w.broken
	}
	tx := &Tx{snapshot: snapshot{w.transaction(), w.health}, writes: map[string]write{}, remembered: w.remembered}
	if err := change(tx); err != nil {
		return err
	}
	// Badger would refuse such a key only half way through the update, which stops the store.
	for key := range tx.writes {
		if key == "" || len(key) > maxKeyBytes {
			return fmt.Errorf("a key of %d bytes cannot be stored", len(key))
		}
	}
	size, count := w.weigh(tx)
	if !w.fits(size, count) {
		return ErrTooBig
	}
	if !w.fits(w.size+size, w.count+count) {
		w.commit()
		if w.broken != nil {
			return w.broken
		}
	}
	if err := w.reserve(tx); err != nil {
		return err
	}
	w.size, w.count = w.size+size, w.count+count
	for key, write := range tx.writes {
		w.lasting = w.lasting || !write.deleted && write.lifetime == 0
		w.remember(key, write.record)
		if err := write.stage(w.transaction(), key); err != nil {
			// Part of the update may be staged, so the group must not commit.
			w.fail(err)
			return w.broken
		}
	}
	return nil
}

// reserve looks at the disk for a group's first write, and again as the group grows.
func (w *writer) reserve(tx *Tx) error {
	bytes := w.bytes
	for key, write := range tx.writes {
		bytes += uint64(len(key) + len(write.value))
	}
	if bytes > w.cleared {
		if err := w.room(bytes); err != nil {
			return err
		}
		w.cleared = bytes + checkEvery
	}
	w.bytes = bytes
	return nil
}

func (w *writer) transaction() *badger.Txn {
	if w.txn == nil {
		w.txn = w.db.NewTransaction(true)
	}
	return w.txn
}

// weigh overestimates what Badger counts against a transaction's limits.
func (w *writer) weigh(tx *Tx) (size, count int64) {
	const overhead = 32
	for key, write := range tx.writes {
		size += int64(len(key)) + overhead
		if length := int64(len(write.value)); length < w.threshold {
			size += length
		}
	}
	return size, int64(len(tx.writes))
}

func (w *writer) fits(size, count int64) bool {
	const margin = 128 // Badger adds an entry of its own, and there may be an anchor.
	return size+margin < w.db.MaxBatchSize() && count+margin < w.db.MaxBatchCount()
}

func (w write) stage(txn *badger.Txn, key string) error {
	if w.deleted {
		return txn.Delete([]byte(key))
	}
	entry := badger.NewEntry([]byte(key), w.value)
	if w.lifetime > 0 {
		entry = entry.WithTTL(w.lifetime)
	}
	return txn.SetEntry(entry)
}

func (w *writer) commit() {
	if w.txn != nil {
		if w.broken == nil {
			w.sync()
		}
		w.txn.Discard()
	}
	for _, m := range w.group {
		if w.broken != nil {
			m.err = w.broken
		}
		m.done <- m.err
	}
	w.txn, w.group, w.size, w.count, w.bytes, w.cleared = nil, w.group[:0], 0, 0, 0, 0
	w.lasting = false
}

// anchor writes the format again, in a commit that would leave nothing behind after a compaction. The number
// of the last commit must stay in the tables, for inspect compares it with the mark.
func (w *writer) anchor() error {
	format, err := snapshot{w.txn, w.health}.Get(formatKey)
	if err != nil {
		return err
	}
	return w.txn.Set([]byte(formatKey), format)
}

func (w *writer) sync() {
	var err error
	if w.count > 0 && !w.lasting {
		err = w.anchor()
	}
	if err == nil {
		err = w.txn.Commit()
	}
	if err != nil {
		w.fail(err)
		return
	}
	w.marker.set(w.latest.renew(w.db))
}

func (w *writer) fail(err error) {
	w.broken = fmt.Errorf("the store stopped writing; check the disk and restart the node: %w", err)
}
