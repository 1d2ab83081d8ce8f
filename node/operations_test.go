package node_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/node/call"
	"hanse/node/config"
	"hanse/node/upkeep/doctor"
)

func freeAddress(t *testing.T) string {
	free, err := config.OnFreePorts("127.0.0.1")
	require.NoError(t, err)
	return free.API.Listen
}

func TestMetricsHealthAndReadiness(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo, func(c *config.Config) { c.API.MetricsListen = freeAddress(t) })
	_, err := s.gateway.Call(call.Order{})
	require.NoError(t, err)
	scraped := nodetest.Fetch(http.MethodGet, s.home.URL+"/metrics", "").Body
	for _, line := range []string{
		`hanse_calls_total{completed="true",paid="true",side="seller"} 1`, "hanse_peers 1", "hanse_ready 1", "hanse_services 1", "go_goroutines",
		`hanse_http_requests_total{code="402",from="peer",route="POST /v1/network/agents/{agent}/execute"} 1`,
	} {
		require.Contains(t, scraped, line)
	}
	require.Equal(t, http.StatusUnauthorized, nodetest.Fetch(http.MethodGet, s.home.URL+"/metrics", "", "X-Forwarded-For", "192.0.2.1").Status)
	open := "http://" + s.gateway.Settings.API.MetricsListen
	require.Contains(t, nodetest.Fetch(http.MethodGet, open+"/metrics", "", "X-Forwarded-For", "192.0.2.1").Body, `side="buyer"} 1`)
	require.Equal(t, http.StatusNotFound, nodetest.Fetch(http.MethodGet, open+"/v1/network/discover", "").Status)

	require.NoError(t, s.gateway.Stop())
	nodetest.Await(t, "unreadiness", func() bool {
		return strings.Contains(nodetest.Fetch(http.MethodGet, s.home.URL+"/readyz", "").Body, "no_peers")
	})
	require.Equal(t, http.StatusOK, nodetest.Fetch(http.MethodGet, s.home.URL+"/healthz", "").Status)
}

func TestGatewayServesHTTPSAndLimitsEachClientOfAProxy(t *testing.T) {
	source := httptest.NewTLSServer(nil)
	defer source.Close()
	key, err := x509.MarshalPKCS8PrivateKey(source.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	pair := filepath.Join(t.TempDir(), "pair.pem")
	require.NoError(t, os.WriteFile(pair, slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: source.Certificate().Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), 0o600))
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Configure: func(_ int, c *config.Config) {
		c.API.TLSListen, c.API.TLSCert, c.API.TLSKey = freeAddress(t), pair, pair
		c.API.Proxies, c.API.RequestsPerSecond = []string{"127.0.0.1"}, 1
	}}).Nodes[0]
	path := "/v1/network/agents/" + n.Publish(nodetest.Offer{Price: "0.01"}, nodetest.Serve(t, nodetest.Echo)).String() + "/execute"

	response, err := source.Client().Post("https://"+n.Settings.API.TLSListen+path, "application/json", strings.NewReader(nodetest.Envelope))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, http.StatusPaymentRequired, response.StatusCode)
	require.GreaterOrEqual(t, response.TLS.Version, uint16(tls.VersionTLS12))

	from := func(chain string) int {
		return nodetest.Fetch(http.MethodPost, n.URL+path, "{}", "X-Forwarded-For", chain).Status
	}
	nodetest.Await(t, "one client's limit", func() bool { return from(call.NewID()+", 192.0.2.1") == http.StatusTooManyRequests })
	require.Equal(t, http.StatusBadRequest, from("192.0.2.1, 192.0.2.2"))
}

func failures(n *nodetest.Node) (says []string) {
	for _, finding := range nodetest.Must[doctor.Report](n, http.MethodGet, "/v1/node/doctor", nil).Findings {
		if finding.Level == doctor.Fail {
			says = append(says, finding.Area+": "+finding.Says)
		}
	}
	return says
}

func TestDoctorSaysWhyANodeCannotBeReachedFoundOrPaid(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	require.Contains(t, nodetest.Must[doctor.Report](s.home, http.MethodGet, "/v1/node/doctor", nil).Findings,
		doctor.Finding{Area: "found", Level: doctor.OK, Says: "echo is found by 1 of the 1 peers asked."})
	require.Empty(t, failures(s.home))

	s.service.Down.Store(true)
	s.home.Options.Settings.Payments.RPC = "http://" + freeAddress(t)
	require.NoError(t, s.gateway.Stop())
	s.home.Restart()
	nodetest.Await(t, "a health check", func() bool { return s.home.Status().Services[0].Problem != "" })
	require.Regexp(t, `^reached: No peer is connected.*found: echo is not listed: .*502.*paid: The chain cannot be read`, strings.Join(failures(s.home), " "))
}
