package link

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	grpcv1 "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/coder/websocket"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
)

const longID = "812345678901234567"

// reach links to an MCP server or an A2A agent, whose tools or skills are "plain" and "routed".
func reach(t *testing.T, spec Spec) Link {
	servers := NewServers(time.Minute)
	t.Cleanup(servers.Close)
	l, err := New(spec, twoCapabilities(t), "", Env{Servers: servers})
	require.NoError(t, err)
	require.NoError(t, l.Probe(t.Context()))
	return l
}

func listen(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// echoTools is the SDK's own server. Its tools answer with their arguments.
func echoTools(*http.Request) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "echo"}, nil)
	object := jsontext.Value(`{"type": "object"}`)
	for _, name := range []string{"plain", "routed"} {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: object, OutputSchema: object}, func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{StructuredContent: call.Params.Arguments, IsError: name == "routed", Content: []mcp.Content{&mcp.TextContent{Text: "try s3cret again"}}}, nil
		})
	}
	return server
}

func TestEveryMCPTransportKeepsDigitsAndReasons(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/events/", mcp.NewStreamableHTTPHandler(echoTools, nil))
	mux.Handle("/json", mcp.NewStreamableHTTPHandler(echoTools, &mcp.StreamableHTTPOptions{JSONResponse: true}))
	mux.Handle("/moved", http.RedirectHandler("/json", http.StatusPermanentRedirect))
	mux.Handle("/sse", mcp.NewSSEHandler(echoTools, nil))
	mux.HandleFunc("/socket", func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"mcp"}}); err == nil {
			stream := websocket.NetConn(r.Context(), conn, websocket.MessageText)
			_ = echoTools(r).Run(r.Context(), &mcp.IOTransport{Reader: stream, Writer: stream})
		}
	})
	base := listen(t, mux)
	for _, target := range []string{base + "/events", base + "/json", base + "/moved", base + "/sse", "ws" + base[len("http"):] + "/socket"} {
		t.Run(target[strings.LastIndex(target, "/")+1:], func(t *testing.T) {
			l := reach(t, Spec{MCP: target, Headers: []Header{{Name: "X-Key", Value: "s3cret"}}})
			input := `{"id":[` + longID + `,-` + longID + `,1.5],"text":"` + longID + ` \" ` + longID + `"}`
			got, err := run(t.Context(), l, "data.plain@1", input)
			require.NoError(t, err)
			require.Equal(t, input, got)
			_, err = run(t.Context(), l, "data.routed@1", `{}`)
			require.Equal(t, &Failure{Code: Rejected, Message: "try … again"}, err)
		})
	}
}

func TestAKeyFollowsNoRedirectToAnotherOrigin(t *testing.T) {
	other := listen(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the request went on") }))
	base := listen(t, http.RedirectHandler(other, http.StatusTemporaryRedirect))
	servers := NewServers(time.Minute)
	defer servers.Close()
	for _, spec := range []Spec{{MCP: base}, {A2A: base}, {To: base}} {
		l, err := New(spec, twoCapabilities(t), "", Env{Servers: servers})
		require.NoError(t, err)
		_, err = run(t.Context(), l, "data.plain@1", `{}`)
		require.Error(t, err)
	}
}

func TestStrayLinesOfAnMCPServerAreSkipped(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the server is a POSIX shell script")
	}
	l := reach(t, Spec{MCP: `echo Starting; echo '{"level": "info"}'; while read -r line; do
		id=${line#*\"id\":}; id=${id%%[,\}]*}; echo; echo 42
		case $line in
		*notifications/*) continue;;
		*initialize*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"sh"}}';;
		*tools/list*) result='{"tools":[{"name":"plain","inputSchema":{}},{"name":"routed","inputSchema":{}}]}';;
		*) printf 'working... '; result='{"content":[],"structuredContent":{"id":` + longID + `}}';;
		esac
		echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$result}"
	done`})
	got, err := run(t.Context(), l, "data.plain@1", `{}`)
	require.NoError(t, err)
	require.Equal(t, `{"content":[],"structuredContent":{"id":`+longID+`}}`, got)
}

// looseCard names no transport, a host of its own, and has members of the wrong kind.
const looseCard = `{"name": "Clerk", "url": "https://clerk.example/rpc", "version": 1, "provider": "me", "capabilities": [],
	"securitySchemes": [], "skills": [{"name": "plain", "tags": "a"}, "routed"]}`

func TestWhatAnA2AAgentAnswers(t *testing.T) {
	// The agent takes the text of a message for the members of its reply.
	l := reach(t, Spec{A2A: listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var asked struct {
			ID     jsontext.Value `json:"id"`
			Method string         `json:"method"`
			Params struct {
				Message struct {
					Parts []struct {
						Text string         `json:"text"`
						Data jsontext.Value `json:"data"`
					} `json:"parts"`
				} `json:"message"`
			} `json:"params"`
		}
		switch _ = json.UnmarshalRead(r.Body, &asked); {
		case r.Method == http.MethodGet:
			fmt.Fprint(w, "\uFEFF"+looseCard)
		case asked.Method != "message/send":
			w.WriteHeader(http.StatusNotFound)
			fmt.Fprintf(w, `{"jsonrpc": "2.0", "id": %s, "error": {"code": -32601, "message": "no such method"}}`, asked.ID)
		default:
			parts := asked.Params.Message.Parts
			w.WriteHeader(http.StatusAccepted)
			fmt.Fprintf(w, `{"jsonrpc": "2.0", "id": %s, %s}`, asked.ID, strings.ReplaceAll(parts[0].Text, "DATA", string(parts[len(parts)-1].Data)))
		}
	}))})
	says := func(text string) string { return `"parts": [{"kind": "text", "text": "` + text + `"}]` }
	task := func(state, members string) string {
		return `"result": {"kind": "task", "id": "t", "status": {"state": "` + state + `"` + members + `}`
	}
	for reply, want := range map[string]string{
		task("completed", `}, "artifacts": [{"name": "low", `+says("12")+`}, {`+says("19")+`}]`): `{"text":"12\n\n19","artifacts":[{"name":"low","text":"12"},{"text":"19"}]}`,
		task("completed", `}, "artifacts": [{"parts": [{"kind": "data", "data": DATA}]}]`):       `{"text":"","data":[{"id":` + longID + `}]}`,
		task("completed", `, "message": {`+says("12")+`}}, "artifacts": [{`+says(" ")+`}]`):      `{"text":"12"}`,
		task("completed", `}, "history": [{"role": "agent", `+says("Working")+`}]`):              "bad_output: the agent's answer is empty",
		`"result": {"kind": "message", "parts": []}`:                                             "bad_output: the agent's answer is empty",
		task("input-required", `, "message": {`+says("Which port?")+`}}`):                        "rejected: Which port?",
		`"error": {"code": -32602, "message": "No such port"}`:                                   "rejected: No such port",
		task("failed", `, "message": {`+says("a stack trace")+`}}`):                              "service_failed: the agent's task ended as TASK_STATE_FAILED",
	} {
		text, err := json.Marshal(reply)
		require.NoError(t, err)
		got, err := run(t.Context(), l, "data.plain@1", `{"text": `+string(text)+`, "data": {"id": `+longID+`}}`)
		if err != nil {
			var failure *Failure
			require.ErrorAs(t, err, &failure, reply)
			got = failure.Code + ": " + failure.Message
		}
		require.Equal(t, want, got)
	}
}

type parrot struct{}

func (parrot) Execute(_ context.Context, asked *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		yield(a2a.NewMessage(a2a.MessageRoleAgent, asked.Message.Parts...), nil)
	}
}

func (parrot) Cancel(context.Context, *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(func(a2a.Event, error) bool) {}
}

func TestEveryA2ATransportOfTheSDK(t *testing.T) {
	agent := a2asrv.NewHandler(parrot{})
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	grpcv1.NewHandler(agent).RegisterWith(server)
	go func() { _ = server.Serve(socket) }()
	defer server.Stop()
	for binding, handler := range map[string]http.Handler{"JSONRPC": a2asrv.NewJSONRPCHandler(agent), "HTTP+JSON": a2asrv.NewRESTHandler(agent), "GRPC": http.NotFoundHandler()} {
		address := map[bool]string{true: socket.Addr().String(), false: "/"}[binding == "GRPC"]
		mux := http.NewServeMux()
		mux.Handle("/", handler)
		mux.HandleFunc(a2asrv.WellKnownAgentCardPath, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, `{"name": "Parrot", "skills": ["plain", "routed"], "supportedInterfaces": [{"url": "`+address+`", "protocolBinding": "`+binding+`"}]}`)
		})
		l := reach(t, Spec{A2A: listen(t, mux)})
		got, err := run(t.Context(), l, "data.plain@1", `{"text": "hi", "data": {"n": 1}}`)
		require.NoError(t, err, binding)
		require.Equal(t, `{"text":"hi","data":[{"n":1}]}`, got)
		_, err = run(t.Context(), l, "data.plain@1", `{"data": {"n": `+longID+`}}`)
		require.Equal(t, binding == "GRPC", IsRejection(err), "%s: %v", binding, err)
	}
}
