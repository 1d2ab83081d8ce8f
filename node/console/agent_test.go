package console_test

import (
	"encoding/json/v2"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/node/call/link"
	"hanse/node/publish"
)

func TestAnAgentWithManyCapabilitiesStillHasItsForm(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true}).Nodes[0]
	schema := `{"type": "object", "properties": {"cargo": {"type": "string", "description": "` + strings.Repeat("Herring. ", 500) + `"}}}`
	var manifest object
	require.NoError(t, json.Unmarshal([]byte(nodetest.Offer{Input: schema}.Manifest(n.Keys.WalletAddress())), &manifest))
	var capabilities []object
	for i := range 40 {
		capability := maps.Clone(manifest["capabilities"].([]any)[0].(object))
		capability["id"] = fmt.Sprintf("data.port%d@1", i)
		capabilities = append(capabilities, capability)
	}
	manifest["capabilities"] = capabilities
	request := publish.Request{Manifest: text(t, manifest), Spec: link.Spec{To: nodetest.Serve(t, nodetest.Echo).URL}, Generated: true}
	agent := nodetest.Must[publish.Published](n, http.MethodPost, "/v1/node/services", request).Agent.String()

	require.NotContains(t, nodetest.Fetch(http.MethodGet, n.URL+"/v1/network/agents/"+agent, "").Body, `"input_schema":{"type"`, "the listing has outlines")
	require.Contains(t, signInAsOperator(t, n).page("/console/agents/"+agent+"?capability=data.port39@1"), `name="text:cargo"`)
}
