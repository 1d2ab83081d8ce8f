package native

import (
	"io"
	"net/http"

	"hanse/ledger/identity"
)

// routeLedger adds the routes of `hanse ledger`.
func (s *Server) routeLedger(route router) {
	view := LedgerView{s.Ledger}
	route("GET /v1/node/ledger", func(*http.Request) (any, error) { return view.Overview(), nil })
	route("POST /v1/node/ledger/entries", withBody(s, func(r *http.Request, query EntryQuery) (any, error) {
		if query.Node != (identity.NodeKey{}) && !s.Ledger.Trusted(query.Node) {
			s.Gossip.Fetch(r.Context(), query.Node)
		}
		return view.Entries(query)
	}))
	route("POST /v1/node/ledger/export", withBody(s, func(r *http.Request, nodes []identity.NodeKey) (any, error) {
		return s.download("application/octet-stream", func(w io.Writer) error { return view.Export(r.Context(), w, nodes) }), nil
	}))
}
