package node_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/config"
	"hanse/node/publish"
)

func TestASaleThatLosesItsServicesKeyInARestartIsRefunded(t *testing.T) {
	t.Setenv("ECHO_KEY", "sesame")
	s := openShop(t, nodetest.Offer{}, nodetest.Echo, func(c *config.Config) { c.ShutdownWait.Duration = 100 * time.Millisecond })
	nodetest.Must[publish.Published](s.home, http.MethodPost, "/v1/node/services", publish.Request{
		Manifest: nodetest.Offer{Price: "0.40"}.Manifest(s.home.Keys.WalletAddress()),
		Spec:     link.Spec{To: s.service.URL, Headers: []link.Header{{Name: "X-Key", Env: "ECHO_KEY"}}},
	})
	offer, transfer, _ := s.payUnmined(t)
	t.Setenv("ECHO_KEY", "")
	s.home.Restart()
	s.Chain.Resume()

	answer, _ := s.answer(t, s.payer.Pay(s.home.ExecuteURL(s.agent), nodetest.Envelope, offer, transfer))
	require.Equal(t, "service_failed", answer.Error.Code)
	nodetest.Await(t, "the refund", func() bool { return s.payer.Holds(s.payer.Address) == 100*money.USD })
}

func TestAFileWhoseTypeIsNotUTF8IsDelivered(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true}).Nodes[0]
	n.Publish(nodetest.Offer{Output: pdfSchema}, nodetest.Serve(t, serveFile("application/pdf; name=\"caf\xe9.pdf\"", []byte("pdf"))))
	result, err := n.Call(call.Order{})
	require.NoError(t, err)
	require.Equal(t, "pdf", string(boughtFile(t, n, result)))
}
