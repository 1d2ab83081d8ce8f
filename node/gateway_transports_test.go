package node_test

import (
	"context"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/config"
	"hanse/node/publish"
)

// wire is a service's end of a websocket.
type wire struct {
	*websocket.Conn
	t testing.TB
}

func dialIn(t testing.TB, n *nodetest.Node, hello link.Hello) wire {
	conn, _, err := websocket.Dial(t.Context(), n.URL+publish.SocketPath, nil) //nolint:bodyclose // The connection takes it over.
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	conn.SetReadLimit(-1)
	w := wire{conn, t}
	hello.Type = "hello"
	w.send(hello)
	return w
}

func (w wire) send(frame any) {
	text, _ := json.Marshal(frame)
	_ = w.Write(w.t.Context(), websocket.MessageText, text) // The next read shows a broken connection.
}

func (w wire) read() (f link.Frame, err error) {
	ctx, cancel := context.WithTimeout(w.t.Context(), nodetest.Patience)
	defer cancel()
	_, text, err := w.Read(ctx)
	if err == nil {
		err = json.Unmarshal(text, &f)
	}
	return f, err
}

func (w wire) next(kind string) link.Frame {
	w.t.Helper()
	f, err := w.read()
	require.NoError(w.t, err)
	require.Equal(w.t, kind, f.Type)
	return f
}

func (w wire) closedWith() websocket.StatusCode {
	_, err := w.read()
	return websocket.CloseStatus(err)
}

// echo serves until the connection ends. It quotes the input's text as the price.
func (w wire) echo(runs *atomic.Int64) {
	for f, err := w.read(); err == nil; f, err = w.read() {
		var input map[string]string
		switch f.Type {
		case "quote":
			_ = json.Unmarshal(f.Input, &input)
			w.send(link.Frame{Type: "price", RequestID: f.RequestID, Price: input["text"]})
		case "job":
			runs.Add(1)
			w.send(link.Frame{Type: "result", RequestID: f.RequestID, Result: f.Input})
		}
	}
}

func resultFor(job link.Frame, text string) link.Frame {
	return link.Frame{Type: "result", RequestID: job.RequestID, Result: jsontext.Value(`{"text":"` + text + `"}`)}
}

func callLater(n *nodetest.Node) <-chan call.Result {
	done := make(chan call.Result, 1)
	go func() {
		result, _ := n.Call(call.Order{})
		done <- result
	}()
	return done
}

func awaitListed(t testing.TB, n *nodetest.Node) {
	nodetest.Await(t, "the listing", func() bool { return len(n.Find(nodetest.Capability)) == 1 })
}

func paidShop(t *testing.T) *shop {
	s := &shop{Net: nodetest.Start(t, nodetest.Options{Nodes: 2})}
	s.gateway, s.home, s.payer = s.Nodes[0], s.Nodes[1], nodetest.NewPayer(t, s.Chain.Terms(), 100*money.USD)
	return s
}

func TestAWebsocketServiceThatDropsMidJobReconnectsAndDeliversOnce(t *testing.T) {
	t.Parallel()
	s := paidShop(t)
	published, err := publishRaw(s.home, publish.Request{Manifest: nodetest.Offer{Price: "0.40"}.Manifest(s.home.Keys.WalletAddress())})
	require.NoError(t, err)
	require.False(t, published.Listed)
	require.EqualValues(t, 4401, dialIn(t, s.home, link.Hello{Secret: "wrong"}).closedWith())
	require.EqualValues(t, 4401, dialIn(t, s.home, link.Hello{}).closedWith())
	require.Empty(t, s.gateway.Find(nodetest.Capability))
	connect := func(holding ...string) wire {
		w := dialIn(t, s.home, link.Hello{Secret: published.Secret, Jobs: holding})
		w.next("welcome")
		return w
	}

	// A service that still holds the job is not sent it again, and its second answer changes nothing.
	w := connect()
	awaitListed(t, s.gateway)
	done := callLater(s.gateway)
	job := w.next("job")
	require.Equal(t, []any{false, "0.40", nodetest.Input}, []any{job.Repeat, job.PaidUSD, string(job.Input)})
	require.NoError(t, w.CloseNow())
	w = connect(job.RequestID)
	for _, text := range []string{"first", "second"} {
		w.send(resultFor(job, text))
		w.next("ack")
	}
	result := <-done
	require.JSONEq(t, `{"text": "first"}`, string(result.Result))
	require.EqualValues(t, price, s.earned())

	// One that has lost it gets it again under the same id, also while its old connection seems alive.
	awaitListed(t, s.gateway)
	done = callLater(s.gateway)
	job, old := w.next("job"), w
	w = connect()
	require.EqualValues(t, 4409, old.closedWith())
	again := w.next("job")
	require.Equal(t, []any{job.RequestID, true}, []any{again.RequestID, again.Repeat})
	w.send("nonsense")
	w.next("error")
	w.send(link.Frame{Type: "failure", RequestID: job.RequestID, Error: &link.FrameError{Message: "no luck"}})
	w.next("ack")
	result = <-done
	require.Contains(t, result.Error.Message, "no luck")
	nodetest.Await(t, "the refund", func() bool { return s.earned() == price })

	// A job that is paid for outlives its agent's withdrawal.
	done = callLater(s.gateway)
	job = w.next("job")
	nodetest.Must[native.Unpublished](s.home, http.MethodDelete, "/v1/node/services/echo", nil)
	w.send(resultFor(job, "last"))
	go w.echo(new(atomic.Int64))
	require.Equal(t, call.Completed, (<-done).Status)
	require.EqualValues(t, 4401, dialIn(t, s.home, link.Hello{Secret: published.Secret}).closedWith())
}

func TestAHostedWebsocketServiceQuotesEachJob(t *testing.T) {
	t.Parallel()
	s := feeShop(t)
	g := newGuest(t, s.home)
	quoting := strings.NewReplacer(`"fixed", "price"`, `"quote", "maxPrice"`)
	_, err := g.submit(g.application(nodetest.Offer{}.Manifest(s.payer.Address)))
	requireRefusal(t, "invalid_manifest", err)
	registered, err := g.submit(g.application(quoting.Replace(nodetest.Offer{Price: "0.90"}.Manifest(g.address))))
	require.NoError(t, err)
	require.EqualValues(t, 4401, dialIn(t, s.home, link.Hello{Secret: s.home.Keys.Token, Agent: "echo"}).closedWith())
	var runs atomic.Int64
	go dialIn(t, s.home, link.Hello{Secret: registered.Secret}).echo(&runs)
	awaitListed(t, s.gateway)
	url, cheap := s.gateway.ExecuteURL(registered.Agent.ID), `{"input": {"text": "0.10"}}`

	quote := nodetest.Must[call.Quotation](s.gateway, http.MethodPost, "/v1/network/quote", jsontext.Value(`{"agent_id": "echo"}`))
	require.Equal(t, []any{true, money.Amount(900_000)}, []any{quote.Ceiling, quote.Price})
	quote = nodetest.Must[call.Quotation](s.gateway, http.MethodPost, "/v1/network/quote", jsontext.Value(`{"agent_id": "echo", "input": {"text": "0.10"}}`))
	require.Equal(t, []any{false, "0.10", "0.099"}, []any{quote.Ceiling, string(quote.PriceUSD), string(quote.Breakdown.AgentUSD)})
	for body, code := range map[string]string{
		`{"input": {"text": "0.91"}}`: call.PriceAboveMax, `{"input": {"text": "0.10"}, "budget": {"max_price_usd": 0.09}}`: call.PriceAboveMax,
		`{"input": {"text": "0"}}`: "bad_quote", `{"input": {"text": "dear"}}`: "no_quote",
	} {
		require.Equal(t, code, refusalIn(t, nodetest.Fetch(http.MethodPost, url, body)).Code, body)
	}

	offer, err := x402.ReadChallenge(nodetest.Fetch(http.MethodPost, url, cheap).Header.Get(escrow.ChallengeHeader), s.Chain.Terms())
	require.NoError(t, err)
	require.EqualValues(t, 100_000, offer.Amount)
	require.Equal(t, http.StatusPaymentRequired, s.payer.Pay(url, `{"input": {"text": "0.80"}}`, offer, s.payer.Authorize(offer)).Status, "a quote is for one input")
	lowered := offer
	lowered.Amount = 1
	require.Equal(t, http.StatusPaymentRequired, s.payer.Pay(url, cheap, lowered, s.payer.Authorize(lowered)).Status)
	require.Zero(t, runs.Load())
	answer, _ := s.answer(t, s.payer.Pay(url, cheap, offer, s.payer.Authorize(offer)))
	s.awaitShare(t, answer.RequestID)

	result, err := s.gateway.Call(call.Order{Input: jsontext.Value(`{"text": "0.20"}`)})
	require.NoError(t, err)
	s.awaitShare(t, result.RequestID)
	require.Equal(t, []money.Amount{297_000, 3000}, []money.Amount{s.payer.Holds(g.address), s.earned()})
}

func TestAGuestGetsItsPartOfTheGatewayAndNoMore(t *testing.T) {
	t.Parallel()
	n := gateways(t, 1, func(c *config.Config) { c.Hosting.CallsAtOnce = 4 }).Nodes[0]
	g := newGuest(t, n)
	manifest := nodetest.Offer{}.Manifest(g.address)
	registered, err := g.submit(g.application(manifest))
	require.NoError(t, err)
	w := dialIn(t, n, link.Hello{Secret: registered.Secret})
	w.next("welcome")
	awaitListed(t, n)
	done := callLater(n)
	job := w.next("job")
	require.Equal(t, "busy", refusalIn(t, nodetest.Fetch(http.MethodPost, n.ExecuteURL(registered.Agent.ID), nodetest.Envelope)).Code)

	// Another agent cannot answer its job, and a frame over a guest's limit answers nothing.
	neighbour, err := g.submit(g.application(nodetest.Offer{Name: "neighbour", Capability: "data.other@1"}.Manifest(g.address)))
	require.NoError(t, err)
	other := dialIn(t, n, link.Hello{Secret: neighbour.Secret})
	other.next("welcome")
	other.send(resultFor(job, "forged"))
	other.next("ack")
	w.send(resultFor(job, strings.Repeat("x", 2*link.MaxGuestResultBytes)))
	_, err = w.read()
	require.Error(t, err)

	application := g.application(manifest)
	application.NewSecret = true
	renewed, err := g.submit(application)
	require.NoError(t, err)
	require.EqualValues(t, 4401, dialIn(t, n, link.Hello{Secret: registered.Secret}).closedWith())
	go dialIn(t, n, link.Hello{Secret: renewed.Secret}).echo(new(atomic.Int64))
	require.JSONEq(t, nodetest.Input, string((<-done).Result))
}

func TestAWebhookGetsSignedEventsAndMayAnswerLater(t *testing.T) {
	t.Parallel()
	const secret = "a secret that the operator chose"
	n, jobs := gateways(t, 1, nil).Nodes[0], make(chan link.Frame, 8)
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var f link.Frame
		switch body, signed := signedBody(r, "X-Swarm-Signature", secret); {
		case !signed || json.Unmarshal(body, &f) != nil:
			w.WriteHeader(http.StatusUnauthorized)
		case f.Type != "job":
		case string(f.Input) == nodetest.Input:
			jobs <- f
			w.WriteHeader(http.StatusAccepted)
		case !f.Repeat:
			w.WriteHeader(http.StatusBadGateway)
		default:
			_ = json.MarshalWrite(w, resultFor(f, "at once"))
		}
	}))
	defer service.Close()
	manifest := strings.Replace(nodetest.Offer{}.Manifest(n.Keys.WalletAddress()), `"websocket"`, fmt.Sprintf(`"webhook", "url": %q`, service.URL), 1)
	_, err := publishRaw(n, publish.Request{Manifest: manifest})
	requireRefusal(t, "service_down", err)
	_, err = publishRaw(n, publish.Request{Manifest: manifest, Spec: link.Spec{Secret: secret}})
	require.NoError(t, err)

	result, err := n.Call(call.Order{Input: jsontext.Value(`{"text": "now"}`)})
	require.NoError(t, err)
	require.JSONEq(t, `{"text": "at once"}`, string(result.Result))

	done := callLater(n)
	late, err := json.Marshal(resultFor(<-jobs, "later"))
	require.NoError(t, err)
	var statuses []int
	for _, key := range []string{"wrong", secret, secret} {
		statuses = append(statuses, nodetest.Fetch(http.MethodPost, n.URL+"/v1/network/results", string(late), "Authorization", "Bearer "+key).Status)
	}
	require.Equal(t, []int{401, 200, 410}, statuses)
	require.JSONEq(t, `{"text": "later"}`, string((<-done).Result))
}

func TestAnUpdateNeedsAHigherVersionAndEachIsPinned(t *testing.T) {
	t.Parallel()
	net := gateways(t, 2, nil)
	home, first := net.Nodes[0], nodetest.Offer{}.Manifest(net.Nodes[0].Keys.WalletAddress())
	published, err := publishRaw(home, publish.Request{Manifest: first})
	require.NoError(t, err)
	go dialIn(t, home, link.Hello{Secret: home.Keys.Token, Agent: "echo"}).echo(new(atomic.Int64))
	awaitListed(t, net.Nodes[1])
	require.Equal(t, published.Pin, nodetest.Must[native.Agent](net.Nodes[1], http.MethodGet, "/v1/network/agents/echo", nil).Pin)
	pinned := func(p publish.Published) nodetest.Response {
		return nodetest.Fetch(http.MethodGet, home.URL+"/ipfs/"+strings.TrimPrefix(p.URI, "ipfs://"), "")
	}
	content := []byte(pinned(published).Body)
	require.JSONEq(t, first, string(content))
	digest := sha256.Sum256(content)
	rawBlock := base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(append([]byte{1, 0x55, 0x12, 32}, digest[:]...))
	require.Equal(t, []any{"ipfs://b" + strings.ToLower(rawBlock), crypto.Keccak256Hash(content)}, []any{published.URI, published.Hash})

	same, err := publishRaw(home, publish.Request{Manifest: first + "\n"})
	require.NoError(t, err)
	require.Equal(t, []any{published.Pin, published.Secret, true}, []any{same.Pin, same.Secret, same.Listed})
	changed := strings.Replace(first, "60s", "30s", 1)
	_, err = publishRaw(home, publish.Request{Manifest: changed})
	requireRefusal(t, "bad_update", err)
	raised, err := publishRaw(home, publish.Request{Manifest: strings.Replace(changed, "1.0.0", "1.0.1", 1)})
	require.NoError(t, err)
	require.Equal(t, []int{404, 200}, []int{pinned(published).Status, pinned(raised).Status})
	result, err := net.Nodes[1].Call(call.Order{})
	require.NoError(t, err)
	require.Equal(t, call.Completed, result.Status, "the connection outlives an update")
}

func TestAPlainServiceIsPricedByAURL(t *testing.T) {
	t.Parallel()
	s := paidShop(t)
	prices := nodetest.Serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"price": "0.25"}`) })
	request := publish.Request{
		Manifest: strings.Replace(nodetest.Offer{Price: "5.00"}.Manifest(s.home.Keys.WalletAddress()), `"fixed", "price"`, `"quote", "maxPrice"`, 1),
		Spec:     link.Spec{To: nodetest.Serve(t, nodetest.Echo).URL},
	}
	published, err := publishRaw(s.home, request)
	require.NoError(t, err)
	require.Contains(t, strings.Join(published.Warnings, "\n"), "--quote-to")
	request.QuoteTo = prices.URL
	_, err = publishRaw(s.home, request)
	require.NoError(t, err)

	// The ceiling is over the buyer's maximum and its budget, and the quote is not.
	_, err = s.gateway.Call(call.Order{MaxPrice: new(money.Amount(240_000))})
	requireRefusal(t, call.PriceAboveMax, err)
	_, err = s.gateway.Call(call.Order{MaxPrice: new(money.Amount(250_000))})
	require.NoError(t, err)
	require.EqualValues(t, 250_000, s.earned())
}

// BenchmarkWebsocketCall times a free call from a stranger's request to a websocket service's answer.
func BenchmarkWebsocketCall(b *testing.B) {
	n := nodetest.Start(b, nodetest.Options{Nodes: 1, Free: true}).Nodes[0]
	published, err := publishRaw(n, publish.Request{Manifest: nodetest.Offer{}.Manifest(n.Keys.WalletAddress())})
	require.NoError(b, err)
	go dialIn(b, n, link.Hello{Secret: published.Secret}).echo(new(atomic.Int64))
	awaitListed(b, n)
	for _, size := range []int{16, 512 << 10} {
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) {
			request := jsontext.Value(`{"input": {"text": "` + strings.Repeat("x", size) + `"}}`)
			for b.Loop() {
				answer := nodetest.Must[call.Answer](n, http.MethodPost, "/v1/network/agents/"+published.Agent.String()+"/execute", request)
				require.Equal(b, call.Completed, answer.Status)
			}
		})
	}
}
