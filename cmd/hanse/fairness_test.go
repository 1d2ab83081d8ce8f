package main

import (
	"bytes"
	"io"
	"net/http"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/ledger/identity"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/trust"
	"hanse/reputation"
)

func TestAnHonestSellerSurvivesACrashAndANewOneIsTried(t *testing.T) {
	const inFlight = 4
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true})
	anchor, dir := net.Nodes[0], string(net.Nodes[0].Folder)
	var crashing sync.WaitGroup
	crashing.Add(inFlight)
	honest := net.Nodes[1].Publish(nodetest.Offer{Name: "honest"}, nodetest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		input, _ := io.ReadAll(r.Body)
		switch {
		case bytes.Contains(input, []byte("crash")):
			crashing.Done()
			crashing.Wait()
			panic(http.ErrAbortHandler)
		case bytes.Contains(input, []byte("bad")):
			w.WriteHeader(http.StatusUnprocessableEntity)
		default:
			r.Body = io.NopCloser(bytes.NewReader(input))
			nodetest.Echo(w, r)
		}
	}))
	buy := func(text string, want call.Status) identity.AgentID {
		result, err := anchor.Call(call.Order{Input: []byte(`{"text":` + strconv.Quote(text) + `}`)})
		assert.NoError(t, err)
		assert.Equal(t, want, result.Status)
		return result.Agent
	}
	why := func(dir string) trust.Why { return mustJSON[trust.Why](t, dir, "trust", "why", "honest") }

	for range 40 {
		buy("hello", call.Completed)
	}
	for range 3 {
		buy("bad", call.Rejected)
	}
	require.Equal(t, 0.17, why(dir).Value)
	var calls sync.WaitGroup
	for range inFlight {
		calls.Go(func() { buy("crash", call.Failed) })
	}
	calls.Wait()
	// A total is published again only when a count has doubled, so the other node may not hear of the last failure.
	for i, least := range []int{44, 43} {
		n := net.Nodes[i]
		nodetest.Await(t, "the crash", func() bool { return why(string(n.Folder)).Performance.Calls >= least })
		require.Greater(t, why(string(n.Folder)).Value, 0.17*2/3)
	}

	newcomer := net.Nodes[1].Publish(nodetest.Offer{Name: "newcomer"}, nodetest.Serve(t, nodetest.Echo))
	require.Regexp(t, `honest .* 90% of 44 +1 +\d+ms +100% +0\.13`, hanseIn(t, dir, "find", nodetest.Capability).stdout)
	require.Len(t, mustJSON[native.Page](t, dir, "find", nodetest.Capability, "--min-success", "90%", "--max-latency", "1m").Agents, 1)
	require.Empty(t, mustJSON[native.Page](t, dir, "find", nodetest.Capability, "--min-success", "0.95").Agents)
	require.Contains(t, hanseIn(t, dir, "call", "honest", "--input", nodetest.Input, "--min-success", "95%").stderr, "90% of 44")
	served := map[identity.AgentID]int{}
	for range 2 * reputation.TrialEvery {
		served[buy("hello", call.Completed)]++
	}
	require.Equal(t, map[identity.AgentID]int{honest: 38, newcomer: 2}, served)
}
