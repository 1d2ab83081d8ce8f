package node_test

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/api/basedagents"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/config"
	"hanse/node/market/job"
)

func callInEscrow(t *testing.T, buyer *nodetest.Node, order call.Order) (result call.Result, receipt job.Receipt, err error) {
	if order.Input == nil {
		order.Input = jsontext.Value(nodetest.Input)
	}
	order.Escrow = true
	if result, err = nodetest.Ask[call.Result](buyer, http.MethodPost, "/v1/node/calls", native.Purchase{Order: order}); err == nil {
		require.NoError(t, json.Unmarshal(result.Receipt, &receipt))
	}
	return result, receipt, err
}

func TestEscrowedCallIsPaidOnlyForAFittingResultInTime(t *testing.T) {
	const price = 400_000
	net := nodetest.Start(t, nodetest.Options{Nodes: 4, Configure: func(index int, settings *config.Config) {
		if index == 3 {
			settings.Tasks.Houses = []string{identity.NodeKey{1}.String()}
		}
	}})
	seller, buyer, wary := net.Nodes[1], net.Nodes[2], net.Nodes[3]
	service := nodetest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch input, _ := io.ReadAll(r.Body); {
		case strings.Contains(string(input), "misfit"):
			_, _ = w.Write([]byte(`{"text": 1}`))
		case strings.Contains(string(input), "dawdle"):
			<-r.Context().Done()
		default:
			_, _ = w.Write(input)
		}
	})
	agent := seller.Publish(nodetest.Offer{Price: "0.40"}, service)
	slow := seller.Publish(nodetest.Offer{Name: "slow", Capability: "data.slow@1", Price: "0.40", Within: "6s"}, service)
	order := func(agent identity.AgentID, id, text string) call.Order {
		return call.Order{Target: agent.String(), ID: id, Input: jsontext.Value(`{"text":"` + text + `"}`)}
	}

	large := strings.Repeat("a", 900_000)
	for range 2 {
		result, receipt, err := callInEscrow(t, buyer, order(agent, "good", large))
		require.NoError(t, err)
		require.Equal(t, call.Completed, result.Status)
		require.Len(t, result.Result, len(large)+len(`{"text":""}`))
		require.Equal(t, "released", receipt.Escrow.Status)
		require.NotNil(t, receipt.Transaction)
	}
	require.EqualValues(t, 1, service.Runs.Load())
	_, err := buyer.Call(order(agent, "good", large))
	require.True(t, fault.Is(err, "id_reused"), "an id pays once, in escrow or not: %v", err)

	for _, failing := range []call.Order{order(agent, "", "misfit"), order(slow, "", "dawdle")} {
		result, receipt, err := callInEscrow(t, buyer, failing)
		require.NoError(t, err)
		require.Equal(t, call.Failed, result.Status)
		require.False(t, result.Error.Charged)
		require.Equal(t, call.Refunded, receipt.Refund.Status)
	}
	_, _, err = callInEscrow(t, buyer, order(wary.Publish(nodetest.Offer{Name: "wary", Price: "0.40"}, service), "", "hello"))
	require.True(t, fault.Is(err, "house_untrusted"), err)

	holds := func(n *nodetest.Node) money.Amount {
		return *nodetest.Must[native.Wallet](n, http.MethodGet, "/v1/node/wallet", nil).Balance
	}
	require.Equal(t, []money.Amount{devnet.Funds + price, devnet.Funds - price}, []money.Amount{holds(seller), holds(buyer)})
	reader := trader{basedagents.Client{URL: wary.URL}, t}
	nodetest.Await(t, "the seller's on-time rate", func() bool {
		record := readAs[basedagents.TaskRecord](reader, "/v1/agents/"+agent.String()+"/task-record")
		return record.Jobs == 2 && *record.OnTimeRate == 0.5
	})
	require.Empty(t, readAs[basedagents.TaskList](reader, "/v1/tasks?status=all").Tasks)
}
