package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/config"
)

const (
	nameTime   = "20060102-150405"
	retryAfter = 10 * time.Minute
)

// Schedule backs up a running node as its settings say.
type Schedule struct {
	Folder   config.Folder
	Settings config.Backup
	Node     identity.NodeKey
	Store    *store.Store
	Log      *slog.Logger

	failure atomic.Pointer[string]
}

// Run makes each backup when it is due, until ctx ends. The files say when the last one was made.
func (s *Schedule) Run(ctx context.Context) {
	every := s.Settings.Every.Duration
	for every > 0 {
		// A timer stands still while the machine sleeps, so it is set for no longer than this.
		pause := min(every, retryAfter)
		if left := time.Until(s.lastMade().Add(every)); left > 0 {
			pause = min(pause, left)
		} else if s.attempt(ctx) {
			continue
		}
		if work.Sleep(ctx, pause) != nil {
			return
		}
	}
}

// Notices says so if the last backup failed.
func (s *Schedule) Notices() []string {
	if failure := s.failure.Load(); failure != nil {
		return []string{*failure}
	}
	return nil
}

func (s *Schedule) attempt(ctx context.Context) (made bool) {
	path, err := s.backUp(ctx)
	if err == nil {
		s.Log.Info("backed up", "file", path)
		err = s.prune(path)
	}
	s.failure.Store(nil)
	if err != nil && ctx.Err() == nil {
		s.Log.Error("the scheduled backup failed", "error", err)
		s.failure.Store(new(fmt.Sprintf("The scheduled backup failed: %v.", err)))
	}
	return err == nil
}

func (s *Schedule) dir() string {
	dir := cmp.Or(s.Settings.Dir, "backups")
	if filepath.IsAbs(dir) {
		return dir
	}
	return filepath.Join(string(s.Folder), dir)
}

// prefix keeps this node's files apart from those of other nodes, and from any made by hand.
func (s *Schedule) prefix() string {
	id := s.Node.String()
	return "scheduled-" + id[len(id)-8:] + "-"
}

// files lists this schedule's backups, oldest first.
func (s *Schedule) files() (names []string) {
	entries, _ := os.ReadDir(s.dir()) // The next backup reports a folder that cannot be used.
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), s.prefix()) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// lastMade passes over a file that was named while the clock was ahead.
func (s *Schedule) lastMade() (last time.Time) {
	for _, name := range s.files() {
		stamp, _, _ := strings.Cut(strings.TrimPrefix(name, s.prefix()), ".")
		if made, err := time.Parse(nameTime, stamp); err == nil && !made.After(time.Now()) {
			last = made
		}
	}
	return last
}

func (s *Schedule) backUp(ctx context.Context) (path string, err error) {
	recipients, err := s.Settings.Recipients()
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(s.dir(), 0o700); err != nil {
		return "", err
	}
	path = filepath.Join(s.dir(), s.prefix()+FileName(time.Now(), len(recipients) > 0))
	// A crash leaves its draft, and the name is this schedule's alone.
	draftPath := filepath.Join(s.dir(), "."+s.prefix()+"draft")
	file, err := os.OpenFile(draftPath, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return "", err
	}
	draft := &Draft{Recipients: recipients, folder: s.Folder, path: path, file: file}
	defer draft.Discard()
	_, err = draft.Finish(false, func(w io.Writer) error { return s.Store.Dump(ctx, sparing{w, s.Store}) })
	return path, err
}

// FileName is a backup's time and its extension.
func FileName(made time.Time, encrypted bool) string {
	name := made.UTC().Format(nameTime) + ".zip"
	if encrypted {
		name += ".age"
	}
	return name
}

// sparing stops a backup before it fills the disk under the store.
type sparing struct {
	io.Writer
	store *store.Store
}

func (s sparing) Write(p []byte) (int, error) {
	if err := s.store.HasRoom(uint64(len(p))); err != nil {
		return 0, err
	}
	return s.Writer.Write(p)
}

// prune runs only after a backup that was read back whole.
func (s *Schedule) prune(latest string) (err error) {
	others := slices.DeleteFunc(s.files(), func(name string) bool { return name == filepath.Base(latest) })
	for _, name := range others[:max(len(others)+1-s.Settings.Keep, 0)] {
		err = errors.Join(err, os.Remove(filepath.Join(s.dir(), name)))
	}
	return err
}
