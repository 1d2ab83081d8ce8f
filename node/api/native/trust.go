package native

import (
	"net/http"

	"hanse/node/api"
	"hanse/node/blocklist"
	"hanse/node/call"
	"hanse/reputation"
)

// routeTrust adds the routes of `hanse rate`, `hanse trust`, `hanse block` and `hanse unblock`.
func (s *Server) routeTrust(route router) {
	route("GET /v1/node/trust", func(r *http.Request) (any, error) { return s.Trust.PreTrust(r.Context()) })
	route("GET /v1/node/trust/{agent}", func(r *http.Request) (any, error) { return s.Trust.Explain(r.Context(), r.PathValue("agent")) })
	route("PUT /v1/node/trust/{agent}", func(r *http.Request) (any, error) { return s.Trust.Pin(r.Context(), r.PathValue("agent")) })
	route("DELETE /v1/node/trust/{agent}", func(r *http.Request) (any, error) { return s.Trust.Unpin(r.Context(), r.PathValue("agent")) })
	route("POST /v1/node/trust/{agent}/verdicts", withBody(func(r *http.Request, report reputation.Report) (any, error) {
		return s.Trust.Rate(r.Context(), r.PathValue("agent"), report)
	}))
	route("GET /v1/node/blocks", func(*http.Request) (any, error) { return Blocks{s.Catalog.Blocks.Entries()}, nil })
	route("PUT /v1/node/blocks/{id}", s.block)
	route("DELETE /v1/node/blocks/{id}", s.unblock)
}

// Blocks is all that a node blocks, and the exceptions that its operator has made.
type Blocks struct {
	Entries []blocklist.Entry `json:"blocks"`
}

// Block is the body of a request to block.
type Block struct {
	Reason string `json:"reason,omitzero"`
}

func (s *Server) block(r *http.Request) (_ any, err error) {
	var block Block
	if r.ContentLength != 0 {
		if block, err = api.Read[Block](r, call.MaxRequestBytes); err != nil {
			return nil, err
		}
	}
	party, err := s.Catalog.IdentifyParty(r.Context(), r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return s.Catalog.Blocks.Set(party, true, block.Reason)
}

func (s *Server) unblock(r *http.Request) (any, error) {
	party, err := s.Catalog.IdentifyParty(r.Context(), r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return s.Catalog.Blocks.Unblock(party)
}
