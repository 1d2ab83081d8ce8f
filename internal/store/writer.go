package store

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
)

// ErrTooBig means that one update wrote more than a commit holds: about 1 MB, where a value over
// 32 KB counts as a few bytes.
var ErrTooBig = errors.New("the update is too large for one commit")

const (
	maxKeyBytes = 65_000
	// badgerPrefix starts the keys that Badger keeps for itself.
	badgerPrefix = "!badger!"
	// A commit of bulk bytes goes straight to Badger: writing it twice would cost more than the journal saves.
	bulk = 256 << 10
)

// writer gathers updates into one commit. It goes to the journal, or with all the recent writes to Badger.
type writer struct {
	db      *badger.DB
	latest  *latest
	health  *health
	marker  *marker
	journal journal
	room    func(size uint64) error
	// threshold is the size from which a value goes to the value log.
	threshold int
	// now is the snapshot after the last commit. Its recent writes include the group's.
	now snapshot
	// unflushed is the weight of the recent writes.
	unflushed weight
	group
	broken error
	// failed is the Store's.
	failed *atomic.Bool
	// alone counts the latest commits in a row that had no company.
	alone      int
	remembered remembered
}

// group is the updates of the next commit.
type group struct {
	members []member
	changed []*versions
	// bytes is the size of their writes, and cleared how much of that the disk is known to hold.
	bytes, cleared uint64
	mustFlush      bool
}

// member is answered only after the commit, even if it failed: it may have read a groupmate's write.
type member struct {
	done chan error
	err  error
}

// newWriter returns a writer even with an error, so that the store can be closed as usual.
func (s *Store) newWriter() (*writer, error) {
	w := &writer{
		db: s.db, latest: s.latest, health: s.health, room: s.checkRoom, failed: &s.failed, remembered: remembered{},
		journal: journal{dir: s.db.Opts().Dir}, threshold: int(s.db.Opts().ValueThreshold),
		now: snapshot{base: newBase(s.db), recent: newRecent(), commit: 1, health: s.health},
	}
	w.latest.renew(w.now)
	if s.health != nil {
		w.marker, w.broken = openMarker(s.health.dir, w.now.base.txn.ReadTs())
	}
	if w.broken == nil {
		w.broken = w.replay()
	}
	if w.broken == nil {
		w.latest.renew(w.now)
		w.marker.set(journalHeader{Base: w.now.base.txn.ReadTs()})
	}
	return w, w.broken
}

// view is what an update reads, which includes its groupmates' writes.
func (w *writer) view() snapshot {
	next := w.now
	next.commit++
	return next
}

func (w *writer) add(u *update) {
	err := w.apply(u.change)
	w.members = append(w.members, member{u.done, err})
}

func (w *writer) apply(update func(*Tx) error) error {
	if err := w.health.err(); err != nil {
		return err
	}
	if w.broken != nil {
		return w.broken
	}
	tx := &Tx{snapshot: w.view(), writes: map[string]change{}, remembered: w.remembered}
	if err := update(tx); err != nil {
		return err
	}
	var added weight
	var bytes uint64
	for key, c := range tx.writes {
		// Badger would refuse such a key only at the flush, which stops the store.
		if key == "" || len(key) > maxKeyBytes || strings.HasPrefix(key, badgerPrefix) || strings.HasPrefix(key, packPrefix) && !tx.collecting {
			return fmt.Errorf("the key %.40q, of %d bytes, cannot be stored", key, len(key))
		}
		added = added.plus(w.weigh(key, c.write))
		bytes += c.journaled(key)
	}
	if !w.fits(added) {
		return ErrTooBig
	}
	if err := w.reserve(bytes); err != nil {
		return err
	}
	if !w.fits(w.unflushed.plus(added)) {
		w.mustFlush = true
		w.commit()
		if w.broken != nil {
			return w.broken
		}
	}
	for key, c := range tx.writes {
		w.remembered.set(key, c.record)
		w.include(key, c.write)
	}
	return nil
}

// reserve looks at the disk for a group's first write, and again as the group grows.
func (w *writer) reserve(more uint64) error {
	bytes := w.bytes + more
	if bytes <= w.cleared {
		return nil
	}
	err := w.room(bytes)
	if err == nil {
		w.cleared = bytes + checkEvery
	}
	return err
}

func (w *writer) include(key string, next write) {
	commit := w.now.commit + 1
	h, replaced := w.now.recent.add(key, next, commit)
	w.unflushed = w.unflushed.plus(w.weigh(key, next))
	if replaced != nil {
		w.unflushed = w.unflushed.minus(w.weigh(key, replaced.write))
	}
	w.bytes += next.journaled(key)
	if replaced != nil && replaced.commit == commit {
		w.bytes -= replaced.journaled(key)
	} else {
		w.changed = append(w.changed, h)
	}
	w.mustFlush = w.mustFlush || key == formatKey
}

// journaled is about what the write adds to the journal.
func (w write) journaled(key string) uint64 { return uint64(dumpHeaderSize + len(key) + len(w.value)) }

// weight overestimates what Badger counts against a transaction's limits.
type weight struct{ size, count int64 }

func (a weight) plus(b weight) weight  { return weight{a.size + b.size, a.count + b.count} }
func (a weight) minus(b weight) weight { return weight{a.size - b.size, a.count - b.count} }

func (w *writer) weigh(key string, next write) weight {
	const overhead = 32
	size := len(key) + overhead
	if len(next.value) < w.threshold {
		size += len(next.value)
	}
	return weight{int64(size), 1}
}

func (w *writer) fits(total weight) bool {
	const margin = 128 // Badger adds an entry of its own, and a flush adds the format.
	return total.size+margin < w.db.MaxBatchSize() && total.count+margin < w.db.MaxBatchCount()
}

func (w *writer) commit() {
	if w.broken == nil && (len(w.changed) > 0 || w.mustFlush) {
		w.sync()
	}
	for _, m := range w.members {
		m.done <- cmp.Or(w.broken, m.err)
	}
	clear(w.changed)
	w.group = group{members: w.members[:0], changed: w.changed[:0]}
}

func (w *writer) sync() {
	var err error
	// The journal names the commit that it continues, and only a flush is sure to leave that number in Badger.
	started := w.journal.last.Base != 0
	if w.mustFlush || !started || w.bytes >= bulk || w.journal.end+int(w.bytes) > journalSize {
		err = w.flush()
	} else {
		err = w.journal.append(w.changed)
	}
	if err != nil {
		w.broken = fmt.Errorf("the store stopped writing; check the disk and restart the node: %w", err)
		w.failed.Store(true)
		return
	}
	w.now.commit++
	w.latest.renew(w.now)
	w.marker.set(w.journal.last)
}

// close leaves the recent writes in the journal if they cannot be flushed.
func (w *writer) close() {
	if w.journal.end > 0 && w.health.err() == nil && requireFree(w.journal.dir, flushRoom) == nil {
		w.mustFlush = true
		w.commit()
	}
	w.journal.close()
	_ = w.marker.close() // A mark that is behind is as after a power cut.
}
