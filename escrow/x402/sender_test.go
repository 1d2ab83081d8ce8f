package x402

import (
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/params"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"hanse/escrow"
	"hanse/internal/dev/devchain"
	"hanse/internal/money"
)

func TestPaymentSettles(t *testing.T) {
	w := newWorld(t)
	r := w.open(w.config(), usualWaits)
	transfer, since := w.offer(r, price)
	require.NoError(t, r.Submit(w.ctx, transfer))
	outcome := w.await(r, transfer, since)

	require.Equal(t, escrow.Settled, outcome.State)
	receipt, err := w.eth.TransactionReceipt(w.ctx, outcome.Transaction)
	require.NoError(t, err)
	require.Equal(t, receipt.BlockNumber.Uint64(), outcome.Block)
	require.WithinDuration(t, time.Now(), outcome.Time, longWait)
	require.Equal(t, price, w.balance(r, payee))

	transfer, since = w.offer(r, price)
	receipt, err = w.eth.TransactionReceipt(w.ctx, w.settle(r, transfer, since).Transaction)
	require.NoError(t, err)
	require.LessOrEqual(t, receipt.GasUsed, uint64(transferGas), "to a payee who holds some")
	require.Greater(t, receipt.GasUsed, uint64(transferGas*2/3))
}

func TestConcurrentSubmitsNeverClashOnANonce(t *testing.T) {
	const payments = 150
	w := newWorld(t)
	r := w.open(w.config(), usualWaits)
	var payers errgroup.Group
	for range payments {
		transfer := w.signAs(r, w.payer, payee, price, randomNonce())
		payers.Go(func() error {
			if err := r.Submit(w.ctx, transfer); err != nil {
				return err
			}
			_, err := r.Await(w.ctx, transfer, 0)
			return err
		})
	}
	require.NoError(t, payers.Wait())
	require.Equal(t, payments*price, w.balance(r, payee))
	carried := 0
	for _, slot := range w.slots() {
		carried += len(slot.Payments)
	}
	require.Equal(t, payments, carried)
	require.Len(t, w.slots(), int(w.mined(w.gas)))
}

func TestRepeatedSubmitSendsOneTransaction(t *testing.T) {
	w := newWorld(t)
	w.chain.Pause()
	r := w.rail()
	transfer, since := w.offer(r, price)
	var repeats errgroup.Group
	for range 50 {
		repeats.Go(func() error { return r.Submit(w.ctx, transfer) })
	}
	require.NoError(t, repeats.Wait())

	require.NoError(t, r.Close())
	r = w.rail()
	require.NoError(t, r.Submit(w.ctx, transfer))
	w.seal(1)
	require.Equal(t, escrow.Settled, w.await(r, transfer, since).State)
	require.NoError(t, r.Submit(w.ctx, transfer))
	w.seal(1)
	require.EqualValues(t, 1, w.mined(w.gas))
	require.Len(t, w.slots(), 1)
}

func TestCrashBetweenStoreAndBroadcast(t *testing.T) {
	w := newWorld(t)
	config, rpc := w.proxied(w.config())
	rpc.replace("eth_sendRawTransaction", refused)
	r := w.open(config, usualWaits)
	transfer, since := w.offer(r, price)
	require.ErrorContains(t, r.Submit(w.ctx, transfer), "limit exceeded")
	require.NoError(t, r.Close())
	require.Zero(t, w.pooled(w.gas))
	stored := w.slots()

	outcome := w.await(w.open(w.config(), usualWaits), transfer, since)
	require.Equal(t, escrow.Settled, outcome.State)
	require.Equal(t, stored[0].Carriers[0], outcome.Transaction)
}

func TestNothingIsBroadcastUnlessStored(t *testing.T) {
	w := newWorld(t)
	config, rpc := w.proxied(w.config())
	r := w.open(config, quickWaits)
	transfer, _ := w.offer(r, price)
	require.NoError(t, w.store.Close())
	require.Error(t, r.Submit(w.ctx, transfer))
	require.Zero(t, rpc.count("eth_sendRawTransaction"))
}

func TestStuckTransactionIsReplaced(t *testing.T) {
	w := newWorld(t)
	w.chain.Pause()
	w.chain.SetMinimumTip(params.GWei / 500)
	r := w.resendingRail()
	transfer, since := w.offer(r, price)
	require.NoError(t, r.Submit(w.ctx, transfer))
	w.eventually(func() bool { w.seal(1); return w.mined(w.gas) == 1 })

	outcome := w.await(r, transfer, since)
	require.Equal(t, escrow.Settled, outcome.State)
	require.Contains(t, w.slots()[0].Carriers[1:], outcome.Transaction)
}

func TestReplacementsKeepWithinTheirLimits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		wei := rapid.Uint64Range(1, 100*params.GWei)
		m := market{base: wei.Draw(t, "base"), tip: wei.Draw(t, "tip"), ceiling: wei.Draw(t, "ceiling")}
		first, err := m.bid()
		require.Equal(t, m.base+m.tip > m.ceiling, err != nil)
		for bid, allowed, rounds := first, err == nil, 0; allowed; rounds++ {
			require.LessOrEqual(t, bid.limit, m.ceiling)
			require.LessOrEqual(t, bid.tip, overbidLimit*(m.base+m.tip))
			require.GreaterOrEqual(t, bid.limit, max(bid.tip, m.base+m.tip))
			require.Less(t, rounds, 150)
			bid, allowed = m.outbid(bid)
		}
	})
}

func TestGasPriceOverTheLimitSendsNothing(t *testing.T) {
	w := newWorld(t)
	config := w.config()
	config.MaxGasPrice = 1000
	r := w.open(config, quickWaits)
	transfer, _ := w.offer(r, price)
	require.ErrorContains(t, r.Submit(w.ctx, transfer), "limit of 1000 wei")
	require.Empty(t, w.slots())
}

func TestRevertingTransferBurnsNoGas(t *testing.T) {
	w := newWorld(t)
	r := w.rail()
	err := r.Submit(w.ctx, w.signAs(r, w.payer, payee, 1001*money.USD, randomNonce()))
	require.ErrorContains(t, err, "exceeds balance")
	require.Empty(t, w.slots())
}

func TestLostTransactionThatExpiredLeavesNoGap(t *testing.T) {
	w := newWorld(t)
	w.chain.Pause()
	r := w.rail()
	doomed, since := w.offer(r, price)
	lasting, err := r.Sign(w.payer, payee, price, randomNonce(), time.Now().Add(time.Hour))
	require.NoError(t, err)
	require.NoError(t, r.Submit(w.ctx, doomed))
	require.NoError(t, r.Submit(w.ctx, lasting))
	require.NoError(t, r.Close())
	require.NoError(t, w.chain.Reorganise(0))
	require.NoError(t, w.chain.Advance(11*time.Minute))
	w.chain.Resume()

	r = w.rail()
	require.Equal(t, escrow.Settled, w.await(r, lasting, since).State)
	require.Equal(t, escrow.Expired, w.await(r, doomed, since).State)
	var first types.Transaction
	require.NoError(t, first.UnmarshalBinary(w.slots()[0].Signed))
	require.Equal(t, params.TxGas, first.Gas())
}

func TestGasKeyUsedElsewhere(t *testing.T) {
	t.Run("between payments", func(t *testing.T) {
		w := newWorld(t)
		r := w.rail()
		for range 2 {
			transfer, since := w.offer(r, price)
			require.NoError(t, r.Submit(w.ctx, transfer))
			require.Equal(t, escrow.Settled, w.await(r, transfer, since).State)
			nonce := w.transact(w.gas, w.mined(w.gas), payee, nil).Nonce()
			w.eventually(func() bool { return w.mined(w.gas) > nonce })
		}
	})
	t.Run("replacing our transaction", func(t *testing.T) {
		w := newWorld(t)
		w.chain.Pause()
		r := w.rail()
		transfer, since := w.offer(r, price)
		require.NoError(t, r.Submit(w.ctx, transfer))
		w.transact(w.gas, 0, payee, nil)
		w.chain.Resume()
		require.Equal(t, escrow.Settled, w.settle(r, transfer, since).State)
		require.EqualValues(t, 2, w.mined(w.gas))
	})
	t.Run("and then lost, leaving a gap", func(t *testing.T) {
		w := newWorld(t)
		w.chain.Pause()
		r := w.resendingRail()
		w.transact(w.gas, 0, payee, nil)
		transfer, since := w.offer(r, price)
		require.NoError(t, r.Submit(w.ctx, transfer))
		require.NoError(t, w.chain.Reorganise(0))
		w.chain.Resume()
		require.Equal(t, escrow.Settled, w.await(r, transfer, since).State)
		require.EqualValues(t, 2, w.mined(w.gas))
	})
}

func TestEmptyGasKeyIsRefusedUntilFunded(t *testing.T) {
	w := newWorld(t)
	config := w.config()
	config.GasKey = newKey(t)
	r := w.open(config, quickWaits)
	transfer, since := w.offer(r, price)
	address := r.GasAddress()
	wei, err := r.GasBalance(w.ctx)
	require.NoError(t, err)
	require.Zero(t, wei.Sign())
	_, err = r.Ready(w.ctx)
	require.ErrorContains(t, err, "send ETH to "+address.Hex())
	require.ErrorContains(t, r.Submit(w.ctx, transfer), "send ETH to "+address.Hex())

	w.fund(devchain.Grant{Address: address, Gas: true})
	readiness, err := r.Ready(w.ctx)
	require.NoError(t, err)
	require.Equal(t, 1, readiness.GasWei.Cmp(common.Big0))
	require.Equal(t, escrow.Settled, w.settle(r, transfer, since).State)
}

func TestMinedTransactionsArePruned(t *testing.T) {
	w := newWorld(t)
	waits := quickWaits
	waits.keep = 20 * time.Millisecond
	r := w.open(w.config(), waits)
	transfer, since := w.offer(r, price)
	require.Equal(t, escrow.Settled, w.settle(r, transfer, since).State)
	w.eventually(func() bool { return len(w.slots()) == 0 })

	require.NoError(t, r.Close())
	sender := r.sender
	require.Empty(t, sender.places)
	require.Nil(t, sender.nextUpkeep(time.Time{}), "an idle sender sets no timer")
}
