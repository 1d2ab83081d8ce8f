package store

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4/y"
	"github.com/klauspost/compress/s2"

	"hanse/internal/fault"
)

// Damaged is the code of every error that reports damage.
const Damaged = "store_damaged"

// keptExt ends the name of a copy of a table that was found damaged while Badger ran.
const keptExt = ".damaged"

// damage says what is wrong with one file, and what to do.
func damage(path, format string, args ...any) error {
	return fault.New(Damaged, "the node's data is damaged: %s %s. Nothing was deleted. Check the disk, then `hanse restore` a backup "+
		"into a new --dir; `hanse backup --salvage` makes one from what is still sound here", path, fmt.Sprintf(format, args...))
}

// health remembers the first damage found in an open store. From then on nothing is read or written.
type health struct {
	dir    string
	log    *slog.Logger
	damage atomic.Pointer[error]
	// checking lets one goroutine at a time check the tables.
	checking sync.Mutex
}

// err is nil for a nil health, which a store in memory has.
func (h *health) err() error {
	if h == nil {
		return nil
	}
	if found := h.damage.Load(); found != nil {
		return *found
	}
	return nil
}

// note returns err, and stops the store if it reports damage.
func (h *health) note(err error) error {
	if h != nil && fault.Is(err, Damaged) && h.damage.CompareAndSwap(nil, &err) {
		h.log.Error("the store has stopped", "error", err)
	}
	return err
}

// checkTables keeps a copy of a damaged table, which a compaction would otherwise replace with its first part.
func (h *health) checkTables(ctx context.Context) error {
	h.checking.Lock()
	defer h.checking.Unlock()
	if err := h.err(); err != nil {
		return err
	}
	path, err := findDamagedTable(ctx, h.dir)
	if fault.Is(err, Damaged) {
		_ = copyFile(path, path+keptExt) // The store stops whether or not there is room for it.
	}
	return h.note(err)
}

func refuseKeptTables(dir string) error {
	if kept := filesOf(dir, keptExt); len(kept) > 0 {
		return damage(kept[0], "is a table that could not be read while the node ran")
	}
	return nil
}

// filesOf lists the files with one extension, in order. Whatever opens dir next reports that it is unreadable.
func filesOf(dir, ext string) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ext {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// watched holds the health of each open store.
var watched sync.Map

// Badger takes a block that it cannot read for the end of its table: a read misses, a scan ends early and a
// compaction drops the rest. It tells nobody, but it does put the error into words first. So its two errors
// for a bad block are wrapped in one that has the tables checked before Badger goes on.
func init() {
	y.ErrChecksumMismatch = alarm{y.ErrChecksumMismatch}
	s2.ErrCorrupt = alarm{s2.ErrCorrupt}
}

type alarm struct{ cause error }

func (a alarm) Unwrap() error { return a.cause }

func (a alarm) Error() string {
	for h := range watched.Range {
		_ = h.(*health).checkTables(context.Background()) // The store's readers get what it finds.
	}
	return a.cause.Error()
}
