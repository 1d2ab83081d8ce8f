package node_test

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/config"
)

const price = 400_000

// shop is a paid service at one node, and a stranger who reaches it through another.
type shop struct {
	*nodetest.Net
	gateway, home *nodetest.Node
	service       *nodetest.Service
	agent         identity.AgentID
	url           string
	payer         *nodetest.Payer
}

func openShop(t *testing.T, offer nodetest.Offer, handle http.HandlerFunc, configure ...func(*config.Config)) *shop {
	t.Helper()
	s := &shop{Net: nodetest.Start(t, nodetest.Options{Nodes: 2, Configure: func(_ int, settings *config.Config) {
		for _, change := range configure {
			change(settings)
		}
	}})}
	s.gateway, s.home, s.service = s.Nodes[0], s.Nodes[1], nodetest.Serve(t, handle)
	offer.Price = "0.40"
	s.agent = s.home.Publish(offer, s.service)
	s.url, s.payer = s.gateway.ExecuteURL(s.agent), nodetest.NewPayer(t, s.Chain.Terms(), 100*money.USD)
	return s
}

func (s *shop) earned() money.Amount {
	return s.payer.Holds(s.home.Keys.WalletAddress()) - devnet.Funds
}

func (s *shop) transactions() uint64 { return s.payer.Sent(s.home.Keys.GasAddress()) }

// payUnmined sends a payment while the chain is paused, and returns once it has been broadcast.
func (s *shop) payUnmined(t *testing.T) (escrow.Offer, escrow.Transfer, <-chan nodetest.Response) {
	t.Helper()
	offer := s.payer.Ask(s.url)
	transfer, before := s.payer.Authorize(offer), s.transactions()
	s.Chain.Pause()
	answered := make(chan nodetest.Response, 1)
	go func() { answered <- s.payer.Pay(s.url, nodetest.Envelope, offer, transfer) }()
	nodetest.Await(t, "the broadcast", func() bool { return s.transactions() > before })
	return offer, transfer, answered
}

func (s *shop) answer(t *testing.T, response nodetest.Response) (call.Answer, call.Receipt) {
	t.Helper()
	require.Equal(t, http.StatusOK, response.Status, response.Body)
	var answer call.Answer
	require.NoError(t, json.Unmarshal([]byte(response.Body), &answer))
	receipt, err := call.VerifyReceipt(answer.Receipt, s.Network.ID)
	require.NoError(t, err)
	return answer, receipt
}

func (s *shop) receipt(t *testing.T, id string) call.Receipt {
	t.Helper()
	response := nodetest.Fetch(http.MethodGet, s.gateway.URL+"/v1/network/receipts/"+id, "")
	require.Equal(t, http.StatusOK, response.Status, response.Body)
	require.NotContains(t, response.Body, "hello", "a receipt is public")
	receipt, err := call.VerifyReceipt([]byte(response.Body), s.Network.ID)
	require.NoError(t, err)
	return receipt
}

func atOnce[T any](count int, do func(i int) T) []T {
	results := make([]T, count)
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() { results[i] = do(i) })
	}
	all.Wait()
	return results
}

func TestStockGoClientPaysThroughAnotherNode(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	response, err := stockClient(t, s.payer.Key).Post(s.url, "application/json", strings.NewReader(nodetest.Envelope))
	require.NoError(t, err)
	defer response.Body.Close()
	var answer call.Answer
	require.NoError(t, json.UnmarshalRead(response.Body, &answer))
	require.JSONEq(t, nodetest.Input, string(answer.Result))
	require.EqualValues(t, price, s.earned())

	receipt := s.receipt(t, answer.RequestID)
	require.Equal(t, []any{s.agent, s.payer.Address.Hex(), "settled", "0.40"}, []any{receipt.Payee, receipt.Payer, receipt.Settlement, string(receipt.AmountUSD)})
	_, err = call.VerifyReceipt([]byte(strings.Replace(string(answer.Receipt), `"400000"`, `"400001"`, 1)), s.Network.ID)
	require.Error(t, err)
	_, err = call.VerifyReceipt(answer.Receipt, identity.NetworkID{1})
	require.Error(t, err)
}

func TestOneHeaderSentFiftyTimesRunsOnceAndPaysOnce(t *testing.T) {
	s := openShop(t, nodetest.Offer{Concurrent: 1}, nodetest.Echo)
	offer := s.payer.Ask(s.url)
	transfer := s.payer.Authorize(offer)
	responses := atOnce(50, func(i int) nodetest.Response {
		return s.payer.Pay(s.Nodes[i%2].ExecuteURL(s.agent), nodetest.Envelope, offer, transfer)
	})
	for _, response := range responses {
		require.Equal(t, http.StatusOK, response.Status, response.Body)
		require.Equal(t, responses[0].Body, response.Body)
	}
	require.EqualValues(t, 1, s.service.Runs.Load())
	require.EqualValues(t, 1, s.transactions())
	require.EqualValues(t, price, s.earned())
}

func TestWalletGoodForOneCallMakesOne(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	poor := nodetest.NewPayer(t, s.Chain.Terms(), price)
	offer := poor.Ask(s.url)
	var transfers []escrow.Transfer
	for range 10 {
		transfers = append(transfers, poor.Authorize(offer))
	}
	statuses := map[int]int{}
	for _, response := range atOnce(10, func(i int) nodetest.Response { return poor.Pay(s.url, nodetest.Envelope, offer, transfers[i]) }) {
		statuses[response.Status]++
	}
	require.Equal(t, map[int]int{http.StatusOK: 1, http.StatusPaymentRequired: 9}, statuses)
	require.EqualValues(t, 1, s.service.Runs.Load())
	require.EqualValues(t, 1, s.transactions())
}

func TestManyPaymentsAtOnceAllSettle(t *testing.T) {
	const calls = 40
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	payer := nodetest.NewPayer(t, s.Chain.Terms(), calls*price)
	offer := payer.Ask(s.url)
	var transfers []escrow.Transfer
	for range calls {
		transfers = append(transfers, payer.Authorize(offer))
	}
	for _, response := range atOnce(calls, func(i int) nodetest.Response { return payer.Pay(s.url, nodetest.Envelope, offer, transfers[i]) }) {
		require.Equal(t, http.StatusOK, response.Status, response.Body)
	}
	require.EqualValues(t, calls*price, s.earned())
}

func TestServiceRunsAfterSettlementAndMayOutlastTheAuthorization(t *testing.T) {
	working, finish := make(chan struct{}), make(chan struct{})
	s := openShop(t, nodetest.Offer{}, func(w http.ResponseWriter, r *http.Request) {
		close(working)
		<-finish
		nodetest.Echo(w, r)
	})
	_, _, answered := s.payUnmined(t)
	require.Zero(t, s.service.Runs.Load())
	s.Chain.Resume()
	<-working
	assert.EqualValues(t, price, s.earned())
	assert.NoError(t, s.Chain.Advance(time.Hour))
	close(finish)
	answer, _ := s.answer(t, <-answered)
	require.Equal(t, call.Completed, answer.Status)
}

func TestLateSettlementIsNeverAnsweredWithANewChallenge(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo, func(c *config.Config) { c.Payments.SettleWait.Duration = 50 * time.Millisecond })
	offer, transfer, answered := s.payUnmined(t)
	var pending call.Answer
	for _, response := range []nodetest.Response{<-answered, s.payer.Pay(s.url, nodetest.Envelope, offer, transfer)} {
		require.Equal(t, http.StatusAccepted, response.Status, response.Body)
		require.Empty(t, response.Header.Get(escrow.ChallengeHeader))
		require.NoError(t, json.Unmarshal([]byte(response.Body), &pending))
		require.Equal(t, call.Pending, pending.Status)
	}
	require.Equal(t, "pending", s.receipt(t, pending.RequestID).Settlement)
	require.Len(t, s.home.Status().Unsettled, 1)

	s.Chain.Resume()
	nodetest.Await(t, "the call, with nobody waiting for it", func() bool { return s.receipt(t, pending.RequestID).Status == call.Completed })
	answer, _ := s.answer(t, s.payer.Pay(s.url, nodetest.Envelope, offer, transfer))
	require.JSONEq(t, nodetest.Input, string(answer.Result))
	require.EqualValues(t, price, s.earned())
}

func TestSubmissionByAnotherParty(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	t.Run("after the claim is credited", func(t *testing.T) {
		_, transfer, answered := s.payUnmined(t)
		s.overtake(t, transfer)
		answer, _ := s.answer(t, <-answered)
		require.Equal(t, call.Completed, answer.Status)
		require.EqualValues(t, price, s.earned())
	})
	t.Run("before the claim buys nothing", func(t *testing.T) {
		offer := s.payer.Ask(s.url)
		transfer := s.payer.Authorize(offer)
		require.NoError(t, s.payer.Submit(t.Context(), transfer))
		nodetest.Await(t, "the transfer", func() bool { return s.earned() == 2*price })
		response := s.payer.Pay(s.url, nodetest.Envelope, offer, transfer)
		require.Equal(t, http.StatusConflict, response.Status, response.Body)
		require.EqualValues(t, 1, s.service.Runs.Load())
	})
}

// overtake drops the seller's waiting transaction, and mines the payer's own in its place.
func (s *shop) overtake(t *testing.T, transfer escrow.Transfer) {
	t.Helper()
	require.NoError(t, s.Chain.Reorganise(0))
	before := s.payer.Sent(s.payer.Address)
	require.NoError(t, s.payer.Submit(t.Context(), transfer))
	nodetest.Await(t, "the payer's transaction", func() bool { return s.payer.Sent(s.payer.Address) > before })
	s.Chain.Resume()
}

func TestPaymentThatNeverLandsBuysNothing(t *testing.T) {
	for state, spoil := range map[string]func(*testing.T, *shop, escrow.Transfer){
		"diverted": func(t *testing.T, s *shop, paid escrow.Transfer) {
			elsewhere, err := s.payer.Sign(s.payer.Key, common.Address{1}, paid.Amount, paid.Nonce, time.Now().Add(time.Minute))
			require.NoError(t, err)
			s.overtake(t, elsewhere)
		},
		"expired": func(t *testing.T, s *shop, _ escrow.Transfer) {
			require.NoError(t, s.Chain.Advance(time.Hour))
			s.Chain.Resume()
		},
	} {
		t.Run(state, func(t *testing.T) {
			s := openShop(t, nodetest.Offer{}, nodetest.Echo)
			_, transfer, answered := s.payUnmined(t)
			spoil(t, s, transfer)
			response := <-answered
			require.Equal(t, http.StatusConflict, response.Status, response.Body)
			require.Contains(t, response.Body, `"code":"payment_`+state+`"`)
			require.Contains(t, response.Body, `"charged":false`)
			require.Zero(t, s.service.Runs.Load())
			require.Zero(t, s.earned())
		})
	}
}

func TestPaymentBuysItsFirstRequestAndNoOther(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	twin := s.home.Publish(nodetest.Offer{Name: "twin", Price: "0.40"}, s.service)
	offer := s.payer.Ask(s.url)
	transfer := s.payer.Authorize(offer)
	first := s.payer.Pay(s.url, nodetest.Envelope, offer, transfer)
	s.answer(t, first)

	for name, response := range map[string]nodetest.Response{
		"another input": s.payer.Pay(s.url, `{"input":{"text":"other"}}`, offer, transfer),
		"another agent": s.payer.Pay(s.gateway.ExecuteURL(twin), nodetest.Envelope, offer, transfer),
		// All that the chain shows is the transfer, and anyone can get a 402 of their own.
		"copied from the chain": s.payer.Pay(s.url, nodetest.Envelope, s.payer.Ask(s.url), transfer),
	} {
		require.Equal(t, http.StatusConflict, response.Status, name)
		require.NotContains(t, response.Body, "hello", name)
	}

	nodetest.Must[native.Unpublished](s.home, http.MethodDelete, "/v1/node/services/echo", nil)
	s.home.Restart()
	s.gateway.Restart()
	again := s.payer.Pay(s.url, `{ "input": { "text": "hello" } }`, offer, transfer)
	require.Equal(t, first.Body, again.Body)
	require.Equal(t, first.Header.Get(escrow.ResponseHeader), again.Header.Get(escrow.ResponseHeader))
	require.EqualValues(t, 1, s.service.Runs.Load())
	require.EqualValues(t, 1, s.transactions())
}

func TestBadRequestsCostNothing(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo, func(c *config.Config) { c.Listings.HealthInterval.Duration = time.Minute })
	offer := s.payer.Ask(s.url)
	pay := func(body string, change func(*escrow.Offer)) nodetest.Response {
		changed := offer
		change(&changed)
		return s.payer.Pay(s.url, body, changed, s.payer.Authorize(changed))
	}
	same := func(*escrow.Offer) {}
	forged := s.payer.Authorize(offer)
	forged.From = s.gateway.Keys.WalletAddress()
	for name, c := range map[string]struct {
		response nodetest.Response
		status   int
		says     string
	}{
		"short payment":     {pay(nodetest.Envelope, func(o *escrow.Offer) { o.Amount-- }), 402, "pay exactly 0.40"},
		"excess payment":    {pay(nodetest.Envelope, func(o *escrow.Offer) { o.Amount++ }), 402, "pay exactly 0.40"},
		"another recipient": {pay(nodetest.Envelope, func(o *escrow.Offer) { o.PayTo = common.Address{1} }), 402, "recipient"},
		"expired":           {pay(nodetest.Envelope, func(o *escrow.Offer) { o.Lifetime = -time.Second }), 402, "expired"},
		"no secret":         {pay(nodetest.Envelope, func(o *escrow.Offer) { o.Extra = nil }), 402, "callSecret"},
		"forged payer":      {s.payer.Pay(s.url, nodetest.Envelope, offer, forged), 402, "signature"},
		"rubbish header":    {nodetest.Fetch("POST", s.url, nodetest.Envelope, escrow.PaymentHeader, "?"), 400, "base64"},
		"huge header":       {nodetest.Fetch("POST", s.url, nodetest.Envelope, escrow.PaymentHeader, strings.Repeat("A", 40<<10)), 431, ""},
		"not JSON":          {pay("hello", same), 400, "bad_request"},
		"no input":          {pay(`{"text":"hello"}`, same), 400, `\"input\" member`},
		"wrong input":       {pay(`{"input":{"text":1}}`, same), 422, "/text"},
		"large input":       {pay(`{"input":{"text":"`+strings.Repeat("a", 1<<20)+`"}}`, same), 413, "input_too_large"},
		"deep input":        {pay(`{"input":{"text":"","x":`+strings.Repeat("[", 5000)+strings.Repeat("]", 5000)+`}}`, same), 422, "invalid_input"},
		"other capability":  {pay(`{"capability":"data.other","input":{"text":""}}`, same), 400, "data.echo@1"},
		"other action":      {pay(`{"action":"cancel","input":{"text":""}}`, same), 400, "execute, quote or describe"},
		"over its budget":   {pay(`{"budget":{"max_price_usd":0.39},"input":{"text":""}}`, same), 409, "price_above_max"},
	} {
		assert.Equal(t, c.status, c.response.Status, "%s: %s", name, c.response.Body)
		assert.Contains(t, c.response.Body, c.says, name)
	}
	s.service.Down.Store(true)
	for _, response := range []nodetest.Response{pay(nodetest.Envelope, same), nodetest.Fetch("POST", s.url, nodetest.Envelope)} {
		require.Equal(t, http.StatusServiceUnavailable, response.Status)
		require.Contains(t, response.Body, "service_down")
	}
	require.Zero(t, s.service.Runs.Load())
	require.Zero(t, s.transactions())
}

func TestNoMethodOrSpellingSkipsThePayment(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	id := s.agent.String()
	for _, n := range s.Nodes {
		for _, method := range []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"} {
			for _, path := range []string{
				id + "/execute", id + "/execute/", id + "//execute", id + "/./execute", id + "/x/../execute", id + "/EXECUTE",
				id + "/%65xecute", id + "%2Fexecute", id + "/execute?x=1", id + "/execute;x", "echo/execute", "ECHO/execute",
			} {
				response := nodetest.Fetch(method, n.URL+"/v1/network/agents/"+path, nodetest.Envelope)
				require.GreaterOrEqual(t, response.Status, 400, "%s %s: %s", method, path, response.Body)
			}
		}
	}
	require.Zero(t, s.service.Runs.Load())
}

func TestChallengeIsSmallAndNothingIsCacheable(t *testing.T) {
	s := openShop(t, nodetest.Offer{Input: `{"description": "` + strings.Repeat("long ", 5000) + `"}`}, nodetest.Echo)
	challenge := nodetest.Fetch(http.MethodPost, s.url+"?"+strings.Repeat("x", 9000), nodetest.Envelope)
	require.Equal(t, http.StatusPaymentRequired, challenge.Status)
	// It holds two schemes and the Bazaar declaration, and a default nginx has 4 KiB for all of a reply's headers.
	require.Less(t, len(challenge.Header.Get(escrow.ChallengeHeader)), 3<<10)
	require.Contains(t, challenge.Body, s.url)
	offer := s.payer.Ask(s.url)
	for _, response := range []nodetest.Response{challenge, s.payer.Pay(s.url, nodetest.Envelope, offer, s.payer.Authorize(offer))} {
		require.Equal(t, "private, no-store", response.Header.Get("Cache-Control"))
	}
}

func TestFullServiceRefusesBeforePayment(t *testing.T) {
	working, goOn := make(chan struct{}, 2), make(chan struct{})
	s := openShop(t, nodetest.Offer{Concurrent: 1}, func(w http.ResponseWriter, r *http.Request) {
		working <- struct{}{}
		<-goOn
		nodetest.Echo(w, r)
	})
	finish := sync.OnceFunc(func() { close(goOn) })
	defer finish()
	offer, _, answered := s.payUnmined(t)
	assert.Equal(t, http.StatusPaymentRequired, nodetest.Fetch("POST", s.url, nodetest.Envelope).Status, "waiting for a block holds no place")
	s.Chain.Resume()
	<-working
	second := s.payer.Authorize(offer)
	for _, response := range []nodetest.Response{nodetest.Fetch("POST", s.url, nodetest.Envelope), s.payer.Pay(s.url, nodetest.Envelope, offer, second)} {
		require.Equal(t, http.StatusTooManyRequests, response.Status, response.Body)
	}
	require.EqualValues(t, 1, s.transactions())
	finish()
	s.answer(t, <-answered)
	s.answer(t, s.payer.Pay(s.url, nodetest.Envelope, offer, second))
}

func TestFailedPaidCallIsRecordedAndRefundedOnce(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, func(w http.ResponseWriter, r *http.Request) {
		var input struct {
			Text string `json:"text"`
		}
		_ = json.UnmarshalRead(r.Body, &input)
		switch input.Text {
		case "hang":
			<-r.Context().Done()
		case "crash":
			http.Error(w, "secret stack trace", http.StatusInternalServerError)
		case "vanish":
			panic(http.ErrAbortHandler)
		default:
			fmt.Fprint(w, input.Text)
		}
	})
	// Only the call that hangs has a short limit, which a busy machine could make any other miss.
	hasty := s.gateway.ExecuteURL(s.home.Publish(nodetest.Offer{Name: "hasty", Price: "0.40", Within: "1s"}, s.service))
	funds := s.payer.Holds(s.payer.Address)
	for input, code := range map[string]string{
		"hang": "service_timeout", "crash": "service_failed", "vanish": "service_failed", "<html>": "bad_output", "{}": "bad_output", "": "bad_output",
	} {
		url := s.url
		if input == "hang" {
			url = hasty
		}
		offer := s.payer.Ask(url)
		transfer, body := s.payer.Authorize(offer), fmt.Sprintf(`{"input":{"text":%q}}`, input)
		response := s.payer.Pay(url, body, offer, transfer)
		answer, _ := s.answer(t, response)
		require.Equal(t, []any{call.Failed, code, true}, []any{answer.Status, answer.Error.Code, answer.Error.Charged}, input)
		require.NotContains(t, response.Body, "stack trace")
		require.NotContains(t, response.Body, "127.0.0.1")
		nodetest.Await(t, "the refund", func() bool { return s.receipt(t, answer.RequestID).Refund.Status == call.Refunded })
		require.Equal(t, response.Body, s.payer.Pay(url, body, offer, transfer).Body)
	}
	s.home.Restart()
	require.Empty(t, s.home.Status().Unrefunded)
	require.Equal(t, funds, s.payer.Holds(s.payer.Address))
	require.EqualValues(t, 6, s.service.Runs.Load())
}

func TestShutdownFinishesAPaidCall(t *testing.T) {
	working, finish := make(chan struct{}), make(chan struct{})
	s := openShop(t, nodetest.Offer{}, func(w http.ResponseWriter, r *http.Request) {
		close(working)
		<-finish
		nodetest.Echo(w, r)
	})
	_, _, answered := s.payUnmined(t)
	stopped := make(chan error, 1)
	go func() { stopped <- s.home.Stop() }()
	nodetest.Await(t, "the withdrawal", func() bool { return len(s.gateway.Find(nodetest.Capability)) == 0 })
	s.Chain.Resume()
	<-working
	assert.Empty(t, stopped)
	close(finish)
	answer, _ := s.answer(t, <-answered)
	require.Equal(t, call.Completed, answer.Status)
	require.NoError(t, <-stopped)
}
