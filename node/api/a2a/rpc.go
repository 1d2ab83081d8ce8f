package a2a

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json/v2"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"hanse/dht"
	"hanse/escrow"
	"hanse/node/api"
	"hanse/node/call"
)

// exchange answers one JSON-RPC request.
type exchange struct {
	Server
	w   *replyWriter
	r   *http.Request
	raw request
	// inBand is set where the client pays through the extension, and not through HTTP 402.
	inBand bool
	// stream is nil unless the method streams.
	stream *stream
}

func (s Server) rpc(r *http.Request) (any, error) {
	body, err := api.ReadBody(r, call.MaxRequestBytes)
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		x := &exchange{Server: s, w: &replyWriter{ResponseWriter: api.Paced{ResponseWriter: w, Flush: true}}, r: r}
		if json.Unmarshal(body, &x.raw) != nil {
			// The SDK reports what is no request. What only this reading refuses has no parts.
			x.raw = request{Method: x.raw.Method}
		}
		for _, header := range []string{a2a.SvcParamExtensions, "X-" + a2a.SvcParamExtensions} {
			asked := strings.Fields(strings.ReplaceAll(strings.Join(r.Header.Values(header), ","), ",", " "))
			for _, uri := range paymentsExtensions {
				if slices.Contains(asked, uri) {
					x.inBand = true
					w.Header().Set(header, uri)
				}
			}
		}
		handler := a2asrv.NewJSONRPCHandler(x)
		// Only the methods of A2A 0.3 have a slash.
		if strings.Contains(x.raw.Method, "/") {
			handler = a2av0.NewJSONRPCHandler(x)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		api.Private(w, jsonType)
		handler.ServeHTTP(x.w, r)
	}), err
}

// replyWriter holds back the status until the first write, so that a stream can still become a 402. The SDK
// makes a stream's events on a goroutine of their own, which may outlive the request.
type replyWriter struct {
	http.ResponseWriter

	mu      sync.Mutex
	payment call.Reply
	started bool
}

// set gives the reply its x402 headers, and its status if that is 402.
func (w *replyWriter) set(reply call.Reply) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.payment = reply
}

// WriteHeader is only ever told 200.
func (*replyWriter) WriteHeader(int) {}

// Flush has nothing to do: each write is sent at once.
func (*replyWriter) Flush() {}

func (w *replyWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	if !w.started {
		w.payment.SetHeaders(w.Header())
		if w.payment.Status == http.StatusPaymentRequired {
			w.ResponseWriter.WriteHeader(http.StatusPaymentRequired)
		}
	}
	w.started = true
	w.mu.Unlock()
	return w.ResponseWriter.Write(p)
}

// SendMessage starts a task, or pays for one.
func (x *exchange) SendMessage(_ context.Context, sent *a2a.SendMessageRequest) (a2a.SendMessageResult, error) {
	if sent.Message == nil {
		return nil, a2a.NewError(a2a.ErrInvalidParams, "the request has no message")
	}
	said := x.raw.Params.Message.Metadata
	payment := x.r.Header.Get(escrow.PaymentHeader)
	if said.Payload != nil {
		payment, x.inBand = base64.StdEncoding.EncodeToString(said.Payload), true
	}
	if sent.Message.TaskID == "" {
		t, err := x.newTask(sent.Message.ContextID, payment)
		if err != nil {
			return nil, refusal(err)
		}
		t.payment = payment
		return x.run(t)
	}
	t, known := x.tasks.get(sent.Message.TaskID, payment)
	switch {
	case !known:
		return nil, errNoTask
	case t.payment != "":
		// A second payment for one task is never passed on.
		return x.run(t)
	case t.state.Status.State.Terminal():
		return nil, a2a.NewError(a2a.ErrUnsupportedOperation, "the task has ended; a message without a task id starts another")
	case said.Status == "payment-rejected":
		return x.end(t, a2a.TaskStateFailed, "The payment was declined.", map[string]any{statusKey: said.Status}), nil
	}
	return x.run(t)
}

var errNoTask = a2a.NewError(a2a.ErrTaskNotFound, "this node holds no such task; if it was paid for, send its input again with the same payment, which pays nothing more")

func (x *exchange) newTask(contextID, payment string) (t task, err error) {
	t = task{TaskInfo: a2a.TaskInfo{TaskID: a2a.TaskID(call.NewID() + call.NewID()), ContextID: cmp.Or(contextID, a2a.NewContextID())}}
	params := x.raw.Params
	order := call.Request{Capability: cmp.Or(params.Message.Metadata.Skill, params.Metadata.Skill, x.r.URL.Query().Get("skill"))}
	if listing, unlisted := x.listing(x.r); unlisted == nil {
		t.agent = listing.Agent.String()
		order, err = x.order(listing, order.Capability)
	} else if order.Input, _, _ = x.raw.content(); payment != "" && order.Input != nil {
		// A paid request gets its answer again after the listing has gone.
		t.agent = x.r.PathValue("agent")
	} else {
		err = unlisted
	}
	if err == nil {
		t.envelope, err = json.Marshal(order)
	}
	return t, err
}

func (x *exchange) order(listing *dht.Listing, skill string) (call.Request, error) {
	m, err := x.node.Catalog.WithSchemas(x.r.Context(), listing, skill)
	if err != nil {
		return call.Request{}, err
	}
	return x.raw.order(m, skill)
}

// GetTask asks the agent's home how a paid task stands.
func (x *exchange) GetTask(_ context.Context, asked *a2a.GetTaskRequest) (*a2a.Task, error) {
	t, known := x.tasks.get(asked.ID, "")
	switch {
	case !known:
		return nil, errNoTask
	case t.payment != "":
		x.inBand = true
		return x.run(t)
	}
	return t.state, nil
}

// CancelTask ends a task that still waits for its payment.
func (x *exchange) CancelTask(_ context.Context, asked *a2a.CancelTaskRequest) (*a2a.Task, error) {
	t, known := x.tasks.get(asked.ID, "")
	switch {
	case !known:
		return nil, errNoTask
	case t.payment != "" || t.state.Status.State.Terminal():
		return nil, a2a.ErrTaskNotCancelable
	}
	return x.end(t, a2a.TaskStateCanceled, "Nothing was paid.", nil), nil
}

// ListTasks is refused: callers are anonymous, and a task is its caller's secret.
func (*exchange) ListTasks(context.Context, *a2a.ListTasksRequest) (*a2a.ListTasksResponse, error) {
	return nil, a2a.ErrUnsupportedOperation
}

// The card offers none of the rest.

func (*exchange) GetTaskPushConfig(context.Context, *a2a.GetTaskPushConfigRequest) (*a2a.PushConfig, error) {
	return nil, a2a.ErrPushNotificationNotSupported
}

func (*exchange) ListTaskPushConfigs(context.Context, *a2a.ListTaskPushConfigRequest) (*a2a.ListTaskPushConfigResponse, error) {
	return nil, a2a.ErrPushNotificationNotSupported
}

func (*exchange) CreateTaskPushConfig(context.Context, *a2a.PushConfig) (*a2a.PushConfig, error) {
	return nil, a2a.ErrPushNotificationNotSupported
}

func (*exchange) DeleteTaskPushConfig(context.Context, *a2a.DeleteTaskPushConfigRequest) error {
	return a2a.ErrPushNotificationNotSupported
}

func (*exchange) GetExtendedAgentCard(context.Context, *a2a.GetExtendedAgentCardRequest) (*a2a.AgentCard, error) {
	return nil, a2a.ErrUnsupportedOperation
}
