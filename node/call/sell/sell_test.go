package sell_test

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/dht/fee"
	"hanse/escrow"
	"hanse/internal/dev/calltest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/call/sell"
	"hanse/node/statement"
)

// pay sends one call, paid for by the tab under an id.
func pay(ctx context.Context, shop *calltest.Shop, id, text string) (call.Reply, error) {
	charge := escrow.Charge{
		Scheme: calltest.TabName, Name: escrow.Name(id), To: shop.Listing.Payout, Partial: true,
		Ceiling: calltest.Ceiling, Amount: calltest.Ceiling, Outcome: escrow.Outcome{State: escrow.Settled},
	}
	header, _ := json.Marshal(map[string]any{"Charge": charge, "Extra": map[string]string{call.SecretMember: "a secret of " + id + " bytes"}})
	input, _ := json.Marshal(text)
	return shop.Execute(ctx, sell.Incoming{Agent: shop.Listing.Agent, Request: call.Request{Input: input}, Payment: string(header)})
}

func receiptOf(t *testing.T, reply call.Reply, err error) call.Receipt {
	t.Helper()
	require.NoError(t, err)
	var answer call.Answer
	require.NoError(t, json.Unmarshal(reply.Body, &answer))
	receipt, err := call.VerifyReceipt(answer.Receipt, identity.NetworkID{})
	require.NoError(t, err)
	return receipt
}

func bought(t *testing.T, shop *calltest.Shop, id, text string) call.Receipt {
	t.Helper()
	reply, err := pay(t.Context(), shop, id, text)
	return receiptOf(t, reply, err)
}

func taking(d time.Duration) func(context.Context, link.Job) (link.Reply, error) {
	return func(ctx context.Context, job link.Job) (link.Reply, error) {
		if err := work.Sleep(ctx, d); err != nil {
			return link.Reply{}, err
		}
		return calltest.Count(ctx, job)
	}
}

func TestTheChargeIsUnitsTimesPriceUpToTheCeiling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shop := calltest.NewShop(t, 8, nil)
		small, large := bought(t, shop, "a", "seven!!"), bought(t, shop, "b", strings.Repeat("x", 500))
		require.Equal(t, []uint64{7, 500}, []uint64{*small.Units, *large.Units})
		require.Equal(t, []money.Amount{700, calltest.Ceiling}, []money.Amount{small.Amount, large.Amount})

		shop.Serve = func(_ context.Context, job link.Job) (link.Reply, error) { return link.JSON(job.Input), nil }
		require.Equal(t, calltest.Ceiling, bought(t, shop, "c", "uncounted").Amount)

		taken, _ := shop.Tab.Taken()
		earnings, err := statement.Earnings{Seller: shop.Seller}.Sum(t.Context(), time.Time{}, 10)
		require.NoError(t, err)
		require.Equal(t, 700+2*calltest.Ceiling, taken)
		require.Equal(t, taken, earnings.Net)
	})
}

func TestAHostedAgentsShareFollowsTheMeteredCharge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shop := calltest.NewShop(t, 8, &fee.Fee{Rule: fee.Rule{Percent: 10_000_000}, Seller: common.Address{1}})
		receipt := bought(t, shop, "a", "ten units!")
		taken, shared := shop.Tab.Taken()
		require.Equal(t, []money.Amount{1000, 100, 1000, 900}, []money.Amount{receipt.Amount, receipt.Fee, taken, shared})
	})
}

func TestAPaymentBuysItsFirstRequestOnceAcrossARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shop := calltest.NewShop(t, 8, nil)
		shop.Serve = taking(time.Second)
		replies := make([]call.Reply, 20)
		var copies sync.WaitGroup
		for i := range replies {
			copies.Go(func() { replies[i], _ = pay(t.Context(), shop, "a", "once") })
		}
		copies.Wait()
		shop.Close()
		shop.Start()
		again, err := pay(t.Context(), shop, "a", "once")
		require.NoError(t, err)
		require.Equal(t, "charged 400", again.Settled)
		for _, reply := range replies {
			require.Equal(t, again, reply)
		}
		var answer call.Answer
		require.NoError(t, json.Unmarshal(again.Body, &answer))
		fromRecord, err := shop.Receipt(answer.RequestID)
		require.NoError(t, err)
		require.Equal(t, string(answer.Receipt), string(fromRecord))
		_, err = pay(t.Context(), shop, "a", "other")
		require.True(t, fault.Is(err, "payment_used"), err)
		require.EqualValues(t, 1, shop.Runs.Load())
	})
}

func TestACallThatACrashCutShortCostsNothingAndIsNotRunAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shop := calltest.NewShop(t, 8, nil)
		shop.Serve = taking(10 * time.Second)
		go pay(t.Context(), shop, "a", "lost") //nolint:errcheck // It is cut off.
		synctest.Wait()

		// The copy has what a crash would leave: the sale as it was accepted.
		var disk bytes.Buffer
		require.NoError(t, shop.Store.Dump(t.Context(), &disk))
		shop.Close()
		synctest.Wait()
		shop.Node = calltest.NewNode(t)
		require.NoError(t, shop.Store.Fill(t.Context(), &disk))
		shop.Start()

		receipt := bought(t, shop, "a", "lost")
		require.Equal(t, "interrupted", receipt.ErrorCode)
		require.Zero(t, receipt.Amount)
		require.Nil(t, receipt.Refund)
		require.EqualValues(t, 1, shop.Runs.Load())
	})
}

func TestWaitingForAPaymentHoldsNoPlaceAndABurstQueues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shop := calltest.NewShop(t, 8, nil)
		shop.Tab.Landed = make(chan struct{})
		var running, most atomic.Int32
		shop.Serve = func(ctx context.Context, job link.Job) (link.Reply, error) {
			defer running.Add(-1)
			if now := running.Add(1); now > most.Load() {
				most.Store(now)
			}
			return taking(200*time.Millisecond)(ctx, job)
		}
		var burst sync.WaitGroup
		for i := range 100 {
			burst.Go(func() {
				reply, err := pay(t.Context(), shop, strconv.Itoa(i), "x")
				assert.NoError(t, err)
				assert.Contains(t, string(reply.Body), `"completed"`)
			})
		}
		time.Sleep(4 * time.Second)
		require.Zero(t, shop.Runs.Load(), "no work before the payment is secured")
		close(shop.Tab.Landed)
		burst.Wait()
		require.EqualValues(t, 100, shop.Runs.Load())
		require.LessOrEqual(t, most.Load(), int32(8))
	})
}

func TestAFullServiceRefusesBeforePayment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shop := calltest.NewShop(t, 1, nil)
		shop.Serve = taking(20 * time.Second)
		go pay(t.Context(), shop, "a", "slow") //nolint:errcheck // The count of runs shows it.
		synctest.Wait()
		started := time.Now()
		_, err := pay(t.Context(), shop, "b", "next")
		require.True(t, fault.Is(err, "busy"), err)
		require.Equal(t, 2*time.Second, time.Since(started), "it waited briefly")

		time.Sleep(17 * time.Second)
		require.Equal(t, call.Completed, bought(t, shop, "b", "next").Status, "the refusal did not use the payment")
		require.EqualValues(t, 2, shop.Runs.Load())
	})
}
