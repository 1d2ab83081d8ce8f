package store

import (
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestCollectingGarbageBringsNoOldValueBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		run := func(compact bool, use func(*Store)) {
			s, err := open(diskOptions(dir).WithLogger(nil).WithCompactL0OnClose(compact), nil)
			require.NoError(t, err)
			defer func() { require.NoError(t, s.Close()) }()
			use(s)
		}
		requireKeys := func(s *Store, want ...string) {
			keys, err := Keys(s, "k/")
			require.NoError(t, err)
			require.Equal(t, want, keys)
		}
		run(false, func(s *Store) {
			for _, key := range []string{"k/deleted", "k/kept", "k/shortened"} {
				require.NoError(t, s.Set(key, make([]byte, largeValue)))
			}
			require.NoError(t, s.Set("garbage", make([]byte, 10*largeValue)))
			require.NoError(t, s.Delete("garbage"))
		})
		// Badger learns of garbage from a compaction.
		run(true, func(*Store) {})
		run(false, func(s *Store) {
			require.NoError(t, s.Delete("k/deleted"))
			require.NoError(t, s.SetFor("k/shortened", []byte("short"), time.Minute))
		})
		run(false, func(s *Store) {
			require.NoError(t, s.collectGarbage(t.Context(), 0.5))
			require.NoFileExists(t, filepath.Join(dir, "000001.vlog"))
			value, err := s.Get("k/shortened")
			require.NoError(t, err)
			require.Equal(t, "short", string(value))

			time.Sleep(time.Minute)
			// This compacts the tables, while the moved values are still in memory.
			require.NoError(t, s.db.Flatten(1))
			requireKeys(s, "kept")
		})
		run(true, func(*Store) {})
		run(false, func(s *Store) { requireKeys(s, "kept") })
	})
}
