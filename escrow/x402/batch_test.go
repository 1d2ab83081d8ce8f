package x402

import (
	"crypto/ecdsa"
	"slices"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/escrow"
	"hanse/internal/dev/devchain"
	"hanse/internal/money"
)

// crowd stops the chain with one transfer waiting, and signs a full batch's worth from as many payers.
func (w *world) crowd(config Config) (r *Rail, keys []*ecdsa.PrivateKey, transfers []escrow.Transfer) {
	grants := []devchain.Grant{{Address: walletAddress, USDC: money.USD}}
	for range groupLimit {
		keys = append(keys, newKey(w))
		grants = append(grants, devchain.Grant{Address: addressOf(keys[len(keys)-1]), USDC: money.USD})
	}
	w.fund(grants...)
	w.chain.Pause()
	patient := usualWaits
	patient.batch, patient.stuck = time.Hour, time.Hour
	r = w.open(config, patient)
	first, _ := w.offer(r, price)
	require.NoError(w, r.Submit(w.ctx, first))
	for _, key := range keys {
		transfers = append(transfers, w.signAs(r, key, payee, price, randomNonce()))
	}
	return r, keys, transfers
}

func (w *world) submitAll(r *Rail, transfers []escrow.Transfer) {
	var all errgroup.Group
	for _, t := range transfers {
		all.Go(func() error { return r.Submit(w.ctx, t) })
	}
	require.NoError(w, all.Wait())
}

func TestTransfersShareATransactionAndEachIsJudgedAlone(t *testing.T) {
	w := newWorld(t)
	r, keys, transfers := w.crowd(w.config())
	transfers[1].From = walletAddress
	digest, err := r.token.digest(transfers[1])
	require.NoError(t, err)
	signature, err := crypto.Sign(digest, walletOwner)
	require.NoError(t, err)
	signature[crypto.RecoveryIDOffset] += 27
	transfers[1].Signature = slices.Concat(signature, []byte{0})
	w.submitAll(r, transfers)
	require.Len(t, w.slots(), 3, "the first, the contract wallet's and the batch")

	// One payer spends its nonce elsewhere, just ahead of the batch.
	waiting := w.slots()
	require.NoError(t, w.chain.Reorganise(0))
	w.strangerCalls(w.terms.Token, w.data(w.signAs(r, keys[0], common.Address{1}, price, transfers[0].Nonce)))
	w.seal(1)
	w.rebroadcast(waiting)
	w.seal(1)

	require.Equal(t, escrow.Diverted, w.await(r, transfers[0], 0).State)
	alone, shared := w.await(r, transfers[1], 0), w.await(r, transfers[2], 0)
	require.Equal(t, escrow.Settled, alone.State)
	require.NotEqual(t, alone.Transaction, shared.Transaction)
	for _, transfer := range transfers[2:] {
		outcome := w.await(r, transfer, 0)
		require.Equal(t, []any{escrow.Settled, shared.Transaction}, []any{outcome.State, outcome.Transaction})
	}
	require.Equal(t, groupLimit*price, w.balance(r, payee))
	w.submitAll(r, transfers)
	require.EqualValues(t, 3, w.pooled(w.gas))
}

func (w *world) rebroadcast(slots []slot) {
	for _, slot := range slots {
		tx := new(types.Transaction)
		require.NoError(w, tx.UnmarshalBinary(slot.Signed))
		if err := w.eth.SendTransaction(w.ctx, tx); err != nil {
			require.True(w, nonceTaken(err), err)
		}
	}
}

func TestTransferThatFailsInABatchGoesAgainAlone(t *testing.T) {
	w := newWorld(t)
	r, keys, transfers := w.crowd(w.config())
	w.submitAll(r, transfers)
	waiting := w.slots()
	require.NoError(t, w.chain.Reorganise(0))
	w.strangerCalls(w.terms.Token, w.data(w.signAs(r, keys[0], common.Address{1}, money.USD, randomNonce())))
	w.seal(1)
	w.rebroadcast(waiting)
	w.seal(1)
	require.Equal(t, groupLimit*price, w.balance(r, payee), "all but the emptied wallet's, and the first")

	w.chain.Resume()
	w.fund(devchain.Grant{Address: transfers[0].From, USDC: price})
	require.Equal(t, escrow.Settled, w.settle(r, transfers[0], 0).State)
	require.EqualValues(t, 3, w.mined(w.gas))
}

func TestChainWithoutMulticallGetsSingleTransfers(t *testing.T) {
	w := newWorld(t)
	config, rpc := w.proxied(w.config())
	rpc.replace("eth_getCode", `"result":"0x"`)
	r, _, transfers := w.crowd(config)
	w.submitAll(r, transfers)
	require.False(t, slices.ContainsFunc(w.slots(), func(s slot) bool { return len(s.Payments) != 1 }))
	w.seal(1)
	require.Equal(t, (groupLimit+1)*price, w.balance(r, payee))
}
