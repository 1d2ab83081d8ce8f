package node_test

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/config"
	"hanse/node/publish"
)

func publishRaw(n *nodetest.Node, request publish.Request) (publish.Published, error) {
	return nodetest.Ask[publish.Published](n, http.MethodPost, "/v1/node/services", request)
}

func dexlManifest(name, endpoint, more string) string {
	return fmt.Sprintf(`{"name": %q, "description": "Repeats its input.", "version": "1.0.0", "service_type": "tool",
		"capabilities": ["text.echo"], "endpoint": %q, "input_schema": {"type": "object"},
		"pricing": {"model": "per_call", "price_usd": 0, "max_price_usd": 0}%s}`, name, endpoint, more)
}

func TestListingFollowsItsServiceAndItsNode(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 3, Free: true})
	seller, buyer, service := net.Nodes[1], net.Nodes[2], nodetest.Serve(t, nodetest.Echo)
	listed := func() bool { return len(buyer.Find(nodetest.Capability)) == 1 }
	agent := seller.Publish(nodetest.Offer{}, service)
	require.True(t, listed())
	result, err := buyer.Call(call.Order{})
	require.NoError(t, err)
	require.JSONEq(t, nodetest.Input, string(result.Result))
	require.JSONEq(t, string(result.Receipt), nodetest.Fetch("GET", net.Nodes[0].URL+"/v1/network/receipts/"+result.RequestID, "").Body)

	service.Down.Store(true)
	nodetest.Await(t, "the withdrawal", func() bool { return !listed() })
	nodetest.Await(t, "the reason", func() bool { return strings.Contains(seller.Status().Services[0].Problem, "502") })
	service.Down.Store(false)
	nodetest.Await(t, "the return", listed)

	require.NoError(t, seller.Stop())
	require.False(t, listed())
	seller.Start()
	nodetest.Await(t, "the return after a restart", listed)
	require.Equal(t, []string{"echo"}, net.Join().Find(nodetest.Capability))

	nodetest.Must[native.Unpublished](seller, http.MethodDelete, "/v1/node/services/"+agent.String(), nil)
	require.False(t, listed())
	seller.Restart()
	require.Empty(t, seller.Status().Services)
	require.Equal(t, agent, seller.Publish(nodetest.Offer{Capability: "data.echo@2"}, service))
	require.False(t, listed())
	require.Equal(t, []string{"echo"}, buyer.Find("data.echo"))
}

func TestNodesRestartAndTradeWhileTheBootstrapNodeIsDown(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 3, Free: true})
	seller, buyer := net.Nodes[1], net.Nodes[2]
	seller.Publish(nodetest.Offer{}, nodetest.Serve(t, nodetest.Echo))
	require.Len(t, buyer.Find(nodetest.Capability), 1)
	for _, n := range net.Nodes {
		require.NoError(t, n.Stop())
	}
	seller.Start()
	buyer.Start()
	nodetest.Await(t, "a call", func() bool {
		result, err := buyer.Call(call.Order{})
		return err == nil && result.Status == call.Completed
	})
}

func TestDiscoveryRoutesAnswerForAnotherNodesAgents(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	for i := range 4 {
		s.home.Publish(nodetest.Offer{Name: fmt.Sprint("echo-", i), Price: fmt.Sprintf("0.1%d", i)}, s.service)
	}
	base := s.gateway.URL + "/v1/network"
	var page native.Page
	require.NoError(t, json.Unmarshal([]byte(nodetest.Fetch("GET", base+"/discover?capability=data.echo&max_price_usd=0.12&limit=2&offset=1", "").Body), &page))
	require.Equal(t, 3, page.Total)
	require.Equal(t, []string{"echo-1", "echo-2"}, []string{page.Agents[0].Name, page.Agents[1].Name})
	require.JSONEq(t, `{"agents":[],"total":0,"limit":20,"offset":0}`, nodetest.Fetch("GET", base+"/discover?capability=data.none", "").Body)
	for _, query := range []string{"", "capability=a b", "capability=a&limit=x", "capability=a&offset=-1", "capability=a&max_price_usd=1,5"} {
		require.Equal(t, http.StatusBadRequest, nodetest.Fetch("GET", base+"/discover?"+strings.ReplaceAll(query, " ", "+"), "").Status, query)
	}

	for _, name := range []string{s.agent.String(), "echo"} {
		var agent native.Agent
		require.NoError(t, json.Unmarshal([]byte(nodetest.Fetch("GET", base+"/agents/"+name, "").Body), &agent))
		require.JSONEq(t, nodetest.Offer{Price: "0.40"}.Manifest(s.home.Keys.WalletAddress()), string(agent.Manifest))
	}
	asked := time.Now()
	quote := nodetest.Fetch("POST", base+"/quote", `{"agent_id": "`+s.agent.String()+`"}`).Body
	var due struct {
		By time.Time `json:"deliverBy"`
	}
	require.NoError(t, json.Unmarshal([]byte(quote), &due))
	require.WithinRange(t, due.By, asked.Add(59*time.Second), time.Now().Add(time.Minute))
	require.JSONEq(t, fmt.Sprintf(`{"agent_id": %q, "capability": "data.echo@1", "is_ceiling": false, "deliverBy": %q, "price_usd": 0.4, "price_atomic": "400000",
		"breakdown": {"agent_price_usd": 0.4, "network_fee_usd": 0, "fee_rule": {"scope": "none", "percent": 0, "fixed_usd": 0}},
		"payment": {"protocol": "x402", "network": "eip155:84532", "pay_to": %q, "asset": %q}}`,
		s.agent, due.By.Format(time.RFC3339Nano), s.home.Keys.WalletAddress().Hex(), s.Chain.Terms().Token.Hex()), quote)
	for _, path := range []string{"/agents/nobody", "/agents/ag_1", "/agents/" + identity.AgentID{1}.String(), "/receipts/req_1"} {
		require.Equal(t, http.StatusNotFound, nodetest.Fetch("GET", base+path, "").Status, path)
	}

	rival := s.gateway.Publish(nodetest.Offer{}, s.service)
	ambiguous := nodetest.Fetch("POST", base+"/agents/echo/execute", nodetest.Envelope)
	require.Equal(t, http.StatusConflict, ambiguous.Status)
	require.Contains(t, ambiguous.Body, rival.String())
	require.Contains(t, ambiguous.Body, s.agent.String())
}

func TestDexLServiceGetsEnvelopesWithinItsLimits(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true})
	service := nodetest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		var envelope map[string]any
		_ = json.UnmarshalRead(r.Body, &envelope)
		reply := map[string]any{"protocol_version": "1", "request_id": envelope["request_id"], "status": "completed", "result": envelope}
		if input, _ := envelope["input"].(map[string]any); envelope["action"] == "execute" && input["text"] == nil {
			reply["status"], reply["error"] = "failed", map[string]string{"code": "missing_input", "message": "input.text is required"}
		}
		_ = json.MarshalWrite(w, reply)
	})
	published, err := publishRaw(net.Nodes[0], publish.Request{Manifest: dexlManifest("Echo Agent", service.URL, `, "limits": {"rate_limit_rpm": 2, "max_input_bytes": 20}`)})
	require.NoError(t, err)
	url := net.Nodes[1].URL + "/v1/network/agents/echo-agent/execute"

	require.Equal(t, http.StatusRequestEntityTooLarge, nodetest.Fetch("POST", url, `{"input":{"text":"far too long an input"}}`).Status)
	answered := nodetest.Fetch("POST", url, `{"trace_id":"t-1","input":{"text":"hello"}}`).Body
	for _, member := range []string{`"trace_id":"t-1"`, `"action":"execute"`, `"capability":"text.echo"`, `"agent_id":"` + published.Agent.String(), `"input":{"text":"hello"}`} {
		require.Contains(t, answered, member)
	}
	require.Contains(t, nodetest.Fetch("POST", url, `{"input":{}}`).Body, "input.text is required")
	require.Equal(t, http.StatusTooManyRequests, nodetest.Fetch("POST", url, nodetest.Envelope).Status)
}

func TestUnlistedAgentIsCalledByItsIDOnly(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true})
	published, err := publishRaw(net.Nodes[0], publish.Request{
		Manifest: dexlManifest("hidden", "https://echo.example", `, "visibility": "unlisted"`), Spec: link.Spec{To: nodetest.Serve(t, nodetest.Echo).URL},
	})
	require.NoError(t, err)
	for _, n := range net.Nodes {
		require.Empty(t, n.Find("text.echo"))
		require.Equal(t, http.StatusNotFound, nodetest.Fetch("GET", n.URL+"/v1/network/agents/hidden", "").Status)
		require.Equal(t, http.StatusOK, nodetest.Fetch("POST", n.ExecuteURL(published.Agent), nodetest.Envelope).Status)
	}
}

func TestPublishRefusesWhatCouldNotBeCalledOrPaid(t *testing.T) {
	gone := "http://" + freeAddress(t)
	net := nodetest.Start(t, nodetest.Options{Nodes: 3, Configure: func(i int, c *config.Config) {
		c.AllowLocalEndpoints = false
		c.Payments.Chain, c.Payments.RPC = []string{"", "none", ""}[i], []string{"", "", gone}[i]
	}})
	to := link.Spec{To: nodetest.Serve(t, nodetest.Echo).URL}
	paid := func(i int) string { return nodetest.Offer{Price: "0.40"}.Manifest(net.Nodes[i].Keys.WalletAddress()) }
	for _, c := range []struct {
		code    string
		node    int
		request publish.Request
	}{
		{"invalid_manifest", 0, publish.Request{Manifest: "{}", Spec: to}},
		{"invalid_manifest", 0, publish.Request{Manifest: dexlManifest("local", to.To, "")}},
		{"invalid_manifest", 0, publish.Request{Manifest: strings.Replace(paid(0), "data.echo", "audit.echo", 1), Spec: to}},
		{"bad_link", 0, publish.Request{Manifest: paid(0), Spec: link.Spec{Secret: "short"}}},
		{"bad_link", 0, publish.Request{Manifest: paid(0), Spec: link.Spec{To: "localhost:8080"}}},
		{"service_down", 0, publish.Request{Manifest: paid(0), Spec: link.Spec{To: gone}}},
		{"bad_address", 0, publish.Request{Manifest: paid(0), Spec: to, Payout: common.Address{}.Hex()}},
		{"no_chain", 1, publish.Request{Manifest: paid(1), Spec: to}},
		{"cannot_settle", 2, publish.Request{Manifest: paid(2), Spec: to}},
	} {
		_, err := publishRaw(net.Nodes[c.node], c.request)
		requireRefusal(t, c.code, err)
		require.Empty(t, net.Nodes[c.node].Status().Services)
	}

	cheap := nodetest.Offer{Price: "0.000001"}.Manifest(net.Nodes[0].Keys.WalletAddress())
	published, err := publishRaw(net.Nodes[0], publish.Request{Manifest: cheap, Spec: to})
	require.NoError(t, err)
	require.Contains(t, strings.Join(published.Warnings, "\n"), "gas")
}

func TestAnotherOperatorSignsForItselfAndItsPayout(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
	operator := s.payer
	request := publish.Request{
		Manifest: nodetest.Offer{Name: "guest", Price: "0.40"}.Manifest(operator.Address), Spec: link.Spec{To: s.service.URL}, Payout: operator.Address.Hex(),
	}
	_, err := publishRaw(s.home, request)
	requireRefusal(t, "operator_signature_needed", err)
	request.OperatorSignature, err = identity.SignText(operator.Key, fault.From(err).Details.(map[string]any)["sign"].(string))
	require.NoError(t, err)

	redirected := request
	redirected.Payout = ""
	_, err = publishRaw(s.home, redirected)
	requireRefusal(t, "operator_signature_needed", err)
	_, err = publishRaw(s.home, request)
	require.NoError(t, err)

	before := operator.Holds(operator.Address)
	result, err := s.gateway.Call(call.Order{Target: "guest"})
	require.NoError(t, err)
	require.Equal(t, before+price, operator.Holds(operator.Address))
	require.Equal(t, call.RefundOwed, s.receipt(t, result.RequestID).Refund.Status)
	require.Equal(t, []string{result.RequestID}, s.home.Status().Unrefunded)
}

func TestOperatorRoutesNeedTheTokenAndStrangersARate(t *testing.T) {
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true, Configure: func(_ int, c *config.Config) { c.API.RequestsPerSecond = 1 }}).Nodes[0]
	for _, route := range []string{
		"GET status", "POST services", "DELETE services/x", "POST calls", "GET calls", "GET calls/x", "GET budget", "PATCH budget", "GET wallet", "POST wallet/transfers",
	} {
		method, path, _ := strings.Cut(route, " ")
		require.Equal(t, http.StatusUnauthorized, nodetest.Fetch(method, n.URL+"/v1/node/"+path, "{}", "Authorization", "Bearer ").Status, route)
	}
	nodetest.Await(t, "the rate limit", func() bool {
		return nodetest.Fetch("GET", n.URL+"/v1/network/discover?capability=a", "").Status == http.StatusTooManyRequests
	})
	require.Empty(t, n.Find("a"), "the operator is not limited")
}
