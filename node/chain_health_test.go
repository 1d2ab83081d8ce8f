package node_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devchain"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/call/link"
	"hanse/node/config"
	"hanse/node/publish"
	"hanse/node/upkeep/doctor"
)

// switchedRPC stands before a chain, and fails while down is set.
func switchedRPC(t *testing.T, chain *devchain.Chain, down *atomic.Bool) string {
	upstream, err := url.Parse(chain.Terms().RPC)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestDeadRPCShowsEverywhereAndUnlistsWhatCannotBePaid(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	seller := net.Nodes[1]
	var firstDown, secondDown atomic.Bool
	seller.Options.Settings.Payments.RPC = switchedRPC(t, net.Chain, &firstDown) + ", " + switchedRPC(t, net.Chain, &secondDown)
	seller.Restart()
	seller.AwaitPeers(1)
	service := nodetest.Serve(t, nodetest.Echo)
	address := seller.ExecuteURL(seller.Publish(nodetest.Offer{Name: "paid", Price: "0.40"}, service))
	seller.Publish(nodetest.Offer{Name: "free"}, service)
	payer := nodetest.NewPayer(t, net.Chain.Terms(), money.USD)
	offer := payer.Ask(address)
	listed := func() int { return len(net.Nodes[0].Find(nodetest.Capability)) }
	examine := func() doctor.Report {
		return nodetest.Must[doctor.Report](seller, http.MethodGet, "/v1/node/doctor", nil)
	}

	firstDown.Store(true)
	require.Equal(t, http.StatusOK, payer.Pay(address, nodetest.Envelope, offer, payer.Authorize(offer)).Status)
	require.Contains(t, examine().Findings, doctor.Finding{
		Area: "paid", Level: doctor.Warn, Says: "The first RPC has failed, and another is in use.", Advice: "Check the first URL of payments.rpc.",
	})

	secondDown.Store(true)
	require.Equal(t, "cannot_settle", refusalIn(t, payer.Pay(address, nodetest.Envelope, offer, payer.Authorize(offer))).Code)
	nodetest.Await(t, "the paid service to go", func() bool { return listed() == 1 })
	require.Equal(t, "chain_unreachable", refusalIn(t, nodetest.Fetch(http.MethodGet, seller.URL+"/readyz", "")).Code)
	require.Contains(t, nodetest.Fetch(http.MethodGet, seller.URL+"/metrics", "").Body, "hanse_chain_readable 0")
	require.Contains(t, seller.Status().Payments.Problem, "502")
	require.False(t, examine().Healthy)

	secondDown.Store(false)
	examine() // It checks the rail at once.
	nodetest.Await(t, "the paid service to return", func() bool { return listed() == 2 })
	require.Equal(t, http.StatusOK, nodetest.Fetch(http.MethodGet, seller.URL+"/readyz", "").Status)
}

func TestNothingIsSoldThatCoinbaseCouldNotSend(t *testing.T) {
	t.Parallel()
	facilitator := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"kinds": [{"x402Version": 2, "scheme": "exact", "network": "eip155:84532"}]}`)
	}))
	defer facilitator.Close()
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Configure: func(_ int, c *config.Config) {
		c.Payments.Facilitator, c.Payments.CDPKeyID = facilitator.URL, "id"
		c.Payments.CDPKeySecret = base64.StdEncoding.EncodeToString(make([]byte, ed25519.PrivateKeySize))
		c.Payments.MaxGasGwei = 0.000001 // With no gas to use, it offers no channels.
		c.Hosting.Fees = []config.FeeRule{{Percent: config.Percentage{Percent: 10_000_000}}}
	}}).Nodes[0]
	service := newOrigin(t)
	publishAt := func(price string) error {
		manifest := nodetest.Offer{Name: "at-" + strings.TrimPrefix(price, "0."), Price: price}.Manifest(n.Keys.WalletAddress())
		_, err := publishRaw(n, publish.Request{Manifest: manifest, Spec: link.Spec{To: nodetest.Serve(t, nodetest.Echo).URL}})
		return err
	}
	requireRefusal(t, "price_below_minimum", publishAt("0.0009"))
	require.NoError(t, publishAt("0.001"))

	g := newGuest(t, n)
	hosted := strings.Replace(nodetest.Offer{Name: "guest", Price: "0.001"}.Manifest(g.address), `"websocket"`, `"webhook", "url": "`+service.URL+`"`, 1)
	_, err := g.submit(g.application(hosted))
	requireRefusal(t, "price_below_minimum", err) // Its share would be 0.0009.

	n.Options.Settings.Payments.MaxGasGwei = 10
	n.Restart()
	require.NoError(t, publishAt("0.0009"), "a channel carries it")
}
