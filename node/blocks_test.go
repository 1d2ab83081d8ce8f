package node_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/api/basedagents"
	"hanse/node/api/native"
	"hanse/node/blocklist"
	"hanse/node/call"
)

func block(n *nodetest.Node, party any) {
	nodetest.Must[blocklist.Entry](n, http.MethodPut, fmt.Sprint("/v1/node/blocks/", party), nil)
}

func unblock(n *nodetest.Node, party any) {
	nodetest.Must[blocklist.Entry](n, http.MethodDelete, fmt.Sprint("/v1/node/blocks/", party), nil)
}

func TestBlockedSellerIsNeitherFoundNorPaid(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 3})
	admin, seller, buyer := net.Nodes[0], net.Nodes[1], net.Nodes[2]
	service := nodetest.Serve(t, nodetest.Echo)
	agent := seller.Publish(nodetest.Offer{Name: "cheap", Price: "0.01"}, service)
	admin.Publish(nodetest.Offer{Name: "dear", Price: "0.02"}, nodetest.Serve(t, nodetest.Echo))
	found := func() [3]int {
		return [3]int{
			len(buyer.Find(nodetest.Capability)),
			len(nodetest.Must[native.Page](buyer, http.MethodGet, "/v1/network/discover?q=repeats+input", nil).Agents),
			nodetest.Must[basedagents.Found](buyer, http.MethodGet, "/v1/agents/search?q=repeats", nil).Total,
		}
	}
	nodetest.Await(t, "both sellers", func() bool { return found() == [3]int{2, 2, 2} })
	funds := balanceOf(seller)
	requireShunned := func() {
		t.Helper()
		nodetest.Await(t, "the other seller alone", func() bool { return found() == [3]int{1, 1, 1} })
		require.Equal(t, []string{"dear"}, buyer.Find(nodetest.Capability))
		for _, target := range []string{agent.String(), "cheap"} {
			_, err := buyer.Call(call.Order{Target: target})
			requireRefusal(t, "blocked", err)
			_, _, err = callInEscrow(t, buyer, call.Order{Target: target})
			requireRefusal(t, "blocked", err)
		}
		require.Equal(t, http.StatusForbidden, nodetest.Fetch(http.MethodPost, buyer.ExecuteURL(agent), nodetest.Envelope).Status)
		result, err := buyer.Call(call.Order{})
		require.NoError(t, err)
		require.NotEqual(t, agent, result.Agent)
	}
	for _, party := range []any{agent, "cheap", peerOf(seller)[0], seller.Keys.WalletAddress()} {
		block(buyer, party)
		if party == agent {
			buyer.Restart()
			buyer.AwaitPeers(2)
		}
		requireShunned()
		unblock(buyer, party)
		require.Equal(t, [3]int{2, 2, 2}, found())
	}

	amend(admin, network.Change{Add: network.Lists{Blocked: []network.Party{network.Node(peerOf(seller)[0])}}})
	requireShunned()
	require.Equal(t, funds, balanceOf(seller))
	require.Zero(t, service.Runs.Load())
	unblock(buyer, peerOf(seller)[0])
	buyer.Restart()
	buyer.AwaitPeers(2)
	result, err := buyer.Call(call.Order{Target: agent.String()})
	require.NoError(t, err)
	require.Equal(t, call.Completed, result.Status)

	_, err = nodetest.Ask[blocklist.Entry](buyer, http.MethodPut, "/v1/node/blocks/"+buyer.Keys.WalletAddress().Hex(), nil)
	require.ErrorContains(t, err, "own wallet")
}

func TestBlockedBuyerIsRefusedBeforePaymentAndStillRefunded(t *testing.T) {
	t.Parallel()
	working, fail := make(chan struct{}), make(chan struct{})
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	seller, buyer := net.Nodes[0], net.Nodes[1]
	service := nodetest.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
		close(working)
		<-fail
		w.WriteHeader(http.StatusInternalServerError)
	})
	url := seller.ExecuteURL(seller.Publish(nodetest.Offer{Price: "0.10"}, service))
	payer := nodetest.NewPayer(t, net.Chain.Terms(), money.USD)
	offer := payer.Ask(url)
	transfer, answered := payer.Authorize(offer), make(chan nodetest.Response)
	go func() { answered <- payer.Pay(url, nodetest.Envelope, offer, transfer) }()
	<-working
	block(seller, payer.Address)
	close(fail)
	first := <-answered
	require.Equal(t, http.StatusOK, first.Status)
	nodetest.Await(t, "the refund", func() bool { return payer.Holds(payer.Address) == money.USD })
	require.Equal(t, first.Body, payer.Pay(url, nodetest.Envelope, offer, transfer).Body, "what was paid for is still answered")
	require.Equal(t, http.StatusForbidden, payer.Pay(url, nodetest.Envelope, offer, payer.Authorize(offer)).Status)

	funds := balanceOf(buyer)
	block(seller, peerOf(buyer)[0])
	_, err := buyer.Call(call.Order{})
	requireRefusal(t, "blocked", err)
	require.Zero(t, budgetOf(buyer).Reserved, "nothing was signed")
	unblock(seller, peerOf(buyer)[0])

	nodetest.Await(t, "the buyer's agent", func() bool {
		return nodetest.Fetch(http.MethodGet, seller.URL+"/v1/agents/"+operatorOf(buyer)[0].String(), "").Status == http.StatusOK
	})
	block(seller, operatorOf(buyer)[0])
	payer.Key = buyer.Keys.Wallet
	require.Equal(t, http.StatusForbidden, payer.Pay(url, nodetest.Envelope, offer, payer.Authorize(offer)).Status, "an agent is known by its proven wallet")
	require.Equal(t, funds, balanceOf(buyer))
	require.EqualValues(t, 1, service.Runs.Load())
}

func TestHouseHeedsThePostersBlocksWhileItsNodeIsUp(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 3})
	worker, poster := net.Nodes[1], net.Nodes[2]
	var ids [2]string
	for i := range ids {
		posted, err := postBounty(poster, money.USD/2)
		require.NoError(t, err)
		ids[i] = posted.TaskID
	}
	block(poster, operatorOf(worker)[0])
	requireRefusal(t, "blocked", actOn(worker, ids[0], "claim"))
	unblock(poster, operatorOf(worker)[0])
	require.NoError(t, actOn(worker, ids[0], "claim"))

	require.NoError(t, poster.Stop())
	require.NoError(t, actOn(worker, ids[1], "claim"))
}

func TestBlockStopsNewTasksAndMessagesButNoPayout(t *testing.T) {
	t.Parallel()
	const bounty = money.USD / 2
	net := nodetest.Start(t, nodetest.Options{Nodes: 3})
	house, worker, poster := net.Nodes[0], net.Nodes[1], net.Nodes[2]
	funds := balanceOf(poster)
	var ids [3]string
	for i := range ids {
		posted, err := postBounty(poster, bounty)
		require.NoError(t, err)
		ids[i] = posted.TaskID
	}
	open := func(n *nodetest.Node) int {
		return len(nodetest.Must[basedagents.TaskList](n, http.MethodGet, "/v1/tasks?status=open", nil).Tasks)
	}
	require.NoError(t, actOn(worker, ids[0], "claim"))
	nodetest.Await(t, "the board", func() bool { return open(worker) == 2 })

	block(worker, operatorOf(poster)[0])
	require.Zero(t, open(worker))
	requireRefusal(t, "blocked", actOn(worker, ids[1], "claim"))
	unblock(worker, operatorOf(poster)[0])
	block(house, worker.Keys.WalletAddress())
	requireRefusal(t, "blocked", actOn(worker, ids[1], "claim"))
	block(house, peerOf(poster)[0])
	_, err := postBounty(poster, bounty)
	requireRefusal(t, "blocked", err)

	block(poster, peerOf(worker)[0])
	block(poster, peerOf(house)[0])
	block(worker, peerOf(house)[0])
	require.NoError(t, actOn(worker, ids[0], "deliver"))
	require.NoError(t, actOn(poster, ids[0], "accept"))
	require.NoError(t, actOn(poster, ids[1], "cancel"))
	require.NoError(t, actOn(poster, ids[2], "cancel"))
	nodetest.Await(t, "the payout and the refunds", func() bool { return balanceOf(worker) == funds+bounty && balanceOf(poster) == funds-bounty })

	send := func(from *nodetest.Node, to identity.AgentID) error {
		_, err := basedagents.Do[basedagents.Sent](t.Context(), basedagents.Client{URL: from.URL, Key: from.Keys.Agent},
			http.MethodPost, "/v1/agents/"+to.String()+"/messages", map[string]string{"subject": "Hello", "body": "Hello"})
		return err
	}
	reader := trader{basedagents.Client{URL: poster.URL, Key: poster.Keys.Agent}, t}
	requireRefusal(t, "blocked", send(poster, operatorOf(worker)[0]))
	_ = send(worker, reader.ID()) // It is told of the refusal only if that comes quickly.
	nodetest.Await(t, "the refusal", func() bool {
		sent := readAs[basedagents.Messages](trader{basedagents.Client{URL: worker.URL, Key: worker.Keys.Agent}, t}, "/v1/agents/"+operatorOf(worker)[0].String()+"/messages/sent").Messages
		return len(sent) == 1 && sent[0].Status == "refused"
	})
	require.Zero(t, reader.events("message.received"))
	unblock(poster, peerOf(worker)[0])
	require.NoError(t, send(worker, reader.ID()))
	nodetest.Await(t, "the message", func() bool { return reader.events("message.received") == 1 })
}
