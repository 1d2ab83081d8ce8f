package x402

import (
	"crypto/ecdsa"
	"encoding/json/jsontext"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/params"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
	"hanse/internal/dev/devchain"
	"hanse/internal/dev/publicrpc"
	"hanse/internal/money"
)

func (w *world) behind(limits publicrpc.Limits, config Config) (Config, *publicrpc.Proxy) {
	proxy, err := publicrpc.Start(w.terms.RPC, limits)
	require.NoError(w, err)
	w.Cleanup(proxy.Close)
	config.Chain.RPC = proxy.URL
	return config, proxy
}

func (w *world) payers(count int) (keys []*ecdsa.PrivateKey) {
	var grants []devchain.Grant
	for range count {
		key := newKey(w)
		keys, grants = append(keys, key), append(grants, devchain.Grant{Address: addressOf(key), USDC: price})
	}
	w.fund(grants...)
	return keys
}

func TestFiftyPayersAtOnceSettleBehindAHarshRPC(t *testing.T) {
	t.Parallel()
	w := newWorldOf(t, devchain.Options{BlockTime: 200 * time.Millisecond})
	keys := w.payers(50)
	w.seal(int(publicrpc.Harsh.Lag))
	config, _ := w.behind(publicrpc.Harsh, w.config())
	r := w.open(config, usualWaits)
	var all errgroup.Group
	for _, key := range keys {
		all.Go(func() error { return pay(w.ctx, r, key) })
	}
	require.NoError(t, all.Wait())
	require.Equal(t, 50*price, w.balance(w.rail(), payee))
}

// TestRequestsOfOnePayment seals each block when its transfer is ready, and lets nothing grow stale,
// so a slow machine changes no count.
func TestRequestsOfOnePayment(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.chain.Pause()
	w.terms.Confirmations = 2
	waits := usualWaits
	waits.confirmation = 0
	waits.survey, waits.verified, waits.upkeep, waits.audit = time.Hour, time.Hour, time.Hour, time.Hour
	sellerConfig, sellerRPC := w.behind(publicrpc.Limits{}, w.config())
	buyerConfig, buyerRPC := w.behind(publicrpc.Limits{}, Config{Chain: w.terms})
	seller, buyer := w.open(sellerConfig, waits), w.open(buyerConfig, waits)

	_, head, err := buyer.Funds(w.ctx, addressOf(w.payer))
	since := head.Height()
	require.NoError(t, err)
	_, err = seller.Ready(w.ctx)
	require.NoError(t, err)
	transfer, _ := w.offer(seller, price)
	require.NoError(t, seller.Submit(w.ctx, transfer))
	w.seal(2)
	sold, bought := w.watch(seller, transfer, since), w.watch(buyer, transfer, since)
	require.Equal(t, escrow.Settled, (<-sold).State)
	require.Equal(t, escrow.Settled, (<-bought).State)

	const chainCheck = 1
	require.LessOrEqual(t, sellerRPC.TakeCounts().Requests-chainCheck, 6)
	require.LessOrEqual(t, buyerRPC.TakeCounts().Requests-chainCheck, 4)
}

func TestDepthIsAlsoTimeOnAChainOfFastBlocks(t *testing.T) {
	waits := quickWaits
	waits.confirmation = time.Minute
	w, r, rpc := watchingWith(t, 2, waits)
	transfer, since := w.offer(r, price)
	w.batch(transfer)
	w.seal(20)
	outcomes := w.watch(r, transfer, since)
	w.stillPending(rpc, outcomes)
	require.NoError(t, w.chain.Advance(time.Minute))
	require.Equal(t, escrow.Settled, (<-outcomes).State)
}

func TestSpentNonceWhoseEventIsPrunedEndsTheWait(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	config, _ := w.behind(publicrpc.Limits{History: 20}, w.config())
	waits := quickWaits
	waits.untraced = 0
	r := w.open(config, waits)
	transfer, since := w.offer(w.rail(), price)
	require.Equal(t, escrow.Settled, w.settle(w.rail(), transfer, since).State)
	w.seal(120)
	require.NoError(t, w.chain.Advance(time.Hour))
	_, err := r.Await(w.ctx, transfer, since)
	require.ErrorIs(t, err, escrow.ErrUntraced)
	require.NoError(t, r.problem(), "an old payment does not stop new ones")
}

func TestRailThatCannotSeePaymentsIsNotReady(t *testing.T) {
	w, r, rpc := watching(t, 1)
	rpc.replace("eth_getLogs", `"error":{"code":-32601,"message":"not available"}`)
	_, err := r.Ready(w.ctx)
	require.ErrorContains(t, err, "serves logs")
	require.ErrorAs(t, err, new(ChainError))

	rpc.replace("eth_getLogs", `"result":[]`)
	_, err = r.Ready(w.ctx)
	require.NoError(t, err, "only a payment can show that the logs are empty")
	transfer, since := w.offer(r, price)
	w.batch(transfer)
	w.seal(1)
	outcomes := w.watch(r, transfer, since)
	w.eventually(func() bool { _, err = r.Ready(w.ctx); return err != nil })
	require.ErrorContains(t, err, "shows no event")

	rpc.spoilWith(nil)
	require.Equal(t, escrow.Settled, (<-outcomes).State)
	_, err = r.Ready(w.ctx)
	require.NoError(t, err)
}

func TestFailedPaymentCheckShowsInHealthAtOnce(t *testing.T) {
	w, r, rpc := watching(t, 1)
	_, err := r.Health(w.ctx, time.Hour)
	require.NoError(t, err)
	rpc.down.Store(true)
	_, err = r.Health(w.ctx, time.Hour)
	require.NoError(t, err)
	_, err = r.Verify(w.ctx, w.signAs(r, w.payer, payee, price, randomNonce()))
	require.Error(t, err)
	_, err = r.Health(w.ctx, time.Hour)
	require.ErrorAs(t, err, new(ChainError))
}

// returning is the code of a contract that answers every call with one number.
func returning(value *big.Int) []byte {
	return slices.Concat([]byte{0x7f}, common.BigToHash(value).Bytes(), common.FromHex("5f5260205ff3"))
}

func TestDataFeeCountsInTheEstimateAndAgainstTheGasKey(t *testing.T) {
	ether := big.NewInt(params.Ether)
	for fee, want := range map[int64]string{2: "", 101: "send ETH"} {
		dataFee := new(big.Int).Mul(ether, big.NewInt(fee))
		w := newWorldOf(t, devchain.Options{Contracts: map[common.Address][]byte{feeOracle: returning(dataFee)}})
		readiness, err := w.rail().Ready(w.ctx)
		require.True(t, readiness.LowGas)
		if want != "" {
			require.ErrorContains(t, err, want)
			continue
		}
		require.NoError(t, err)
		require.Equal(t, 1, readiness.GasWei.Cmp(dataFee))
	}
}

func TestChainWithoutMulticallIsReadCallByCall(t *testing.T) {
	w, r, rpc := watching(t, 1)
	rpc.spoilWith(func(method string, params jsontext.Value) string {
		if method == "eth_call" && strings.Contains(string(params), strings.ToLower(ethrpc.MulticallAddress.Hex())) {
			return `"result":"0x"`
		}
		return ""
	})
	w.offer(r, price)
	_, err := r.Verify(w.ctx, w.signAs(r, w.payer, payee, 1001*money.USD, randomNonce()))
	requireReason(t, escrow.ReasonInsufficientBalance, err)
}

func TestPaymentsCheckedTogetherAreJudgedApart(t *testing.T) {
	w := newWorld(t)
	r := w.rail()
	var all errgroup.Group
	for range 20 {
		// Together they overdraw the wallet, but each would pass.
		transfer := w.signAs(r, w.payer, payee, 600*money.USD, randomNonce())
		all.Go(func() error { _, err := r.Verify(w.ctx, transfer); return err })
	}
	require.NoError(t, all.Wait())
}

func TestAnyContractCanBeReadAndCalled(t *testing.T) {
	w := newWorld(t)
	config := w.hosted("eip155:84532", nil)
	config.GasKey = w.gas
	r := w.open(config, usualWaits)
	transfer, since := w.offer(r, price)
	call := Call{To: w.terms.Token, Data: w.data(transfer)}

	_, err := r.Transact(w.ctx, Call{To: call.To, Data: call.Data, Gas: 30_000})
	require.True(t, ethrpc.Reverted(err), err)
	hash, err := r.Transact(w.ctx, call)
	require.NoError(t, err)
	again, err := r.Transact(w.ctx, call)
	require.True(t, ethrpc.Reverted(err), err)
	require.Zero(t, again)
	require.EqualValues(t, 1, w.mined(w.gas))

	_, outputs, err := r.Read(w.ctx, Call{To: call.To, Data: slices.Concat(balanceOf, addressWord(payee).Bytes())}, Call{To: call.To, Data: decimals})
	require.NoError(t, err)
	require.Equal(t, []money.Amount{price, 6}, []money.Amount{word(outputs[0]).amount(), word(outputs[1]).amount()})
	_, _, err = r.Read(w.ctx, Call{To: call.To, Data: decimals}, Call{To: call.To, Data: paused})
	require.True(t, ethrpc.Reverted(err), err)

	logs, _, reachedHead, err := r.Logs(w.ctx, call.To, [][]common.Hash{{usedTopic}}, since)
	require.NoError(t, err)
	require.True(t, reachedHead)
	require.Len(t, logs, 1)
	require.Equal(t, hash, logs[0].Transaction)
}

func TestSearchThatIsCutShortGoesOnWhereItStopped(t *testing.T) {
	waits := quickWaits
	waits.rpc = time.Millisecond
	w, r, rpc := watchingWith(t, 1, waits)
	transfer, since := w.offer(r, price)
	w.seal(600)
	w.batch(transfer)
	w.seal(1)
	view, err := r.View(w.ctx)
	require.NoError(t, err)
	rpc.spoilWith(func(method string, _ jsontext.Value) string {
		if method == "eth_getLogs" && rpc.count(method) > 1 {
			return `"error":{"code":-32016,"message":"over rate limit"}`
		}
		return ""
	})
	_, err = r.Find(w.ctx, view, transfer, common.Hash{}, since)
	require.ErrorContains(t, err, "over rate limit")

	rpc.spoilWith(nil)
	before := rpc.count("eth_getLogs")
	use, err := r.Find(w.ctx, view, transfer, common.Hash{}, since)
	require.NoError(t, err)
	require.True(t, use.Pays(transfer))
	require.Equal(t, 1, rpc.count("eth_getLogs")-before)
}
