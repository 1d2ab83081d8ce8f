package node_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/call"
)

func TestPaidFailuresMoveOnOnlyWithinTheStatedTotal(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	buyer, seller := net.Nodes[0], net.Nodes[1]
	sound := nodetest.Serve(t, nodetest.Echo)
	agent := seller.Publish(nodetest.Offer{Name: "sound", Price: "0.20"}, sound)
	// Each call gets a seller of its own to fail at, since one that has failed is ranked last.
	failingAt := func(name string, order call.Order) call.Result {
		seller.Publish(nodetest.Offer{Name: name, Price: "0.10"}, nodetest.Serve(t, breakDown))
		nodetest.Await(t, name+" to come first", func() bool { return buyer.Find(nodetest.Capability)[0] == name })
		order.Pay = escrow.Exact
		result, err := buyer.Call(order)
		require.NoError(t, err)
		nodetest.Must[native.Unpublished](seller, http.MethodDelete, "/v1/node/services/"+name, nil)
		return result
	}
	require.Equal(t, call.Failed, failingAt("first", call.Order{Failover: true}).Status, "the failure cost money")
	require.Equal(t, call.Failed, failingAt("second", call.Order{MaxTotal: new(money.Amount(299_999))}).Status)
	require.Zero(t, sound.Runs.Load())

	result := failingAt("third", call.Order{ID: "twice", MaxTotal: new(money.Amount(300_000))})
	require.Equal(t, []any{"twice", call.Completed, agent}, []any{result.ID, result.Status, result.Agent})
	nodetest.Await(t, "each failed try's refund", func() bool {
		tries := history(buyer)
		return len(tries) == 4 && !slices.ContainsFunc(tries[1:], func(s call.Summary) bool { return s.Refund != call.Refunded })
	})
}

func TestShortTextIsShownAfterACallHasMovedOn(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 1})
	n := net.Nodes[0]
	n.Publish(nodetest.Offer{Name: "broken", Price: "0.10", Output: `{}`}, nodetest.Serve(t, breakDown))
	n.Publish(nodetest.Offer{Name: "sound", Price: "0.20", Output: `{}`}, nodetest.Serve(t, serveFile("text/plain", []byte("hello"))))
	nodetest.Await(t, "both sellers", func() bool { return slices.Equal(n.Find(nodetest.Capability), []string{"broken", "sound"}) })
	result, err := n.Call(call.Order{Pay: escrow.Exact, MaxTotal: new(money.Amount(300_000))})
	require.NoError(t, err)
	require.Len(t, history(n), 2)
	require.Equal(t, new("hello"), result.Text)
}

func TestARunOfCallsFollowsANewPriceAndANewSellerAtOnce(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	buyer, seller := net.Nodes[0], net.Nodes[1]
	service := nodetest.Serve(t, nodetest.Echo)
	requireCalls := func(offer nodetest.Offer, price money.Amount) {
		agent := seller.Publish(offer, service)
		for range 3 {
			result, err := buyer.Call(call.Order{Pay: "channel"})
			require.NoError(t, err)
			require.Equal(t, []any{call.Completed, agent, price}, []any{result.Status, result.Agent, result.Signed().Amount})
		}
	}
	requireCalls(nodetest.Offer{Name: "first", Price: "0.001"}, 1000)
	requireCalls(nodetest.Offer{Name: "first", Price: "0.002"}, 2000)
	requireCalls(nodetest.Offer{Name: "first"}, 0)
	requireCalls(nodetest.Offer{Name: "first", Price: "0.001"}, 1000)
	nodetest.Must[native.Unpublished](seller, http.MethodDelete, "/v1/node/services/first", nil)
	requireCalls(nodetest.Offer{Name: "second", Price: "0.003"}, 3000)
}

// A service that has become free would take the request for its price as the call.
func TestACallByAnOldPriceRunsItsServiceOnce(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	buyer, seller := net.Nodes[0], net.Nodes[1]
	service := nodetest.Serve(t, nodetest.Echo)
	seller.Publish(nodetest.Offer{Name: "first", Price: "0.10"}, service)
	for range 2 {
		_, err := buyer.Call(call.Order{Pay: escrow.Exact})
		require.NoError(t, err)
	}
	seller.Publish(nodetest.Offer{Name: "first"}, service)
	_, err := buyer.Call(call.Order{Pay: escrow.Exact})
	require.NoError(t, err)
	require.EqualValues(t, 3, service.Runs.Load())
}

func TestARunOfCallsNeverPaysForAnAnswerThatAnOldSchemaRefuses(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	buyer, seller := net.Nodes[0], net.Nodes[1]
	for i, pay := range []string{escrow.Exact, escrow.Exact, "channel", "channel"} {
		member := fmt.Sprint("version", i)
		service := nodetest.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{%q: true}`, member)
		})
		seller.Publish(nodetest.Offer{Price: "0.10", Output: fmt.Sprintf(`{"type": "object", "required": [%q]}`, member)}, service)
		for range 3 {
			result, err := buyer.Call(call.Order{Pay: pay})
			require.NoError(t, err)
			require.Equal(t, call.Completed, result.Status, result.Error)
		}
		require.EqualValues(t, 3, service.Runs.Load())
	}
}
