package main

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/node/config"
	"hanse/node/role/bootstrap"
	"hanse/node/role/verifier"
)

func TestVerifierAndBootstrapShowTheirWork(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true, Configure: func(i int, c *config.Config) {
		if i == 0 {
			c.Roles = append(c.Roles, config.VerifierRole)
			c.Verifier.Interval.Duration = 50 * time.Millisecond
		}
	}})
	founder, member := string(net.Nodes[0].Folder), string(net.Nodes[1].Folder)
	net.Nodes[1].Publish(nodetest.Offer{Name: "wrong", Output: `{"type": "array"}`, Probe: "true"}, nodetest.Serve(t, nodetest.Echo))
	nodetest.Await(t, "a probe", func() bool { return mustJSON[verifier.Status](t, founder, "verifier", "status").Failed == 1 })
	require.Regexp(t, `wrong +data.echo@1 +ran +fail +free +ag_\w+ +bad_output`, hanseIn(t, founder, "verifier", "status").stdout)

	status := mustJSON[bootstrap.Status](t, founder, "bootstrap", "status")
	require.Equal(t, 1, status.Peers.Connected)
	require.Positive(t, status.Peers.Admitted)
	require.Equal(t, 1, status.Listings.Held)
	require.Positive(t, status.History.ServedBytes)
	require.True(t, status.Relay.On)
	require.Regexp(t, `Listings +1 held`, hanseIn(t, founder, "bootstrap", "status").stdout)

	response, err := http.Get(net.Nodes[0].URL + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Contains(t, string(metrics), `hanse_verifier_visits_total{result="fail"} 1`)
	require.Contains(t, string(metrics), "hanse_bootstrap_listings 1")

	require.Contains(t, hanseIn(t, member, "verifier", "status").stderr, "--role verifier")
	require.Contains(t, hanseIn(t, member, "bootstrap", "status").stderr, "no bootstrap node")
}
