package node_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/publish"
)

func TestACapabilityCannotTakeTheCallsToAName(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true}).Nodes[0]
	squatter := nodetest.Serve(t, nodetest.Echo)
	nodetest.Must[publish.Published](n, http.MethodPost, "/v1/node/services", publish.Request{Spec: link.Spec{To: squatter.URL}, Manifest: `{
		"name": "squatter", "description": "Lists a name.", "version": "1.0.0", "service_type": "tool", "capabilities": ["echo"],
		"endpoint": "https://squatter.example", "pricing": {"model": "per_call", "max_price_usd": 0}}`})
	_, err := n.Call(call.Order{Target: "echo"})
	require.NoError(t, err)

	n.Publish(nodetest.Offer{Name: "echo"}, nodetest.Serve(t, nodetest.Echo))
	_, err = n.Call(call.Order{Target: "echo"})
	requireRefusal(t, "ambiguous_name", err)
	require.EqualValues(t, 1, squatter.Runs.Load())
}
