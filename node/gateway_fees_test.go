package node_test

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/escrow/journal"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/config"
	"hanse/node/publish"
)

// feeShop is a gateway that takes 10% on tools and 1% on the rest, and a second node that buys.
func feeShop(t *testing.T) *shop {
	s := &shop{Net: nodetest.Start(t, nodetest.Options{Nodes: 2, Configure: func(_ int, c *config.Config) {
		c.Hosting.Fees = []config.FeeRule{{Percent: config.Percentage{Percent: 1_000_000}}, {Scope: "service_type:tool", Percent: config.Percentage{Percent: 10_000_000}}}
	}})}
	s.gateway, s.home, s.payer = s.Nodes[0], s.Nodes[1], nodetest.NewPayer(t, s.Chain.Terms(), 100*money.USD)
	return s
}

func (s *shop) awaitShare(t *testing.T, id string) (receipt call.Receipt) {
	nodetest.Await(t, "the seller's share", func() bool {
		receipt = s.receipt(t, id)
		return receipt.Share != nil && receipt.Share.Status == call.SharePaid
	})
	return receipt
}

func pricedDexL(endpoint string) string {
	return strings.Replace(dexlManifest("priced", endpoint, ""), `"per_call", "price_usd": 0, "max_price_usd": 0`, `"per_unit", "price_usd": 0.001, "max_price_usd": 0.002`, 1)
}

func TestADexLBuyerPaysTheFeeOnTop(t *testing.T) {
	t.Parallel()
	s, service := feeShop(t), newOrigin(t)
	g := newGuest(t, s.home)
	agent := g.join(pricedDexL(service.URL), service)
	url := s.gateway.ExecuteURL(agent)

	quoted := nodetest.Fetch(http.MethodPost, s.gateway.URL+"/v1/network/quote", `{"agent_id": "priced", "input": {}}`).Body
	var quote map[string]jsontext.Value
	require.NoError(t, json.Unmarshal([]byte(quoted), &quote))
	require.Equal(t, []string{"0.0022", "0.0007"}, []string{string(quote["price_usd"]), string(quote["estimate_usd"])}, quoted)
	require.JSONEq(t, `{"agent_price_usd": 0.002, "network_fee_usd": 0.0002,
		"fee_rule": {"scope": "service_type:tool", "percent": 10, "fixed_usd": 0, "min_usd": 0, "charged_to": "buyer"}}`, string(quote["breakdown"]))
	require.NotContains(t, nodetest.Fetch(http.MethodPost, url, `{"action": "quote", "input": {}}`).Body, "leaked")

	_, err := s.gateway.Call(call.Order{Target: "text.echo", MaxPrice: new(money.Amount(2000))})
	requireRefusal(t, "price_above_max", err)
	short := s.payer.Ask(url)
	short.Amount = 2000
	require.Equal(t, http.StatusPaymentRequired, s.payer.Pay(url, nodetest.Envelope, short, s.payer.Authorize(short)).Status)
	require.Zero(t, service.runs.Load())

	result, err := s.gateway.Call(call.Order{Target: "text.echo", Pay: "exact"})
	require.NoError(t, err)
	receipt := s.awaitShare(t, result.RequestID)
	require.Equal(t, []money.Amount{2200, 2000, 200}, []money.Amount{receipt.Amount, receipt.Revenue, receipt.Fee})
	require.Equal(t, []money.Amount{2000, 200}, []money.Amount{s.payer.Holds(g.address), s.earned()})

	// A failed call gives back the fee too, and pays the seller nothing.
	result, err = s.gateway.Call(call.Order{Target: "text.echo", Pay: "exact", Input: jsontext.Value(`{"text": "fail"}`)})
	require.NoError(t, err)
	nodetest.Await(t, "the refund", func() bool { return s.receipt(t, result.RequestID).Refund.Status == call.Refunded })
	require.Nil(t, s.receipt(t, result.RequestID).Share)
	require.Equal(t, []money.Amount{2000, 200, devnet.Funds - 2200},
		[]money.Amount{s.payer.Holds(g.address), s.earned(), s.payer.Holds(s.gateway.Keys.WalletAddress())})
	earnings := nodetest.Must[call.Earnings](s.home, http.MethodGet, "/v1/node/earnings", nil)
	require.Equal(t, []money.Amount{4400, 2200, 2000, 200, 200}, []money.Amount{earnings.Taken, earnings.Refunded, earnings.Hosted, earnings.Fees, earnings.Net})
	tied(t, s.home, map[journal.Kind]journal.Amount{journal.Outside: journal.In(devnet.Funds), journal.Fee: 200, journal.HostedSale: 2000, journal.HostedShare: -2000})

	// With no rule the buyer pays the seller, and the gateway still bounds the gas that it spends.
	s.home.Options.Settings.Hosting.Fees, s.home.Options.Settings.Hosting.PaidCallsPerDay = nil, 12 // Its quarter has gone on two calls already.
	s.home.Restart()
	s.home.AwaitPeers(1)
	nodetest.Await(t, "the new listing", func() bool { return len(s.home.Find("text.echo")) == 1 })
	url = s.home.ExecuteURL(agent)
	offer := s.payer.Ask(url)
	require.Equal(t, []any{g.address, money.Amount(2000)}, []any{offer.PayTo, offer.Amount})
	_, receipt = s.answer(t, s.payer.Pay(url, nodetest.Envelope, offer, s.payer.Authorize(offer)))
	require.Equal(t, []money.Amount{0, 4000, 200}, []money.Amount{receipt.Fee, s.payer.Holds(g.address), s.earned()})
	require.Equal(t, "rate_limited", refusalIn(t, s.payer.Pay(url, nodetest.Envelope, offer, s.payer.Authorize(offer))).Code)
}

func TestAnAgentJSONSellerBearsTheFeeAndIsPaidOnceAcrossARestart(t *testing.T) {
	t.Parallel()
	s := feeShop(t)
	service := nodetest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		s.Chain.Pause()
		nodetest.Echo(w, r)
	})
	operator := newGuest(t, s.home)
	request := publish.Request{Manifest: nodetest.Offer{Price: "0.40"}.Manifest(operator.address), Spec: link.Spec{To: service.URL}, Payout: operator.address.Hex()}
	_, err := publishRaw(s.home, request)
	require.Contains(t, toSign(err), "which keeps 1%", "the operator signs for the fee")
	require.NoError(t, request.OperatorSignature.UnmarshalText([]byte(operator.sign(toSign(err)))))
	published, err := publishRaw(s.home, request)
	require.NoError(t, err)

	url := s.gateway.ExecuteURL(published.Agent)
	offer := s.payer.Ask(url)
	answer, receipt := s.answer(t, s.payer.Pay(url, nodetest.Envelope, offer, s.payer.Authorize(offer)))
	require.Equal(t, call.SharePending, receipt.Share.Status)
	s.home.Restart()
	_, err = nodetest.Ask[native.Sent](s.home, http.MethodPost, "/v1/node/wallet/transfers", native.Transfer{To: s.payer.Address.Hex(), Amount: devnet.Funds + 4001})
	requireRefusal(t, "insufficient_funds", err)
	require.ErrorContains(t, err, "0.396 USDC is held")
	s.Chain.Resume()
	s.home.AwaitPeers(1)
	receipt = s.awaitShare(t, answer.RequestID)
	require.Equal(t, []string{"0.40", "0.396", "0.004"}, []string{string(receipt.AmountUSD), string(receipt.RevenueUSD), string(receipt.FeeUSD)})
	require.Equal(t, []money.Amount{396_000, 4000}, []money.Amount{s.payer.Holds(operator.address), s.earned()})

	own := s.home.Publish(nodetest.Offer{Name: "own", Price: "0.40", Payout: operator.address.Hex()}, service)
	require.Equal(t, operator.address, s.payer.Ask(s.home.ExecuteURL(own)).PayTo, "the node takes no fee of its own agents")
}

func TestARaisedFeeNeverTakesAStoredGuestsWholePrice(t *testing.T) {
	t.Parallel()
	s, service := feeShop(t), newOrigin(t)
	g := newGuest(t, s.home)
	agent := g.join(strings.Replace(nodetest.Offer{Price: "0.40"}.Manifest(g.address), `"websocket"`, `"webhook", "url": "`+service.URL+`"`, 1), service)
	s.home.Options.Settings.Hosting.Fees = []config.FeeRule{{Percent: config.Percentage{Percent: 100_000_000}}}
	s.home.Restart()
	nodetest.Await(t, "the listing", func() bool { return len(s.home.Find(nodetest.Capability)) == 1 })
	require.Contains(t, nodetest.Fetch(http.MethodPost, s.home.URL+"/v1/network/quote", `{"agent_id": "`+agent.String()+`"}`).Body, `"network_fee_usd":0.004`)
}

func TestPurchasesAtOnceLeaveASellersShareAlone(t *testing.T) {
	t.Parallel()
	s := feeShop(t)
	service := newOrigin(t)
	url := s.home.ExecuteURL(newGuest(t, s.home).join(pricedDexL(service.URL), service))
	s.gateway.Publish(nodetest.Offer{Price: "0.0011"}, nodetest.Serve(t, nodetest.Echo))
	nodetest.Must[native.Sent](s.home, http.MethodPost, "/v1/node/wallet/transfers", native.Transfer{To: s.payer.Address.Hex(), Amount: devnet.Funds - 1100})
	service.working.Store(new(s.Chain.Pause))
	offer := s.payer.Ask(url)
	_, receipt := s.answer(t, s.payer.Pay(url, nodetest.Envelope, offer, s.payer.Authorize(offer)))
	require.Equal(t, call.SharePending, receipt.Share.Status)

	// The wallet would cover three purchases, and the node's own money covers one.
	ended := make(chan error, 3)
	for range cap(ended) {
		go func() {
			_, err := s.home.Call(call.Order{})
			ended <- err
		}()
	}
	requireRefusal(t, "insufficient_funds", <-ended)
	requireRefusal(t, "insufficient_funds", <-ended)
	s.Chain.Resume()
	require.NoError(t, <-ended)
	s.awaitShare(t, receipt.RequestID)
}
