package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
	"hanse/node/api/native"
	"hanse/node/trust"
)

func TestRatingPinningAndAskingWhy(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true})
	anchor, reader := string(net.Nodes[0].Folder), string(net.Nodes[1].Folder)
	service := nodetest.Serve(t, nodetest.Echo)
	for _, name := range []string{"rated", "pinned", "plain"} {
		net.Nodes[0].Publish(nodetest.Offer{Name: name}, service)
	}
	says := func(dir string, args ...string) string {
		t.Helper()
		got := hanseIn(t, dir, args...)
		require.Zero(t, got.status, got.stderr)
		t.Log(got.stdout)
		return got.stdout
	}
	require.Contains(t, says(reader, "trust", "why", "plain"), "Nobody you trust has dealt with it")
	require.Contains(t, says(anchor, "rate", "rated", "PASS", "--coherence", "0.9", "--confirm", "data.echo"), "is now 0.166")
	nodetest.Await(t, "the verdict", func() bool { return mustJSON[trust.Why](t, reader, "trust", "why", "rated").Rated })
	require.Regexp(t, `(?s)Strongest path.*operator-.* → "rated".*rated pass.*100.0% of the weight; pre-trusted`, says(reader, "trust", "why", "rated"))

	says(reader, "trust", "add", "pinned")
	require.Regexp(t, `pin +ag_\w+ +pinned`, says(reader, "trust", "list"))
	require.Regexp(t, `(?s)pinned .* 0\.280 .*rated .* 0\.166 .*plain .* unrated`, says(reader, "find", nodetest.Capability))
	require.Len(t, mustJSON[native.Page](t, reader, "find", nodetest.Capability, "--min-score", "0.2").Agents, 1)
	require.Contains(t, says(reader, "show", "rated"), "1 independent source, up 100%")
	require.Contains(t, says(reader, "trust", "remove", "pinned"), "now unrated")
	says(reader, "trust", "remove", identity.AgentOf(net.Nodes[0].Keys.Agent).String())
	require.Contains(t, says(reader, "trust", "why", "rated"), "ignored: nobody you trust vouches for it")

	for want, args := range map[string][]string{
		"give a verdict":     {"rate", "plain"},
		"pass, fail or":      {"rate", "plain", "5"},
		"itself":             {"rate", identity.AgentOf(net.Nodes[1].Keys.Agent).String(), "pass"},
		"knows no agent":     {"rate", ledgertest.Agent("mistyped").String(), "pass"},
		"is not an agent id": {"trust", "add", "ag_0"},
		"is not pinned":      {"trust", "remove", "plain"},
		"from 0 to 1":        {"find", "x", "--min-score", "80"},
	} {
		got := hanseIn(t, reader, args...)
		require.NotZero(t, got.status, args)
		require.Contains(t, got.stderr, want)
	}
}
