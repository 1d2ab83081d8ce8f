package store

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func openIn(t testing.TB, dir string) *Store {
	t.Helper()
	s, err := Open(dir, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func TestQueuedUpdatesKeepTheirOrderAndAreAnsweredAtAClose(t *testing.T) {
	dir := t.TempDir()
	s := openIn(t, dir)
	var waits []func() error
	for i := range 500 {
		waits = append(waits, s.Queue(func(tx *Tx) error {
			count, _ := Load[int](tx, "count")
			assert.Equal(t, i, count)
			return tx.Save("count", count+1)
		}))
	}
	require.NoError(t, waits[9]())
	require.NoError(t, s.Close())
	committed := 10
	for _, wait := range waits[10:] {
		if err := wait(); err == nil {
			committed++
		} else {
			require.ErrorIs(t, err, ErrClosed)
		}
	}
	count, err := Load[int](openIn(t, dir), "count")
	require.NoError(t, err)
	require.Equal(t, committed, count)
}

func TestAViewKeepsItsSnapshotAndAnAnsweredUpdateIsSeen(t *testing.T) {
	s := openIn(t, t.TempDir())
	var writers sync.WaitGroup
	require.NoError(t, s.View(func(old Reader) error {
		for writer := range 8 {
			writers.Go(func() {
				for i, key := 0, fmt.Sprint("count/", writer); i < 20; i++ {
					assert.NoError(t, s.Update(func(tx *Tx) error { return tx.Save(key, i) }))
					seen, err := LoadAll[int](s, key)
					assert.NoError(t, err)
					assert.Equal(t, []int{i}, seen)
				}
			})
		}
		writers.Wait()
		seen, err := LoadAll[int](old, "count/")
		assert.Empty(t, seen)
		return err
	}))
}

func TestConcurrentUpdatesAreSerialAndDurable(t *testing.T) {
	dir := t.TempDir()
	s := openIn(t, dir)
	refused := errors.New("refused")
	var writers sync.WaitGroup
	for i := range 400 {
		writers.Go(func() {
			err := s.Update(func(tx *Tx) error {
				count, _ := Load[int](tx, "count")
				// The padding makes groups overflow one commit.
				tx.Set(fmt.Sprintf("pad/%03d", i), make([]byte, 20<<10))
				if err := tx.Save("count", count+1); err != nil || i%2 == 0 {
					return err
				}
				return refused
			})
			assert.Equal(t, i%2 == 1, errors.Is(err, refused), err)
		})
	}
	writers.Wait()
	require.NoError(t, s.Close())
	require.ErrorIs(t, s.Update(func(*Tx) error { return nil }), ErrClosed)

	s = openIn(t, dir)
	count, err := Load[int](s, "count")
	require.NoError(t, err)
	require.Equal(t, 200, count)
	var keys []string
	require.NoError(t, s.Scan("pad/", "pad/100", func(key string, _ []byte) error {
		if keys = append(keys, key); len(keys) == 2 {
			return Stop
		}
		return nil
	}))
	require.Equal(t, []string{"pad/100", "pad/102"}, keys)
}

func TestOversizedUpdateChangesNothing(t *testing.T) {
	s := openIn(t, t.TempDir())
	require.ErrorIs(t, s.Update(func(tx *Tx) error {
		for i := range 100 {
			tx.Set(fmt.Sprint("k", i), make([]byte, 30<<10))
		}
		return nil
	}), ErrTooBig)
	_, err := s.Get("k0")
	require.ErrorIs(t, err, ErrNotFound)
	require.NoError(t, s.Update(func(tx *Tx) error {
		tx.Set("one large value", make([]byte, 8<<20))
		return nil
	}))
}

func TestNewerFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	s := openIn(t, dir)
	require.NoError(t, s.Update(func(tx *Tx) error { return tx.Save(formatKey, Format+1) }))
	require.NoError(t, s.Close())
	_, err := Open(dir, slog.New(slog.DiscardHandler))
	require.ErrorContains(t, err, "run a newer hanse")
}

// A caller that has seen no count yet holds zero, and must learn that an earlier run may have changed the store.
func TestAReopenedStoreCountsSomeCommits(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, openIn(t, dir).Close())
	require.NotZero(t, openIn(t, dir).Commits())
}

func TestRecordsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := OpenMemory()
		require.NoError(t, err)
		defer s.Close()
		require.NoError(t, s.Update(func(tx *Tx) error { return tx.SaveFor("k", 1, time.Minute) }))
		_, err = s.Get("k")
		require.NoError(t, err)
		time.Sleep(time.Minute + time.Second)
		_, err = s.Get("k")
		require.ErrorIs(t, err, ErrNotFound)
	})
}

func TestEmptyLogsLeftByACrashDoNotKeepTheStoreShut(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"00007.mem", "000007.vlog"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	s, err := Open(dir, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	require.NoError(t, s.Close())
}

func TestAKeyThatCannotBeStoredFailsOnlyItsOwnUpdate(t *testing.T) {
	s := openIn(t, t.TempDir())
	set := func(size int) error {
		return s.Update(func(tx *Tx) error { return tx.Save(strings.Repeat("k", size), 1) })
	}
	require.Error(t, set(0))
	require.Error(t, set(maxKeyBytes+1))
	require.NoError(t, set(maxKeyBytes))
}
