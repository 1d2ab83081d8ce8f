package buy_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/calltest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/node/call"
	"hanse/node/call/link"
)

func loseAnswers(shop *calltest.Shop, deliver func() (call.Reply, error)) (call.Reply, error) {
	_, _ = deliver()
	return call.Reply{}, call.Unreachable(call.Home{Node: shop.Listing.Home}, io.ErrUnexpectedEOF)
}

// altering lets a test change each answer, and sign its receipt anew.
func altering(t testing.TB, change func(*call.Answer, *call.Receipt)) func(*calltest.Shop, func() (call.Reply, error)) (call.Reply, error) {
	return func(shop *calltest.Shop, deliver func() (call.Reply, error)) (call.Reply, error) {
		reply, err := deliver()
		var answer call.Answer
		var receipt call.Receipt
		require.NoError(t, errors.Join(err, json.Unmarshal(reply.Body, &answer), json.Unmarshal(answer.Receipt, &receipt)))
		change(&answer, &receipt)
		answer.Receipt = shop.Resign(receipt)
		reply.Body, err = json.Marshal(answer)
		return reply, err
	}
}

func TestASchemeWithNoChainCapturesLessThanItAuthorised(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1)
		shop := w.shops[0]
		shop.Serve = func(ctx context.Context, job link.Job) (link.Reply, error) {
			time.Sleep(time.Second)
			return calltest.Count(ctx, job)
		}
		handle, err := w.Start(t.Context(), order("a", "hello"))
		require.NoError(t, err)
		synctest.Wait()
		budget, err := w.Wallet.Book.Budget()
		require.NoError(t, err)
		require.Equal(t, calltest.Ceiling, budget.Reserved)

		result, err := handle.Result(t.Context())
		require.NoError(t, err)
		require.Equal(t, `"hello"`, string(result.Result))
		require.Equal(t, 5*calltest.UnitPrice, result.Signed().Amount)
		require.Equal(t, result, w.call("a", "hello"))
		require.Equal(t, 1, w.requests, "no 402, and the id's second use asks nobody")
		w.requireSpent(500)
		taken, _ := shop.Tab.Taken()
		require.EqualValues(t, 500, taken)

		history, err := w.Recent(t.Context(), 10)
		require.NoError(t, err)
		require.Len(t, history, 1)
		require.EqualValues(t, 500, history[0].Amount)
		_, err = w.Call(t.Context(), order("a", "other"))
		require.True(t, fault.Is(err, "id_reused"), err)
	})
}

func TestTheOrderChoosesTheScheme(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, o := newWorld(t, 1), order("", "x")
		o.Pay = calltest.TabName
		plan, err := w.Plan(t.Context(), o)
		require.NoError(t, err)
		require.Equal(t, calltest.TabName, plan.Scheme)
		o.Pay = "exact"
		_, err = w.Call(t.Context(), o)
		require.ErrorContains(t, err, "cannot be paid by")
		require.Zero(t, w.requests)
	})
}

func TestARejectionGivesItsReasonCostsNothingAndBlamesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 2)
		failure := &link.Failure{Code: link.Rejected, Message: strings.Repeat("é", 1<<16)}
		w.shops[0].Serve = func(context.Context, link.Job) (link.Reply, error) { return link.Reply{}, failure }
		result := w.call("", "wrong")
		require.Equal(t, call.Rejected, result.Status)
		require.Len(t, []rune(result.Error.Message), link.MaxReason)
		require.False(t, result.Error.Charged)

		failure.Code = ""
		result = w.call("", "broken")
		require.Equal(t, call.Failed, result.Status)
		require.Equal(t, "service_failed", result.Error.Code)
		require.Len(t, []rune(result.Error.Message), 500)

		require.Equal(t, []bool{true, false}, []bool{w.outcomes[0].Rejected, w.outcomes[1].Rejected})
		require.Zero(t, w.shops[1].Runs.Load(), "a call that reached a service goes to no other")
		w.requireSpent(0)
	})
}

func TestAnAnswerThatDoesNotAddUpIsNotPaidFor(t *testing.T) {
	for name, lie := range map[string]func(*call.Answer, *call.Receipt){
		"more than the units": func(_ *call.Answer, r *call.Receipt) { r.Amount++ },
		"over the ceiling":    func(_ *call.Answer, r *call.Receipt) { r.Units, r.Amount = new(uint64(200)), 200*calltest.UnitPrice },
		"another result":      func(a *call.Answer, _ *call.Receipt) { a.Result = []byte(`"lie"`) },
		"a padded envelope":   func(a *call.Answer, _ *call.Receipt) { a.TraceID = strings.Repeat("x", 1<<16) },
		"a padded receipt":    func(_ *call.Answer, r *call.Receipt) { r.TraceID = strings.Repeat("x", 1<<16) },
		"a charged failure": func(a *call.Answer, r *call.Receipt) {
			a.Status, a.Error, r.Status = call.Failed, &fault.Error{Code: "service_failed"}, call.Failed
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, 1)
				w.network = altering(t, lie)
				require.Equal(t, "bad_answer", w.call("", "hello").Error.Code)
				require.Equal(t, "bad_answer", w.outcomes[0].Failure)
				w.requireSpent(0)
			})
		})
	}
}

func TestALostAnswerIsAskedForAgainAcrossARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 2)
		w.network = loseAnswers
		_, err := w.Start(t.Context(), order("a", "hello"))
		require.NoError(t, err)
		time.Sleep(5 * time.Second)
		w.Close()
		w.setNetwork(nil)
		w.start()
		require.Equal(t, call.Completed, w.call("a", "hello").Status)
		require.Equal(t, []int32{1, 0}, []int32{w.shops[0].Runs.Load(), w.shops[1].Runs.Load()})
		w.requireSpent(500)
	})
}

func TestAManifestIsStoredOnceAndOnlyWhileAPurchaseNeedsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1)
		storedAfterRestart := func() []string {
			w.Close()
			w.start()
			hashes, err := store.Keys(w.Store, "purchase-manifest/")
			require.NoError(t, err)
			return hashes
		}
		w.network = loseAnswers
		for _, id := range []string{"a", "b"} {
			_, err := w.Start(t.Context(), order(id, "hello"))
			require.NoError(t, err)
		}
		time.Sleep(time.Second)
		require.Len(t, storedAfterRestart(), 1)

		w.setNetwork(nil)
		require.Equal(t, call.Completed, w.call("a", "hello").Status)
		require.Equal(t, call.Completed, w.call("b", "hello").Status)
		require.Empty(t, storedAfterRestart())
	})
}

// expiryOf reads from a dump when the first key with that prefix expires.
func expiryOf(t *testing.T, db *store.Store, prefix string) time.Time {
	var dump bytes.Buffer
	require.NoError(t, db.Dump(t.Context(), &dump))
	before, _, found := bytes.Cut(dump.Bytes(), []byte(prefix))
	require.True(t, found)
	return time.Unix(int64(binary.BigEndian.Uint64(before[len(before)-8:])), 0)
}

func TestACallIsInTheHistoryForAsLongAsItsRecordIsKept(t *testing.T) {
	for _, takes := range []time.Duration{time.Second, 10 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, 1)
			w.network = loseAnswers
			_, err := w.Start(t.Context(), order("a", "hello"))
			require.NoError(t, err)
			time.Sleep(takes)
			w.setNetwork(nil)
			time.Sleep(2 * time.Minute)
			require.Equal(t, call.Completed, w.call("a", "hello").Status)
			record := expiryOf(t, w.Store, "purchase/")
			require.WithinRange(t, expiryOf(t, w.Store, "purchase-time/"), record, record.Add(time.Minute))
		})
	}
}

func TestASellerThatNeverTookTheCallIsPassedOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 3)
		w.shops[1].Retract(w.shops[1].Listing.Agent)
		w.network = func(shop *calltest.Shop, deliver func() (call.Reply, error)) (call.Reply, error) {
			if shop == w.shops[0] {
				return call.Reply{}, call.Unreachable(call.Home{}, call.ErrNotSent)
			}
			return deliver()
		}
		require.Equal(t, w.shops[2].Listing.Agent, w.call("a", "hello").Agent)
		history, err := w.Recent(t.Context(), 10)
		require.NoError(t, err)
		require.Len(t, history, 1)
		w.requireSpent(500)
	})
}

func TestACallerWaitsForAnOverdueCallThatIsAboutToEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1)
		w.network = loseAnswers
		_, err := w.Start(t.Context(), order("lid", "hello"))
		require.NoError(t, err)
		synctest.Wait()
		w.Close()
		time.Sleep(4 * time.Minute)
		w.start()
		time.AfterFunc(12*time.Second, func() { w.setNetwork(nil) })
		result, err := w.Find(t.Context(), "lid").Result(t.Context())
		require.NoError(t, err)
		require.Equal(t, call.Completed, result.Status)
	})
}

// FuzzAnswer checks that no change to a seller's answer gets another result past the buyer.
func FuzzAnswer(f *testing.F) {
	f.Add([]byte(`"hello"`), []byte(`"hello"`))
	f.Add([]byte(`"hello"`), []byte(`"lie"`))
	f.Add([]byte(`"salt":"`), []byte(`"salt":"x`))
	w := newWorld(f, 1)
	require.NoError(f, w.Wallet.Book.SetLimits(nil, new(money.Max)))
	f.Fuzz(func(t *testing.T, old, changed []byte) {
		w.setNetwork(func(_ *calltest.Shop, deliver func() (call.Reply, error)) (call.Reply, error) {
			reply, err := deliver()
			reply.Body = bytes.Replace(reply.Body, old, changed, 1)
			return reply, err
		})
		result, err := w.Call(t.Context(), order("", "hello"))
		if err == nil && result.Status == call.Completed {
			require.JSONEq(t, `"hello"`, string(result.Result))
		}
	})
}

func TestAnOrderWithNoIDRejoinsItsCallUntilToldAlsoAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1)
		unnamed := order("", "hello")
		unnamed.Rejoin = true
		ask := func(tell bool) *call.Result {
			handle, err := w.Start(t.Context(), unnamed)
			require.NoError(t, err)
			result, err := handle.Result(t.Context())
			require.NoError(t, err)
			if tell {
				handle.Told()
			}
			return result
		}
		first := ask(false)
		require.False(t, first.Rejoined)

		// No time has passed, so this buyer finds only what a crash would have left.
		crashed := w.Buyer
		defer crashed.Close()
		w.start()
		again := ask(true)
		require.True(t, again.Rejoined)
		require.Equal(t, first.ID, again.ID)
		w.requireSpent(500)

		second := ask(true)
		require.NotEqual(t, first.ID, second.ID)
		w.Close()
		w.start()
		require.False(t, ask(true).Rejoined)
		w.requireSpent(1500)
	})
}
