package store

import (
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/fault"
)

func TestAFullDiskStopsWritesAndLosesNothing(t *testing.T) {
	var free atomic.Uint64
	free.Store(1 << 40)
	measureFree = func(string) (uint64, error) { return free.Load(), nil }
	t.Cleanup(func() { measureFree = recentFreeSpace })
	dir := t.TempDir()
	s, err := Open(dir, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	set := func(key string, size int) error {
		return s.Update(func(tx *Tx) error {
			tx.Set(key, make([]byte, size))
			return nil
		})
	}
	require.NoError(t, set("before", 1))

	free.Store(2*flushRoom + 2*checkEvery)
	require.ErrorIs(t, set("refused", 4*checkEvery), ErrDiskFull, "a large value counts by its size")
	require.NoError(t, set("small", 1))
	free.Store(flushRoom)
	err = set("refused", 1)
	require.ErrorIs(t, err, ErrDiskFull)
	require.Equal(t, http.StatusInsufficientStorage, fault.From(err).Status)
	require.NoError(t, s.Update(func(tx *Tx) error { _, err := tx.Get("before"); return err }), "reading goes on")

	free.Store(1 << 40)
	require.NoError(t, set("after", 1), "writing resumes with no restart")
	free.Store(flushRoom)
	require.NoError(t, s.Close())
	s, err = Open(dir, slog.New(slog.DiscardHandler))
	require.NoError(t, err, "a store that cannot write still opens, for a backup")
	var keys []string
	require.NoError(t, s.Scan("", "", func(key string, _ []byte) error {
		keys = append(keys, key)
		return nil
	}))
	require.Equal(t, []string{"after", "before", formatKey, "small"}, keys)
	require.NoError(t, s.Close())
}
