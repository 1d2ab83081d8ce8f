package backup

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"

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
