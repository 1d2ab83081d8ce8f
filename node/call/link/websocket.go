package link

import (
	"context"
	"encoding/json/v2"
	"errors"
	"net/http"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/time/rate"

	"hanse/internal/memory"
	"hanse/internal/work"
)

const (
	helloTimeout = 10 * time.Second
	// maxHello holds the ids of about 3,000 jobs.
	maxHello     = 256 << 10
	writeTimeout = time.Minute
	pingEvery    = 15 * time.Second
	pongTimeout  = 30 * time.Second
	// Frames that answer nothing are read no faster than this.
	unusedPerSecond, unusedBurst = 10, 1000

	// A service should connect again after any close but closeRefused and closeReplaced.
	closeStopping                      = websocket.StatusGoingAway
	closeRefused  websocket.StatusCode = 4401
	closeReplaced websocket.StatusCode = 4409
)

// Hello is a service's first frame.
type Hello struct {
	Type   string `json:"type"`
	Secret string `json:"secret"`
	// Agent names the agent, where Secret is the node's own token.
	Agent string `json:"agent,omitempty"`
	// Jobs are the request ids that the service still holds, which the node does not send again.
	Jobs []string `json:"jobs,omitempty"`
}

// socket is one connection that has said hello.
type socket struct {
	conn  *websocket.Conn
	holds map[string]bool
}

// send gives the write a deadline of its own, because a write that is interrupted ends the connection.
func (s *socket) send(f Frame) {
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	if text, err := json.Marshal(f); err != nil || s.conn.Write(ctx, websocket.MessageText, text) != nil {
		_ = s.conn.CloseNow()
	}
}

// connect needs the Hub's lock. It closes the connection that it replaces.
func (box *mailbox) connect(next *socket, code websocket.StatusCode, why string) {
	if old := box.socket; old != nil {
		go old.conn.Close(code, why)
	}
	box.socket = next
	close(box.changed)
	box.changed = make(chan struct{})
}

// Serve runs one service's connection until it ends. identify names the agent that a hello speaks for.
func (h *Hub) Serve(w http.ResponseWriter, r *http.Request, identify func(Hello) (agent string, ok bool)) {
	// No cookie is read, so a page from another origin gains nothing by connecting.
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	defer cancel()
	hello, err := readHello(ctx, conn)
	if err != nil {
		_ = conn.Close(closeRefused, `the first frame must be {"type":"hello","secret":"..."}`)
		return
	}
	agent, ok := identify(hello)
	if !ok {
		_ = conn.Close(closeRefused, "no agent of this node has that secret")
		return
	}
	s := &socket{conn: conn, holds: map[string]bool{}}
	for _, id := range hello.Jobs {
		s.holds[id] = true
	}
	conn.SetReadLimit(h.MaxFrameBytes(agent))
	// The welcome goes first, so that no job comes before it.
	s.send(Frame{Type: "welcome", Agent: agent})
	leave, ok := h.attach(agent, s)
	if !ok {
		return
	}
	defer leave()
	if _, still := identify(hello); !still {
		return
	}
	go s.keepAlive(ctx)
	h.read(ctx, agent, s)
}

func readHello(ctx context.Context, conn *websocket.Conn) (hello Hello, err error) {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	conn.SetReadLimit(maxHello)
	_, text, err := conn.Read(ctx)
	if err == nil {
		err = json.Unmarshal(text, &hello)
	}
	if err == nil && hello.Type != "hello" {
		err = errors.New("the first frame is not a hello")
	}
	return hello, err
}

func (h *Hub) attach(agent string, s *socket) (leave func(), ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	box := h.boxes[agent]
	if box == nil || h.closed {
		return nil, false
	}
	box.connect(s, closeReplaced, "another connection has taken this agent")
	if box.pass.Connected != nil {
		box.pass.Connected()
	}
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if box.socket == s {
			box.connect(nil, closeStopping, "")
		}
	}, true
}

func (s *socket) keepAlive(ctx context.Context) {
	for work.Sleep(ctx, pingEvery) == nil {
		waiting, cancel := context.WithTimeout(ctx, pongTimeout)
		err := s.conn.Ping(waiting)
		cancel()
		if err != nil {
			_ = s.conn.CloseNow()
			return
		}
	}
}

func (h *Hub) read(ctx context.Context, agent string, s *socket) {
	unused := rate.NewLimiter(unusedPerSecond, unusedBurst)
	for {
		memory.Results.AwaitTurn()
		_, text, err := s.conn.Read(ctx)
		if err != nil {
			return
		}
		text, _ = Tidy(text)
		var f Frame
		taken := false
		if err := json.Unmarshal(text, &f); err != nil || !f.Answers() {
			s.send(Frame{Type: "error", Error: NoAnswer})
		} else {
			taken = h.Answer(agent, f)
			if f.Type != priceFrame {
				s.send(Frame{Type: "ack", RequestID: f.RequestID})
			}
		}
		if !taken && unused.WaitN(ctx, min(1+len(text)/frameOverhead, unusedBurst)) != nil {
			return
		}
	}
}

// NoAnswer is what a service is told of a frame that the node cannot use.
var NoAnswer = &FrameError{Code: "bad_frame", Message: `a frame is a JSON object with a "request_id" and the "type" result, failure or price; a price is a string`}

// dialIn is the link to a service that holds a websocket open to this node.
type dialIn struct {
	hub   *Hub
	agent string
}

// ErrNotConnected is the Probe of a websocket service that is not there.
var ErrNotConnected = errors.New("its websocket is not connected")

func (d dialIn) Probe(context.Context) error {
	d.hub.mu.Lock()
	defer d.hub.mu.Unlock()
	if box := d.hub.boxes[d.agent]; box == nil || box.socket == nil {
		return ErrNotConnected
	}
	return nil
}

// ask sends the frame once on each connection that does not hold it already, until it is answered.
func (d dialIn) ask(ctx context.Context, asked Frame) (Frame, error) {
	box, answered, forget := d.hub.expect(d.agent, asked.RequestID)
	defer forget()
	var sentOn *socket
	for {
		d.hub.mu.Lock()
		s, changed := box.socket, box.changed
		_, open := box.waiting[asked.RequestID]
		d.hub.mu.Unlock()
		if open && s != nil && s != sentOn {
			if !s.holds[asked.RequestID] {
				go s.send(asked)
			}
			sentOn, asked.Repeat = s, true
		}
		select {
		case answer := <-answered:
			return answer, nil
		case <-changed:
		case <-ctx.Done():
			if s != nil && asked.Type == jobFrame {
				go s.send(Frame{Type: "cancel", RequestID: asked.RequestID})
			}
			return Frame{}, ctx.Err()
		}
	}
}
