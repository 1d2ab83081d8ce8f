package native

import (
	"net/http"

	"hanse/node/blocklist"
)

// Blocks is all that a node blocks, and the exceptions that its operator has made.
type Blocks struct {
	Entries []blocklist.Entry `json:"blocks"`
}

// Block is the body of a request to block.
type Block struct {
	Reason string `json:"reason,omitzero"`
}

// routeBlocks adds the routes of `hanse block` and `hanse unblock`.
func (s *Server) routeBlocks(route router) {
	route("GET /v1/node/blocks", func(*http.Request) (any, error) { return Blocks{s.Catalog.Blocks.Entries()}, nil })
	route("PUT /v1/node/blocks/{id}", s.block)
	route("DELETE /v1/node/blocks/{id}", s.unblock)
}

func (s *Server) block(r *http.Request) (_ any, err error) {
	var block Block
	if r.ContentLength != 0 {
		if block, err = Read[Block](s, r); err != nil {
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
