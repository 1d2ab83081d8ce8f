package files

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func put(t *testing.T, s *Shelf, name string, size int) error {
	d, err := s.Draft(name, 1000)
	require.NoError(t, err)
	if _, err := d.Write(make([]byte, size)); err != nil {
		d.Discard()
		return err
	}
	return d.Finish()
}

func has(s *Shelf, name string) bool {
	file, err := s.Get(name)
	return err == nil && file.Close() == nil
}

func options(t *testing.T) Options {
	return Options{Dir: t.TempDir(), Capacity: 100, Keep: time.Hour, DiskRoom: func(uint64) error { return nil }}
}

func TestFilesStayWithinCapacityUntilTheyExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := Open(options(t))
		require.NoError(t, err)
		require.NoError(t, put(t, s, "a", 60))
		s, err = Open(s.Options)
		require.NoError(t, err)
		require.ErrorIs(t, put(t, s, "b", 60), ErrFull)
		require.ErrorIs(t, put(t, s, "b", 1001), ErrTooLarge)
		require.ErrorIs(t, s.HasRoom(41), ErrFull)
		s.Sweep()
		require.True(t, has(s, "a"))

		time.Sleep(3 * time.Hour)
		require.False(t, has(s, "a"))
		s.Sweep()
		require.NoFileExists(t, s.Path("a"))
		require.NoError(t, s.HasRoom(100))
		s.DiskRoom = func(uint64) error { return errors.New("full") }
		require.ErrorIs(t, s.HasRoom(1), ErrFull)
	})
}

func TestEvictionDropsTheOldest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := options(t)
		o.Evict = true
		s, err := Open(o)
		require.NoError(t, err)
		for _, name := range []string{"c", "b", "a"} {
			require.NoError(t, put(t, s, name, 40))
			time.Sleep(time.Minute)
		}
		require.Equal(t, []bool{false, true, true}, []bool{has(s, "c"), has(s, "b"), has(s, "a")})
	})
}

func TestTinyFilesAreBoundedByTheirNumber(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := options(t)
		o.MostFiles = 2
		s, err := Open(o)
		require.NoError(t, err)
		for _, name := range []string{"c", "b", "a"} {
			require.NoError(t, put(t, s, name, 0))
			time.Sleep(time.Minute)
		}
		require.Equal(t, []bool{false, true, true}, []bool{has(s, "c"), has(s, "b"), has(s, "a")})
	})
}

func TestHalfAFileIsFollowedAndResumedButNotServed(t *testing.T) {
	s, err := Open(options(t))
	require.NoError(t, err)
	d, err := s.Draft("a", 100)
	require.NoError(t, err)
	follower, err := d.Follow(t.Context())
	require.NoError(t, err)
	defer follower.Close()
	go func() {
		_, _ = io.Copy(d, strings.NewReader("ab"))
		d.Close()
	}()
	followed, err := io.ReadAll(follower)
	require.NoError(t, err)
	require.Equal(t, "ab", string(followed))
	_, err = s.Get("a")
	require.ErrorIs(t, err, ErrMissing)

	d, err = s.Draft("a", 100)
	require.NoError(t, err)
	_, err = d.Write([]byte("c"))
	require.NoError(t, errors.Join(err, d.Finish()))
	require.Equal(t, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", d.SHA256())
	whole, err := os.ReadFile(s.Path("a"))
	require.NoError(t, err)
	require.Equal(t, "abc", string(whole))
}
