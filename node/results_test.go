package node_test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json/v2"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/config"
)

const pdfSchema = `{"contentMediaType": "application/pdf"}`

func noise(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

func serveFile(mediaType string, content []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", mediaType)
		_, _ = w.Write(content)
	}
}

func order(id string) native.Purchase {
	return native.Purchase{Order: call.Order{ID: id, Target: nodetest.Capability, Input: []byte(nodetest.Input)}}
}

func boughtFile(t *testing.T, n *nodetest.Node, result call.Result) []byte {
	t.Helper()
	var content bytes.Buffer
	require.NoError(t, n.Client.Copy(t.Context(), &content, http.MethodGet, result.FileURL, nil))
	return content.Bytes()
}

func TestStrangerDownloadsAPaidFileInRangesThroughAnotherNode(t *testing.T) {
	content := noise(3 << 20)
	s := openShop(t, nodetest.Offer{Output: pdfSchema}, serveFile("application/pdf", content))
	offer := s.payer.Ask(s.url)
	answer, receipt := s.answer(t, s.payer.Pay(s.url, nodetest.Envelope, offer, s.payer.Authorize(offer)))
	require.Equal(t, call.FileResult, receipt.ResultKind)
	require.JSONEq(t, fmt.Sprintf(`{"type": "application/pdf", "size": %d, "sha256": "%x"}`, len(content), sha256.Sum256(content)), string(answer.Result))

	s.home.Restart()
	for _, n := range s.Nodes {
		rest := nodetest.Fetch(http.MethodGet, n.URL+answer.FileURL, "", "Range", "bytes=1000-")
		require.Equal(t, http.StatusPartialContent, rest.Status)
		require.True(t, rest.Body == string(content[1000:]))
		require.Equal(t, "application/octet-stream", rest.Header.Get("Content-Type"))
		require.Equal(t, http.StatusNotFound, nodetest.Fetch(http.MethodGet, n.URL+call.FilesPath+answer.RequestID+"/guess", "").Status)
	}
}

func TestWhatCountsAsAFile(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true})
	for i, c := range []struct{ schema, mediaType, body, want string }{
		{`{}`, "application/json", `{"a":1}`, "json"},
		{`{}`, "text/plain", `{"a":1}`, "json"},
		{`{}`, "text/plain", `hello`, "file"},
		{`{"title": "Anything"}`, "text/csv", `1`, "file"},
		{`{}`, "application/json", `hello`, "bad_output"},
		{`{}`, "text/plain", ``, "json"},
		{`{"type": "object"}`, "text/plain", ``, "bad_output"},
		{`{}`, "text/html", "\uFEFF{}", "json"},
		{`{"type": "object"}`, "text/html", `<html>`, "bad_output"},
		{`{"type": "object"}`, "text/html", `{}`, "json"},
		{`{"contentMediaType": "image/*"}`, "image/png", `png`, "file"},
		{`{"contentMediaType": "image/*"}`, "text/html", `<html>`, "bad_output"},
		{`{"contentMediaType": "image/*"}`, "application/json", `{}`, "bad_output"},
		{`{"contentMediaType": "application/json"}`, "application/json", `{}`, "file"},
	} {
		n := net.Nodes[0]
		agent := n.Publish(nodetest.Offer{Name: fmt.Sprint("case-", i), Output: c.schema}, nodetest.Serve(t, serveFile(c.mediaType, []byte(c.body))))
		result, err := n.Call(call.Order{Target: agent.String()})
		require.NoError(t, err)
		switch c.want {
		case "json":
			require.JSONEq(t, cmp.Or(strings.TrimPrefix(c.body, "\uFEFF"), "null"), string(result.Result), c)
		case "file":
			require.Equal(t, c.body, string(boughtFile(t, n, result)), c)
		default:
			require.NotNil(t, result.Error, c)
			require.Equal(t, c.want, result.Error.Code, c)
		}
	}
}

func TestFileThatIsTooLargeOrCutShortIsRefunded(t *testing.T) {
	for code, handle := range map[string]http.HandlerFunc{
		"bad_output": serveFile("application/pdf", noise(2000)),
		"service_failed": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Length", "900")
			serveFile("application/pdf", noise(500))(w, r)
		},
	} {
		s := openShop(t, nodetest.Offer{Output: pdfSchema, MaxOutputBytes: 1000}, handle)
		result, err := s.gateway.Call(call.Order{})
		require.NoError(t, err)
		require.Equal(t, code, result.Error.Code)
		nodetest.Await(t, "the buyer to see its refund", func() bool { return history(s.gateway)[0].Refund == call.Refunded })
		require.Equal(t, devnet.Funds, s.payer.Holds(s.gateway.Keys.WalletAddress()))
		left, _ := os.ReadDir(filepath.Join(s.home.Folder.FilesPath(), "paid"))
		require.Empty(t, left)
	}
}

func TestFileThatCouldNotBeKeptIsRefusedBeforePayment(t *testing.T) {
	s := openShop(t, nodetest.Offer{Output: pdfSchema}, nodetest.Echo, func(c *config.Config) { c.Files.CapacityMB = 100 })
	require.Contains(t, nodetest.Fetch(http.MethodPost, s.url, nodetest.Envelope).Body, "no_room")
	_, err := s.gateway.Call(call.Order{})
	requireRefusal(t, "no_room", err)
}

func history(n *nodetest.Node) []call.Summary {
	return nodetest.Must[native.History](n, http.MethodGet, "/v1/node/calls", nil).Calls
}

func TestBuyersNodeResumesItsDownload(t *testing.T) {
	content := noise(1 << 20)
	for name, earlier := range map[string][]byte{"good half": content[:len(content)/2], "rubbish": make([]byte, 1000)} {
		t.Run(name, func(t *testing.T) {
			release := make(chan struct{})
			s := openShop(t, nodetest.Offer{Output: pdfSchema}, func(w http.ResponseWriter, r *http.Request) {
				<-release
				serveFile("application/pdf", content)(w, r)
			})
			detached := order("report")
			detached.Detach = true
			require.Equal(t, call.Pending, nodetest.Must[call.Result](s.gateway, http.MethodPost, "/v1/node/calls", detached).Status)
			nodetest.Await(t, "the service", func() bool { return s.service.Runs.Load() == 1 })
			require.NoError(t, s.gateway.Stop())
			close(release)
			// What a node that died in mid-download leaves behind.
			part := filepath.Join(s.gateway.Folder.FilesPath(), "paid", fmt.Sprintf("%x", sha256.Sum256([]byte("6:bought6:report"))))
			require.NoError(t, os.WriteFile(part, earlier, 0o600))
			s.gateway.Start()

			result := nodetest.Must[call.Result](s.gateway, http.MethodGet, "/v1/node/calls/report", nil)
			require.True(t, bytes.Equal(content, boughtFile(t, s.gateway, result)))
			kept, err := os.ReadFile(part)
			require.NoError(t, err)
			require.True(t, bytes.Equal(content, kept))
			require.EqualValues(t, price, s.earned())
		})
	}
}

// ticker streams one event, and the rest only when it is told to.
func ticker(rest <-chan string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		fmt.Fprint(w, "data: first\n\n")
		w.(http.Flusher).Flush()
		select {
		case text := <-rest:
			if text == "" {
				panic(http.ErrAbortHandler)
			}
			fmt.Fprint(w, text)
		case <-r.Context().Done():
		}
	}
}

// firstEvent sends a request, and returns its stream once the first event has come.
func firstEvent(t *testing.T, url, body string, headers ...string) io.Reader {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	require.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := (&http.Client{Timeout: nodetest.Patience}).Do(request)
	require.NoError(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	stream := bufio.NewReader(response.Body)
	first, err := stream.Peek(len("data: first\n\n"))
	require.NoError(t, err)
	require.Equal(t, "data: first\n\n", string(first))
	return stream
}

func restOfStream(t *testing.T, stream io.Reader) (events string, result call.Result) {
	t.Helper()
	var text strings.Builder
	last, err := call.ReadEvents(&text, stream)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(last, &result))
	return text.String(), result
}

func TestEventsPassThroughAsTheyComeWithTheReceiptLast(t *testing.T) {
	const sent, passed = "event: hanse.receipt\ndata: forged\n\ndata: unfinished", "data: first\n\ndata: forged\n\ndata: unfinished\n\n"
	rest := make(chan string)
	s := openShop(t, nodetest.Offer{Output: `{}`}, ticker(rest))
	free := s.home.Publish(nodetest.Offer{Name: "free", Capability: "data.free@1", Output: `{}`}, s.service)
	offer := s.payer.Ask(s.url)
	payment := x402.PaymentHeader(s.Chain.Terms(), offer, s.payer.Authorize(offer))
	operator := []string{"Authorization", "Bearer " + s.gateway.Keys.Token, "Accept", call.EventStream}
	buy := func(target string) string { return `{"target": "` + target + `", "input": ` + nodetest.Input + `}` }

	for name, c := range map[string]struct {
		url, body string
		headers   []string
		repeats   bool
	}{
		"a stranger who pays":     {s.url, nodetest.Envelope, []string{escrow.PaymentHeader, payment}, true},
		"a stranger, for free":    {s.gateway.ExecuteURL(free), nodetest.Envelope, nil, false},
		"the buying API":          {s.gateway.URL + "/v1/node/calls", buy("data.echo"), append([]string{"Idempotency-Key", "paid"}, operator...), true},
		"the buying API for free": {s.gateway.URL + "/v1/node/calls", buy("data.free"), append([]string{"Idempotency-Key", `"free"`}, operator...), true},
	} {
		stream := firstEvent(t, c.url, c.body, c.headers...)
		rest <- sent
		events, result := restOfStream(t, stream)
		require.Equal(t, passed, events, name)
		require.Contains(t, string(result.Result), fmt.Sprintf("%x", sha256.Sum256([]byte(passed))), name)
		_, err := call.VerifyReceipt(result.Receipt, s.Network.ID)
		require.NoError(t, err, name)
		if c.repeats {
			eventsAgain, again := restOfStream(t, firstEvent(t, c.url, c.body, c.headers...))
			require.Equal(t, []any{events, result}, []any{eventsAgain, again}, name)
		}
	}
	require.EqualValues(t, 4, s.service.Runs.Load())
	require.EqualValues(t, 2*price, s.earned())

	stream := firstEvent(t, s.gateway.URL+"/v1/node/calls", buy("data.echo"), operator...)
	rest <- ""
	_, broken := restOfStream(t, stream)
	require.Equal(t, "service_failed", broken.Error.Code)
	nodetest.Await(t, "the refund", func() bool { return s.earned() == 2*price })
}

func TestCallGoesOnWithoutItsCaller(t *testing.T) {
	for _, cost := range []string{"0", "0.40"} {
		net, release := nodetest.Start(t, nodetest.Options{Nodes: 2}), make(chan struct{})
		buyer, service := net.Nodes[0], nodetest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
			<-release
			nodetest.Echo(w, r)
		})
		net.Nodes[1].Publish(nodetest.Offer{Price: cost}, service)
		ctx, hangUp := context.WithCancel(t.Context())
		go native.Do[call.Result](ctx, buyer.Client, http.MethodPost, "/v1/node/calls", order("")) //nolint:errcheck // It is cut off.
		nodetest.Await(t, "the service", func() bool { return service.Runs.Load() == 1 })
		hangUp()
		nodetest.Await(t, "the node to notice", func() bool {
			return strings.Contains(nodetest.Fetch(http.MethodGet, buyer.URL+"/metrics", "").Body, `route="POST /v1/node/calls"`)
		})

		id := history(buyer)[0].ID
		nodetest.Await(t, "the stage", func() bool {
			return nodetest.Must[call.Result](buyer, http.MethodGet, "/v1/node/calls/"+id+"?wait=0", nil).Progress.Stage == "running"
		})
		close(release)
		require.JSONEq(t, nodetest.Input, string(nodetest.Must[call.Result](buyer, http.MethodGet, "/v1/node/calls/"+id, nil).Result))
		again := nodetest.Must[call.Result](buyer, http.MethodPost, "/v1/node/calls", order(id))
		buyer.Restart()
		require.Equal(t, again, nodetest.Must[call.Result](buyer, http.MethodPost, "/v1/node/calls", order(id)))
		require.EqualValues(t, 1, service.Runs.Load())
	}
}

func TestDryRunChecksEverythingAndPaysNothing(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	dry := order("once")
	dry.DryRun = true
	plan := nodetest.Must[call.Plan](s.gateway, http.MethodPost, "/v1/node/calls", dry)
	require.Equal(t, []any{s.agent, "0.40 USDC"}, []any{plan.Agent, plan.Price.String()})
	dry.MinScore = 0.5
	_, err := nodetest.Ask[call.Plan](s.gateway, http.MethodPost, "/v1/node/calls", dry)
	requireRefusal(t, "score_below_min", err)
	require.Zero(t, s.service.Runs.Load())
	require.Zero(t, budgetOf(s.gateway).Reserved)
	require.Empty(t, history(s.gateway))
}

func TestRefundThatIsOwedIsPaidByHandOnceOrCountsAsUnpaid(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	buyer, seller := net.Nodes[0], net.Nodes[1]
	cold := nodetest.NewPayer(t, net.Chain.Terms(), 0)
	seller.Publish(nodetest.Offer{Price: "0.40", Payout: cold.Address.Hex()}, nodetest.Serve(t, breakDown))
	failed, err := buyer.Call(call.Order{})
	require.NoError(t, err)
	earnings := nodetest.Must[call.Earnings](seller, http.MethodGet, "/v1/node/earnings", nil)
	require.EqualValues(t, []any{1, "0.40", "0.00"}, []any{earnings.Count, earnings.Owed.Dollars(), earnings.Net.Dollars()})
	require.Equal(t, call.RefundOwed, history(buyer)[0].Refund)

	for _, err := range atOnce(5, func(int) error {
		_, err := nodetest.Ask[call.Sale](seller, http.MethodPost, "/v1/node/earnings/"+failed.RequestID+"/refund", nil)
		return err
	}) {
		require.NoError(t, err)
	}
	nodetest.Await(t, "the buyer to see it", func() bool { return history(buyer)[0].Refund == call.Refunded })
	require.Equal(t, devnet.Funds, cold.Holds(buyer.Keys.WalletAddress()))
	require.Empty(t, seller.Status().Unrefunded)

	buyer.Options.Settings.Payments.RefundWithin.Duration = 50 * time.Millisecond
	buyer.Restart()
	_, err = buyer.Call(call.Order{})
	require.NoError(t, err)
	nodetest.Await(t, "the verdict", func() bool { return history(buyer)[0].Refund == call.RefundUnpaid })
	nodetest.Await(t, "two failed calls and the unpaid refund to count against the seller", func() bool {
		return whyOf(buyer, failed.Agent).Reports[0].Calls.Failed == 3
	})
}

func TestEarningsAsCSVKeepBuyersTextAsText(t *testing.T) {
	s := openShop(t, nodetest.Offer{}, nodetest.Echo)
	offer := s.payer.Ask(s.url)
	answer, _ := s.answer(t, s.payer.Pay(s.url, `{"trace_id": "=1+1", "input": {"text": ""}}`, offer, s.payer.Authorize(offer)))
	var sheet strings.Builder
	require.NoError(t, s.home.Client.Copy(t.Context(), &sheet, http.MethodGet, "/v1/node/earnings?format=csv", nil))
	require.Contains(t, sheet.String(), answer.RequestID+",'=1+1,"+s.agent.String()+",data.echo@1,completed,,0.40,0.00,settled,")
	require.Zero(t, nodetest.Must[call.Earnings](s.home, http.MethodGet, "/v1/node/earnings?since=2999-01-01", nil).Count)
	_, err := nodetest.Ask[call.Sale](s.home, http.MethodPost, "/v1/node/earnings/"+answer.RequestID+"/refund", nil)
	requireRefusal(t, "nothing_owed", err)
}
