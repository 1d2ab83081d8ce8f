// Package api holds what every HTTP edge of a node shares. Each edge is a subpackage.
package api

import (
	"cmp"
	"crypto/subtle"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"time"

	"golang.org/x/time/rate"

	"hanse/escrow/xahau"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/internal/pace"
	"hanse/ledger/identity"
)

const (
	maxHeaderBytes  = 24 << 10
	transferTimeout = time.Minute
	// A body that is over its limit by no more than this is read to its end before it is refused.
	overshoot = 4 << 20
	// A client may save up this many seconds of its rate.
	burstSeconds   = 5
	trackedClients = 16 << 10
)

// NewServer bounds how long a client may take over a request. A handler may take as long as it needs.
// Each request has a memory account until its reply is sent.
func NewServer(handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, done := memory.Open(r.Context())
			defer done()
			handler.ServeHTTP(w, r.WithContext(ctx))
		}),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: 15 * time.Second,
		ReadTimeout:       transferTimeout,
		IdleTimeout:       time.Minute,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
}

// Gate tells the operator from strangers, and bounds what strangers can ask of a node.
type Gate struct {
	token     string
	perSecond int
	clients   pace.Limits[string]
}

// NewGate allows each stranger perSecond requests; zero means any number.
func NewGate(token string, perSecond int) *Gate {
	return &Gate{token: "Bearer " + token, perSecond: perSecond, clients: pace.New[string](trackedClients)}
}

// IsOperator reports whether the request carries the node's token.
func (g *Gate) IsOperator(r *http.Request) bool {
	return subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte(g.token)) == 1
}

// Admit counts the request against its sender's rate.
func (g *Gate) Admit(r *http.Request) error {
	if g.perSecond == 0 || g.IsOperator(r) {
		return nil
	}
	if !g.clients.Of(Client(r), rate.Limit(g.perSecond), burstSeconds*g.perSecond).Allow() {
		return fault.New("rate_limited", "this node takes %d requests a second from each client", g.perSecond)
	}
	return nil
}

// Client names a request's sender: a peer id, an IPv4 address or an IPv6 network.
func Client(r *http.Request) string {
	address, err := netip.ParseAddrPort(r.RemoteAddr)
	if err != nil {
		return r.RemoteAddr
	}
	ip := address.Addr().Unmap()
	return netip.PrefixFrom(ip, min(ip.BitLen(), 64)).Masked().String()
}

// ReadBody reads at most limit bytes. The memory stays counted until the request ends.
func ReadBody(r *http.Request, limit int64) ([]byte, error) {
	tooLarge := func() error {
		// A client that is still sending would see a reset connection, and not the reason.
		if r.ContentLength <= limit+overshoot && r.Header.Get("Expect") == "" {
			_, _ = io.CopyN(io.Discard, r.Body, limit+overshoot)
		}
		return ErrTooLarge(limit)
	}
	if r.ContentLength > limit {
		return nil, tooLarge()
	}
	body, err := memory.Requests.ReadAll(r.Context(), http.MaxBytesReader(nil, r.Body, limit))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, tooLarge()
	}
	if _, refused := errors.AsType[*fault.Error](err); err != nil && !refused {
		return nil, fault.New("bad_request", "the body did not arrive whole")
	}
	return body, err
}

// Read decodes a request's JSON body, of at most limit bytes.
func Read[T any](r *http.Request, limit int64, options ...json.Options) (value T, err error) {
	body, err := ReadBody(r, limit)
	if err != nil {
		return value, err
	}
	return Decode[T](body, options...)
}

// WithBody is Read for a handler.
func WithBody[T any](limit int64, handle func(*http.Request, T) (any, error), options ...json.Options) func(*http.Request) (any, error) {
	return func(r *http.Request) (any, error) {
		body, err := Read[T](r, limit, options...)
		if err != nil {
			return nil, err
		}
		return handle(r, body)
	}
}

// WithHash gives a handler the Xahau hash that its path has as {hash}.
func WithHash(handle func(*http.Request, xahau.Hash) (any, error)) func(*http.Request) (any, error) {
	return func(r *http.Request) (any, error) {
		hash, err := xahau.ParseHash(r.PathValue("hash"))
		if err != nil {
			return nil, fault.New("bad_request", "%v", err)
		}
		return handle(r, hash)
	}
}

// Decode is Read for a body that is in hand.
func Decode[T any](body []byte, options ...json.Options) (value T, err error) {
	if err := json.Unmarshal(body, &value, options...); err != nil {
		return value, fault.New("bad_request", "the body is not the JSON object that this route takes: %.200s", err)
	}
	return value, nil
}

// ErrTooLarge refuses a body that is over a limit.
func ErrTooLarge(limit int64) error {
	return fault.New("input_too_large", "the body is over the limit of %d bytes", limit)
}

// Write sends a JSON body that no cache may keep and no browser may take for a page.
func Write(w http.ResponseWriter, status int, body []byte) {
	Private(w, "application/json")
	if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable || status == http.StatusAccepted {
		w.Header().Set("Retry-After", cmp.Or(w.Header().Get("Retry-After"), "1"))
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(transferTimeout))
	w.WriteHeader(status)
	_, _ = w.Write(body) // A caller that has gone cannot be told.
}

// AgentText is empty where there is no agent, as for a seller outside the network.
func AgentText(id identity.AgentID) string {
	if id == (identity.AgentID{}) {
		return ""
	}
	return id.String()
}

// Encode is JSON for a reply. Text that was cut in the middle of a character is mended.
func Encode(value any) ([]byte, error) {
	return json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
}
