package memory

import (
	"bytes"
	"context"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// inBubble runs a test on virtual time, and checks that it leaves nothing behind for the next.
func inBubble(t *testing.T, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		test(t)
		require.Zero(t, gate.used)
		require.Empty(t, gate.ahead)
		require.Nil(t, gate.freed)
	})
}

// fill takes the shared memory, and the place ahead at one stage.
func fill(t *testing.T, u *Use) (done func()) {
	done, err := u.Reserve(t.Context(), shared)
	require.NoError(t, err)
	return done
}

type slowZeros struct{}

func (slowZeros) Read(p []byte) (int, error) {
	time.Sleep(time.Millisecond)
	return len(p), nil
}

func TestReadersThatTogetherNeedTooMuchAllFinishWithinTheBound(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		const size = 16 << 20
		var readers sync.WaitGroup
		for range 40 {
			readers.Go(func() {
				ctx, done := Open(t.Context())
				defer done()
				for _, u := range []*Use{Results, Stored} {
					_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, u.Reader(ctx, io.LimitReader(slowZeros{}, size)), make([]byte, 1<<20))
					assert.NoError(t, err)
					gate.Lock()
					assert.LessOrEqual(t, gate.used, shared+2*(Results.copies+Stored.copies)*size)
					gate.Unlock()
				}
			})
		}
		readers.Wait()
	})
}

func TestALargeRequestIsRefusedInTimeAndASmallOnePasses(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		defer fill(t, Requests)()
		ctx, done := Open(t.Context())
		defer done()
		started := time.Now()
		_, err := Requests.ReadAll(ctx, bytes.NewReader(make([]byte, small/2)))
		require.NoError(t, err)
		require.Zero(t, time.Since(started))
		_, err = Requests.ReadAll(ctx, bytes.NewReader(make([]byte, 1<<20)))
		require.ErrorIs(t, err, ErrBusy)
		require.Equal(t, refuseAfter, time.Since(started))
	})
}

func TestWaitingForRoomDoesNotUseUpATimeLimit(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		time.AfterFunc(time.Minute, fill(t, Results))
		ctx, done := Open(t.Context())
		defer done()
		started := time.Now()
		ctx, cancel := WithTimeout(ctx, 5*time.Second)
		defer cancel()
		require.NoError(t, Results.Hold(ctx, 1<<20))
		<-ctx.Done()
		require.Equal(t, context.DeadlineExceeded, context.Cause(ctx))
		require.Equal(t, time.Minute+5*time.Second, time.Since(started))
	})
}

func TestASharedConnectionIsNotReadWhileAResultWaits(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		time.AfterFunc(time.Minute, fill(t, Results))
		go func() {
			done, err := Results.Reserve(t.Context(), 1<<20)
			assert.NoError(t, err)
			done()
		}()
		synctest.Wait()
		started := time.Now()
		_, err := io.ReadAll(Results.InTurn(bytes.NewReader([]byte("next"))))
		require.NoError(t, err)
		require.Equal(t, time.Minute, time.Since(started))
		synctest.Wait()
	})
}
