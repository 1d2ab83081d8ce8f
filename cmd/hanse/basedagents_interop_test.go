//go:build interop

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/node/tokens"
)

// runRegistryClient runs a program in a folder of its own, where it can import the scripts of interop/registry.
func runRegistryClient(t *testing.T, environment []string, name string, args ...string) {
	scripts, err := filepath.Abs(filepath.Join(interopDir, "registry"))
	require.NoError(t, err)
	client := exec.CommandContext(t.Context(), name, args...)
	client.Env = append(append(os.Environ(), "PYTHONPATH="+scripts, "PYTHONDONTWRITEBYTECODE=1"), environment...)
	client.Dir, client.Stdout, client.Stderr = t.TempDir(), t.Output(), t.Output()
	require.NoError(t, client.Run())
}

func TestInteropBasedAgentsPythonPackageWorksAcrossThreeNodes(t *testing.T) {
	nodes := startDevnet(t, devnet.Options{Nodes: 3}).Nodes
	runRegistryClient(t, nil, "python3", "-m", "story", nodes[0].API, nodes[1].API, nodes[2].API)
}

func TestInteropSchemathesisFindsNoReplyOutsideTheDocument(t *testing.T) {
	nodes := startDevnet(t, devnet.Options{Nodes: 2}).Nodes
	publishOffer(t, nodes[1], nodetest.Offer{Price: "0.01"}, "--to", nodetest.Serve(t, nodetest.Echo).URL)
	token, err := os.ReadFile(filepath.Join(nodes[0].Dir, "keys", "api.token"))
	require.NoError(t, err)
	runRegistryClient(t,
		[]string{"SCHEMATHESIS_HOOKS=hooks", "NODE_URL=" + nodes[0].API, "OTHER_NODE_URL=" + nodes[1].API, "NODE_TOKEN=" + strings.TrimSpace(string(token)),
			"BUYING_TOKEN=" + mustJSON[tokens.Token](t, nodes[0].Dir, "token", "create", "fuzzer").Secret},
		"schemathesis", "run", nodes[0].API+"/openapi.json", "--url", nodes[0].API, "--max-redirects", "0",
		"--checks", "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,response_schema_conformance",
		"--phases", "coverage,fuzzing", "--max-examples", "12", "--seed", "1", "--suppress-health-check", "all", "--warnings", "off")
}
