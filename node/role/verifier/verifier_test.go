package verifier_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/api/basedagents"
	"hanse/node/api/native"
	"hanse/node/config"
	"hanse/node/role/verifier"
	"hanse/node/trust"
	"hanse/reputation"
)

func startWithVerifier(t *testing.T, budget money.Amount) *nodetest.Net {
	return nodetest.Start(t, nodetest.Options{Nodes: 3, Configure: func(i int, c *config.Config) {
		if i == 0 {
			c.Roles = append(c.Roles, config.VerifierRole)
			c.Verifier.Interval.Duration, c.Verifier.Revisit.Duration, c.Verifier.Budget.Amount = 50*time.Millisecond, 500*time.Millisecond, budget
		}
	}})
}

// probed waits until a node knows of that many probes of an agent.
func probed(t *testing.T, n *nodetest.Node, agent identity.AgentID, count int) (why trust.Why) {
	nodetest.Await(t, "probes", func() bool {
		why = nodetest.Must[trust.Why](n, http.MethodGet, "/v1/node/trust/"+agent.String(), nil)
		return why.Verifications >= count
	})
	return why
}

func spent(n *nodetest.Node) money.Amount {
	budget := nodetest.Must[native.Budget](n, http.MethodGet, "/v1/node/budget", nil)
	return budget.Spent + budget.Reserved
}

func TestProbesAreFiledAndRateNobody(t *testing.T) {
	net := startWithVerifier(t, 0)
	verifier, seller, reader := net.Nodes[0], net.Nodes[1], net.Nodes[2]
	paidService := nodetest.Serve(t, nodetest.Echo)
	good := seller.Publish(nodetest.Offer{Probe: "true", Name: "good"}, nodetest.Serve(t, nodetest.Echo))
	paid := seller.Publish(nodetest.Offer{Probe: "true", Name: "paid", Price: "0.01"}, paidService)
	wrong := seller.Publish(nodetest.Offer{Probe: "true", Name: "wrong", Output: `{"type": "array"}`}, nodetest.Serve(t, nodetest.Echo))
	slow := seller.Publish(nodetest.Offer{Probe: "true", Name: "slow", Within: "1s"}, nodetest.Serve(t, func(_ http.ResponseWriter, r *http.Request) {
		nodetest.Echo(httptest.NewRecorder(), r)
		<-r.Context().Done()
	}))

	for agent, want := range map[identity.AgentID]struct {
		reputation.Components
		result string
	}{
		good: {reputation.Components{Uptime: 1, Confirmation: 1}, "pass"}, paid: {reputation.Components{Uptime: 1}, "pass"},
		wrong: {reputation.Components{Uptime: 1}, "fail"}, slow: {reputation.Components{}, "timeout"},
	} {
		why := probed(t, reader, agent, 2)
		require.Equal(t, want.Components, why.Breakdown, why.Names[agent])
		require.False(t, why.Rated)
		require.Zero(t, why.Trust)
		require.Equal(t, want.result, nodetest.Must[basedagents.Profile](reader, http.MethodGet, "/v1/agents/"+agent.String(), nil).Recent[0].Result)
	}
	require.True(t, probed(t, reader, slow, 5).Suspended)
	require.Equal(t, "slow", reader.Find(nodetest.Capability)[3])
	require.Zero(t, paidService.Runs.Load())
	require.Zero(t, spent(verifier))
}

func TestPaidProbesKeepToTheirBudgetOverARestart(t *testing.T) {
	const price = money.USD / 100
	net := startWithVerifier(t, 2*price+1)
	verifier, service := net.Nodes[0], nodetest.Serve(t, nodetest.Echo)
	var agents []identity.AgentID
	for _, name := range []string{"one", "two", "three"} {
		agents = append(agents, net.Nodes[1].Publish(nodetest.Offer{Probe: "true", Name: name, Price: "0.01"}, service))
	}
	for _, count := range []int{2, 5} {
		var confirmed float64
		for _, agent := range agents {
			why := probed(t, verifier, agent, count)
			require.False(t, why.Rated)
			confirmed += why.Breakdown.Confirmation
		}
		require.EqualValues(t, 2, confirmed)
		require.EqualValues(t, 2, service.Runs.Load())
		require.Equal(t, 2*price, spent(verifier))
		verifier.Restart()
	}
}

func TestOnlyWhatIsMarkedSafeIsRunAndTheStatusSaysSo(t *testing.T) {
	net := startWithVerifier(t, money.USD)
	prober, seller := net.Nodes[0], net.Nodes[1]
	const example = `{"text":"the seller's own"}`
	unsafe := nodetest.Serve(t, nodetest.Echo)
	safe := nodetest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		input, _ := io.ReadAll(r.Body)
		if string(input) != example {
			w.WriteHeader(http.StatusInternalServerError)
		}
		r.Body = io.NopCloser(strings.NewReader(example))
		nodetest.Echo(w, r)
	})
	for _, offer := range []nodetest.Offer{{Name: "unmarked"}, {Name: "paid", Price: "0.01"}, {Name: "forbidden", Probe: "false"}} {
		why := probed(t, prober, seller.Publish(offer, unsafe), 1)
		require.Equal(t, reputation.Components{Uptime: 1}, why.Breakdown, offer.Name)
	}
	slow := seller.Publish(nodetest.Offer{Name: "slow", Price: "0.02", Within: "2h", Probe: example}, safe)
	require.Equal(t, reputation.Components{Uptime: 1, Confirmation: 1}, probed(t, prober, slow, 1).Breakdown)
	require.Zero(t, unsafe.Runs.Load())

	status := nodetest.Must[verifier.Status](prober, http.MethodGet, "/v1/node/verifier", nil)
	require.Equal(t, 2*money.USD/100, status.Spent)
	require.Equal(t, 1, status.Confirmed)
	require.GreaterOrEqual(t, status.NotRun["its seller has not marked it safe to probe"], 3)
	checks := map[string]verifier.Check{}
	for _, visit := range status.Recent {
		checks[visit.Name] = visit.Check
	}
	require.Equal(t, verifier.Health, checks["paid"])
}
