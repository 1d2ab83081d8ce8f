package outbox

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/store"
	"hanse/internal/work"
)

type recipient [32]byte

func TestOutboxBacksOffKeepsOrderAndOutlivesItsProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, err := store.OpenMemory()
		require.NoError(t, err)
		defer func() { require.NoError(t, disk.Close()) }()
		down, up := recipient{1}, recipient{2}
		var mu sync.Mutex
		var attempts []time.Time
		got, recovered := map[recipient][]byte{}, false
		start := func() (box *Outbox[recipient], stop func()) {
			lanes := work.Options{Kind: "test", Backoff: work.Backoff{First: 500 * time.Millisecond, Max: time.Minute}}
			box = New(disk, "test/", lanes, func(_ context.Context, to recipient, items []Item) ([]Item, error) {
				mu.Lock()
				defer mu.Unlock()
				if to == down && !recovered {
					attempts = append(attempts, time.Now())
					return nil, errors.New("down")
				}
				for _, item := range items {
					got[to] = append(got[to], item.Value...)
				}
				return items, nil
			})
			require.NoError(t, box.Resume())
			return box, box.Lanes.Close
		}
		box, stop := start()
		var want []byte
		for i := range byte(3 * BatchItems) {
			want = append(want, i)
			require.NoError(t, disk.Update(func(tx *store.Tx) error {
				box.Push(tx, down, Item{string([]byte{i}), []byte{i}}, time.Hour)
				box.Push(tx, up, Item{string([]byte{i}), []byte{i}}, time.Hour)
				return nil
			}))
		}
		time.Sleep(5 * time.Minute)
		stop()
		require.Equal(t, map[recipient][]byte{up: want}, got)
		require.InDelta(t, 12, len(attempts), 2)
		require.Less(t, attempts[1].Sub(attempts[0]), time.Second)
		require.InDelta(t, 52.5, attempts[len(attempts)-1].Sub(attempts[len(attempts)-2]).Seconds(), 7.5)

		recovered = true
		box, stop = start()
		synctest.Wait()
		stop()
		require.Equal(t, map[recipient][]byte{up: want, down: want}, got)
		require.Empty(t, box.first)
		require.Empty(t, box.Lanes.Keys())
	})
}
