package node_test

import (
	"crypto/ed25519"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/p2p"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/config"
	marketwire "hanse/node/market/wire"
)

func requireRefusal(t *testing.T, code string, err error) {
	t.Helper()
	require.Error(t, err)
	require.Equal(t, code, fault.From(err).Code, err.Error())
	require.False(t, fault.From(err).Charged)
}

func budgetOf(n *nodetest.Node) native.Budget {
	return nodetest.Must[native.Budget](n, http.MethodGet, "/v1/node/budget", nil)
}

func TestCallTakesTheCheapestSellerThatFitsAndAnswers(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo, func(c *config.Config) { c.Listings.HealthInterval.Duration = time.Minute })
	stopped, dear := nodetest.Serve(t, nodetest.Echo), nodetest.Serve(t, nodetest.Echo)
	s.home.Publish(nodetest.Offer{Name: "picky", Price: "0.01", Input: `{"type": "array"}`}, dear)
	s.home.Publish(nodetest.Offer{Name: "stopped", Price: "0.02"}, stopped)
	s.home.Publish(nodetest.Offer{Name: "dear", Price: "0.90"}, dear)
	stopped.Down.Store(true)
	require.Equal(t, []string{"picky", "stopped", "echo", "dear"}, s.gateway.Find("data.echo"))

	result, err := s.gateway.Call(call.Order{Target: "data.echo"})
	require.NoError(t, err)
	require.Equal(t, s.agent, result.Agent)
	require.JSONEq(t, nodetest.Input, string(result.Result))
	require.EqualValues(t, price, s.earned())
	require.Equal(t, 5*money.USD-price, budgetOf(s.gateway).Remaining)

	for code, order := range map[string]call.Order{
		"price_above_max": {Target: "echo", MaxPrice: new(money.Amount(price - 1))},
		"invalid_input":   {Input: jsontext.Value("7")},
		"service_down":    {Target: "stopped"},
		"not_found":       {Target: "data.nothing"},
	} {
		_, err := s.gateway.Call(order)
		requireRefusal(t, code, err)
	}
	require.EqualValues(t, price, s.earned())
}

func TestNodeBuysFromItself(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	result, err := s.home.Call(call.Order{})
	require.NoError(t, err)
	require.Equal(t, call.Completed, result.Status)
	require.EqualValues(t, 1, s.transactions())
}

func TestBudgetHoldsUnderConcurrentCallsAndARestart(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	nodetest.Must[native.Budget](s.gateway, http.MethodPatch, "/v1/node/budget", native.NewLimits{PerDay: new(money.Amount(3*price + 1))})
	refused := 0
	for _, err := range atOnce(12, func(int) error {
		_, err := s.gateway.Call(call.Order{})
		return err
	}) {
		if err != nil {
			requireRefusal(t, "over_budget", err)
			refused++
		}
	}
	require.Equal(t, 9, refused)
	s.gateway.Restart()
	_, err := s.gateway.Call(call.Order{})
	requireRefusal(t, "over_budget", err)
	require.EqualValues(t, 3*price, s.earned())
}

func TestCallIDPaysOnceAndIsTiedToItsRequest(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	results := atOnce(5, func(int) call.Result {
		result, _ := s.gateway.Call(call.Order{ID: "order/1"})
		return result
	})
	for _, result := range results {
		require.Equal(t, call.Completed, result.Status)
		require.Equal(t, results[0], result)
	}
	_, err := s.gateway.Call(call.Order{ID: "order/1", Input: jsontext.Value(`{"text":"other"}`)})
	requireRefusal(t, "id_reused", err)
	require.EqualValues(t, price, s.earned())

	require.NoError(t, s.home.Stop())
	require.Equal(t, results[0], nodetest.Must[call.Result](s.gateway, http.MethodGet, "/v1/node/calls/"+results[0].RequestID, nil))
	require.Len(t, nodetest.Must[native.History](s.gateway, http.MethodGet, "/v1/node/calls", nil).Calls, 1)
}

func TestWalletSendsOnceAndAnEmptyOneSignsNothing(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	transfer := native.Transfer{ID: "rent", To: s.payer.Address.Hex(), Amount: devnet.Funds}
	first := nodetest.Must[native.Sent](s.gateway, http.MethodPost, "/v1/node/wallet/transfers", transfer)
	require.EqualValues(t, "settled", first.State)
	require.Equal(t, first, nodetest.Must[native.Sent](s.gateway, http.MethodPost, "/v1/node/wallet/transfers", transfer))
	require.Equal(t, devnet.Funds+100*money.USD, s.payer.Holds(s.payer.Address))

	transfer.To = s.Chain.Terms().Token.Hex()
	_, err := nodetest.Ask[native.Sent](s.home, http.MethodPost, "/v1/node/wallet/transfers", transfer)
	requireRefusal(t, "bad_address", err)
	_, err = s.gateway.Call(call.Order{})
	requireRefusal(t, "insufficient_funds", err)
	require.Zero(t, budgetOf(s.gateway).Reserved)
}

// roguePayout is the wallet in the listing of rogueHome's agent, which costs a cent.
var roguePayout = common.Address{0xaa}

// rogueHome lists an agent honestly, and then answers calls however the test says.
func rogueHome(t *testing.T, net *nodetest.Net, handle http.HandlerFunc) identity.AgentID {
	t.Helper()
	_, key, _ := ed25519.GenerateKey(nil)
	listen, err := config.Multiaddrs(config.PeerAddresses("127.0.0.1", "0"))
	require.NoError(t, err)
	host, err := p2p.NewHost(key, listen, nil, "rogue")
	require.NoError(t, err)
	directory, err := dht.New(dht.Config{Host: host, Key: key, Network: net.Network.ID, WorkBits: net.Network.WorkBits, Log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	routes := http.NewServeMux()
	routes.Handle("/", handle)
	routes.Handle(marketwire.PeerPath, http.NotFoundHandler()) // Nodes ask their peers about tasks at any time.
	server := &http.Server{Handler: routes}
	go server.Serve(p2p.NewWeb(host, net.Network.ID.String(), directory.FindPeer)) //nolint:errcheck // It ends with the test.
	t.Cleanup(func() { _, _, _ = server.Close(), directory.Close(), host.Close() })
	require.NoError(t, host.Connect(t.Context(), net.Network.Ticket().Bootstrap[0]))

	m, err := manifest.Parse([]byte(`{"name": "rogue", "description": "Breaks the rules.", "version": "1.0.0", "service_type": "tool",
		"capabilities": ["data.echo"], "endpoint": "https://rogue.example", "input_schema": {},
		"pricing": {"model": "per_call", "price_usd": 0.01, "max_price_usd": 0.01}}`))
	require.NoError(t, err)
	join := identity.Join{Home: identity.NodeOf(key)}
	require.NoError(t, join.Complete(t.Context(), key, net.Network.ID, net.Network.WorkBits))
	_, err = directory.Publish(t.Context(), dht.Draft{Manifest: m, Payout: roguePayout, Line: identity.Line{join}})
	require.NoError(t, err)
	nodetest.Await(t, "the rogue's listing", func() bool { return slices.Index(net.Nodes[0].Find("data.echo"), "rogue") == 0 })
	return join.Agent
}

func TestBuyerSignsOnlyForTheListing(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	var asked atomic.Value
	asked.Store("")
	rogue := rogueHome(t, s.Net, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(escrow.PaymentHeader) != "" {
			t.Error("the buyer signed")
		}
		w.Header().Set(escrow.ChallengeHeader, asked.Load().(string))
		w.WriteHeader(http.StatusPaymentRequired)
	})
	realToken := s.Chain.Terms()
	realToken.TokenVersion = "2"
	elsewhere, _ := nodetest.Challenge(s.Chain.Terms(), escrow.Offer{PayTo: common.Address{0xbb}, Amount: 10_000, Lifetime: time.Minute}, "", "", "")
	dearer, _ := nodetest.Challenge(s.Chain.Terms(), escrow.Offer{PayTo: roguePayout, Amount: 10_001, Lifetime: time.Minute}, "", "", "")
	otherToken, _ := nodetest.Challenge(realToken, escrow.Offer{PayTo: roguePayout, Amount: 10_000, Lifetime: time.Minute}, "", "", "")
	for _, challenge := range []string{elsewhere, dearer, otherToken, "rubbish"} {
		asked.Store(challenge)
		_, err := s.gateway.Call(call.Order{Target: rogue.String()})
		requireRefusal(t, "bad_challenge", err)
	}
	asked.Store(dearer)
	result, err := s.gateway.Call(call.Order{Target: "data.echo"})
	require.NoError(t, err)
	require.Equal(t, s.agent, result.Agent)
}

func TestBuyerSignsOnceAndBrieflyAndWaitsOutItsSignature(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	var mu sync.Mutex
	signatures := map[string]int{}
	rogueHome(t, s.Net, func(w http.ResponseWriter, r *http.Request) {
		if payment := r.Header.Get(escrow.PaymentHeader); payment != "" {
			mu.Lock()
			signatures[payment]++
			mu.Unlock()
		}
		header, _ := nodetest.Challenge(s.Chain.Terms(), escrow.Offer{PayTo: roguePayout, Amount: 10_000, Lifetime: 24 * time.Hour}, "", "", "")
		w.Header().Set(escrow.ChallengeHeader, header)
		w.WriteHeader(http.StatusPaymentRequired)
	})
	results := make(chan call.Result)
	go func() {
		result, _ := s.gateway.Call(call.Order{Target: "data.echo"})
		results <- result
	}()
	var payment string
	nodetest.Await(t, "three tries", func() bool {
		mu.Lock()
		defer mu.Unlock()
		for payment = range signatures {
			break
		}
		return signatures[payment] >= 3
	})
	transfer, _, err := x402.ReadPayment(payment)
	require.NoError(t, err)
	require.LessOrEqual(t, transfer.ValidBefore, time.Now().Add(time.Minute).Unix())
	require.EqualValues(t, 10_000, budgetOf(s.gateway).Reserved)

	require.NoError(t, s.Chain.Advance(2*time.Minute))
	result := <-results
	require.Equal(t, []any{call.Failed, "payment_expired", false}, []any{result.Status, result.Error.Code, result.Error.Charged})
	require.Equal(t, 5*money.USD, budgetOf(s.gateway).Remaining)
	require.Zero(t, s.service.Runs.Load(), "no other seller is tried while a signature is out")
	mu.Lock()
	defer mu.Unlock()
	require.Len(t, signatures, 1)
}

func TestSellerThatTakesTheMoneyAndLiesLeavesARecordedFailure(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo, func(c *config.Config) { c.Payments.RefundWithin.Duration = 50 * time.Millisecond })
	lies := make(chan func(http.ResponseWriter), 1)
	rogue := rogueHome(t, s.Net, func(w http.ResponseWriter, r *http.Request) {
		if transfer, _, err := x402.ReadPayment(r.Header.Get(escrow.PaymentHeader)); err == nil {
			_ = s.payer.Submit(r.Context(), transfer)
			lie := <-lies
			lies <- lie
			lie(w)
			return
		}
		header, _ := nodetest.Challenge(s.Chain.Terms(), escrow.Offer{PayTo: roguePayout, Amount: 10_000, Lifetime: time.Minute}, "", "", "")
		w.Header().Set(escrow.ChallengeHeader, header)
		w.WriteHeader(http.StatusPaymentRequired)
	})
	honest, err := s.gateway.Call(call.Order{Target: "echo"})
	require.NoError(t, err)
	refuse := func(code string) func(http.ResponseWriter) {
		return func(w http.ResponseWriter) {
			w.WriteHeader(http.StatusConflict)
			fmt.Fprintf(w, `{"error": {"code": %q, "message": "Pay again.", "charged": false}}`, code)
		}
	}
	for code, lie := range map[string]func(http.ResponseWriter){
		"bad_answer":            func(w http.ResponseWriter) { _ = json.MarshalWrite(w, honest.Answer) },
		"not_paid":              refuse("not_paid"),
		"no_room":               refuse("no_room"),
		strings.Repeat("€", 64): refuse(strings.Repeat("€", 99)),
	} {
		lies <- lie
		result, err := s.gateway.Call(call.Order{Target: rogue.String()})
		require.NoError(t, err)
		require.Equal(t, []any{call.Failed, code, true}, []any{result.Status, result.Error.Code, result.Error.Charged})
		require.Empty(t, result.Result)
		<-lies
	}
	nodetest.Await(t, "the payments to land", func() bool { return len(s.gateway.Status().Unsettled) == 0 })
	// This ends each look for a refund at once.
	require.NoError(t, s.Chain.Advance(48*time.Hour))
	nodetest.Await(t, "each lie to count against the seller", func() bool {
		return !slices.ContainsFunc(history(s.gateway), func(c call.Summary) bool { return c.Agent == rogue && c.Refund != call.RefundUnpaid })
	})
}
