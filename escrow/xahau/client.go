package xahau

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/sync/semaphore"

	"hanse/internal/fault"
)

const (
	requestTimeout = 30 * time.Second
	maxMessage     = 16 << 20
	// retryPause is how long a loop waits after the node failed it.
	retryPause = time.Second
	// quietLimit is how long a connection may stay silent before a loop asks anyway.
	quietLimit = 15 * time.Second
)

// Client talks to one node, which it believes. It connects on first use and again after a break.
type Client struct {
	url       string
	networkID uint32

	// dialing guards session and closed.
	dialing *semaphore.Weighted
	session *session
	closed  bool
}

// NewClient takes a ws, wss, http or https URL. It refuses to work with a node of another network.
func NewClient(url string, networkID uint32) *Client {
	return &Client{url: url, networkID: networkID, dialing: semaphore.NewWeighted(1)}
}

// NetworkID is the network that the client signs for.
func (c *Client) NetworkID() uint32 { return c.networkID }

// Close ends the connection for good.
func (c *Client) Close() {
	_ = c.dialing.Acquire(context.Background(), 1) // It fails only when its context ends.
	defer c.dialing.Release(1)
	c.closed = true
	if c.session != nil {
		c.session.end(errors.New("the client is closed"))
	}
}

// Error is a node's refusal of a request.
type Error struct {
	Code      string `json:"error"`
	Message   string `json:"error_message"`
	Exception string `json:"error_exception"`
}

func (e *Error) Error() string {
	return fmt.Sprintf("the Xahau node answered %.40s %.200s", e.Code, e.Message+e.Exception)
}

// IsRefusal reports whether the node answered with this error code.
func IsRefusal(err error, code string) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Code == code
}

// Unreachable is the code of a failure to get any answer.
const Unreachable = "ledger_unreachable"

func unreachable(cause error) error {
	return fault.New(Unreachable, "no answer from the Xahau node: %v", fault.WithoutURL(cause))
}

// Do sends a command and decodes its result.
func Do[T any](ctx context.Context, c *Client, command string, params Object) (result T, err error) {
	s, err := c.connect(ctx)
	if err == nil {
		err = s.do(ctx, command, params, &result)
	}
	return result, err
}

func (c *Client) connect(ctx context.Context) (*session, error) {
	if err := c.dialing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.dialing.Release(1)
	if c.closed {
		return nil, unreachable(errors.New("the client is closed"))
	}
	if c.session != nil && c.session.ctx.Err() == nil {
		return c.session, nil
	}
	dialCtx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	socket, _, err := websocket.Dial(dialCtx, c.url, nil)
	if err != nil {
		return nil, unreachable(err)
	}
	socket.SetReadLimit(maxMessage)
	s := &session{socket: socket, replies: map[uint64]chan []byte{}, news: map[string]chan struct{}{}}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	go s.read()
	if err := s.greet(ctx, c.networkID); err != nil {
		s.end(err)
		return nil, err
	}
	c.session = s
	return s, nil
}

// session is one connection.
type session struct {
	socket      *websocket.Conn
	ctx         context.Context
	end         context.CancelCauseFunc
	definitions *Definitions

	// mu guards the rest.
	mu      sync.Mutex
	lastID  uint64
	replies map[uint64]chan []byte
	// news has a channel for each type of event that someone awaits. The event closes it.
	news map[string]chan struct{}
}

func (s *session) greet(ctx context.Context, networkID uint32) error {
	var server serverInfo
	if err := s.do(ctx, "server_info", nil, &server); err != nil {
		return err
	}
	if server.Info.NetworkID != networkID {
		return fault.New("wrong_ledger", "the Xahau node is on network %d, not %d", server.Info.NetworkID, networkID)
	}
	var text jsontext.Value
	err := s.do(ctx, "server_definitions", nil, &text)
	if err == nil {
		s.definitions, err = ParseDefinitions(text)
	}
	if err != nil {
		return err
	}
	return s.do(ctx, "subscribe", Object{"streams": []string{"ledger"}}, &text)
}

func (s *session) read() {
	defer s.socket.CloseNow()
	for {
		_, message, err := s.socket.Read(s.ctx)
		var head struct {
			ID   uint64 `json:"id"`
			Type string `json:"type"`
		}
		if err == nil {
			err = json.Unmarshal(message, &head)
		}
		if err != nil {
			s.end(err)
			return
		}
		s.mu.Lock()
		if reply, ok := s.replies[head.ID]; ok {
			reply <- message
			delete(s.replies, head.ID)
		} else if waiting, ok := s.news[head.Type]; ok {
			close(waiting)
			delete(s.news, head.Type)
		}
		s.mu.Unlock()
	}
}

func (s *session) do(ctx context.Context, command string, params Object, result any) error {
	reply := make(chan []byte, 1)
	s.mu.Lock()
	s.lastID++
	id := s.lastID
	s.replies[id] = reply
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		delete(s.replies, id)
		s.mu.Unlock()
	}()
	request := Object{"id": id, "command": command}
	maps.Copy(request, params)
	text, err := json.Marshal(request)
	if err != nil {
		return err
	}
	// A node that leaves one request unanswered is taken for gone.
	defer time.AfterFunc(requestTimeout, func() { s.end(fmt.Errorf("%s took over %s", command, requestTimeout)) }).Stop()
	// The caller's context must not cut a write short, since that would end the connection for all.
	if err := s.socket.Write(s.ctx, websocket.MessageText, text); err != nil {
		s.end(err)
	}
	select {
	case message := <-reply:
		return decodeReply(message, result)
	case <-s.ctx.Done():
		return unreachable(context.Cause(s.ctx))
	case <-ctx.Done():
		return ctx.Err()
	}
}

func decodeReply(message []byte, result any) error {
	var reply struct {
		Error
		Result jsontext.Value `json:"result"`
	}
	if err := json.Unmarshal(message, &reply); err != nil {
		return err
	}
	if reply.Code != "" {
		return &reply.Error
	}
	return json.Unmarshal(reply.Result, result)
}

// next returns a channel that the next event of that type closes.
func (s *session) next(event string) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.news[event] == nil {
		s.news[event] = make(chan struct{})
	}
	return s.news[event]
}

// repeat calls step now, and again after each such event, each break in the connection and each long
// silence, until step is done or ctx ends. An event that comes while step runs is not missed.
func (c *Client) repeat(ctx context.Context, event string, step func(*session) (done bool, err error)) error {
	var lastFailure error
	for {
		var news, broken <-chan struct{}
		s, err := c.connect(ctx)
		if err == nil {
			news, broken = s.next(event), s.ctx.Done()
			var done bool
			if done, err = step(s); done {
				return err
			}
		}
		pause := quietLimit
		if ctx.Err() == nil {
			lastFailure = err
		}
		if err != nil {
			news, broken, pause = nil, nil, retryPause
		}
		select {
		case <-news:
		case <-broken:
		case <-time.After(pause):
		case <-ctx.Done():
			return errors.Join(ctx.Err(), lastFailure)
		}
	}
}

// EachLedger calls step now and after each ledger, until it is done or ctx ends. An error from a step
// that is not done only delays the next.
func (c *Client) EachLedger(ctx context.Context, step func() (done bool, err error)) error {
	return c.repeat(ctx, "ledgerClosed", func(*session) (bool, error) { return step() })
}
