package node_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/escrow"
	"hanse/escrow/channel"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/call"
)

// lossyFront stands before a URL. While losses is above zero, it drops the answer to a paid request.
func lossyFront(t *testing.T, target string) (front string, losses *atomic.Int64) {
	seller, err := url.Parse(target)
	require.NoError(t, err)
	proxy, losses := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: seller.Scheme, Host: seller.Host}), new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(escrow.PaymentHeader) != "" && losses.Load() > 0 {
			losses.Add(-1)
			proxy.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL + seller.Path, losses
}

func TestAURLThatTakesOnlyChannelsIsPaidOnceForEachCall(t *testing.T) {
	t.Parallel()
	const price money.Amount = 100
	net := nodetest.Start(t, nodetest.Options{Nodes: 1})
	target, losses := lossyFront(t, serveChannelsWithSDK(t, net, false))
	buyer, order := net.Nodes[0], call.Order{Target: target, Input: []byte(`"hello"`)}
	buy := func(order call.Order) *call.Result {
		result, err := buyer.Call(order)
		require.NoError(t, err)
		return &result
	}

	failing := order
	failing.Headers = map[string]string{"Fail": "yes"}
	require.False(t, buy(failing).Error.Charged)
	require.JSONEq(t, `"hello"`, string(buy(order).Result))

	// The SDK's seller jams if two calls overlap.
	var overlapping errgroup.Group
	for range 4 {
		overlapping.Go(func() error {
			result, err := buyer.Call(order)
			if err == nil && result.Error != nil {
				return result.Error
			}
			return err
		})
	}
	require.NoError(t, overlapping.Wait())

	losses.Store(1)
	lost := buy(order)
	require.Equal(t, []any{"answer_lost", true, price}, []any{lost.Error.Code, lost.Error.Charged, lost.Signed().Amount})

	// With no word at all, the next call learns the total from the seller's correction.
	losses.Store(3)
	require.Equal(t, "url_unreachable", buy(order).Error.Code)
	buyer.Restart()
	require.Equal(t, price, buy(order).Signed().Amount)

	closed := closeChannels(buyer, false)
	require.Len(t, closed, 1)
	require.Equal(t, channel.Closed, closed[0].Status, closed[0].Problem)
	require.Equal(t, devnet.Funds-8*price, nodetest.NewPayer(t, net.Chain.Terms(), 0).Holds(buyer.Keys.WalletAddress()))
	budget := nodetest.Must[native.Budget](buyer, http.MethodGet, "/v1/node/budget", nil)
	require.Equal(t, []money.Amount{8 * price, 0, 0}, []money.Amount{budget.Spent, budget.Reserved, budget.Locked})
}

func TestAMeteredURLCostsWhatItUsedOnAChosenChannel(t *testing.T) {
	t.Parallel()
	const used = 3 * money.USD / 10_000
	s := newChannelShop(t, metered, usesUnits("3"))
	target, losses := lossyFront(t, s.seller.ExecuteURL(s.agent))
	order := call.Order{Target: target, Input: []byte(nodetest.Envelope), Pay: "channel"}
	require.Equal(t, used, s.buy(order).Amount)

	losses.Store(1)
	order.Pay = "auto"
	require.Equal(t, used, s.buy(order).Amount)
	require.EqualValues(t, 2, s.service.Runs.Load())
	s.requireSettled(2 * used)

	order.Pay = "channel"
	require.Equal(t, used, s.buy(order).Amount, "a closed channel opens again")
	s.requireSettled(3 * used)
}
