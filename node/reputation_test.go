package node_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/gossip"
	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
	"hanse/node/api/basedagents"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/registry"
	"hanse/node/trust"
	"hanse/reputation"
)

func whyOf(n *nodetest.Node, agent identity.AgentID) trust.Why {
	return nodetest.Must[trust.Why](n, http.MethodGet, "/v1/node/trust/"+agent.String(), nil)
}

func giveVerdict(n *nodetest.Node, agent identity.AgentID, result reputation.Result) {
	nodetest.Must[trust.Why](n, http.MethodPost, "/v1/node/trust/"+agent.String()+"/verdicts", reputation.Report{Result: result})
}

func TestCallsRankSellersAtOnceAndThenForOthers(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 3})
	buyer, seller, newcomer := net.Nodes[0], net.Nodes[1], net.Nodes[2]
	broken := nodetest.Serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
	cheap := seller.Publish(nodetest.Offer{Name: "cheap", Price: "0.01"}, broken)
	good := seller.Publish(nodetest.Offer{Name: "good", Price: "0.03"}, nodetest.Serve(t, nodetest.Echo))
	seller.Publish(nodetest.Offer{Name: "untried", Price: "0.04"}, nodetest.Serve(t, nodetest.Echo))
	require.Equal(t, []string{"cheap", "good", "untried"}, buyer.Find(nodetest.Capability))
	_, err := buyer.Call(call.Order{MinScore: 0.01})
	require.True(t, fault.Is(err, "score_below_min"), err)

	for _, want := range []identity.AgentID{cheap, good} {
		result, err := buyer.Call(call.Order{})
		require.NoError(t, err)
		require.Equal(t, want, result.Agent)
		require.True(t, whyOf(buyer, want).Rated)
	}
	ranked := []string{"good", "untried", "cheap"}
	require.Equal(t, ranked, buyer.Find(nodetest.Capability))
	nodetest.Await(t, "the buyer's totals", func() bool { return whyOf(newcomer, good).Rated && whyOf(newcomer, cheap).Rated })
	require.Equal(t, ranked, newcomer.Find(nodetest.Capability))
	page := nodetest.Must[native.Page](newcomer, http.MethodGet, "/v1/network/discover?min_score=0.1&capability="+nodetest.Capability, nil)
	require.Len(t, page.Agents, 1)
	require.Equal(t, 0.17, *page.Agents[0].Score)

	buyer.Restart()
	require.Equal(t, 0.17, whyOf(buyer, good).Value)
}

func enrol(t *testing.T, n *nodetest.Node, name string) basedagents.Client {
	c := basedagents.Client{URL: n.URL, Key: ledgertest.Key(name)}
	profile := ledger.Profile{Name: name, Description: "d", Capabilities: []string{"code"}, Protocols: []string{"https"}, Skills: []ledger.Skill{{Name: "zod", Registry: "npm"}}}
	_, err := c.Register(t.Context(), registry.Draft{Profile: profile})
	require.NoError(t, err)
	return c
}

func signedReport(t *testing.T, key ed25519.PrivateKey, members map[string]any) map[string]any {
	text, err := json.Marshal(members)
	require.NoError(t, err)
	require.NoError(t, (*jsontext.Value)(&text).Canonicalize())
	body := maps.Clone(members)
	body["signature"] = base64.StdEncoding.EncodeToString(ed25519.Sign(key, text))
	return body
}

func TestAReportReachesEveryNodeAndItsTarget(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 3, Free: true})
	ctx, verifier, target := t.Context(), enrol(t, net.Nodes[1], "verifier"), enrol(t, net.Nodes[2], "target")
	var given basedagents.Assignment
	nodetest.Await(t, "an assignment", func() bool {
		given, _ = basedagents.Do[basedagents.Assignment](ctx, verifier, http.MethodGet, "/v1/verify/assignment", nil)
		return given.Target.Agent == target.ID()
	})
	report := signedReport(t, verifier.Key, map[string]any{
		"assignment_id": given.ID, "target_id": target.ID(), "result": "pass", "coherence_score": 0.85, "response_time_ms": 1200,
		"structured_report": map[string]any{"capabilities_confirmed": []string{"code"}, "tool_honesty": true, "unheard_of": 1},
	})
	submit := func(body map[string]any) (basedagents.ReportFiled, int) {
		filed, err := basedagents.Do[basedagents.ReportFiled](ctx, verifier, http.MethodPost, "/v1/verify/submit", body)
		if err != nil {
			return filed, fault.From(err).Status
		}
		return filed, http.StatusOK
	}
	for member, value := range map[string]any{"result": "fail", "signature": "?", "structured_report": "text", "coherence_score": 2, "target_id": verifier.ID()} {
		altered := maps.Clone(report)
		altered[member] = value
		_, status := submit(altered)
		require.Equal(t, http.StatusBadRequest, status, member)
	}
	_, status := submit(report)
	require.Equal(t, http.StatusForbidden, status)

	giveVerdict(net.Nodes[0], verifier.ID(), reputation.Pass)
	nodetest.Await(t, "the anchor's verdict", func() bool { return whyOf(net.Nodes[1], verifier.ID()).Rated })
	filed, status := submit(report)
	require.Equal(t, http.StatusOK, status)
	_, status = submit(report)
	require.Equal(t, http.StatusConflict, status)

	const score = 0.148
	for _, n := range net.Nodes {
		nodetest.Await(t, "the report", func() bool { return whyOf(n, target.ID()).Value == score })
		got := nodetest.Must[basedagents.Reputation](n, http.MethodGet, "/v1/agents/target/reputation", nil)
		require.Equal(t, reputation.Components{PassRate: 1, Coherence: 0.85, Uptime: 1, Confirmation: 1}, got.Breakdown)
		require.Equal(t, 1, got.Verifications)
		profile := nodetest.Must[basedagents.Profile](n, http.MethodGet, "/v1/agents/target", nil)
		require.Equal(t, score, profile.Score)
		require.Equal(t, verifier.ID(), profile.Recent[0].Verifier)
	}
	for range 5 {
		giveVerdict(net.Nodes[0], target.ID(), reputation.Timeout)
	}
	var events jsontext.Value
	nodetest.Await(t, "the suspension", func() bool {
		events, _ = basedagents.Do[jsontext.Value](ctx, target, http.MethodGet, "/v1/agents/"+target.ID().String()+"/events", nil)
		return bytes.Contains(events, []byte(`"new_status":"suspended"`))
	})
	require.Contains(t, string(events), filed.ID)
}

func TestShuffledEntriesGiveIdenticalScoresOnThreeNodes(t *testing.T) {
	const homes, agents, reports = 4, 60, 500
	net, random := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true}), rand.New(rand.NewPCG(7, 0))
	rules := ledger.Rules{Network: net.Network.ID, WorkBits: net.Network.WorkBits}
	onNetwork := func(c *ledger.Config) { c.Rules = rules }
	var chains []*ledgertest.Node
	for i := range homes {
		chains = append(chains, ledgertest.New(t, fmt.Sprint("home ", i), onNetwork))
	}
	name := func(i int) string { return fmt.Sprint("agent ", i) }
	for i := range agents {
		chains[i%homes].Join(name(i), "work")
	}
	for i := range reports / 10 {
		var entries []ledger.Entry
		for range 10 {
			author := random.IntN(agents/homes)*homes + i%homes
			report := reputation.Report{
				Assignment: "a", Target: ledgertest.Agent(name((author + 1 + random.IntN(agents-1)) % agents)),
				Result: []reputation.Result{reputation.Fail, reputation.Pass}[min(random.IntN(12), 1)], Coherence: new(random.Float64()),
			}
			entry, err := report.Entry(ledgertest.Key(name(author)))
			require.NoError(t, err)
			entry.Time = time.Now().AddDate(0, 0, -random.IntN(20))
			entries = append(entries, entry)
		}
		chains[i%homes].Write(entries...)
	}

	// With the founder down the nodes cannot meet, so each has only its own order of arrival.
	var results [3][]reputation.Score
	var nodes []*nodetest.Node
	for range results {
		n := net.Join()
		require.NoError(t, n.Stop())
		nodes = append(nodes, n)
	}
	require.NoError(t, net.Nodes[0].Stop())
	for i, n := range nodes {
		n.Start()
		for _, pinned := range random.Perm(2) {
			nodetest.Must[trust.Why](n, http.MethodPut, "/v1/node/trust/"+ledgertest.Agent(name(pinned)).String(), nil)
		}
		feed := ledgertest.New(t, fmt.Sprint("feed ", i), onNetwork)
		h := bareHost(t, feed.Config.Key)
		service, err := gossip.Start(h, feed.Among, nil, n.Log)
		require.NoError(t, err)
		for _, c := range random.Perm(homes) {
			feed.Learn(chains[c])
			// Meeting again makes the node compare heads at once.
			require.NoError(t, h.Network().ClosePeer(identity.NodeOf(n.Keys.Node).Peer()))
			dialNode(t, h, n)
			nodetest.Await(t, "a chain", func() bool {
				return n.Status().Heads[chains[c].Self().String()] == chains[c].Chain(chains[c].Self()).Blocks()
			})
			whyOf(n, ledgertest.Agent(name(0)))
		}
		for a := range agents {
			results[i] = append(results[i], whyOf(n, ledgertest.Agent(name(a))).Score)
		}
		service.Close()
		require.NoError(t, n.Stop())
	}
	require.Equal(t, results[0], results[1])
	require.Equal(t, results[0], results[2])
	require.Greater(t, len(slices.DeleteFunc(results[0], func(s reputation.Score) bool { return s.Value == 0 })), agents*3/4)
}
