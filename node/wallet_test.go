package node_test

import (
	"bytes"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/escrow/x402"
	"hanse/internal/dev/devchain"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/publish"
)

func TestNoSpendingTakesAHostedSellersShare(t *testing.T) {
	t.Parallel()
	s := feeShop(t)
	working, goOn := make(chan struct{}), make(chan struct{})
	service := nodetest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		close(working)
		<-goOn
		nodetest.Echo(w, r)
	})
	operator := newGuest(t, s.home)
	request := publish.Request{Manifest: nodetest.Offer{Price: "0.40"}.Manifest(operator.address), Spec: link.Spec{To: service.URL}, Payout: operator.address.Hex()}
	_, err := publishRaw(s.home, request)
	require.NoError(t, request.OperatorSignature.UnmarshalText([]byte(operator.sign(toSign(err)))))
	published, err := publishRaw(s.home, request)
	require.NoError(t, err)
	other := s.gateway.Publish(nodetest.Offer{Name: "other", Price: "0.30"}, nodetest.Serve(t, nodetest.Echo))
	url := s.gateway.ExecuteURL(published.Agent)
	offer := s.payer.Ask(url)
	paid := make(chan nodetest.Response, 1)
	go func() { paid <- s.payer.Pay(url, nodetest.Envelope, offer, s.payer.Authorize(offer)) }()
	<-working

	send := func(amount money.Amount) error {
		_, err := nodetest.Ask[native.Sent](s.home, http.MethodPost, "/v1/node/wallet/transfers", native.Transfer{To: s.payer.Address.Hex(), Amount: amount})
		return err
	}
	requireRefusal(t, "insufficient_funds", send(devnet.Funds+300_000))
	s.Chain.Pause()
	first := make(chan error, 1)
	go func() { first <- send(devnet.Funds) }()
	nodetest.Await(t, "the first send", func() bool { return len(s.home.Status().Unsettled) == 1 })
	requireRefusal(t, "insufficient_funds", send(300_000))
	_, err = s.home.Call(call.Order{Target: other.String()})
	requireRefusal(t, "insufficient_funds", err)
	s.Chain.Resume()
	require.NoError(t, <-first)

	close(goOn)
	answer, _ := s.answer(t, <-paid)
	s.awaitShare(t, answer.RequestID)
	require.Equal(t, []money.Amount{396_000, 4000}, []money.Amount{s.payer.Holds(operator.address), s.payer.Holds(s.home.Keys.WalletAddress())})
	require.NoError(t, send(4000), "the fee is the gateway's own")
}

func TestEscrowedCallsAreInDryRunsEarningsAndMetrics(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 3})
	seller, buyer := net.Nodes[1], net.Nodes[2]
	agent := seller.Publish(nodetest.Offer{Price: "0.40"}, nodetest.Serve(t, nodetest.Echo))
	order := call.Order{Target: agent.String(), Input: []byte(nodetest.Input), House: new(seller.Status().Peer)}
	plan := func() (call.Plan, error) {
		return nodetest.Ask[call.Plan](buyer, http.MethodPost, "/v1/node/calls", native.Purchase{Order: order, DryRun: true})
	}
	_, planned := plan()
	_, tried := buyer.Call(order)
	require.Error(t, tried, "the seller is no house")
	require.Equal(t, tried, planned)

	order.Escrow, order.House = true, nil
	would, err := plan()
	require.NoError(t, err)
	require.Equal(t, net.Nodes[0].Status().Peer, *would.House)
	require.Zero(t, budgetOf(buyer).Reserved)

	result, err := buyer.Call(order)
	require.NoError(t, err)
	require.Equal(t, call.Completed, result.Status)
	require.True(t, history(buyer)[0].Escrowed)
	var earnings call.Earnings
	nodetest.Await(t, "the sale to be paid", func() bool {
		earnings = nodetest.Must[call.Earnings](seller, http.MethodGet, "/v1/node/earnings", nil)
		return earnings.Net > 0
	})
	require.EqualValues(t, []any{1, "0.40", result.RequestID}, []any{earnings.Count, earnings.Net.Dollars(), earnings.Sales[0].RequestID})
	for side, n := range map[string]*nodetest.Node{"seller": seller, "buyer": buyer} {
		require.Regexp(t, `hanse_calls_total\{completed="true",paid="true",side="`+side+`"\} 1`, nodetest.Fetch(http.MethodGet, n.URL+"/metrics", "").Body)
	}
}

func TestARefundIsReadFromItsTransactionAndIsUnknownWhileTheRPCHidesIt(t *testing.T) {
	t.Parallel()
	chain, err := devchain.Start(devchain.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, chain.Close()) })
	terms := chain.Terms()
	seller := nodetest.NewPayer(t, terms, money.USD)

	upstream, err := url.Parse(terms.RPC)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	noLogs := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		body = bytes.ReplaceAll(body, []byte("eth_getLogs"), []byte("eth_refused"))
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
	}))
	defer noLogs.Close()
	terms.RPC = noLogs.URL
	db, err := store.OpenMemory()
	require.NoError(t, err)
	defer db.Close()
	rail, err := x402.New(x402.Config{Chain: terms, Store: db})
	require.NoError(t, err)
	defer rail.Close()
	key, err := crypto.GenerateKey()
	require.NoError(t, err)
	book, err := escrow.Open(escrow.Config{Store: db, Rail: rail, Chain: terms.Network, Token: terms.Token, Log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	defer book.Close()
	buyer, err := wallet.Open(wallet.Config{Store: db, Book: book, Chain: &terms, Rail: rail}, key)
	require.NoError(t, err)

	refund := wallet.Payout{For: "refund/a call", From: seller.Address, To: buyer.Address(), Amount: 400_000, Since: 1}
	paid, _, err := buyer.FindRefund(t.Context(), refund, common.Hash{})
	require.NoError(t, err)
	require.False(t, paid)

	transfer, err := seller.Sign(seller.Key, refund.To, refund.Amount, buyer.Nonce(refund), time.Now().Add(time.Minute))
	require.NoError(t, err)
	require.NoError(t, seller.Submit(t.Context(), transfer))
	outcome, err := seller.Await(t.Context(), transfer, 1)
	require.NoError(t, err)
	_, _, err = buyer.FindRefund(t.Context(), refund, common.Hash{})
	require.Error(t, err, "a spent nonce with no event in sight is not an unpaid refund")
	paid, _, err = buyer.FindRefund(t.Context(), refund, outcome.Transaction)
	require.NoError(t, err)
	require.True(t, paid)
}
