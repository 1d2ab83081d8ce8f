package node

import (
	"io"
	"net/http"
	"time"

	"hanse/ledger/identity"
	"hanse/node/api/native"
)

// routeLedger adds /v1/chain, and the operator's routes for `hanse ledger`.
func (n *Node) routeLedger() {
	n.basedAgents.RouteChain(n.ledger, n.gossip.Fetch)
	view, routes, operator := LedgerView{n.ledger}, n.localRoutes, n.native.Operator
	routes.Handle("GET /v1/node/ledger", operator(func(*http.Request) (any, error) { return view.Overview(), nil }))
	routes.Handle("POST /v1/node/ledger/entries", operator(func(r *http.Request) (any, error) {
		query, err := native.Read[EntryQuery](n.native, r)
		if err != nil {
			return nil, err
		}
		if query.Node != (identity.NodeKey{}) && !n.ledger.Trusted(query.Node) {
			n.gossip.Fetch(r.Context(), query.Node)
		}
		return view.Entries(query)
	}))
	routes.Handle("POST /v1/node/ledger/export", n.stream(func(r *http.Request, w io.Writer) error {
		nodes, err := native.Read[[]identity.NodeKey](n.native, r)
		if err != nil {
			return err
		}
		return view.Export(r.Context(), w, nodes)
	}))
}

// stream serves the operator a body of any length. A failure after its first byte breaks the
// connection, so that half a body is never taken for the whole.
func (n *Node) stream(write func(*http.Request, io.Writer) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var err error
		if body := (&patientBody{ResponseWriter: w}); n.gate.IsOperator(r) {
			w.Header().Set("Content-Type", "application/octet-stream")
			// The server's read timeout would end the request's context in the middle of a long answer.
			_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
			if err = write(r, body); err == nil {
				return
			}
			if body.started {
				n.Log.Warn("a download was cut short", "route", r.Pattern, "error", err)
				panic(http.ErrAbortHandler)
			}
		}
		n.native.Operator(func(*http.Request) (any, error) { return nil, err }).ServeHTTP(w, r)
	})
}

// patientBody gives the reader a minute for each write, and no limit for the whole.
type patientBody struct {
	http.ResponseWriter
	started bool
}

func (b *patientBody) Write(p []byte) (int, error) {
	b.started = true
	_ = http.NewResponseController(b.ResponseWriter).SetWriteDeadline(time.Now().Add(time.Minute))
	return b.ResponseWriter.Write(p)
}
