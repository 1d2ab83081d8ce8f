package backup_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/node/config"
	"hanse/node/upkeep/backup"
	"hanse/node/upkeep/upgrade"
)

var quiet = slog.New(slog.DiscardHandler)

func set(value string) upgrade.Step {
	return func(_ context.Context, s *store.Store) error {
		return s.Update(func(tx *store.Tx) error { return tx.Save("record", value) })
	}
}

func record(t *testing.T, s *store.Store) string {
	value, err := store.Load[string](s, "record")
	require.NoError(t, err)
	return value
}

func TestUpgradeBacksUpFirstAndResumes(t *testing.T) {
	require.Len(t, upgrade.Steps, store.Format-1)
	folder := config.Folder(t.TempDir())
	_, err := folder.Keys()
	require.NoError(t, err)
	s, err := store.Open(folder.DataPath(), quiet)
	require.NoError(t, err)
	require.NoError(t, set("old")(t.Context(), s))
	run := func(more ...upgrade.Step) error {
		return backup.Upgrade(t.Context(), folder, s, append(upgrade.Steps[:store.Format-1:store.Format-1], more...), quiet)
	}
	backups := filepath.Join(string(folder), "backups")
	require.NoError(t, run())
	require.NoDirExists(t, backups)

	require.NoError(t, os.WriteFile(backups, nil, 0o600))
	require.ErrorContains(t, run(set("new")), "could not be backed up")
	require.Equal(t, "old", record(t, s))
	require.NoError(t, os.Remove(backups))

	crash := func(context.Context, *store.Store) error { return errors.New("crash") }
	require.ErrorContains(t, run(set("half"), crash), "crash")
	require.Equal(t, "half", record(t, s))
	require.NoError(t, run(crash, set("new")), "a step that has ended is not taken again")
	require.NoError(t, run(crash, crash))
	require.Equal(t, "new", record(t, s))
	require.NoError(t, s.Close())

	// This build is now the older one. It refuses the data, and runs on the backup.
	_, err = store.Open(folder.DataPath(), quiet)
	require.True(t, fault.Is(err, "newer_data"), err)
	require.ErrorContains(t, err, "run a newer hanse")
	saved, err := filepath.Glob(filepath.Join(backups, "*"))
	require.NoError(t, err)
	require.Len(t, saved, 1)
	restored := config.Folder(t.TempDir())
	_, err = backup.Restore(t.Context(), restored, saved[0])
	require.NoError(t, err)
	s, err = store.Open(restored.DataPath(), quiet)
	require.NoError(t, err)
	require.Equal(t, "old", record(t, s))
	require.NoError(t, s.Close())
}
