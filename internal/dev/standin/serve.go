package standin

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/coder/websocket"

	"hanse/escrow/xahau"
)

const (
	maxRequest = 1 << 20
	// A client that falls this many messages behind is dropped.
	maxBacklog = 4096
	// A client that makes more requests than this between two ledgers is warned.
	heavyLoad = 100
)

// listener is one WebSocket. The ledger's lock guards what it has subscribed to.
type listener struct {
	outbox   chan xahau.Object
	drop     context.CancelFunc
	ledgers  bool
	accounts []xahau.Account
	requests atomic.Int32
}

func (c *listener) send(message xahau.Object) {
	select {
	case c.outbox <- message:
	default:
		c.drop()
	}
}

// ServeHTTP speaks version 1 of the node API, over a WebSocket or as JSON-RPC.
func (l *Ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		l.serveSocket(w, r)
		return
	}
	var call struct {
		Method string    `json:"method"`
		Params []request `json:"params"`
	}
	reply := refusal("invalidParams", "Invalid parameters.")
	if json.UnmarshalRead(http.MaxBytesReader(w, r.Body, maxRequest), &call) == nil {
		q := append(call.Params, request{})[0]
		q.Command = call.Method
		reply = l.answer(q, nil)
	}
	if reply["status"] == nil {
		reply["status"] = "success"
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.MarshalWrite(w, xahau.Object{"result": reply}) // A caller that has gone cannot be told.
}

func (l *Ledger) serveSocket(w http.ResponseWriter, r *http.Request) {
	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer socket.CloseNow()
	socket.SetReadLimit(maxRequest)
	ctx, drop := context.WithCancel(r.Context())
	defer drop()
	c := &listener{outbox: make(chan xahau.Object, maxBacklog), drop: drop}
	l.mu.Lock()
	l.listeners[c] = true
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		delete(l.listeners, c)
		l.mu.Unlock()
	}()
	go func() {
		defer drop()
		for {
			_, text, err := socket.Read(ctx)
			if err != nil {
				return
			}
			c.send(l.respond(text, c))
		}
	}()
	for {
		select {
		case message := <-c.outbox:
			if text, err := json.Marshal(message); err != nil || socket.Write(ctx, websocket.MessageText, text) != nil {
				return
			}
		case <-ctx.Done():
			return
		}
	}
}

// Disconnect breaks every WebSocket.
func (l *Ledger) Disconnect() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.listeners {
		c.drop()
	}
}

func (l *Ledger) respond(text []byte, c *listener) xahau.Object {
	var q request
	reply := refusal("invalidParams", "Invalid parameters.")
	if json.Unmarshal(text, &q) == nil {
		reply = l.answer(q, c)
	}
	if reply["status"] == nil {
		reply = xahau.Object{"status": "success", "result": reply}
	}
	if c.requests.Add(1) > heavyLoad {
		reply["warning"] = "load"
	}
	var asked struct {
		ID jsontext.Value `json:"id"`
	}
	reply["type"] = "response"
	if json.Unmarshal(text, &asked) == nil && asked.ID != nil {
		reply["id"] = asked.ID
	}
	return reply
}

func (l *Ledger) answer(q request, c *listener) xahau.Object {
	if q.Command == "ledger_accept" {
		l.Close()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch command, ok := commands[q.Command]; {
	case ok:
		return command(l, q)
	case q.Command == "ledger_accept":
		return xahau.Object{"ledger_current_index": l.index}
	case q.Command == "subscribe" && c != nil:
		c.accounts, c.ledgers = append(c.accounts, q.Accounts...), c.ledgers || slices.Contains(q.Streams, "ledger")
		return l.closing()
	case q.Command == "unsubscribe" && c != nil:
		c.accounts = slices.DeleteFunc(c.accounts, func(a xahau.Account) bool { return slices.Contains(q.Accounts, a) })
		c.ledgers = c.ledgers && !slices.Contains(q.Streams, "ledger")
		return xahau.Object{}
	}
	return refusal("unknownCmd", "The stand-in ledger has no such command.")
}

func (l *Ledger) closing() xahau.Object {
	reserve := l.sandbox().reserve()
	return xahau.Object{
		"ledger_index": l.latest().index, "ledger_time": l.latest().closed,
		"fee_base": uint64(BaseFee), "reserve_base": uint64(reserve.Base), "reserve_inc": uint64(reserve.Increment),
	}
}

// announce streams the ledger that has just closed.
func (l *Ledger) announce() {
	for c := range l.listeners {
		c.requests.Store(0)
		if c.ledgers {
			event := l.closing()
			event["type"] = "ledgerClosed"
			c.send(event)
		}
		for _, r := range l.applied {
			if r.touches(c.accounts) {
				c.send(xahau.Object{
					"type": "transaction", "transaction": r.fields(), "meta": r.meta, "engine_result": r.meta["TransactionResult"],
					"ledger_index": r.ledger, "validated": true, "status": "closed",
				})
			}
		}
	}
}
