package node_test

import (
	"crypto/ecdsa"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	neturl "net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdk "github.com/x402-foundation/x402/go/v2"
	sdkhttp "github.com/x402-foundation/x402/go/v2/http"
	batchclient "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement/client"
	signers "github.com/x402-foundation/x402/go/v2/signers/evm"

	"hanse/escrow"
	"hanse/escrow/channel"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/call"
)

const strangerFunds = 10 * money.USD

var (
	fixed   = nodetest.Offer{Price: "0.01"}
	metered = nodetest.Offer{Price: "0.01", UnitPrice: "0.0001"}
)

func usesUnits(units string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Hanse-Units", units)
		nodetest.Echo(w, r)
	}
}

// channelShop is a seller's node and a buyer's, and a stranger with a wallet.
type channelShop struct {
	t             testing.TB
	net           *nodetest.Net
	seller, buyer *nodetest.Node
	stranger      *nodetest.Payer
	service       *nodetest.Service
	agent         identity.AgentID
}

func newChannelShop(t testing.TB, offer nodetest.Offer, handle http.HandlerFunc) channelShop {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	s := channelShop{t: t, net: net, seller: net.Nodes[0], buyer: net.Nodes[1], service: nodetest.Serve(t, handle)}
	s.stranger = nodetest.NewPayer(t, net.Chain.Terms(), strangerFunds)
	s.agent = s.seller.Publish(offer, s.service)
	return s
}

func (s channelShop) buy(order call.Order) call.Receipt {
	s.t.Helper()
	result, err := s.buyer.Call(order)
	require.NoError(s.t, err)
	return result.Signed()
}

func (s channelShop) earned() money.Amount {
	return s.stranger.Holds(s.seller.Keys.WalletAddress()) - devnet.Funds
}

func (s channelShop) budget() native.Budget {
	return nodetest.Must[native.Budget](s.buyer, http.MethodGet, "/v1/node/budget", nil)
}

func channelsOf(n *nodetest.Node) []channel.Summary {
	return nodetest.Must[native.Channels](n, http.MethodGet, "/v1/node/channels", nil).Channels
}

func closeChannels(n *nodetest.Node, force bool) []channel.Summary {
	return nodetest.Must[native.Channels](n, http.MethodPost, "/v1/node/channels/close", native.Closing{All: true, Force: force}).Channels
}

// requireSettled closes the buyer's channel, and checks both wallets and the budget.
func (s channelShop) requireSettled(total money.Amount) {
	s.t.Helper()
	for _, c := range closeChannels(s.buyer, false) {
		require.Equal(s.t, channel.Closed, c.Status, c.Problem)
	}
	require.Equal(s.t, total, s.earned())
	require.Equal(s.t, devnet.Funds-total, s.stranger.Holds(s.buyer.Keys.WalletAddress()))
	budget := s.budget()
	require.Equal(s.t, []money.Amount{total, 0, 0}, []money.Amount{budget.Spent, budget.Reserved, budget.Locked})
}

func TestRepeatCustomMovesToAChannelAndThenNeedsNoBlock(t *testing.T) {
	t.Parallel()
	s := newChannelShop(t, nodetest.Offer{Price: "0.002"}, nodetest.Echo)
	for range 3 {
		require.NotNil(t, s.buy(call.Order{}).Transaction)
	}
	first := s.buy(call.Order{ID: "once"})
	require.Nil(t, first.Transaction)
	require.Equal(t, channelsOf(s.buyer)[0].ID.Hex(), first.Channel)
	require.Equal(t, channelsOf(s.buyer)[0].Deposit-2000, s.budget().Locked)

	s.net.Chain.Pause()
	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			result, err := s.buyer.Call(call.Order{})
			assert.NoError(t, err)
			assert.Equal(t, call.Completed, result.Status)
		})
	}
	callers.Wait()
	require.Equal(t, first, s.buy(call.Order{ID: "once"}))
	s.net.Chain.Resume()

	require.NotNil(t, s.buy(call.Order{Pay: "exact"}).Transaction)
	require.EqualValues(t, 37, s.service.Runs.Load())
	s.requireSettled(37 * 2000)
}

func TestAMeteredCallCostsWhatItUsedAndAFailedOneNothing(t *testing.T) {
	t.Parallel()
	var failing atomic.Bool
	s := newChannelShop(t, metered, func(w http.ResponseWriter, r *http.Request) {
		if failing.Load() {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		usesUnits("9")(w, r)
	})
	receipt := s.buy(call.Order{})
	require.EqualValues(t, 900, receipt.Amount)
	require.EqualValues(t, 9, *receipt.Units)
	require.EqualValues(t, 10_000, s.buy(call.Order{Pay: "exact"}).Amount)

	failing.Store(true)
	failed, err := s.buyer.Call(call.Order{})
	require.NoError(t, err)
	require.Equal(t, call.Failed, failed.Status)
	require.False(t, failed.Error.Charged)
	require.Empty(t, failed.Refund)
	s.requireSettled(10_900)
}

func TestTradeOnAChannelGoesOnAfterEitherNodeRestarts(t *testing.T) {
	t.Parallel()
	s := newChannelShop(t, fixed, nodetest.Echo)
	s.buy(call.Order{Pay: "channel"})
	for _, n := range []*nodetest.Node{s.buyer, s.seller} {
		n.Restart()
		n.AwaitPeers(1)
		nodetest.Await(t, "a call", func() bool {
			result, err := s.buyer.Call(call.Order{ID: n.URL + fmt.Sprint(n == s.buyer)})
			return err == nil && result.Signed().Channel != ""
		})
	}
	require.Len(t, closeChannels(s.seller, false), 1)
	require.NotEmpty(t, s.buy(call.Order{}).Channel, "a channel that the seller closed opens again")
	s.requireSettled(40_000)
}

func TestABuyerForcesItsDepositOutOfAnAbsentSeller(t *testing.T) {
	t.Parallel()
	s := newChannelShop(t, fixed, nodetest.Echo)
	s.buy(call.Order{Pay: "channel"})
	require.NoError(t, s.seller.Stop())
	require.Equal(t, channel.Withdrawing, closeChannels(s.buyer, true)[0].Status)

	s.seller.Start()
	nodetest.Await(t, "the seller's claim", func() bool { return s.earned() == 10_000 })
	require.NoError(t, s.seller.Stop())
	require.NoError(t, s.net.Chain.Advance(24*time.Hour))
	closeChannels(s.buyer, true)
	s.requireSettled(10_000)
	s.seller.Start()
}

func TestAPriceThatGasWouldEatIsSoldOnlyByChannel(t *testing.T) {
	t.Parallel()
	s := newChannelShop(t, nodetest.Offer{Price: "0.00001"}, nodetest.Echo)
	require.NotEmpty(t, s.buy(call.Order{}).Channel)
	_, err := s.buyer.Call(call.Order{Pay: "exact"})
	require.True(t, fault.Is(err, "bad_challenge"), err)
	s.requireSettled(10)
}

func TestAnotherPayoutWalletIsPaidByChannel(t *testing.T) {
	t.Parallel()
	payout := common.Address{9}
	s := newChannelShop(t, nodetest.Offer{Price: "0.01", Payout: payout.Hex()}, nodetest.Echo)
	s.buy(call.Order{Pay: "channel"})
	closeChannels(s.buyer, false)
	require.EqualValues(t, 10_000, s.stranger.Holds(payout))
}

func stockChannelClient(t testing.TB, key *ecdsa.PrivateKey, rpc string, storage batchclient.ClientChannelStorage) (*http.Client, *batchclient.BatchSettlementEvmScheme) {
	eth, err := ethclient.Dial(rpc)
	require.NoError(t, err)
	t.Cleanup(eth.Close)
	signer, err := signers.NewClientSignerFromPrivateKeyWithClient(hexutil.Encode(crypto.FromECDSA(key)), eth)
	require.NoError(t, err)
	scheme := batchclient.NewBatchSettlementEvmScheme(signer, &batchclient.BatchSettlementEvmSchemeOptions{Storage: storage})
	payments := sdk.Newx402Client().Register("eip155:84532", scheme)
	return sdkhttp.WrapHTTPClientWithPayment(&http.Client{Transport: pooled}, sdkhttp.Newx402HTTPClient(payments)), scheme
}

func TestTheStockGoClientPaysByChannel(t *testing.T) {
	t.Parallel()
	s := newChannelShop(t, metered, usesUnits("7"))
	// It pays through a node that is not the agent's home.
	url := s.buyer.ExecuteURL(s.agent)
	client, scheme := stockChannelClient(t, s.stranger.Key, s.net.Chain.Terms().RPC, nil)
	buy := func() *http.Response {
		response, err := client.Post(url, "application/json", strings.NewReader(nodetest.Envelope))
		require.NoError(t, err)
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		var answer struct {
			Receipt call.Receipt `json:"receipt"`
		}
		assert.NoError(t, json.Unmarshal(body, &answer))
		assert.EqualValues(t, 700, answer.Receipt.Amount, string(body))
		return response
	}
	paid := buy().Request.Header.Get(escrow.PaymentHeader) //nolint:bodyclose // buy has closed it.
	again := nodetest.Fetch(http.MethodPost, url, nodetest.Envelope, escrow.PaymentHeader, paid)
	require.Equal(t, http.StatusOK, again.Status, again.Body)

	// The calls leave together once all are signed, so that they truly overlap.
	var callers, signed sync.WaitGroup
	var sent atomic.Int64
	signed.Add(4)
	together := &http.Transport{Proxy: func(r *http.Request) (*neturl.URL, error) {
		if r.Header.Get(escrow.PaymentHeader) != "" && sent.Add(1) <= 4 {
			signed.Done()
			signed.Wait()
		}
		return nil, nil
	}}
	defer together.CloseIdleConnections()
	client = sdkhttp.WrapHTTPClientWithPayment(&http.Client{Transport: together}, sdkhttp.Newx402HTTPClient(sdk.Newx402Client().Register("eip155:84532", scheme)))
	for range 4 {
		callers.Go(func() { buy() }) //nolint:bodyclose // As above.
	}
	callers.Wait()
	client, _ = stockChannelClient(t, s.stranger.Key, s.net.Chain.Terms().RPC, nil)
	buy() //nolint:bodyclose // As above. This client has lost its state.

	const message = `{"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message":
		{"kind": "message", "messageId": "m", "role": "user", "parts": [{"kind": "data", "data": {"text": "by A2A"}}]}}}`
	response, err := client.Post(s.buyer.URL+"/a2a/"+s.agent.String(), "application/json", strings.NewReader(message))
	require.NoError(t, err)
	defer response.Body.Close()
	task, _ := io.ReadAll(response.Body)
	require.Contains(t, string(task), `"state":"completed"`)

	_, err = scheme.Refund(t.Context(), url, nil)
	require.NoError(t, err)
	require.EqualValues(t, 7, s.service.Runs.Load())
	require.Equal(t, strangerFunds-4900, s.stranger.Holds(s.stranger.Address))
	require.EqualValues(t, 4900, s.earned())
}
