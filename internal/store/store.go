// Package store keeps a node's data in Badger, behind one writer that groups synced commits and journals the small ones.
//
// Each package owns the keys under its own prefix, such as "payment/".
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

	"hanse/internal/fault"
)

// Format is the version of the stored data that this build reads and writes.
const Format = 3

const (
	formatKey = "format"
	// A value of largeValue bytes or more goes into a value log, which holds about valueLogSize.
	largeValue, valueLogSize = 32 << 10, 64 << 20
	// memTableSize is also the most that is written to one write-ahead log.
	memTableSize = 8 << 20
)

var (
	// ErrNotFound means that a key is absent or has expired.
	ErrNotFound = errors.New("not found")
	// ErrClosed means that the store has been closed.
	ErrClosed = errors.New("the store is closed")
)

// Store is safe for concurrent use.
type Store struct {
	db      *badger.DB
	updates chan *update
	// queued counts the updates that wait for the writer, and idleWriter holds that while nobody uses it.
	queued     atomic.Int64
	idleWriter chan *writer
	// stopped closes after closing, once the writer has answered all that it took.
	closing, stopped chan struct{}
	workers, tending sync.WaitGroup
	latest           *latest
	health           *health
	stopTending      context.CancelFunc
	// failed is set once a commit has failed.
	failed atomic.Bool
	// readMuch asks for mapped files to be given back at once.
	readMuch chan struct{}

	// open is held for reading by each View, because Badger must not close under one.
	open   sync.RWMutex
	closed bool
}

// Open opens or makes the store in dir. It refuses one that is damaged, and deletes nothing of it.
// The tables and values of a large store are checked once it is open.
func Open(dir string, log *slog.Logger) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	small := isSmall(dir)
	var visitBlock func([]byte)
	if small {
		visitBlock = checkOnly
	}
	if err := inspect(dir, visitBlock); err != nil {
		return nil, err
	}
	if err := errors.Join(requireFree(dir, flushRoom), removeEmptyFiles(dir)); err != nil {
		return nil, err
	}
	opts := diskOptions(dir).WithLogger(badgerLog{log})
	// On a full disk, the next collection ends it.
	if err := endCutCollection(opts, log); err != nil && !errors.Is(err, ErrDiskFull) {
		return nil, err
	}
	s, err := open(opts, &health{dir: dir, log: log})
	if err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(context.Background())
	s.stopTending = stop
	if small {
		if err := s.checkValues(life); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	s.tending.Go(func() { s.tend(life, small) })
	s.workers.Go(s.limitResident)
	return s, nil
}

func diskOptions(dir string) badger.Options {
	return badger.DefaultOptions(dir).WithSyncWrites(true).WithValueThreshold(largeValue).
		WithChecksumVerificationMode(options.OnBlockRead).WithVerifyValueChecksum(true)
}

// OpenMemory makes a store that touches no disk, for simulations.
func OpenMemory() (*Store, error) {
	return open(badger.DefaultOptions("").WithInMemory(true).WithLogger(nil), nil)
}

// open watches for damage, and marks its commits, unless h is nil.
func open(opts badger.Options, h *health) (*Store, error) {
	if h != nil {
		watched.Store(h, nil)
	}
	// A compaction holds many tables in memory, so they must not grow with the store. It takes a block's whole
	// size for each, and records of a kilobyte or two would leave Badger's own 4 KB half empty.
	opts.BaseTableSize, opts.TableSizeMultiplier, opts.BlockSize = 1<<20, 1, 16<<10
	// Fewer and larger compactions rewrite less of a large store. These still fit in compactionRoom.
	opts.NumLevelZeroTables, opts.BaseLevelSize = 10, 64<<20
	// Most lookups are for a key that must not exist yet, and each false hit reads a block.
	opts.BloomFalsePositive = 0.001
	// Badger's default sizes take 85 MB while empty. The one writer cannot conflict with itself.
	db, err := badger.Open(opts.
		WithMemTableSize(memTableSize).WithNumMemtables(3).
		WithBlockCacheSize(8 << 20).WithIndexCacheSize(8 << 20).WithCompression(options.Snappy).
		WithValueLogFileSize(valueLogSize).WithNumCompactors(min(opts.NumCompactors, 2)).
		WithDetectConflicts(false).WithMetricsEnabled(false))
	if err != nil {
		watched.Delete(h)
		return nil, cmp.Or(h.err(), fmt.Errorf("open the store: %w", err))
	}
	s := &Store{
		db: db, health: h, latest: new(latest), stopTending: func() {}, readMuch: make(chan struct{}, 1),
		updates: make(chan *update, maxGroup), idleWriter: make(chan *writer, 1),
		closing: make(chan struct{}), stopped: make(chan struct{}),
	}
	w, err := s.newWriter()
	s.returnWriter(w)
	s.workers.Go(s.write)
	if err == nil {
		err = s.Update(checkFormat)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// StoredFormat may be older than Format. Whoever opens such a store upgrades it.
func (s *Store) StoredFormat() (int, error) { return Load[int](s, formatKey) }

// SetFormat is for an upgrade. It goes straight to Badger, where an older release looks for it.
func (tx *Tx) SetFormat(format int) error { return tx.Save(formatKey, format) }

func checkFormat(tx *Tx) error {
	found, err := Load[int](tx, formatKey)
	if errors.Is(err, ErrNotFound) {
		return tx.Save(formatKey, Format)
	}
	if err == nil && found > Format {
		return fault.New("newer_data", "the data has format %d and this hanse reads up to format %d, so nothing was changed: "+
			"run a newer hanse, or restore the backup that the upgrade left in the folder's backups/", found, Format)
	}
	return err
}

// Close finishes the commit under way, and a garbage collection that has moved values. Later calls get ErrClosed.
func (s *Store) Close() error {
	s.stopTending()
	s.tending.Wait()
	s.open.Lock()
	wasClosed := s.closed
	s.closed = true
	s.open.Unlock()
	if wasClosed {
		return nil
	}
	close(s.closing)
	s.workers.Wait()
	defer watched.Delete(s.health)
	// Closing writes a table. All is synced already, and the next start reads it from the log.
	if err := requireFree(s.db.Opts().Dir, flushRoom); errors.Is(err, ErrDiskFull) {
		return err
	}
	return s.db.Close()
}

// badgerLog passes on Badger's warnings and drops its chatter.
type badgerLog struct{ log *slog.Logger }

func (b badgerLog) Errorf(format string, args ...any) {
	b.log.Error("store", "detail", strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (b badgerLog) Warningf(format string, args ...any) {
	b.log.Warn("store", "detail", strings.TrimSpace(fmt.Sprintf(format, args...)))
}
func (badgerLog) Infof(string, ...any)  {}
func (badgerLog) Debugf(string, ...any) {}
