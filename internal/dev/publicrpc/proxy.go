// Package publicrpc puts a proxy before a dev chain that treats its clients as a public RPC does:
// it limits their rate and their log queries, refuses some requests, lags and prunes.
package publicrpc

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const batchLimit = 10

// Limits says how unkind a proxy is. The zero value only refuses batches of over ten calls.
type Limits struct {
	// CallsPerSecond counts each call of a batch, in bursts of as many.
	CallsPerSecond int
	// RefuseOneIn answers that share of requests, at random, with HTTP 429.
	RefuseOneIn int
	// Lag hides that many of the newest blocks. Transactions still pass at once.
	Lag uint64
	// LogRange is the most blocks that a log query may span.
	LogRange uint64
	// History is how many blocks keep their logs and receipts.
	History uint64
}

// Harsh is about the worst of the free endpoints of Base, all at once.
var Harsh = Limits{CallsPerSecond: 25, RefuseOneIn: 10, Lag: 3, LogRange: 10}

// Counts is what a proxy has been asked.
type Counts struct{ Requests, Calls, Refused int }

// Proxy is one client's endpoint. It is safe for concurrent use.
type Proxy struct {
	// URL spells localhost with capitals, so that a node does not take the proxy for a server on its own machine.
	URL string

	upstream string
	client   *http.Client
	server   *http.Server

	// mu guards the fields below.
	mu      sync.Mutex
	limits  Limits
	limiter *rate.Limiter
	random  *rand.Rand
	counts  Counts
}

// Start serves on loopback until Close.
func Start(upstream string, limits Limits) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		URL: fmt.Sprint("http://LocalHost:", listener.Addr().(*net.TCPAddr).Port), upstream: upstream,
		client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}}, random: rand.New(rand.NewPCG(1, 1)),
	}
	p.Set(limits)
	p.server = &http.Server{Handler: p, ReadHeaderTimeout: time.Minute}
	go p.server.Serve(listener) //nolint:errcheck // It ends when the server is closed.
	return p, nil
}

// Close stops the proxy.
func (p *Proxy) Close() {
	_ = p.server.Close() // Only its listener could fail to close.
	p.client.CloseIdleConnections()
}

// Set changes the limits.
func (p *Proxy) Set(limits Limits) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limits, p.limiter = limits, rate.NewLimiter(rate.Inf, 0)
	if limits.CallsPerSecond > 0 {
		p.limiter = rate.NewLimiter(rate.Limit(limits.CallsPerSecond), limits.CallsPerSecond)
	}
}

// TakeCounts returns the counts, and starts them anew.
func (p *Proxy) TakeCounts() Counts {
	p.mu.Lock()
	defer p.mu.Unlock()
	counts := p.counts
	p.counts = Counts{}
	return counts
}

type call struct {
	Version string           `json:"jsonrpc"`
	ID      jsontext.Value   `json:"id"`
	Method  string           `json:"method"`
	Params  []jsontext.Value `json:"params"`
}

type answer struct {
	Version string         `json:"jsonrpc"`
	ID      jsontext.Value `json:"id"`
	Result  jsontext.Value `json:"result,omitzero"`
	Error   *rpcError      `json:"error,omitzero"`
}

type rpcError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body jsontext.Value
	var calls []call
	err := json.UnmarshalRead(r.Body, &body)
	isBatch := body.Kind() == '['
	if !isBatch {
		body = slices.Concat([]byte("["), body, []byte("]"))
	}
	if err != nil || json.Unmarshal(body, &calls) != nil || len(calls) > batchLimit {
		http.Error(w, "send up to ten JSON-RPC calls", http.StatusBadRequest)
		return
	}
	limits, allowed, refused := p.admit(len(calls))
	if refused {
		http.Error(w, "too many requests", http.StatusTooManyRequests)
		return
	}
	chain := &view{proxy: p, limits: limits}
	answers := make([]answer, len(calls))
	for i, c := range calls {
		answers[i] = answer{Version: "2.0", ID: c.ID, Error: &rpcError{-32016, "over rate limit"}}
		if i < allowed {
			answers[i].Result, answers[i].Error = chain.answer(c)
		}
	}
	w.Header().Set("Content-Type", "application/json")
	if isBatch {
		_ = json.MarshalWrite(w, answers)
	} else {
		_ = json.MarshalWrite(w, answers[0])
	}
}

// admit says how many of a request's calls are within the rate, or that the whole of it is refused.
func (p *Proxy) admit(calls int) (limits Limits, allowed int, refused bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	refused = p.limits.RefuseOneIn > 0 && p.random.IntN(p.limits.RefuseOneIn) == 0
	for !refused && allowed < calls && p.limiter.Allow() {
		allowed++
	}
	p.counts.Requests++
	p.counts.Calls += calls
	p.counts.Refused += calls - allowed
	return p.limits, allowed, refused
}

// forward asks the real chain.
func (p *Proxy) forward(method string, params ...jsontext.Value) (jsontext.Value, *rpcError) {
	body, _ := json.Marshal(call{"2.0", jsontext.Value("1"), method, params}) // It was valid JSON when it came.
	reply, err := p.client.Post(p.upstream, "application/json", bytes.NewReader(body))
	if err != nil {
		return nil, &rpcError{-32011, "no backend is healthy"}
	}
	defer reply.Body.Close()
	var a answer
	if json.UnmarshalRead(reply.Body, &a) != nil {
		return nil, &rpcError{-32011, "no backend is healthy"}
	}
	return a.Result, a.Error
}
