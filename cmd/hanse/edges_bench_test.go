package main

import (
	"context"
	"encoding/json/jsontext"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/call"
)

// takeTurns runs each way once in each round, and reports the medians.
func takeTurns(b *testing.B, ways map[string]func()) {
	times := map[string][]time.Duration{}
	for b.Loop() {
		for name, way := range ways {
			started := time.Now()
			way()
			times[name] = append(times[name], time.Since(started))
		}
	}
	for name, all := range times {
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2].Seconds()*1000, name+"-ms")
	}
}

// bareEcho is the official server with one tool, which replies at once in the shape that call does. It shows
// what MCP itself costs.
func bareEcho(b *testing.B) assistant {
	server := sdk.NewServer(&sdk.Implementation{Name: "echo"}, nil)
	tool := &sdk.Tool{Name: "call", InputSchema: map[string]any{"type": "object"}}
	server.AddTool(tool, func(_ context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		reply := `{"status":"completed","untrusted":` + string(r.Params.Arguments) + `}`
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: reply}}, StructuredContent: jsontext.Value(reply)}, nil
	})
	web := httptest.NewServer(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, &sdk.StreamableHTTPOptions{Stateless: true}))
	b.Cleanup(web.Close)
	return connectAssistant(b, &sdk.StreamableClientTransport{Endpoint: web.URL})
}

// BenchmarkEdges finds and calls the agents of one node through each interface of another.
func BenchmarkEdges(b *testing.B) {
	net := nodetest.Start(b, nodetest.Options{Nodes: 2})
	buyer, seller, service := net.Nodes[0], net.Nodes[1], nodetest.Serve(b, nodetest.Echo)
	mustJSON[any](b, dirOf(buyer), "budget", "set", "--per-day", "100")
	token, payer := newToken(b, buyer, "bench", "--per-day", "100"), nodetest.NewPayer(b, net.Chain.Terms(), 100*money.USD)
	web, stdio := overHTTP(b, token), overStdio(b, dirOf(buyer), "--as", "bench")
	bare := bareEcho(b)

	for _, price := range []string{"0", "0.01"} {
		agent := seller.Publish(nodetest.Offer{Price: price, Name: "echo" + strings.ReplaceAll(price, ".", "")}, service).String()
		client := a2aClient(b, buyer.URL+"/a2a/"+agent)
		for _, size := range []int{2_000, 20_000} {
			text := strings.Repeat("a", size)
			input := `{"text":"` + text + `"}`
			viaMCP := func(a assistant) func() {
				return func() {
					require.Equal(b, "completed", a.use(b, "call", `{"target":"`+agent+`","input":`+input+`}`).Status)
				}
			}
			b.Run(fmt.Sprintf("call/price=%s/bytes=%d", price, size), func(b *testing.B) {
				takeTurns(b, map[string]func(){
					"mcp-http": viaMCP(web), "mcp-stdio": viaMCP(stdio), "mcp-alone": viaMCP(bare),
					"api": func() {
						result, err := native.Do[call.Result](b.Context(), token, http.MethodPost, "/v1/node/calls", call.Order{Target: agent, Input: jsontext.Value(input)})
						require.NoError(b, err)
						require.Equal(b, call.Completed, result.Status)
					},
					"a2a": func() {
						task, err := sendA2A(b, client, saying(text))
						if err == nil && price != "0" {
							task, err = sendA2A(b, client, paymentFor(b, net, payer, task))
						}
						require.NoError(b, err)
						require.Equal(b, a2a.TaskStateCompleted, task.Status.State)
					},
				})
			})
		}
	}

	listed := 0
	for _, sellers := range []int{10, 100} {
		for ; listed < sellers; listed++ {
			seller.Publish(nodetest.Offer{Name: fmt.Sprint("harbour-", listed), Capability: "data.tides@1"}, service)
		}
		for _, query := range []string{"data.tides", "harbour tides"} {
			viaMCP := func(a assistant) func() {
				return func() { require.Len(b, a.use(b, "find", `{"query":"`+query+`"}`).Agents, 10) }
			}
			nodetest.Await(b, "the sellers", func() bool { return len(web.use(b, "find", `{"query":"`+query+`"}`).Agents) == 10 })
			b.Run(fmt.Sprintf("find/%s/sellers=%d", query, sellers), func(b *testing.B) {
				takeTurns(b, map[string]func(){
					"mcp-http": viaMCP(web), "mcp-stdio": viaMCP(stdio),
					"api": func() {
						page, err := native.Do[native.Page](b.Context(), token, http.MethodGet, "/v1/network/discover?limit=10&q="+strings.ReplaceAll(query, " ", "+"), nil)
						require.NoError(b, err)
						require.Len(b, page.Agents, 10)
					},
				})
			})
		}
	}
}
