package store

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/internal/fault"
)

var quiet = slog.New(slog.DiscardHandler)

// image is a store's files. Those that Badger made large in advance are cut to a page past their data.
type image map[string][]byte

func imageOf(t *testing.T, dir string) image {
	files := image{}
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		file, err := os.Open(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		content := make([]byte, 1<<20)
		n, _ := file.ReadAt(content, 0)
		require.NoError(t, file.Close())
		if n == len(content) && entry.Name() != "DISCARD" {
			n = len(bytes.TrimRight(content, "\x00")) + 4096
		}
		files[entry.Name()] = content[:n]
	}
	return files
}

func (files image) write(t *testing.T) (dir string) {
	dir = t.TempDir()
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return dir
}

func dumpOf(t *testing.T, s *Store) (string, error) {
	var dump bytes.Buffer
	err := s.Dump(t.Context(), &dump)
	return dump.String(), err
}

// history is a store that has run three times, as a crash and a clean stop leave it, with its dump after each commit.
func history(t *testing.T, random *rand.Rand) (crashed, stopped image, dumps []string) {
	dir := t.TempDir()
	text := func(size int) []byte {
		b := make([]byte, size)
		for i := range b {
			b[i] = byte('a' + random.IntN(16))
		}
		return b
	}
	for range 3 {
		s := openIn(t, dir)
		for i := range 8 {
			require.NoError(t, s.Update(func(tx *Tx) error {
				tx.Delete(fmt.Sprint("small/", random.IntN(100)))
				for range 10 * min(i%7, 1) {
					tx.Set(fmt.Sprint("small/", random.IntN(100)), text(200))
				}
				if i%3 == 1 && i < 7 {
					tx.Set(fmt.Sprint("large/", random.IntN(5)), text(largeValue+100))
					return flushAfter(tx)
				}
				return nil
			}))
			dump, err := dumpOf(t, s)
			require.NoError(t, err)
			dumps = append(dumps, dump)
		}
		crashed = imageOf(t, dir)
		require.NoError(t, s.Close())
	}
	return crashed, imageOf(t, dir), dumps
}

// harms returns a file damaged in many ways, by name. A nil one is missing.
func harms(random *rand.Rand, sound []byte) map[string][]byte {
	used := max(len(bytes.TrimRight(sound, "\x00")), 1)
	all := map[string][]byte{"missing": nil, "empty": {}, "rubbish added": append(slices.Clone(sound), "rubbish"...)}
	for _, at := range []int{0, used - 1, random.IntN(used), random.IntN(used), max(used-1-random.IntN(200), 0)} {
		flipped := slices.Clone(sound)
		flipped[at] ^= 1 << random.IntN(8)
		all[fmt.Sprint("bit flipped at ", at)] = flipped
	}
	for _, size := range []int{max(used-3, 0), random.IntN(used)} {
		all[fmt.Sprint("cut to ", size)] = sound[:size]
	}
	for _, at := range []int{random.IntN(used) &^ 511, (used - 1) &^ 511} {
		zeroed := slices.Clone(sound)
		clear(zeroed[at:min(at+512, len(zeroed))])
		all[fmt.Sprint("sector zeroed at ", at)] = zeroed
	}
	return all
}

// HANSE_TEST_SEEDS=50 tries more.
func TestNoDamageToAnyFileChangesTheDataSilently(t *testing.T) {
	seeds := 1
	_, _ = fmt.Sscan(os.Getenv("HANSE_TEST_SEEDS"), &seeds)
	for seed := range uint64(seeds) {
		random := rand.New(rand.NewPCG(seed, 16))
		crashed, stopped, dumps := history(t, random)
		for _, files := range []image{crashed, stopped} {
			for _, name := range slices.Sorted(maps.Keys(files)) {
				// The stopped store's older files are the crashed one's.
				if _, running := files["LOCK"]; !running && bytes.Equal(files[name], crashed[name]) {
					continue
				}
				for harm, content := range harms(random, files[name]) {
					t.Run(fmt.Sprint(seed, "/", name, "/", harm), func(t *testing.T) {
						t.Parallel()
						damaged := maps.Clone(files)
						damaged[name] = content
						if content == nil {
							delete(damaged, name)
						}
						requireWholeOrRefused(t, damaged, dumps)
					})
				}
			}
		}
	}
}

func requireWholeOrRefused(t *testing.T, damaged image, dumps []string) {
	dir := damaged.write(t)
	s, err := Open(dir, quiet)
	if err == nil {
		dump, err := dumpOf(t, s)
		require.NoError(t, errors.Join(err, s.Close()))
		require.True(t, dump == dumps[len(dumps)-1], "the data changed")
		return
	}
	require.True(t, fault.Is(err, Damaged), err)
	for name, content := range damaged {
		isData := filepath.Ext(name) == tableExt || filepath.Ext(name) == valueLogExt && len(content) > logHeaderSize
		if after, _ := os.ReadFile(filepath.Join(dir, name)); isData {
			require.True(t, bytes.Equal(bytes.TrimRight(content, "\x00"), bytes.TrimRight(after, "\x00")), "%s was changed", name)
		}
	}
	var salvaged bytes.Buffer
	if err := Salvage(t.Context(), dir, &salvaged); err != nil {
		require.True(t, fault.Is(err, Damaged), err)
		return
	}
	require.True(t, slices.Contains(dumps, salvaged.String()), "what was salvaged is no state that the store ever had")
}

func TestDamageIsNoticedInAStoreThatHasNoMark(t *testing.T) {
	crashed, stopped, dumps := history(t, rand.New(rand.NewPCG(1, 1)))
	delete(crashed, markName)
	delete(stopped, markName)
	stopped["MANIFEST"] = stopped["MANIFEST"][:len(stopped["MANIFEST"])-3]
	crashed["00001.mem"][2000] ^= 1
	for i, files := range []image{stopped, crashed} {
		dir := files.write(t)
		_, err := Open(dir, quiet)
		require.True(t, fault.Is(err, Damaged), err)
		require.Equal(t, files, imageOf(t, dir))
		var salvaged bytes.Buffer
		require.NoError(t, Salvage(t.Context(), dir, &salvaged))
		require.True(t, salvaged.String() == dumps[[]int{23, 16}[i]])
	}
}

// A power cut can leave any pages of the commit under way, in both logs, and the mark from before it.
func TestATornCommitIsNoDamage(t *testing.T) {
	dir := t.TempDir()
	s := openIn(t, dir)
	write := func(key string) image {
		require.NoError(t, s.Update(func(tx *Tx) error {
			tx.Set(key, bytes.Repeat([]byte("x"), 5000))
			tx.Set(key+"-large", bytes.Repeat([]byte("y"), largeValue))
			return flushAfter(tx)
		}))
		return imageOf(t, dir)
	}
	before := write("first")
	want, err := dumpOf(t, s)
	require.NoError(t, err)
	after := write("second")
	for _, name := range []string{"00001.mem", "000001.vlog"} {
		torn := maps.Clone(before)
		torn["000001.vlog"], torn[name] = after["000001.vlog"], slices.Clone(after[name])
		clear(torn[name][len(before[name])-2000:][:512])
		got, err := dumpOf(t, openIn(t, torn.write(t)))
		require.NoError(t, err, name)
		require.True(t, got == want, name)
	}
}

// A power cut during a replay can keep the end of the flush, which is the first commit in its log, and lose its start.
func TestATornReplayIsNoDamage(t *testing.T) {
	for name, flushes := range map[string]int{"in a new store": 0, "of a text that names Badger's key": 1} {
		dir := t.TempDir()
		s := openIn(t, dir)
		for range flushes {
			require.NoError(t, s.Update(func(tx *Tx) error { return tx.SetFormat(Format) }))
		}
		text := strings.Repeat("x", 5000) + strings.Repeat(commitKey, 2*flushes)
		require.NoError(t, s.Save("result", text))
		crashed := imageOf(t, dir)
		replayed := crashed.write(t)
		openIn(t, replayed)
		log, err := os.ReadFile(filepath.Join(replayed, "00002.mem"))
		require.NoError(t, err)
		clear(log[:4096])
		crashed["00002.mem"] = log[:16<<10]

		s, err = Open(crashed.write(t), quiet)
		if assert.NoError(t, err, name) {
			got, err := Load[string](s, "result")
			require.NoError(t, errors.Join(err, s.Close()))
			require.Equal(t, text, got)
		}
	}
}

func TestATableThatRotsUnderARunningStoreStopsIt(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	first := t.TempDir()
	s := openIn(t, first)
	require.NoError(t, s.Update(func(tx *Tx) error {
		for range 5000 {
			tx.Set(fmt.Sprint("small/", random.Uint64()), fmt.Append(nil, random.Uint64()))
		}
		return nil
	}))
	require.NoError(t, s.Close())
	stopped := imageOf(t, first)
	for range 10 {
		dir := stopped.write(t)
		// Unlike Open, this reads no block ahead of time.
		s, err := open(diskOptions(dir).WithLogger(nil), &health{dir: dir, log: quiet})
		require.NoError(t, err)
		table, err := os.OpenFile(filepath.Join(dir, "000001.sst"), os.O_WRONLY, 0)
		require.NoError(t, err)
		at := 40_000 + random.IntN(100_000) // Opening has read the first block, which holds the format.
		_, err = table.WriteAt([]byte{stopped["000001.sst"][at] ^ 0x10}, int64(at))
		require.NoError(t, errors.Join(err, table.Close()))

		err = s.Scan("", "", func(string, []byte) error { return nil })
		require.True(t, fault.Is(err, Damaged), err)
		require.ErrorIs(t, s.Update(func(tx *Tx) error { return tx.Save("more", 1) }), s.Err())
		require.NoError(t, s.Close())
		require.FileExists(t, filepath.Join(dir, "000001.sst"+keptExt))
	}
}

func TestSalvageLeavesOutOnlyTheResultThatItCannotRead(t *testing.T) {
	dir := t.TempDir()
	s := openIn(t, dir)
	for _, key := range []string{"lost", "kept"} {
		require.NoError(t, s.Update(func(tx *Tx) error {
			tx.SetFor(key, make([]byte, largeValue), time.Hour)
			return flushAfter(tx)
		}))
	}
	files := imageOf(t, dir)
	files["000001.vlog"][100] ^= 1
	var salvaged bytes.Buffer
	require.NoError(t, Salvage(t.Context(), files.write(t), &salvaged))
	require.Contains(t, salvaged.String(), "kept")
	require.NotContains(t, salvaged.String(), "lost")
}

func TestACopyOfACrashedStoreIsReadWithoutTouchingIt(t *testing.T) {
	crashed, _, dumps := history(t, rand.New(rand.NewPCG(3, 3)))
	dir := crashed.write(t)
	require.NoError(t, WithCopy(dir, func(s *Store) error {
		dump, err := dumpOf(t, s)
		require.True(t, dump == dumps[len(dumps)-1])
		return err
	}))
	require.Equal(t, crashed, imageOf(t, dir))
}
