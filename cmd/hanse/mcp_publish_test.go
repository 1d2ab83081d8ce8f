package main

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/node/call"
)

const keyHeader = "X-Key: sesame"

func behindKey(t *testing.T, handler http.Handler) (url string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Key") != "sesame" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// withTools serves an MCP server that needs a key.
func withTools(t *testing.T) (url string) {
	type sum struct {
		A int `json:"a"`
		B int `json:"b"`
	}
	type total struct {
		Total int `json:"total"`
	}
	server := sdk.NewServer(&sdk.Implementation{Name: "Abacus", Version: "2.1.0"}, nil)
	add := func(_ context.Context, _ *sdk.CallToolRequest, in sum) (*sdk.CallToolResult, total, error) {
		if in.A < 0 {
			return nil, total{}, os.ErrInvalid
		}
		return nil, total{in.A + in.B}, nil
	}
	sdk.AddTool(server, &sdk.Tool{Name: "addNumbers", Description: "Adds two numbers."}, add)
	sdk.AddTool(server, &sdk.Tool{Name: "wipe", Annotations: &sdk.ToolAnnotations{DestructiveHint: new(true)}}, add)
	sdk.AddTool(server, &sdk.Tool{Name: "note", Annotations: &sdk.ToolAnnotations{DestructiveHint: new(false)}}, add)
	sdk.AddTool(server, &sdk.Tool{Name: "write_file"}, add)
	return behindKey(t, sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil))
}

// withSkills serves an A2A agent that needs a key, and whose card names a host that only it can reach.
func withSkills(t *testing.T) (url string) {
	shout := func(_ context.Context, e *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
		return func(yield func(a2a.Event, error) bool) {
			text, end := e.Message.Parts[0].Text(), a2a.TaskStateCompleted
			if text == "?" {
				end = a2a.TaskStateInputRequired
			}
			_ = yield(a2a.NewSubmittedTask(e, e.Message), nil) &&
				yield(a2a.NewArtifactEvent(e, a2a.NewTextPart(strings.ToUpper(text))), nil) &&
				yield(a2a.NewStatusUpdateEvent(e, end, nil), nil)
		}
	}
	routes := http.NewServeMux()
	routes.Handle("/rpc", a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(a2asrv.AgentExecutorFunc(shout))))
	routes.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(&a2a.AgentCard{
		Name: "Crier", Version: "1.0.0", Skills: []a2a.AgentSkill{{ID: "shout", Description: "Shouts."}},
		SupportedInterfaces: []*a2a.AgentInterface{a2a.NewAgentInterface("http://inside.invalid/rpc", a2a.TransportProtocolJSONRPC)},
	}))
	return behindKey(t, routes)
}

func TestPublishingFromAServicesOwnDescription(t *testing.T) {
	tools, skills := withTools(t), withSkills(t)
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	buyer, seller := dirOf(net.Nodes[0]), dirOf(net.Nodes[1])

	t.Run("an MCP server at a URL", func(t *testing.T) {
		require.Equal(t, "service_down", failure(t, seller, "publish", "--mcp", tools).Code)
		require.Contains(t, failure(t, seller, "publish", "--mcp", tools, "--header", keyHeader, "--only", "add").Message, "addNumbers")
		draft := hanseIn(t, seller, "publish", "--mcp", tools, "--header", keyHeader, "--price", "addNumbers=0.10", "--dry-run")
		require.Contains(t, draft.stderr, "wipe: it is marked destructive")
		require.Contains(t, draft.stderr, "note: it is not marked read-only; --include note")
		require.Contains(t, draft.stderr, "write_file: its name says")
		require.NotContains(t, draft.stdout, "sesame")
		require.Empty(t, net.Nodes[0].Find("compute.abacus.add-numbers"))
		file := filepath.Join(t.TempDir(), "agent.json")
		require.NoError(t, os.WriteFile(file, []byte(draft.stdout), 0o600))
		mustJSON[any](t, seller, "publish", file, "--mcp", tools, "--header", keyHeader)

		require.Equal(t, "invalid_input", failure(t, buyer, "call", "abacus", "--input", `{"a": "one"}`).Code)
		result := mustJSON[call.Result](t, buyer, "call", "abacus", "--input", `{"a": 19, "b": 23}`)
		require.JSONEq(t, `{"total": 42}`, string(result.Result))
		require.Equal(t, dime, result.Signed().Amount)
		require.Contains(t, hanseIn(t, buyer, "call", "abacus", "--input", `{"a": -1, "b": 1}`, "--json").stdout, `"status": "rejected"`)

		again := hanseIn(t, seller, "publish", "--mcp", tools, "--include", "note", "--id", "note=content.note")
		require.Regexp(t, `(?s)0\.10 USDC: compute.abacus.add-numbers@1.*0\.01 USDC: content.note@1`, again.stderr, "the key and the price are kept")
		require.JSONEq(t, `{"total": 3}`, string(mustJSON[call.Result](t, buyer, "call", "content.note", "--input", `{"a": 1, "b": 2}`).Result))
	})

	t.Run("an MCP server that a command starts, again when it or the node ends", func(t *testing.T) {
		if runtime.GOOS == "windows" {
			t.Skip("the service is a POSIX command")
		}
		require.Contains(t, failure(t, seller, "publish", "--mcp", "echo no such server >&2").Message, "no such server")
		// The program is itself an MCP server, but only if the variable is passed on.
		pidFile := filepath.Join(t.TempDir(), "pid")
		command := fmt.Sprintf("echo $$ >%s; exec %s mcp --dir %s", quoted(pidFile), quoted(program(t)), quoted(buyer))
		mustJSON[any](t, seller, "publish", "--mcp", command, "--env", actAsHanse, "--only", "list_tasks", "--name", "lister")
		answering := func() *os.Process {
			nodetest.Await(t, "the tool", func() bool {
				return strings.Contains(hanseIn(t, buyer, "call", "compute.lister.list-tasks", "--input", "{}").stdout, "task_ids")
			})
			text, err := os.ReadFile(pidFile)
			require.NoError(t, err)
			pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
			require.NoError(t, err)
			server, err := os.FindProcess(pid)
			require.NoError(t, err)
			return server
		}
		require.NoError(t, answering().Kill())
		second := answering()
		net.Nodes[1].Restart()
		require.Error(t, second.Signal(syscall.Signal(0)), "a node that stops ends its servers")
		answering()
	})

	t.Run("an A2A agent", func(t *testing.T) {
		require.Equal(t, "service_down", failure(t, seller, "publish", "--a2a", skills).Code)
		mustJSON[any](t, seller, "publish", "--a2a", skills, "--header", keyHeader, "--price", "0.10")
		result := mustJSON[call.Result](t, buyer, "call", "compute.crier.shout", "--input", `{"text": "land"}`)
		require.JSONEq(t, `{"text": "LAND"}`, string(result.Result))
		require.Equal(t, dime, result.Signed().Amount)
		require.Contains(t, hanseIn(t, buyer, "call", "crier", "--input", `{"text": "?"}`, "--json").stdout, `"status": "rejected"`)
	})
}
