package basedagents

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"hanse/internal/fault"
	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/node/api"
	"hanse/node/registry"
)

// maxBody holds the largest request, a delivery, with every character escaped.
const maxBody = 512 << 10

// Access says who may use a route.
type Access int

const (
	// Public routes serve anyone, within the rate limit.
	Public Access = iota
	// Signed routes need a fresh AgentSig by an agent whose home is this node. See Caller.
	Signed
	// Operator routes need the node's token.
	Operator
)

// Op describes a route.
type Op struct {
	// Pattern is such as "POST /v1/tasks/{id}/claim".
	Pattern string
	Summary string
	Access  Access
	// Status is that of a success, if not 200.
	Status int
	// Errors are the statuses of the route's own refusals. Those that any route can give are added:
	// 400, 413, 429, 500 and 503; 404 with a path parameter; 401 and 421 where Access brings
	// them; and for a write, 409 and 507, when the node's chain is closed or its disk is full.
	Errors []int
	// Media is the type of a public, cacheable reply that is not JSON. The handler then returns []byte.
	Media      string
	Deprecated bool
	// Hidden leaves the route out of /openapi.json.
	Hidden bool
}

// Route adds a route. I is a huma input: fields tagged path, query or header, and a Body, which is
// optional if it is a pointer. Members without omitzero are required, and unknown ones are allowed.
// O is the reply's JSON body.
//
// A *fault.Error becomes the BasedAgents error body. If its Details is a map[string]any, those members
// stand beside "error" and "message". Any other error is logged and becomes a 500 that says nothing.
func Route[I, O any](s *Server, op Op, handle func(context.Context, *I) (O, error)) {
	type output struct{ Body O }
	huma.Register(s.api, s.operation(op), func(ctx context.Context, input *I) (*output, error) {
		var body O
		var err error
		if path, names := any(input).(finder); names {
			err = path.find(ctx, s)
		}
		if err == nil {
			body, err = handle(ctx, input)
		}
		if err != nil {
			exchangeOf(ctx).err = err
			return nil, nil
		}
		return &output{body}, nil
	})
}

// finder is an input whose path names something, which Route looks up before the handler runs.
type finder interface {
	find(context.Context, *Server) error
}

// Caller is who signed the request of a Signed route, with the proof and the raw body.
func Caller(ctx context.Context) *registry.Caller { return exchangeOf(ctx).caller }

// Request is the request being served, and Body its whole body.
func Request(ctx context.Context) *http.Request { return exchangeOf(ctx).request }

// Body is the request's body, as it came.
func Body(ctx context.Context) []byte { return exchangeOf(ctx).received }

// Header is that of the reply, be it a success or a refusal.
func Header(ctx context.Context) http.Header { return exchangeOf(ctx).header }

// BaseURL is where the client reached this node.
func (s *Server) BaseURL(ctx context.Context) string {
	return cmp.Or(strings.TrimSuffix(s.PublicURL, "/"), api.Origin(Request(ctx)))
}

// Stamp writes a time as BasedAgents does, or gives null for the zero time.
func Stamp(t time.Time) *string {
	return ptr.If(!t.IsZero(), ledger.Timestamp(t))
}

// exchange is one request and its reply, which is held back until it is whole.
type exchange struct {
	request  *http.Request
	received []byte
	caller   *registry.Caller

	header http.Header
	status int
	reply  []byte
	err    error
}

type exchangeKey struct{}

func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

func (x *exchange) Header() http.Header    { return x.header }
func (x *exchange) WriteHeader(status int) { x.status = status }

func (x *exchange) Write(p []byte) (int, error) {
	x.reply = append(x.reply, p...)
	return len(p), nil
}

// hold takes what huma would send: a handler's reply, or its own refusal of the request.
func hold(w io.Writer, value any) (err error) {
	x := w.(*exchange)
	if found, refused := value.(*huma.ErrorModel); refused {
		x.err = invalid(found)
		return nil
	}
	x.reply, err = api.Encode(value)
	return err
}

// adapter puts admission, authentication and the error body around huma's handlers.
type adapter struct{ *Server }

func (a adapter) ServeHTTP(w http.ResponseWriter, r *http.Request) { a.mux.ServeHTTP(w, r) }

func (a adapter) Handle(op *huma.Operation, handle func(huma.Context)) {
	route := op.Metadata[opKey].(Op)
	a.mux.HandleFunc(op.Method+" "+op.Path, func(w http.ResponseWriter, r *http.Request) {
		x := &exchange{header: w.Header()}
		x.request = r.WithContext(context.WithValue(r.Context(), exchangeKey{}, x))
		if x.err = a.admit(x, route.Access); x.err == nil {
			// Every body is JSON, whatever curl calls it.
			r.Header.Set("Content-Type", "application/json")
			x.request.Body = io.NopCloser(bytes.NewReader(x.received))
			handle(humago.NewContext(op, x.request, x))
		}
		if x.caller != nil {
			x.err = cmp.Or(x.caller.Recorded(), x.err)
		}
		if x.err != nil {
			a.refuse(x)
		} else if route.Media != "" {
			x.header.Set("Content-Type", route.Media)
			x.header.Set("Cache-Control", "public, max-age=300")
			_, _ = w.Write(x.reply) // A caller that has gone cannot be told.
			return
		}
		api.Write(w, x.status, x.reply)
	})
}

func (s *Server) admit(x *exchange, access Access) (err error) {
	if err = s.Gate.Admit(x.request); err != nil {
		return err
	}
	if access == Operator && !s.Gate.IsOperator(x.request) {
		return fault.New("unauthorized", `this route needs "Authorization: Bearer" and the text of the node's keys/api.token`)
	}
	if x.request.ContentLength != 0 {
		x.received, err = api.ReadBody(x.request, maxBody)
	}
	if err == nil && access == Signed {
		x.caller, err = s.Registry.Authenticate(x.request, x.received)
	}
	return err
}
