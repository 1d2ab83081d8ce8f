package main

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
	"os/exec"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/node/api/native"
)

// assistant is the official Go client of MCP.
type assistant struct {
	*sdk.ClientSession
	progress chan string
}

func connectAssistant(t testing.TB, transport sdk.Transport) assistant {
	t.Helper()
	progress := make(chan string, 100)
	client := sdk.NewClient(&sdk.Implementation{Name: "test"}, &sdk.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, r *sdk.ProgressNotificationClientRequest) { progress <- r.Params.Message },
	})
	session, err := client.Connect(t.Context(), transport, nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return assistant{session, progress}
}

func overStdio(t testing.TB, dir string, args ...string) assistant {
	return connectAssistant(t, &sdk.CommandTransport{Command: exec.Command(program(t), append([]string{"mcp", "--dir", dir}, args...)...)})
}

func overHTTP(t testing.TB, token native.Client) assistant {
	return connectAssistant(t, &sdk.StreamableClientTransport{Endpoint: token.URL + "/mcp", HTTPClient: &http.Client{Transport: bearer(token.Token)}})
}

type bearer string

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(b))
	return http.DefaultTransport.RoundTrip(r)
}

// toolReply has the members of every tool's reply.
type toolReply struct {
	ID        string       `json:"id"`
	Status    string       `json:"status"`
	Agent     string       `json:"agent_id"`
	Task      string       `json:"task_id"`
	Escrow    string       `json:"escrow"`
	Refund    string       `json:"refund"`
	Path      string       `json:"path"`
	Score     *float64     `json:"score"`
	Price     money.Amount `json:"price_atomic"`
	Remaining money.Amount `json:"remaining_atomic"`
	NextEvent int          `json:"next_event"`
	Next      int64        `json:"next_offset"`
	Receipt   struct {
		RequestID string       `json:"request_id"`
		Amount    money.Amount `json:"amount_atomic"`
	} `json:"receipt"`
	Agents    []toolReply               `json:"agents"`
	Calls     []toolReply               `json:"calls"`
	Tasks     []string                  `json:"task_ids"`
	Error     fault.Error               `json:"error"`
	Untrusted map[string]jsontext.Value `json:"untrusted"`

	content []sdk.Content
}

func (r toolReply) theirs(name string) string { return string(r.Untrusted[name]) }

func (r toolReply) text() string { return r.content[0].(*sdk.TextContent).Text }

func (a assistant) try(t testing.TB, tool, arguments string) (reply toolReply) {
	t.Helper()
	result, err := a.CallTool(t.Context(), &sdk.CallToolParams{Name: tool, Arguments: jsontext.Value(arguments)})
	require.NoError(t, err)
	reply.content = result.Content
	require.NoError(t, json.Unmarshal([]byte(reply.text()), &reply))
	require.Equal(t, reply.Error.Code != "", result.IsError)
	return reply
}

func (a assistant) use(t testing.TB, tool, arguments string) toolReply {
	t.Helper()
	reply := a.try(t, tool, arguments)
	require.Empty(t, reply.Error.Code, reply.text())
	return reply
}

// sell lists a service under the capability data.NAME, for ten cents.
func sell(t *testing.T, n *nodetest.Node, name string, handle http.HandlerFunc) *nodetest.Service {
	service := nodetest.Serve(t, handle)
	n.Publish(nodetest.Offer{Name: name, Capability: "data." + name + "@1", Price: "0.10", Input: `{}`, Output: `{}`}, service)
	return service
}
