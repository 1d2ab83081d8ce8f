// Package dexl serves the routes by which a stranger with a wallet joins a gateway, and those by which a
// service reaches its node. The native API has DexL's routes for callers.
package dexl

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"

	"github.com/ipfs/go-cid"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/node/api"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/publish"
	"hanse/node/role/gateway"
)

// maxBody leaves room for a manifest that is too large to be told so.
const maxBody = 4 * manifest.MaxListedBytes

// Server holds the parts of a node that the routes reach.
type Server struct {
	*native.Server
	Hub *link.Hub
	// Token is the operator's.
	Token string
}

// Route adds the routes to the node's HTTP listener.
func (s *Server) Route(local *http.ServeMux) {
	for pattern, handle := range map[string]native.Handler{
		"POST /v1/network/identity/challenge":             native.WithBody(maxBody, s.challenge, leniently),
		"POST /v1/network/identity/verify":                native.WithBody(maxBody, s.verify, leniently),
		"POST /v1/network/identity/rotate":                s.rotate,
		"GET /v1/network/identity":                        s.signedIn(s.whoami),
		"POST /v1/network/manifest/challenge":             s.signedIn(s.challengeManifest),
		"POST /v1/network/agents":                         s.signedIn(s.register),
		"POST /v1/network/agents/{agent}/verify-endpoint": s.signedIn(s.verifyEndpoint),
		"DELETE /v1/network/agents/{agent}":               s.signedIn(s.delete),
		"GET " + publish.SocketPath:                       s.socket,
		"POST /v1/network/results":                        s.result,
		"GET /ipfs/{cid}":                                 s.pinned,
	} {
		local.Handle(pattern, s.Public(handle))
	}
}

func (s *Server) signedIn(handle func(*http.Request, gateway.Account) (any, error)) native.Handler {
	return func(r *http.Request) (any, error) {
		account, err := s.Gateway.Authenticate(api.Bearer(r))
		if err != nil {
			return nil, err
		}
		return handle(r, account)
	}
}

// leniently leaves a repeated member or a broken character to the manifest's own check, which says where it is.
var leniently = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

func (s *Server) pinned(r *http.Request) (any, error) {
	if id, err := cid.Decode(r.PathValue("cid")[:min(len(r.PathValue("cid")), 128)]); err == nil {
		if content := s.Publisher.Pinned(id); content != nil {
			return call.Reply{Status: http.StatusOK, Body: content}, nil
		}
	}
	return nil, fault.New("not_found", "no agent of this node has that manifest now; ask its home, or GET /v1/network/agents/{id} at any node")
}
