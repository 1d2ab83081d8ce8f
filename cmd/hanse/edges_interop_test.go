//go:build interop

package main

import (
	"encoding/json/v2"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/config"
)

// script is a command in the interop folder.
func script(t *testing.T, env []string, command ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = interopDir, append(os.Environ(), env...), t.Output()
	return cmd
}

func printedBy[T any](t *testing.T, cmd *exec.Cmd) (value T) {
	t.Helper()
	printed, err := cmd.Output()
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(printed, &value))
	return value
}

// serveScript runs a server that listens on PORT, until the test ends.
func serveScript(t *testing.T, command ...string) (url string) {
	free, err := config.OnFreePorts("127.0.0.1")
	require.NoError(t, err)
	_, port, err := net.SplitHostPort(free.API.Listen)
	require.NoError(t, err)
	server := script(t, []string{"PORT=" + port}, command...)
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	url = "http://" + free.API.Listen
	nodetest.Await(t, "the server", func() bool { return nodetest.Fetch(http.MethodOptions, url, "").Status != 0 })
	return url
}

func earnedBy(t *testing.T, n *nodetest.Node) money.Amount {
	return *mustJSON[native.Wallet](t, dirOf(n), "wallet").Balance - devnet.Funds
}

// readmeSettings are the README's lines for an MCP client, for a program on the PATH and the node in dir.
func readmeSettings(t *testing.T, dir string) map[string]any {
	readme, err := os.ReadFile("../../README.md")
	require.NoError(t, err)
	var settings struct {
		Servers map[string]map[string]any `json:"mcpServers"`
	}
	require.NoError(t, json.Unmarshal(regexp.MustCompile("(?s)```json\n([^`]*mcpServers.*?)```").FindSubmatch(readme)[1], &settings))
	bin := t.TempDir()
	require.NoError(t, os.Symlink(program(t), filepath.Join(bin, "hanse")))
	settings.Servers["hanse"]["env"] = map[string]string{"PATH": bin, "HANSE_DIR": dir, actAsHanse: "1"}
	return settings.Servers["hanse"]
}

func TestInteropOfficialMCPClientsBuyFromAStockMCPServer(t *testing.T) {
	nodes := nodetest.Start(t, nodetest.Options{Nodes: 2}).Nodes
	buyer, seller := nodes[0], nodes[1]
	stock, err := filepath.Abs(filepath.Join(interopDir, "node_modules", ".bin", "mcp-server-everything"))
	require.NoError(t, err)
	draft := hanseIn(t, dirOf(seller), "publish", "--mcp", quoted(stock), "--allow-writes", "--dry-run")
	require.Zero(t, draft.status, draft.stderr)
	require.NotContains(t, draft.stderr, "Left out", "every tool's schema is taken as it is")
	t.Setenv("HARBOUR_SECRET", "kept")
	mustJSON[any](t, dirOf(seller), "publish", "--mcp", quoted(stock), "--name", "everything", "--env", "FLAG=passed",
		"--only", "get-sum,get-structured-content,get-env", "--price", "0", "--price", "get-sum=0.10")
	nodetest.Await(t, "the words", func() bool {
		return len(mustJSON[native.Page](t, dirOf(buyer), "find", "sum of two numbers").Agents) > 0
	})

	servers, err := json.Marshal([]any{
		readmeSettings(t, dirOf(buyer)),
		map[string]any{"url": buyer.URL + "/mcp", "headers": map[string]string{"Authorization": "Bearer " + newToken(t, buyer, "remote").Token}},
	})
	require.NoError(t, err)
	replies := printedBy[[]toolReply](t, script(t, nil, "node", "mcp-client.mjs", string(servers)))
	require.Len(t, replies, 4)
	for _, reply := range replies {
		require.Contains(t, reply.theirs("result"), "42")
		require.Equal(t, dime, reply.Receipt.Amount)
	}
	// The fourth call went by channel.
	mustJSON[any](t, dirOf(buyer), "channels", "close", "--all")
	nodetest.Await(t, "all four prices", func() bool { return earnedBy(t, seller) == 4*dime })

	require.Contains(t, hanseIn(t, dirOf(buyer), "call", "compute.everything.get-structured-content", "--input", `{"location": "Chicago"}`).stdout, `"temperature"`)
	environment := hanseIn(t, dirOf(buyer), "call", "compute.everything.get-env", "--input", "{}").stdout
	require.Contains(t, environment, "passed")
	require.NotContains(t, environment, "HARBOUR_SECRET")
}

func TestInteropOfficialA2AClientPaysAnOfficialA2AServer(t *testing.T) {
	url := serveScript(t, "node", "a2a-agent.mjs")
	nodes := nodetest.Start(t, nodetest.Options{Nodes: 2})
	gateway, home := nodes.Nodes[0], nodes.Nodes[1]
	agent := mustJSON[map[string]any](t, dirOf(home), "publish", "--a2a", url, "--price", "0.10")["agent_id"]
	payer := nodetest.NewPayer(t, nodes.Chain.Terms(), money.USD)

	key := []string{"X402_KEY=" + hexutil.Encode(crypto.FromECDSA(payer.Key))}
	tasks := printedBy[[]a2a.Task](t, script(t, key, "node", "a2a-client.mjs", fmt.Sprint(gateway.URL, "/a2a/", agent, "/"), "land ahoy"))
	require.Len(t, tasks, 2)
	for _, task := range tasks {
		require.Equal(t, a2a.TaskStateCompleted, task.Status.State)
		require.Equal(t, map[string]any{"text": "LAND AHOY"}, task.Artifacts[0].Parts[0].Data())
		signed, err := json.Marshal(task.Metadata["receipt"])
		require.NoError(t, err)
		receipt, err := call.VerifyReceipt(signed, nodes.Network.ID)
		require.NoError(t, err)
		require.Equal(t, payer.Address.Hex(), receipt.Payer)
	}
	require.Equal(t, 2*dime, earnedBy(t, home))
}

func TestInteropExamplesSellAndBuy(t *testing.T) {
	const folder = "../examples/slugify/"
	languages := map[string]func(name string) []string{
		"python":     func(name string) []string { return []string{"python3", "-B", folder + name + ".py"} },
		"typescript": func(name string) []string { return []string{"node", "--import", "tsx", folder + name + ".ts"} },
	}
	nodes := nodetest.Start(t, nodetest.Options{Nodes: 2}).Nodes
	buyer, seller := nodes[0], nodes[1]
	for selling, run := range languages {
		t.Run(selling, func(t *testing.T) {
			mustJSON[any](t, dirOf(seller), "publish", filepath.Join(interopDir, folder, "manifest.json"), "--to", serveScript(t, run("seller")...))
			env := []string{"HANSE_URL=" + buyer.URL, "HANSE_TOKEN=" + newToken(t, buyer, selling, "--per-day", "0.02").Token}
			for buying, run := range languages {
				for range 2 {
					printed, err := script(t, env, append(run("buyer"), "Lübeck to Bergen!", "order-"+buying)...).Output()
					require.NoError(t, err)
					require.Equal(t, "lubeck-to-bergen\n", string(printed))
				}
			}
			third := script(t, env, append(run("buyer"), "Visby", "order-3")...)
			third.Stderr = nil
			printed, err := third.CombinedOutput()
			require.Error(t, err)
			require.Contains(t, string(printed), "over_budget")
		})
	}
	// The fourth call went by channel.
	mustJSON[any](t, dirOf(buyer), "channels", "close", "--all")
	nodetest.Await(t, "all four payments", func() bool { return earnedBy(t, seller) == 4*money.USD/100 })
}
