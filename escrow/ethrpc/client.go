// Package ethrpc is the one JSON-RPC client of an EVM chain. It expects a public endpoint: one that
// limits its rate and its log range, lags behind the chain, and is sometimes down.
package ethrpc

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"hanse/internal/endpoint"
	"hanse/internal/work"
)

// Config describes a client.
type Config struct {
	// URLs holds one or more, best first, with spaces or commas between.
	URLs    string
	ChainID uint64
	// RetryFor is how long a call is repeated while servers limit their rate or lack its block.
	// Zero means 20 seconds.
	RetryFor time.Duration
}

// Client is safe for concurrent use. Its errors never hold a URL's secrets.
type Client struct {
	servers  []*server
	retryFor time.Duration
	clock    clock
	// noMulticall is set once the chain has shown that it lacks Multicall3.
	noMulticall atomic.Bool
	shared      *work.Queue[*sharedRequest]

	// mu guards next, which is the shared request that has not left yet.
	mu   sync.Mutex
	next *sharedRequest
}

// New touches no network.
func New(config Config) (*Client, error) {
	c := &Client{retryFor: cmp.Or(config.RetryFor, 20*time.Second)}
	for _, url := range SplitURLs(config.URLs) {
		e, err := endpoint.New("RPC", url, requestTimeout)
		if err != nil {
			return nil, err
		}
		c.servers = append(c.servers, &server{Endpoint: e, chainID: config.ChainID})
	}
	if len(c.servers) == 0 {
		return nil, errors.New("there is no RPC URL: set payments.rpc")
	}
	c.shared = work.New(work.Options{Kind: "RPC request", Limit: mostShared}, c.sendShared)
	return c, nil
}

// SplitURLs reads a list with spaces or commas between. A comma inside a URL stays.
func SplitURLs(list string) (urls []string) {
	for field := range strings.FieldsSeq(strings.ReplaceAll(list, ",http", " http")) {
		if url := strings.Trim(field, ","); url != "" {
			urls = append(urls, url)
		}
	}
	return urls
}

// Close ends the shared requests, and drops the idle connections.
func (c *Client) Close() {
	c.shared.Close()
	for _, s := range c.servers {
		s.Close()
	}
}

// Local reports whether the first server is on this machine, where asking often costs nothing.
func (c *Client) Local() bool { return c.servers[0].Loopback }

// String names the server in use.
func (c *Client) String() string { return c.pick().String() }

// Do sends the calls together, and fails if any of them fails.
func (c *Client) Do(ctx context.Context, calls ...*Call) error {
	c.Try(ctx, calls...)
	return FirstError(calls...)
}

// Try sends the calls in as few requests as it can, and leaves each its own error.
func (c *Client) Try(ctx context.Context, calls ...*Call) {
	queries := queriesOf(calls)
	c.askInBulk(ctx, queries)
	decodeAll(calls, queries)
}

// pick returns the first server that has not failed lately, or else the one that failed longest ago.
func (c *Client) pick() *server {
	return slices.MinFunc(c.servers, func(a, b *server) int { return a.restsUntil().Compare(b.restsUntil()) })
}

// ask sends queries in order, a request at a time. Once a whole request has failed, the rest fail with it.
func (c *Client) ask(ctx context.Context, queries []*query) {
	for len(queries) > 0 {
		some := queries[:min(len(queries), c.pick().pace.batchSize())]
		queries = queries[len(some):]
		c.retry(ctx, some)
		if !slices.ContainsFunc(some, (*query).answered) {
			failAll(queries, some[0].err)
			return
		}
	}
}

// retry repeats the queries that got no answer, at the next server if there is one.
func (c *Client) retry(ctx context.Context, queries []*query) {
	const triesWhenDown = 2
	backoff := work.Backoff{First: 100 * time.Millisecond, Max: 2 * time.Second}
	deadline := time.Now().Add(c.retryFor)
	wasLimited := false
	for try := 1; ; try++ {
		s := c.pick()
		var retryAfter time.Duration
		// The pace may have fallen since the last try.
		for some := range slices.Chunk(queries, s.pace.batchSize()) {
			retryAfter = max(retryAfter, s.post(ctx, some))
		}
		c.noteHeads(s, queries)

		worthRepeating := func(q *query) bool {
			switch kindOf(q.err) {
			case limited, lagging:
				return true
			case down:
				return try < triesWhenDown*len(c.servers)
			case refused:
				return try < len(c.servers) && !q.refusalStands
			default:
				return false
			}
		}
		queries = slices.DeleteFunc(slices.Clone(queries), func(q *query) bool { return !worthRepeating(q) })
		if len(queries) == 0 || ctx.Err() != nil {
			return
		}

		isLimited := slices.ContainsFunc(queries, func(q *query) bool { return kindOf(q.err) == limited })
		if isLimited {
			s.pace.noteRefused(wasLimited)
		}
		if !isLimited || wasLimited {
			s.rest()
		}
		wasLimited = isLimited

		pause := max(backoff.Next(), retryAfter)
		if try < len(c.servers) && c.pick() != s {
			pause = 0
		}
		if time.Now().Add(pause).After(deadline) || work.Sleep(ctx, pause) != nil {
			return
		}
	}
}

// Strain says how the server in use has coped.
type Strain struct {
	// Calls counts those sent to all servers, and Refused those that they refused for their rate.
	Calls, Refused uint64
	// Pace is the calls a second to which the client had to slow down in the last ten minutes, or zero.
	Pace int
	// LogRange is the most blocks that a log query may span, or zero if no limit was met.
	LogRange uint64
	// Fallback says that the first server has failed, and another is in use.
	Fallback bool
}

// Strain touches no network.
func (c *Client) Strain() Strain {
	s := c.pick()
	strain := Strain{Pace: s.pace.lately(10 * time.Minute), LogRange: s.logRange.limit(), Fallback: s != c.servers[0]}
	for _, s := range c.servers {
		strain.Calls += s.calls.Load()
		strain.Refused += s.refusals.Load()
	}
	return strain
}

// mostShared is how many shared requests may be under way. Callers who come meanwhile share the next.
const mostShared = 2

// sharedRequest gathers the calls of many callers, so that a crowd costs few more calls than one.
type sharedRequest struct{ queries []*query }

// Share is Try for reads that many callers make at once. It adds no wait while the client is idle,
// and every answer is from a request that began after Share was called.
func (c *Client) Share(ctx context.Context, calls ...*Call) {
	queries := queriesOf(calls)
	request, err := c.join(queries)
	if err == nil {
		err = c.shared.Wait(ctx, request)
	}
	if err == nil {
		decodeAll(calls, queries)
		return
	}
	for _, call := range calls {
		call.Err = c.pick().Failure(err)
	}
}

func (c *Client) join(queries []*query) (*sharedRequest, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next == nil {
		request := new(sharedRequest)
		if !c.shared.Start(request) {
			return nil, work.ErrClosed
		}
		c.next = request
	}
	c.next.queries = append(c.next.queries, queries...)
	return c.next, nil
}

// sendShared is given next, since no other request waits for a turn.
func (c *Client) sendShared(ctx context.Context, request *sharedRequest) error {
	c.mu.Lock()
	c.next = nil
	c.mu.Unlock()
	c.askInBulk(ctx, request.queries)
	return nil
}
