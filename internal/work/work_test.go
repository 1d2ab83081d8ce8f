package work_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/work"
)

var errDown = errors.New("the server is down")

func TestFailedWorkIsListedAsStuckUntilItSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var monitor work.Monitor
		var attempts atomic.Int32
		began := time.Now()
		q := work.New(work.Options{Kind: "refund", Monitor: &monitor}, func(context.Context, string) error {
			attempts.Add(1)
			if time.Since(began) < time.Hour {
				return errDown
			}
			return nil
		})
		defer q.Close()
		q.Start("a")
		require.ErrorIs(t, q.WaitAttempt(t.Context(), "a"), errDown)

		time.Sleep(30 * time.Minute)
		synctest.Wait()
		want := work.Stuck{Kind: "refund", ID: "a", Since: began.UTC(), Failures: int(attempts.Load()), Reason: errDown.Error()}
		require.Equal(t, []work.Stuck{want}, monitor.Stuck())
		require.InDelta(t, 44, want.Failures, 7, "ten short pauses, and then one of 45 to 60 seconds")

		require.NoError(t, q.Wait(t.Context(), "a"))
		require.LessOrEqual(t, time.Since(began), 61*time.Minute)
		require.Empty(t, monitor.Stuck())
	})
}

func TestAStartDuringAnAttemptIsNotLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attempts atomic.Int32
		q := work.New(work.Options{}, func(ctx context.Context, _ int) error {
			attempts.Add(1)
			return work.Sleep(ctx, time.Second)
		})
		defer q.Close()
		q.Start(1)
		synctest.Wait()
		q.Start(1)
		q.Start(1)
		require.NoError(t, q.Wait(t.Context(), 1))
		require.EqualValues(t, 2, attempts.Load())
	})
}

func TestWakeEndsAPauseAndStartDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := work.New(work.Options{}, func(context.Context, int) error { return errDown })
		defer q.Close()
		q.Start(1)
		synctest.Wait()
		q.Start(1)
		synctest.Wait()
		require.Equal(t, 1, q.Status(1).Failures)
		q.Wake(1)
		require.ErrorIs(t, q.WaitAttempt(t.Context(), 1), errDown)
		require.Equal(t, 2, q.Status(1).Failures)
		require.Zero(t, time.Since(q.Status(1).Started))
	})
}

func TestWaitingIsNotFailing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		q := work.New(work.Options{}, func(context.Context, int) error {
			if time.Since(began) < 20*time.Second {
				return work.ErrNotYet
			}
			return nil
		})
		defer q.Close()
		q.Start(1)
		time.Sleep(10 * time.Second)
		require.NoError(t, q.Status(1).Err)
		require.NoError(t, q.WaitAttempt(t.Context(), 1))
		require.InDelta(t, 21, time.Since(began).Seconds(), 1)
	})
}

func TestARetryStartsFromTheStoredRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls []string
		q := work.New(work.Options{}, func(context.Context, int) error {
			calls = append(calls, "stored")
			return nil
		})
		defer q.Close()
		q.StartWith(1, func(context.Context) error {
			calls = append(calls, "in hand")
			return errDown
		})
		q.Drain(t.Context())
		require.Equal(t, []string{"in hand", "stored"}, calls)
	})
}

type records []string

func (r records) Scan(_, _ string, visit func(string, []byte) error) (err error) {
	for _, key := range r {
		err = errors.Join(err, visit(key, nil))
	}
	return err
}

func TestResumedWorkKeepsWithinTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, done := time.Now(), make(chan string, 3)
		q := work.New(work.Options{Limit: 2}, func(ctx context.Context, key string) error {
			done <- key
			return work.Sleep(ctx, time.Second)
		})
		defer q.Close()
		require.NoError(t, q.Resume(records{"open/a", "open/b", "open/c"}, "open/", strings.Clone))
		q.Drain(t.Context())
		require.Equal(t, 2*time.Second, time.Since(began))
		require.ElementsMatch(t, []string{"a", "b", "c"}, []string{<-done, <-done, <-done})
	})
}

func TestCloseInterruptsWorkAndDoesNotCallItDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := work.New(work.Options{}, func(ctx context.Context, _ int) error {
			work.Report(ctx, errDown)
			return work.Sleep(ctx, time.Hour)
		})
		q.Start(1)
		synctest.Wait()
		require.ErrorIs(t, q.Status(1).Err, errDown)
		q.Close()
		require.ErrorIs(t, q.Wait(t.Context(), 1), work.ErrClosed)
		require.False(t, q.Start(2))
	})
}

func BenchmarkStartAndWait(b *testing.B) {
	q := work.New(work.Options{}, func(context.Context, int) error { return nil })
	defer q.Close()
	for key := 0; b.Loop(); key++ {
		q.Start(key)
		if err := q.Wait(context.Background(), key); err != nil {
			b.Fatal(err)
		}
	}
}
