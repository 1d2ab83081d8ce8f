package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/textfile"
	"hanse/node/config"
	"hanse/node/upkeep/upgrade"
)

// ranPath is a file that tells a store that has been lost from one that was never made.
func ranPath(folder config.Folder) string { return filepath.Join(string(folder), "has-run") }

func hasRun(folder config.Folder) bool {
	_, err := os.Stat(ranPath(folder))
	return err == nil
}

func checkNotLost(folder config.Folder) error {
	if hasRun(folder) && !store.Exists(folder.DataPath()) {
		return fault.New(store.Damaged, "%s is missing or empty although this node has run before. If it is on another disk, mount that. "+
			"Otherwise `hanse restore` a backup into a new --dir; `hanse backup --salvage` makes one of the keys and settings alone", folder.DataPath())
	}
	return nil
}

// OpenStore opens or makes the store of a folder whose lock the caller holds, and brings it up to date.
func OpenStore(ctx context.Context, folder config.Folder, log *slog.Logger) (*store.Store, error) {
	if err := checkNotLost(folder); err != nil {
		return nil, err
	}
	s, err := store.Open(folder.DataPath(), log)
	if err != nil {
		return nil, err
	}
	err = Upgrade(ctx, folder, s, upgrade.Steps, log)
	if err == nil && !hasRun(folder) {
		err = textfile.Write(ranPath(folder), []byte("A node has run here, so it refuses to start without its data/.\n"))
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// ReadStore lends out the store of a stopped node as it is, even on a disk that cannot be written.
func ReadStore(ctx context.Context, folder config.Folder, read func(*store.Store) error) error {
	if err := checkNotLost(folder); err != nil {
		return err
	}
	if _, err := os.Stat(folder.DataPath()); errors.Is(err, fs.ErrNotExist) {
		return fault.New("never_run", "no node has run in %s; name its folder with --dir", folder)
	}
	if CheckWritable(folder) != nil {
		return store.WithCopy(folder.DataPath(), read)
	}
	unlock, err := folder.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	s, err := store.Open(folder.DataPath(), slog.New(slog.DiscardHandler))
	if errors.Is(err, store.ErrDiskFull) {
		return store.WithCopy(folder.DataPath(), read)
	}
	if err != nil {
		return err
	}
	defer s.Close() // A store that cannot tidy up has lost nothing.
	return read(s)
}

// CheckWritable fails for a folder, or a store, on a read-only disk or of another user.
func CheckWritable(folder config.Folder) error {
	for _, dir := range []string{string(folder), folder.DataPath()} {
		probe, err := os.CreateTemp(dir, ".probe-*")
		if err == nil {
			_ = probe.Close()
			_ = os.Remove(probe.Name())
		}
		if errors.Is(err, syscall.EROFS) || errors.Is(err, fs.ErrPermission) {
			return fault.New("read_only", "%s cannot be written: %v. A disk that has turned read-only may be failing, so run `hanse backup` first", dir, errors.Unwrap(err))
		}
	}
	return nil
}

// Upgrade brings the folder's open store up to date. If that takes any step, a backup goes into backups/ first.
func Upgrade(ctx context.Context, folder config.Folder, s *store.Store, steps []upgrade.Step, log *slog.Logger) error {
	return upgrade.Run(ctx, s, steps, func(format int) (string, error) {
		path := filepath.Join(string(folder), "backups", fmt.Sprintf("format-%d-%s.zip", format, time.Now().UTC().Format("20060102-150405.000")))
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return "", err
		}
		draft, err := Begin(folder, path)
		if err != nil {
			return "", err
		}
		defer draft.Discard()
		_, err = draft.Finish(false, func(w io.Writer) error { return s.Dump(ctx, w) })
		return path, err
	}, log)
}

const retiredText = `This node was moved with "hanse backup --move", and no longer runs here.
Delete this file only if that backup was never restored.
`

func retiredPath(folder config.Folder) string { return filepath.Join(string(folder), "retired") }

// Retire keeps the folder's node from starting again. undo puts the folder back as it was.
func Retire(folder config.Folder) (undo func(), err error) {
	if CheckNotRetired(folder) != nil {
		return func() {}, nil
	}
	return func() { _ = os.Remove(retiredPath(folder)) }, textfile.Write(retiredPath(folder), []byte(retiredText))
}

// CheckNotRetired fails, with the code "retired", for a folder whose node has moved.
func CheckNotRetired(folder config.Folder) error {
	if _, err := os.Stat(retiredPath(folder)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return fault.New("retired",
		"the node in %s was moved with `hanse backup --move`, and two copies must not run; if that backup was never restored, delete %s", folder, retiredPath(folder))
}
