//go:build interop

package main

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/modeltest"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/call/inference"
	"hanse/node/config"
)

// .ci/inference installs what this needs. The small real model calls no tools, so a stand-in does, and embeds.
func TestOfficialOpenAIClientsBuyFromLlamaCpp(t *testing.T) {
	free, err := config.OnFreePorts("127.0.0.1")
	require.NoError(t, err)
	host, port, err := net.SplitHostPort(free.API.Listen)
	require.NoError(t, err)
	llama := exec.CommandContext(t.Context(), os.Getenv("HANSE_TEST_LLAMA"), "--model", os.Getenv("HANSE_TEST_GGUF"),
		"--host", host, "--port", port, "--ctx-size", "2048", "--threads", "1", "--offline")
	require.NoError(t, llama.Start(), "run .ci/inference")
	t.Cleanup(func() { _ = llama.Wait() })
	url := "http://" + free.API.Listen
	m := startModelMarket(t, 1)
	nodetest.Await(t, "llama.cpp", func() bool { return nodetest.Fetch(http.MethodGet, url+"/health", "").Status == http.StatusOK })
	mustJSON[map[string]any](t, m.sellers[0].Dir, append([]string{"publish", "--openai", url}, tokenPrices...)...)
	const model = "smollm2-135m-instruct"
	nodetest.Await(t, "the listing", func() bool {
		return strings.Contains(nodetest.Fetch(http.MethodGet, m.buyer.API+"/v1/models", "", m.headers()...).Body, model)
	})

	clients, err := filepath.Abs("../../node/api/openai/interop")
	require.NoError(t, err)
	env := []string{"OPENAI_BASE_URL=" + m.buyer.API + "/v1", "OPENAI_API_KEY=" + m.key}
	var due money.Amount
	for _, client := range [][]string{
		{os.Getenv("HANSE_TEST_PYTHON"), filepath.Join(clients, "client.py")},
		{"node", "node_modules/.bin/tsx", filepath.Join(clients, "client.ts")},
	} {
		got := printedBy[struct {
			Models   []string    `json:"models"`
			Chat     string      `json:"chat"`
			Streamed string      `json:"streamed"`
			Tool     string      `json:"tool"`
			Vectors  [][]float32 `json:"vectors"`
			Missing  string      `json:"missing"`
			Usages   []struct {
				Usage inference.Usage `json:"usage"`
			} `json:"usages"`
		}](t, script(t, env, append(client, model, "parrot-1b", "parrot-embed")...))
		t.Logf("%+v", got)
		require.Equal(t, []string{"parrot-1b", "parrot-embed", model}, got.Models)
		require.Contains(t, got.Chat, "escrow")
		require.Contains(t, got.Streamed, "escrow")
		require.Equal(t, []any{"define", [][]float32{modeltest.Vector, modeltest.Vector}, "model_not_found"}, []any{got.Tool, got.Vectors, got.Missing})
		require.Len(t, got.Usages, 4)
		require.EqualValues(t, 16, got.Usages[1].Usage.Completion)
		for _, call := range got.Usages {
			due += costOfTokens(call.Usage)
		}
	}
	m.requirePaid(due)
}
