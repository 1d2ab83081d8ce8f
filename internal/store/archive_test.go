package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/fault"
)

// archive writes values that do not compress in one commit, which is large enough for a flush.
func archive(t *testing.T, s *Store, prefix string, lifetime time.Duration, random *rand.ChaCha8) map[string][]byte {
	values := map[string][]byte{}
	for i, total := 0, 0; total < bulk; i++ {
		value := make([]byte, []int{0, leastArchived - 1, leastArchived, 700, 1500, chunkSize, largeValue - 1}[random.Uint64()%7])
		_, _ = random.Read(value)
		values[fmt.Sprint(prefix, i)], total = value, total+len(value)
	}
	require.NoError(t, s.Update(func(tx *Tx) error {
		for key, value := range values {
			tx.Archive(key, value, lifetime)
		}
		return nil
	}))
	return values
}

func requireValues(t *testing.T, s *Store, want map[string][]byte) {
	t.Helper()
	scanned := map[string][]byte{}
	require.NoError(t, s.Scan("", "", func(key string, value []byte) error {
		scanned[key] = append([]byte{}, value...)
		return nil
	}))
	delete(scanned, formatKey)
	require.Equal(t, slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(scanned)))
	for key, value := range want {
		got, err := s.Get(key)
		require.NoError(t, err)
		require.True(t, bytes.Equal(value, got) && bytes.Equal(value, scanned[key]), key)
	}
}

func packCount(t *testing.T, s *Store) int {
	names, err := Keys(s, packPrefix)
	require.NoError(t, err)
	return len(names)
}

func TestArchivedValuesReadAsOthersDoAfterARestartAndInADump(t *testing.T) {
	dir, random := t.TempDir(), rand.NewChaCha8([32]byte{1})
	s := openIn(t, dir)
	want := archive(t, s, "a/", 0, random)
	maps.Copy(want, archive(t, s, "z/", time.Hour, random))
	require.Greater(t, packCount(t, s), 8)
	for i := range 10 {
		replaced, gone := fmt.Sprint("a/", i), fmt.Sprint("z/", i)
		require.NoError(t, s.Set(replaced, []byte("new")))
		require.NoError(t, s.Delete(gone))
		want[replaced] = []byte("new")
		delete(want, gone)
	}
	requireValues(t, s, want)
	require.NoError(t, s.Close())

	s = openIn(t, dir)
	maps.Copy(want, archive(t, s, "b/", 0, random))
	requireValues(t, s, want)

	var dump bytes.Buffer
	require.NoError(t, s.Dump(t.Context(), &dump))
	restored := openIn(t, t.TempDir())
	require.NoError(t, restored.Fill(t.Context(), &dump))
	require.Zero(t, packCount(t, restored))
	maps.Copy(want, archive(t, restored, "c/", 0, random))
	requireValues(t, restored, want)
}

func TestAPackOutlivesItsValuesBrieflyAndSurvivesGarbageCollection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, random := t.TempDir(), rand.NewChaCha8([32]byte{2})
		run := func(use func(*Store)) {
			s, err := open(diskOptions(dir).WithLogger(nil).WithCompactL0OnClose(true), nil)
			require.NoError(t, err)
			defer func() { require.NoError(t, s.Close()) }()
			use(s)
		}
		var kept, all map[string][]byte
		var keptPacks int
		run(func(s *Store) {
			kept = archive(t, s, "kept/", 0, random)
			keptPacks = packCount(t, s)
			all = archive(t, s, "minute/", time.Minute, random)
			maps.Copy(all, archive(t, s, "day/", 24*time.Hour, random))
			maps.Copy(all, kept)
		})
		time.Sleep(50 * time.Second)
		run(func(s *Store) { requireValues(t, s, all) })
		time.Sleep(24 * time.Hour)
		run(func(s *Store) {
			requireValues(t, s, kept)
			require.Greater(t, packCount(t, s), keptPacks)
		})
		time.Sleep(2 * time.Hour)
		run(func(s *Store) {
			require.Equal(t, keptPacks, packCount(t, s))
			kept["ledger/"] = []byte("written in every node")
			require.NoError(t, s.Set("ledger/", kept["ledger/"]))
		})
		run(func(s *Store) {
			require.NoError(t, s.collectGarbage(t.Context(), 0.5))
			require.NoFileExists(t, dir+"/000001.vlog")
			requireValues(t, s, kept)
		})
	})
}

func TestAClockSetBackAfterGarbageCollectionIsNoDamage(t *testing.T) {
	for _, crashes := range []bool{false, true} {
		collectAndSetClockBack(t, crashes)
	}
}

func collectAndSetClockBack(t *testing.T, crashes bool) {
	dir := t.TempDir()
	sign := dir + "/" + collectingName
	// Each bubble's clock starts at the same instant.
	synctest.Test(t, func(t *testing.T) {
		run := func(compact bool, use func(*Store)) {
			s, err := open(diskOptions(dir).WithLogger(nil).WithCompactL0OnClose(compact), nil)
			require.NoError(t, err)
			defer func() { require.NoError(t, s.Close()) }()
			use(s)
		}
		run(false, func(s *Store) {
			archive(t, s, "event/", time.Hour, rand.NewChaCha8([32]byte{5}))
			require.NoError(t, s.Update(func(tx *Tx) error {
				tx.SetFor("result", make([]byte, largeValue), time.Hour)
				tx.Set("garbage", make([]byte, 4*bulk))
				return nil
			}))
			require.NoError(t, s.Delete("garbage"))
		})
		// Badger learns of garbage from a compaction.
		run(true, func(*Store) {})
		time.Sleep(4 * time.Hour)
		run(false, func(s *Store) {
			if crashes {
				require.NoError(t, errors.Join(s.hideOldValues(t.Context()), os.WriteFile(sign, nil, 0o600), s.db.RunValueLogGC(0.5)))
			} else {
				require.NoError(t, s.collectGarbage(t.Context(), 0.5))
			}
			require.NoFileExists(t, dir+"/000001.vlog")
			_, err := os.Stat(sign)
			require.Equal(t, crashes, err == nil)
		})
	})
	synctest.Test(t, func(t *testing.T) {
		s, err := Open(dir, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		defer func() { require.NoError(t, s.Close()) }()
		_, err = s.Get("result")
		require.ErrorIs(t, err, ErrNotFound)
		require.NoFileExists(t, sign)
		require.NoError(t, s.Dump(t.Context(), io.Discard))
	})
}

func TestAPackedValueHasItsOwnSize(t *testing.T) {
	s := openIn(t, t.TempDir())
	for key, value := range archive(t, s, "k/", 0, rand.NewChaCha8([32]byte{6})) {
		require.InDelta(t, len(value), s.Size(key), 16)
	}
}

func TestAMissingPackIsDamageUnlessItsValuesWouldExpire(t *testing.T) {
	for _, lifetime := range []time.Duration{0, time.Hour} {
		s := openIn(t, t.TempDir())
		values := archive(t, s, "k/", lifetime, rand.NewChaCha8([32]byte{3}))
		require.NoError(t, s.db.DropPrefix([]byte(packPrefix)))
		require.NoError(t, s.Update(flushAfter))
		maps.DeleteFunc(values, func(_ string, value []byte) bool { return len(value) >= leastArchived })
		if lifetime != 0 {
			requireValues(t, s, values)
			continue
		}
		_, err := Keys(s, "k/")
		require.True(t, fault.Is(err, Damaged), err)
	}
}

func TestAStoreWhosePacksAreCutOffDoesNotOpen(t *testing.T) {
	dir := t.TempDir()
	s := openIn(t, dir)
	archive(t, s, "k/", 0, rand.NewChaCha8([32]byte{4}))
	require.NoError(t, s.Close())
	require.NoError(t, os.Truncate(filesOf(dir, valueLogExt)[0], logHeaderSize))
	_, err := Open(dir, slog.New(slog.DiscardHandler))
	require.True(t, fault.Is(err, Damaged), err)
}
