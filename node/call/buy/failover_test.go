package buy_test

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/calltest"
	"hanse/internal/fault"
	"hanse/node/call"
	"hanse/node/call/link"
)

func breakDown(context.Context, link.Job) (link.Reply, error) {
	return link.Reply{}, &link.Failure{Code: "service_failed"}
}

func taking(d time.Duration) func(context.Context, link.Job) (link.Reply, error) {
	return func(ctx context.Context, job link.Job) (link.Reply, error) {
		time.Sleep(d)
		return calltest.Count(ctx, job)
	}
}

func TestACallEndsAtItsDeadlineAndALateAnswerIsStillRecorded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, started := newWorld(t, 2), time.Now()
		w.network = loseAnswers
		result := w.call("a", "hello")
		require.Equal(t, "deadline_missed", result.Error.Code)
		require.True(t, result.Error.Charged)
		require.Equal(t, 35*time.Second, time.Since(started), "the manifest's 30 s and the grace")
		require.Zero(t, w.shops[1].Runs.Load(), "it may have had an effect at the first")

		w.Close()
		w.setNetwork(nil)
		w.start()
		synctest.Wait()
		require.Equal(t, `"hello"`, string(w.call("a", "hello").Result))
		require.Len(t, w.outcomes, 1, "one call is one outcome")
		w.requireSpent(500)
	})
}

func TestASellerThatHangsCannotKeepACallOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, started := newWorld(t, 1), time.Now()
		w.hangs = true
		require.Equal(t, "deadline_missed", w.call("", "hello").Error.Code)
		require.Equal(t, 35*time.Second+call.LongestWait, time.Since(started))
	})
}

func TestAKilledSellerWhoseLineStaysOpenIsFoundOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, started := newWorld(t, 2), time.Now()
		w.killed = w.shops[0]
		require.Equal(t, "deadline_missed", w.call("", "hello").Error.Code)
		require.Equal(t, 38*time.Second, time.Since(started), "it gets no time for a queue")

		o := order("", "hello")
		o.Failover, started = true, time.Now()
		result, err := w.Call(t.Context(), o)
		require.NoError(t, err)
		require.Equal(t, call.Completed, result.Status)
		require.Equal(t, 6*time.Second, time.Since(started))
	})
}

func TestTheTotalCountsATryThatMayStillBeAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, o := newWorld(t, 2), order("", "hello")
		w.killed, o.MaxTotal = w.shops[0], new(2*calltest.Ceiling-1)
		result, err := w.Call(t.Context(), o)
		require.NoError(t, err)
		require.Equal(t, call.Failed, result.Status)
		require.Zero(t, w.shops[1].Runs.Load())
	})
}

func TestFailoverNeedsTheCallersLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 3)
		w.shops[0].Serve, w.shops[1].Serve = breakDown, breakDown
		require.Equal(t, call.Failed, w.call("", "hello").Status)

		o := order("a", "hello")
		o.Failover = true
		for range 2 {
			result, err := w.Call(t.Context(), o)
			require.NoError(t, err)
			require.Equal(t, []any{"a", call.Completed, w.shops[2].Listing.Agent}, []any{result.ID, result.Status, result.Agent})
		}
		require.EqualValues(t, 1, w.shops[2].Runs.Load())
		w.requireSpent(500)

		w.shops[2].Serve = breakDown
		o.ID = "b"
		result, err := w.Call(t.Context(), o)
		require.NoError(t, err)
		require.Equal(t, "service_failed", result.Error.Code, "with no seller left, the last failure stands")
	})
}

func TestAFreeCallWhoseAnswerIsLostRunsOnceUnlessItMayRepeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 2)
		for _, shop := range w.shops {
			shop.Listing.Manifest.Capabilities[0].Price = 0
		}
		w.call("", "before")
		runs := func() int32 { return w.shops[0].Runs.Load() + w.shops[1].Runs.Load() }
		var lose atomic.Bool
		w.setNetwork(func(shop *calltest.Shop, deliver func() (call.Reply, error)) (call.Reply, error) {
			if lose.Swap(false) {
				return loseAnswers(shop, deliver)
			}
			return deliver()
		})
		o := order("", "hello")
		lose.Store(true)
		_, err := w.Call(t.Context(), o)
		require.True(t, fault.Is(err, "home_unreachable"), err)
		require.EqualValues(t, 2, runs())

		o.Failover = true
		lose.Store(true)
		_, err = w.Call(t.Context(), o)
		require.NoError(t, err)
		require.EqualValues(t, 4, runs())
	})
}

func TestARepeatableCallLeavesASellerThatDiedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, started := newWorld(t, 2), time.Now()
		var dead atomic.Bool
		w.network = func(shop *calltest.Shop, deliver func() (call.Reply, error)) (call.Reply, error) {
			switch {
			case shop != w.shops[0]:
				return deliver()
			case dead.Swap(true):
				return call.Reply{}, call.Unreachable(call.Home{}, call.ErrNotSent)
			}
			return call.Reply{}, call.Unreachable(call.Home{}, io.ErrUnexpectedEOF)
		}
		o := order("a", "hello")
		o.Failover = true
		result, err := w.Call(t.Context(), o)
		require.NoError(t, err)
		require.Equal(t, call.Completed, result.Status)
		require.Less(t, time.Since(started), time.Second)
	})
}

func TestACallWaitsForASellerThatWasJustThere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1)
		shop := w.shops[0]
		w.unlists = true
		w.call("", "before")
		service := shop.Service(shop.Listing.Agent)
		shop.Retract(shop.Listing.Agent)
		time.AfterFunc(5*time.Second, func() { shop.Offer(service) })
		require.Equal(t, call.Completed, w.call("", "during").Status)

		shop.Retract(shop.Listing.Agent)
		_, err := w.Call(t.Context(), order("", "soon after"))
		require.Equal(t, []any{"seller_away", true}, []any{fault.From(err).Code, fault.From(err).Retryable})
		time.Sleep(2 * time.Minute)
		_, err = w.Call(t.Context(), order("", "long after"))
		require.True(t, fault.Is(err, "not_found"), err)
	})
}

func TestEqualSellersShareCallsByTheirSpeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 3)
		w.shops[0].Serve, w.shops[1].Serve, w.shops[2].Serve = taking(time.Second), taking(100*time.Millisecond), taking(100*time.Millisecond)
		var callers sync.WaitGroup
		for i := range 12 {
			callers.Go(func() {
				time.Sleep(time.Duration(i) * time.Millisecond)
				for range 25 {
					_, err := w.Call(t.Context(), order("", "x"))
					assert.NoError(t, err)
				}
			})
		}
		callers.Wait()
		slow, first, second := w.shops[0].Runs.Load(), w.shops[1].Runs.Load(), w.shops[2].Runs.Load()
		require.Less(t, slow, int32(30))
		require.InEpsilon(t, first, second, 0.3)
	})
}

func TestFailoverLeavesAtMostOneSellerThatMayStillBePaid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, o := newWorld(t, 4), order("", "hello")
		w.network, o.Failover = loseAnswers, true
		result, err := w.Call(t.Context(), o)
		require.NoError(t, err)
		require.Equal(t, call.Failed, result.Status)
		w.setNetwork(nil)
		time.Sleep(time.Minute)
		w.requireSpent(2 * 500)
	})
}

func TestASellerThatNeverHadACallDoesNotRunItAfterAFailover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, o := newWorld(t, 2), order("", "hello")
		o.Failover = true
		w.network = func(shop *calltest.Shop, deliver func() (call.Reply, error)) (call.Reply, error) {
			if shop == w.shops[0] {
				return call.Reply{}, call.Unreachable(call.Home{}, io.ErrUnexpectedEOF)
			}
			return deliver()
		}
		result, err := w.Call(t.Context(), o)
		require.NoError(t, err)
		require.Equal(t, w.shops[1].Listing.Agent, result.Agent)
		w.setNetwork(nil)
		time.Sleep(time.Minute)
		require.Zero(t, w.shops[0].Runs.Load())
		w.requireSpent(500)
	})
}
