package x402

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"
	"github.com/x402-foundation/x402/go/v2/mechanisms/evm"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
	"hanse/internal/dev/devchain"
	"hanse/internal/money"
)

// watching returns a paused chain and a rail that sees it through a proxy.
func watching(t *testing.T, confirmations uint64) (*world, *Rail, *proxy) {
	return watchingWith(t, confirmations, quickWaits)
}

func watchingWith(t *testing.T, confirmations uint64, waits waits) (*world, *Rail, *proxy) {
	w := newWorld(t)
	w.chain.Pause()
	config, rpc := w.proxied(w.config())
	config.Chain.Confirmations = confirmations
	return w, w.open(config, waits), rpc
}

// batch has a stranger submit transfers in one transaction, each free to fail alone.
func (w *world) batch(transfers ...escrow.Transfer) common.Hash {
	type subcall struct {
		Target   common.Address
		CallData []byte
	}
	var calls []subcall
	for _, t := range transfers {
		calls = append(calls, subcall{t.Token, w.data(t)})
	}
	data, err := ethrpc.MustABI(evm.Multicall3TryAggregateABI).Pack("tryAggregate", false, calls)
	require.NoError(w, err)
	return w.strangerCalls(devchain.MulticallAddress, data).Hash()
}

func TestLateReceiptIsStillSettled(t *testing.T) {
	w, r, rpc := watching(t, 1)
	transfer, since := w.offer(r, price)
	require.NoError(t, r.Submit(w.ctx, transfer))

	impatient, cancel := context.WithTimeout(w.ctx, 30*time.Millisecond)
	defer cancel()
	_, err := r.Await(impatient, transfer, since)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	outcomes := w.watch(r, transfer, since)
	w.stillPending(rpc, outcomes)
	w.seal(1)
	require.Equal(t, escrow.Settled, (<-outcomes).State)
}

func TestPreemptedSubmissionIsSettled(t *testing.T) {
	w, r, _ := watching(t, 1)
	transfer, since := w.offer(r, price)
	theirs := w.strangerCalls(transfer.Token, w.data(transfer))
	w.seal(1)

	require.NoError(t, r.Submit(w.ctx, transfer))
	outcome := w.await(r, transfer, since)
	require.Equal(t, escrow.Settled, outcome.State)
	require.Equal(t, theirs.Hash(), outcome.Transaction)
	require.Empty(t, w.slots())
}

func TestOurRevertedTransactionDoesNotHideAPreemptedOne(t *testing.T) {
	w, r, _ := watching(t, 1)
	transfer, since := w.offer(r, price)
	theirs := w.strangerCalls(transfer.Token, w.data(transfer))
	require.NoError(t, r.Submit(w.ctx, transfer))
	w.seal(1)
	require.Equal(t, theirs.Hash(), w.await(r, transfer, since).Transaction)
	require.Equal(t, price, w.balance(r, payee))
}

func TestPaymentsThatShareATransactionHashAreJudgedApart(t *testing.T) {
	w, r, _ := watching(t, 1)
	first, since := w.offer(r, price)
	second, _ := w.offer(r, price)
	overdrawn := w.signAs(r, w.payer, payee, 1000*money.USD, randomNonce())
	shared := w.batch(first, first, overdrawn, second)
	w.seal(1)

	for _, transfer := range []escrow.Transfer{first, second} {
		outcome := w.await(r, transfer, since)
		require.Equal(t, escrow.Settled, outcome.State)
		require.Equal(t, shared, outcome.Transaction)
	}
	require.NoError(t, w.chain.Advance(time.Hour))
	w.seal(9)
	require.Equal(t, escrow.Expired, w.await(r, overdrawn, since).State)
}

func TestNonceSpentElsewhereIsDiverted(t *testing.T) {
	w, r, _ := watching(t, 1)
	for name, spend := range map[string]func(escrow.Transfer){
		"on another recipient": func(ours escrow.Transfer) {
			w.batch(w.signAs(r, w.payer, addressOf(w.stranger), price, ours.Nonce))
		},
		"on a smaller amount": func(ours escrow.Transfer) { w.batch(w.signAs(r, w.payer, payee, price-1, ours.Nonce)) },
		"between two payments just like ours": func(ours escrow.Transfer) {
			w.batch(w.signAs(r, w.payer, payee, price, randomNonce()),
				w.signAs(r, w.payer, addressOf(w.stranger), price, ours.Nonce),
				w.signAs(r, w.payer, payee, price, randomNonce()))
		},
		"by cancelling": func(ours escrow.Transfer) {
			payer, domain := addressWord(ours.From), r.token.domain()
			message := crypto.Keccak256(crypto.Keccak256([]byte("CancelAuthorization(address authorizer,bytes32 nonce)")), payer[:], ours.Nonce[:])
			signature, err := crypto.Sign(crypto.Keccak256([]byte("\x19\x01"), domain[:], message), w.payer)
			require.NoError(t, err)
			v := common.Hash{31: signature[64] + 27}
			w.strangerCalls(ours.Token, slices.Concat(
				selector("cancelAuthorization(address,bytes32,uint8,bytes32,bytes32)"), payer[:], ours.Nonce[:], v[:], signature[:64]))
		},
	} {
		ours, since := w.offer(r, price)
		spend(ours)
		w.seal(1)
		outcome := w.await(r, ours, since)
		require.Equal(t, escrow.Diverted, outcome.State, name)
		require.NotZero(t, outcome.Transaction, name)
	}
}

func TestTokenThatNeitherRevertsNorTransfers(t *testing.T) {
	w := newWorld(t)
	config := w.config()
	config.Chain.Token = laxAddress
	r := w.open(config, quickWaits)
	transfer := w.signAs(r, w.payer, payee, price, randomNonce())
	outcome := w.settle(r, transfer, 0)
	require.Equal(t, escrow.Diverted, outcome.State)
	receipt, err := w.eth.TransactionReceipt(w.ctx, outcome.Transaction)
	require.NoError(t, err)
	require.EqualValues(t, 1, receipt.Status)

	_, err = r.Verify(w.ctx, transfer)
	require.ErrorIs(t, err, escrow.ErrUsed)
	require.NoError(t, r.Submit(w.ctx, transfer))
	require.Len(t, w.slots(), 1)
}

func TestEmptiedWalletEndsInExpiry(t *testing.T) {
	w, r, rpc := watching(t, 2)
	transfer, since := w.offer(r, price)
	w.batch(w.signAs(r, w.payer, addressOf(w.stranger), 1000*money.USD, randomNonce()))
	w.seal(1)
	require.Error(t, r.Submit(w.ctx, transfer))

	outcomes := w.watch(r, transfer, since)
	require.NoError(t, w.chain.Advance(time.Hour))
	w.stillPending(rpc, outcomes)
	w.seal(1)
	outcome := <-outcomes
	require.Equal(t, escrow.Expired, outcome.State)
	require.Zero(t, outcome.Transaction)
}

func TestLargerSumsWaitDeeper(t *testing.T) {
	w, r, rpc := watching(t, 2)
	for amount, blocks := range map[money.Amount]int{10 * money.USD: 2, 10*money.USD + 1: 6, 100*money.USD + 1: 20} {
		transfer, since := w.offer(r, amount)
		w.batch(transfer)
		outcomes := w.watch(r, transfer, since)
		w.seal(blocks - 1)
		w.stillPending(rpc, outcomes)
		w.seal(1)
		outcome := <-outcomes
		require.Equal(t, escrow.Settled, outcome.State)
		require.Equal(t, since+1, outcome.Block)
	}
}

func TestReorganisedPaymentIsSentAgain(t *testing.T) {
	w, r, rpc := watching(t, 3)
	transfer, since := w.offer(r, price)
	require.NoError(t, r.Submit(w.ctx, transfer))
	outcomes := w.watch(r, transfer, since)
	w.seal(2)
	w.eventually(func() bool { place, _ := r.sender.placeOf(transfer.Name()); return !place.flying })
	w.stillPending(rpc, outcomes)
	require.Equal(t, price, w.balance(r, payee))

	require.NoError(t, w.chain.Reorganise(2))
	w.seal(3)
	w.stillPending(rpc, outcomes)
	require.Zero(t, w.balance(r, payee))

	require.NoError(t, r.Submit(w.ctx, transfer))
	w.eventually(func() bool { w.seal(1); return len(outcomes) > 0 })
	outcome := <-outcomes
	require.Equal(t, escrow.Settled, outcome.State)
	require.Greater(t, outcome.Block, since+5)
	require.EqualValues(t, 1, w.mined(w.gas))
}

func TestPaymentMovedBelowSinceIsFound(t *testing.T) {
	w, r, _ := watching(t, 1)
	transfer, since := w.offer(r, price)
	w.batch(transfer)
	w.seal(30)
	require.Equal(t, since+1, w.await(r, transfer, since+20).Block)
}

func TestEmptyLogRepliesNeverMeanExpired(t *testing.T) {
	w, r, rpc := watching(t, 1)
	transfer, since := w.offer(r, price)
	rpc.replace("eth_getLogs", `"result":[]`)
	w.batch(transfer)
	w.seal(20)
	require.NoError(t, w.chain.Advance(time.Hour))
	outcomes := w.watch(r, transfer, since)
	w.stillPending(rpc, outcomes)

	rpc.spoilWith(nil)
	require.Equal(t, escrow.Settled, (<-outcomes).State)
}

func TestLogReplyWithoutTheTransferNeverMeansDiverted(t *testing.T) {
	w, r, rpc := watching(t, 1)
	transfer, since := w.offer(r, price)
	hash := w.batch(transfer)
	w.seal(1)
	receipt, err := w.eth.TransactionReceipt(w.ctx, hash)
	require.NoError(t, err)
	partial, err := json.Marshal(receipt.Logs[:1])
	require.NoError(t, err)
	rpc.replace("eth_getLogs", `"result":`+string(partial))
	require.Equal(t, escrow.Settled, w.await(r, transfer, since).State)
}

func TestLongDowntimeOnAnRPCWithANarrowLogRange(t *testing.T) {
	w, r, rpc := watching(t, 1)
	paid, since := w.offer(r, price)
	unpaid, _ := w.offer(r, price)
	w.seal(60)
	w.batch(paid)
	w.seal(200) // The state at since is gone by now.
	require.NoError(t, w.chain.Advance(time.Hour))
	rpc.spoilWith(func(method string, params jsontext.Value) string {
		var query []struct{ FromBlock, ToBlock hexutil.Uint64 }
		if method == "eth_getLogs" && (json.Unmarshal(params, &query, json.MatchCaseInsensitiveNames(true)) != nil ||
			query[0].ToBlock-query[0].FromBlock >= 10) {
			return refused
		}
		return ""
	})
	require.Equal(t, escrow.Expired, w.await(r, unpaid, since).State)
	outcome := w.await(r, paid, since)
	require.Equal(t, escrow.Settled, outcome.State)
	require.Equal(t, since+61, outcome.Block)
}

func TestRPCOutageIsRiddenOut(t *testing.T) {
	w := newWorld(t)
	config, rpc := w.proxied(w.config())
	r := w.open(config, quickWaits)
	transfer, since := w.offer(r, price)
	rpc.down.Store(true)
	outcomes := w.watch(r, transfer, since)

	_, unverified := r.Verify(w.ctx, transfer)
	_, unready := r.Ready(w.ctx)
	for _, err := range []error{unverified, unready, r.Submit(w.ctx, transfer)} {
		require.ErrorContains(t, err, "502")
		require.NotErrorAs(t, err, new(*escrow.Refusal))
	}
	require.Empty(t, outcomes)

	rpc.down.Store(false)
	require.NoError(t, r.Submit(w.ctx, transfer))
	require.Equal(t, escrow.Settled, (<-outcomes).State)
}

func TestWaitersShareOneLogQuery(t *testing.T) {
	w := newWorld(t)
	w.chain.Pause()
	config, rpc := w.proxied(w.config())
	r := w.open(config, usualWaits)
	require.Zero(t, rpc.roundTrips(), "New calls nothing")
	_, since := w.offer(r, price)
	var transfers []escrow.Transfer
	var outcomes []<-chan escrow.Outcome
	for range 15 {
		transfer := w.signAs(r, w.payer, payee, price, randomNonce())
		transfers, outcomes = append(transfers, transfer), append(outcomes, w.watch(r, transfer, since))
	}
	w.eventually(func() bool { waiters, _ := r.watcher.waiting(); return len(waiters) == len(transfers) })
	w.stillPending(rpc, outcomes[0])

	before := rpc.count("eth_getLogs")
	w.batch(transfers...)
	w.seal(1)
	for _, outcome := range outcomes {
		require.Equal(t, escrow.Settled, (<-outcome).State)
	}
	require.Equal(t, 1, rpc.count("eth_getLogs")-before)

	idle := rpc.roundTrips()
	require.Never(t, func() bool { return rpc.roundTrips() > idle }, 100*time.Millisecond, 10*time.Millisecond)
}

func TestAwaitEndsWithTheRailOrOnAnotherToken(t *testing.T) {
	w, r, _ := watching(t, 1)
	transfer, since := w.offer(r, price)
	foreign := transfer
	foreign.Token = laxAddress
	_, err := r.Await(w.ctx, foreign, since)
	require.ErrorContains(t, err, "does not watch")

	require.NoError(t, r.Close())
	_, err = r.Await(w.ctx, transfer, since)
	require.ErrorIs(t, err, errClosed)
}

func TestErrorsAndLogsHideTheAPIKey(t *testing.T) {
	w := newWorld(t)
	config, rpc := w.proxied(w.config())
	logged := make(lines, 10)
	config.Log = slog.New(slog.NewTextHandler(logged, nil))
	r := w.open(config, quickWaits)
	hidden := func(r *Rail, want string) {
		_, err := r.Client().Head(w.ctx)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), apiKey)
	}
	rpc.replace("eth_chainId", `"error":{"code":-32000,"message":"unknown key `+apiKey+`"}`)
	hidden(r, "unknown key")
	rpc.down.Store(true)
	hidden(r, "502")
	w.watch(r, w.signAs(r, w.payer, payee, price, randomNonce()), 0)
	require.NotContains(t, <-logged, apiKey)

	hangsUp := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer hangsUp.Close()
	config.Chain.RPC = hangsUp.URL + "/?key=" + apiKey
	hidden(w.open(config, quickWaits), strings.TrimPrefix(hangsUp.URL, "http://"))

	config.Chain.RPC = "wss://rpc.invalid/" + apiKey
	_, err := New(config)
	require.EqualError(t, err, "the RPC URL must start with https:// or http:// and name a host")
}

type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}
