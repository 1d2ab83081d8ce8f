package ethrpc

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common/hexutil"

	"hanse/internal/endpoint"
)

const (
	requestTimeout = 15 * time.Second
	// restFor is how long a server that failed gives way to the others.
	restFor = 30 * time.Second
)

// server is one URL, and what has been learned of its limits.
type server struct {
	*endpoint.Endpoint
	chainID      uint64
	chainChecked atomic.Bool
	pace         pace
	logRange     logRange

	calls, refusals atomic.Uint64

	// mu guards the fields below.
	mu     sync.Mutex
	failed time.Time
	// height is the highest that it has reported, and moved is when it first did.
	height uint64
	moved  time.Time
}

func (s *server) rest() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failed = time.Now()
}

// restsUntil is zero for a server that is not resting.
func (s *server) restsUntil() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.failed) > restFor {
		return time.Time{}
	}
	return s.failed.Add(restFor)
}

// post sends the queries once, and returns how long the server asked to be left alone.
// A server is asked nothing else until it has named the right chain.
func (s *server) post(ctx context.Context, queries []*query) (retryAfter time.Duration) {
	if !s.chainChecked.Load() {
		check := &query{method: "eth_chainId"}
		retryAfter = s.exchange(ctx, []*query{check})
		if err := s.judgeChain(check); err != nil {
			failAll(queries, err)
			return retryAfter
		}
		s.chainChecked.Store(true)
	}
	return s.exchange(ctx, queries)
}

func (s *server) judgeChain(check *query) error {
	var id hexutil.Uint64
	err := check.decode(&id)
	if err == nil && uint64(id) != s.chainID {
		err = fmt.Errorf("%s serves chain %d, not %d: set an RPC URL for the network's chain", s, id, s.chainID)
	}
	if err == nil || kindOf(err) == limited {
		return err
	}
	return &failure{err, down}
}

type request struct {
	Version string `json:"jsonrpc"`
	ID      int    `json:"id"`
	Method  string `json:"method"`
	Params  []any  `json:"params"`
}

type response struct {
	ID     int            `json:"id"`
	Result jsontext.Value `json:"result"`
	Error  *serverError   `json:"error"`
}

func (s *server) exchange(ctx context.Context, queries []*query) (retryAfter time.Duration) {
	retryAfter, err := s.send(ctx, queries)
	if err != nil {
		// What comes back at this URL may be another server.
		s.chainChecked.Store(s.chainChecked.Load() && ctx.Err() != nil)
		failAll(queries, &failure{s.Failure(err), down})
		return 0
	}
	for _, q := range queries {
		if kindOf(q.err) == limited {
			s.refusals.Add(1)
		} else {
			s.pace.noteServed()
		}
	}
	return retryAfter
}

func (s *server) send(ctx context.Context, queries []*query) (retryAfter time.Duration, err error) {
	batch := make([]request, len(queries))
	for i, q := range queries {
		batch[i] = request{"2.0", i + 1, q.method, q.args}
	}
	body, err := json.Marshal(batch)
	if err != nil {
		return 0, err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL.String(), bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	post.Header.Set("Content-Type", "application/json")
	if err := s.pace.wait(ctx, len(queries)); err != nil {
		return 0, err
	}
	s.calls.Add(uint64(len(queries)))
	reply, err := s.HTTP.Do(post)
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	if body, err = io.ReadAll(reply.Body); err != nil {
		return 0, err
	}
	s.deal(queries, reply.StatusCode, body)
	seconds, _ := strconv.ParseUint(reply.Header.Get("Retry-After"), 10, 16)
	return time.Duration(seconds) * time.Second, nil
}

// deal gives each query its part of a reply.
func (s *server) deal(queries []*query, status int, body []byte) {
	var answers []response
	var whole response
	switch {
	case status == http.StatusTooManyRequests:
	case json.Unmarshal(body, &answers) == nil:
	case json.Unmarshal(body, &whole) == nil && whole.Error != nil:
		// One error stands for the whole batch.
		for i := range queries {
			answers = append(answers, response{ID: i + 1, Error: whole.Error})
		}
	}
	byID := make(map[int]response, len(answers))
	for _, answer := range answers {
		byID[answer.ID] = answer
	}
	for i, q := range queries {
		switch answer := byID[i+1]; {
		case answer.Error != nil:
			q.err = s.errorOf(q.method, answer.Error)
			q.refusalStands = q.refusalStands || poolWords.MatchString(answer.Error.Message)
		case answer.Result != nil:
			q.reply, q.err = answer.Result, nil
		default:
			q.err = s.errorOfStatus(status)
		}
	}
}

func (s *server) errorOf(method string, e *serverError) error {
	kind := e.kind(method)
	if kind == reverted {
		return Revert(s.Redact(e.Message))
	}
	return &failure{s.Failure(fmt.Errorf("%s: %s", method, e.Message)), kind}
}

func (s *server) errorOfStatus(status int) error {
	cause, kind := fmt.Errorf("%d %s", status, http.StatusText(status)), down
	switch status {
	case http.StatusOK:
		cause = errors.New("its reply is not an answer in JSON-RPC")
	case http.StatusTooManyRequests:
		kind = limited
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge:
		kind = refused
	}
	return &failure{s.Failure(cause), kind}
}
