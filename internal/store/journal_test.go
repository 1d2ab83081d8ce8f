package store

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/fault"
)

// requireHolds reads all, and then one random range and key.
func requireHolds(t *testing.T, random *rand.Rand, r Reader, want map[string]string) {
	t.Helper()
	key := randomKey(random)
	for _, prefix := range []string{"k", key[:2]} {
		from := []string{"", key}[len(prefix)-1]
		var wanted, got []string
		for _, key := range slices.Sorted(maps.Keys(want)) {
			if strings.HasPrefix(key, prefix) && key >= from {
				wanted = append(wanted, key, want[key])
			}
		}
		require.NoError(t, r.Scan(prefix, from, func(key string, value []byte) error {
			got = append(got, key, string(value))
			clear(value)
			return nil
		}))
		require.True(t, slices.Equal(wanted, got), "the scan of %q from %q", prefix, from)
	}
	value, err := r.Get(key)
	_, exists := want[key]
	require.Equal(t, exists, err == nil, key)
	require.Equal(t, want[key], string(value))
}

// flushAfter has an update's commit go straight to Badger.
func flushAfter(tx *Tx) error { return tx.SetFormat(Format) }

func randomKey(random *rand.Rand) string { return fmt.Sprint("k", random.IntN(40)) }

func TestReadersAndCrashesSeeEachCommitWhereverItIsKept(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 18))
	dir, want := t.TempDir(), map[string]string{}
	s := openIn(t, dir)
	update := func() {
		var buffer []byte
		require.NoError(t, s.Update(func(tx *Tx) error {
			requireHolds(t, random, tx, want)
			for range 1 + random.IntN(3) {
				key := randomKey(random)
				if random.IntN(3) == 0 {
					tx.Delete(key)
					delete(want, key)
					continue
				}
				buffer = bytes.Repeat([]byte{byte('a' + random.IntN(26))}, random.IntN(3)*random.IntN(50))
				tx.Set(key, buffer)
				want[key] = string(buffer)
			}
			if random.IntN(15) == 0 {
				return flushAfter(tx)
			}
			return nil
		}))
		clear(buffer)
	}
	for round := range 60 {
		before := maps.Clone(want)
		require.NoError(t, s.View(func(old Reader) error {
			for range 5 {
				update()
			}
			requireHolds(t, random, old, before)
			return nil
		}))
		requireHolds(t, random, s, want)
		if round%10 == 9 {
			// A copy of the open store is what a kill leaves.
			dir = imageOf(t, dir).write(t)
			require.NoError(t, s.Close())
			s = openIn(t, dir)
			requireHolds(t, random, s, want)
		}
	}
}

func TestTheJournalDoesNotGrowWithTheCommits(t *testing.T) {
	dir := t.TempDir()
	s := openIn(t, dir)
	const size = largeValue - 1
	for i := range 2 * journalSize / size {
		require.NoError(t, s.Set(fmt.Sprint(i%3), make([]byte, size)))
	}
	length, err := sizeOf(filesOf(dir, journalExt)[0])
	require.NoError(t, err)
	require.Less(t, length, int64(journalSize+2*journalStep))
	require.NoError(t, s.Close())
	require.Empty(t, filesOf(dir, journalExt))
}

// With no mark to go by, as after a power cut, only the last commit may be missing.
func TestATornJournalLosesOnlyTheCommitUnderWay(t *testing.T) {
	dir := t.TempDir()
	s := openIn(t, dir)
	for _, key := range []string{"k-first", "k-second", "k-third"} {
		require.NoError(t, s.Set(key, []byte("value")))
	}
	tear := func(key string) string {
		files := imageOf(t, dir)
		delete(files, markName)
		files[journalName][bytes.Index(files[journalName], []byte(key))] = 0
		return files.write(t)
	}
	keys, err := Keys(openIn(t, tear("k-third")), "k-")
	require.NoError(t, err)
	require.Equal(t, []string{"first", "second"}, keys)
	for _, key := range []string{"k-first", "k-second"} {
		_, err = Open(tear(key), quiet)
		require.True(t, fault.Is(err, Damaged), err)
	}
}

// The journal takes only a commit's last version of a key, so its size does not bound the others.
func TestACommitKeepsOneVersionOfAKeyInMemory(t *testing.T) {
	s := openIn(t, t.TempDir())
	var waits []func() error
	queued := make(chan struct{})
	for i := range 100 {
		waits = append(waits, s.Queue(func(tx *Tx) error {
			<-queued
			return tx.Save("total", i)
		}))
	}
	close(queued)
	for _, wait := range waits {
		require.NoError(t, wait())
	}
	require.NoError(t, s.View(func(r Reader) error {
		require.True(t, r.(snapshot).recent.keys["total"].newest.older == nil)
		total, err := Load[int](r, "total")
		require.Equal(t, 99, total)
		return err
	}))
}

func TestADeletedKeyStaysDeletedWhenTheClockGoesBack(t *testing.T) {
	dir := t.TempDir()
	// Each bubble's clock starts at the same time.
	synctest.Test(t, func(t *testing.T) {
		s := openIn(t, dir)
		require.NoError(t, s.SetFor("session", []byte("first"), time.Minute))
		require.NoError(t, s.Update(func(tx *Tx) error { return tx.SetFormat(Format) })) // That makes a flush.
		require.NoError(t, s.SetFor("session", []byte("second"), time.Minute))
		require.NoError(t, s.Delete("session"))
		time.Sleep(time.Minute)
	})
	synctest.Test(t, func(t *testing.T) {
		_, err := openIn(t, dir).Get("session")
		require.ErrorIs(t, err, ErrNotFound)
	})
}

// BenchmarkCommit makes one small synced commit after another.
func BenchmarkCommit(b *testing.B) {
	s, value := openIn(b, b.TempDir()), make([]byte, 3000)
	for i := 0; b.Loop(); i++ {
		require.NoError(b, s.Update(func(tx *Tx) error {
			tx.Set(fmt.Sprint(i), value)
			return nil
		}))
	}
}
