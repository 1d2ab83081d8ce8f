package onetime

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestASecretIsTakenOnceAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		box := New[int](4, time.Minute)
		raced, late := box.Issue(1), box.Issue(2)
		var winners atomic.Int32
		var takers sync.WaitGroup
		for range 16 {
			takers.Go(func() {
				if _, ok := box.Take(raced); ok {
					winners.Add(1)
				}
			})
		}
		takers.Wait()
		require.EqualValues(t, 1, winners.Load())

		value, _ := box.Peek(late)
		require.Equal(t, 2, value)
		time.Sleep(time.Minute)
		_, ok := box.Take(late)
		require.False(t, ok)
	})
}
