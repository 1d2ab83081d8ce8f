package main

import (
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/publish"
)

// harbourRoutes is more than a listing holds.
const harbourRoutes = 100

// harbour is an API that needs a key, and serves its own description.
func harbour(t *testing.T) (url string) {
	var document strings.Builder
	document.WriteString(`
openapi: 3.1.0
info: {title: harbour}
security: [{key: []}]
components: {securitySchemes: {key: {type: apiKey, in: header, name: X-Key}}}
paths:
  /scans: {post: {requestBody: {content: {multipart/form-data: {schema: {properties: {page: {type: string, format: binary}}}}}}}}
  /log: {get: {responses: {200: {content: {text/event-stream: {}}}}}, delete: {}}
`)
	for i := range harbourRoutes {
		topic := map[bool]string{true: "Dredging schedule", false: "Depth"}[i >= harbourRoutes-2]
		fmt.Fprintf(&document, "  /berth%d: {get: {summary: %s, parameters: [{name: ship, in: query, required: true, schema: {type: string}}]}}\n", i, topic)
	}
	routes := http.NewServeMux()
	routes.HandleFunc("/openapi.json", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, document.String()) })
	routes.HandleFunc("POST /scans", func(w http.ResponseWriter, r *http.Request) {
		hash := sha256.New()
		if page, header, err := r.FormFile("page"); err == nil {
			_, _ = io.Copy(hash, page)
			fmt.Fprintf(w, "%s %s %x", header.Filename, r.FormValue("dpi"), hash.Sum(nil))
		}
	})
	routes.HandleFunc("GET /log", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", call.EventStream)
		fmt.Fprint(w, "data: one\n\ndata: two\n\n")
	})
	routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("ship") == "?" {
			http.Error(w, "no such ship for sesame", http.StatusUnprocessableEntity)
			return
		}
		fmt.Fprintf(w, "[%q]", r.RequestURI)
	})
	return behindKey(t, routes)
}

func TestALargeAPIIsSoldFromItsDescription(t *testing.T) {
	api, file := harbour(t), filepath.Join(t.TempDir(), "agent.json")
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	buyer, seller := dirOf(net.Nodes[0]), dirOf(net.Nodes[1])
	draft := hanseIn(t, seller, "init", file, "--openapi", api, "--header", keyHeader, "--price", "0.10", "--id", "GET /berth50=data.depth")
	require.Contains(t, draft.stderr, "Left out DELETE /log: it deletes or overwrites; --include 'DELETE /log'")
	require.Contains(t, draft.stdout, "--to "+api+" --header 'X-Key: env:X_KEY'")
	agent := mustJSON[publish.Published](t, seller, "publish", file, "--to", api, "--header", keyHeader).Agent.String()
	const last = "compute.harbour.berth99"

	t.Run("each capability is found, shown and called", func(t *testing.T) {
		require.Equal(t, []string{"harbour"}, net.Nodes[0].Find("data.depth"))
		require.Equal(t, "invalid_input", failure(t, buyer, "call", last, "--input", `{}`).Code)
		require.JSONEq(t, `["/berth99?ship=a"]`, string(mustJSON[call.Result](t, buyer, "call", last, "--input", `{"ship": "a"}`).Result))
		require.Contains(t, hanseIn(t, buyer, "show", "harbour", last).stdout, `"ship"`)
		require.Len(t, mustJSON[native.Agent](t, buyer, "show", "harbour").Capabilities, harbourRoutes+2)
		nodetest.Await(t, "both matches", func() bool {
			return strings.Count(hanseIn(t, buyer, "find", "dredging").stdout, "compute.harbour.berth9") == 2
		})
	})

	t.Run("a wrong request is rejected with its reason", func(t *testing.T) {
		rejected := hanseIn(t, buyer, "call", last, "--input", `{"ship": "?"}`)
		require.Contains(t, rejected.stderr, `untrusted words: "the service answered HTTP 422: no such ship for …"; refund`)
	})

	t.Run("a file goes in, and a short text comes out", func(t *testing.T) {
		content := strings.Repeat("page ", 1<<18)
		page := filepath.Join(t.TempDir(), "page.txt")
		require.NoError(t, os.WriteFile(page, []byte(content), 0o600))
		want := fmt.Sprintf("page.txt 300 %x", sha256.Sum256([]byte(content)))
		require.Equal(t, want, hanseIn(t, buyer, "call", "compute.harbour.scans", "--input", `{"dpi": 300}`, "--file", "page="+page).stdout)
		require.Contains(t, failure(t, buyer, "call", last, "--file", page).Message, "takes no file")

		assistant := overStdio(t, buyer, "--uploads", filepath.Dir(page))
		require.Contains(t, assistant.try(t, "upload_file", fmt.Sprintf(`{"path": %q}`, file)).text(), "only files in")
		var uploaded struct {
			File jsontext.Value `json:"file"`
		}
		require.NoError(t, json.Unmarshal([]byte(assistant.use(t, "upload_file", `{"path": "page.txt"}`).text()), &uploaded))
		reply := assistant.use(t, "call", fmt.Sprintf(`{"target": "compute.harbour.scans", "input": {"dpi": 300, "page": %s}}`, uploaded.File))
		require.Equal(t, `"`+want+`"`, reply.theirs("result"))
	})

	t.Run("A2A streams a paid call, under the extension's other URI", func(t *testing.T) {
		client := a2aClient(t, net.Nodes[0].URL+"/a2a/"+agent)
		ctx := a2aclient.AttachServiceParams(t.Context(), a2aclient.ServiceParams{a2a.SvcParamExtensions: {"https://github.com/google-a2a/a2a-x402/v0.1"}})
		stream := func(message *a2a.Message) (task *a2a.Task, chunks []string) {
			for event, err := range client.SendStreamingMessage(ctx, &a2a.SendMessageRequest{Message: message}) {
				require.NoError(t, err)
				switch event := event.(type) {
				case *a2a.TaskStatusUpdateEvent:
					task = &a2a.Task{ID: event.TaskID, ContextID: event.ContextID, Status: event.Status}
				case *a2a.TaskArtifactUpdateEvent:
					chunks = append(chunks, string(event.Artifact.ID)+":"+event.Artifact.Parts[0].Text())
				}
			}
			return task, chunks
		}
		message := saying("{}")
		message.Metadata = map[string]any{"skill": "compute.harbour.log"}
		asked, _ := stream(message)
		done, chunks := stream(paymentFor(t, net, nodetest.NewPayer(t, net.Chain.Terms(), dime), asked))
		require.Equal(t, a2a.TaskStateCompleted, done.Status.State)
		require.Equal(t, []string{"events:one", "events:two", "result:"}, chunks)

		older := nodetest.Fetch("POST", net.Nodes[0].URL+"/a2a/"+agent+"?skill=compute.harbour.log",
			`{"jsonrpc": "2.0", "id": 1, "method": "message/stream", "params": {"message": {"kind": "message", "role": "user", "messageId": "m", "parts": [{"kind": "text", "text": "{}"}]}}}`)
		require.Equal(t, http.StatusPaymentRequired, older.Status, older.Body)
	})

	t.Run("publishing again keeps the key, but not for a new host", func(t *testing.T) {
		mustJSON[any](t, seller, "publish", file, "--to", api)
		require.Equal(t, call.Completed, mustJSON[call.Result](t, buyer, "call", "data.depth", "--input", `{"ship": "a"}`).Status)
		var leaked atomic.Bool
		other := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			leaked.CompareAndSwap(false, r.Header.Get("X-Key") != "")
		}))
		defer other.Close()
		require.Contains(t, mustJSON[publish.Published](t, seller, "publish", file, "--to", other.URL).Warnings[0], "X-Key will not be sent")
		mustJSON[call.Result](t, buyer, "call", "data.depth", "--input", `{"ship": "a"}`)
		require.False(t, leaked.Load())
	})
}
