// Package dexl serves the routes by which a stranger with a wallet joins a gateway, and those by which a
// service reaches its node. The native API has DexL's routes for callers.
package dexl

import (
	"crypto/subtle"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"

	"github.com/ethereum/go-ethereum/common"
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
		"POST /v1/network/identity/challenge":             api.WithBody(maxBody, s.challenge, leniently),
		"POST /v1/network/identity/verify":                api.WithBody(maxBody, s.verify, leniently),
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

func (s *Server) socket(*http.Request) (any, error) {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.Hub.Serve(w, r, s.identify) }), nil
}

// identify takes a service's secret, or the node's token with the name of one of the operator's agents.
func (s *Server) identify(hello link.Hello) (agent string, ok bool) {
	if subtle.ConstantTimeCompare([]byte(hello.Secret), []byte(s.Token)) != 1 {
		return s.Hub.Holder(hello.Secret)
	}
	if own := s.Publisher.Own(common.Address{}, hello.Agent); own != nil {
		return own.Agent.String(), true
	}
	return "", false
}

// result takes the answer of a webhook service that replied 202.
func (s *Server) result(r *http.Request) (any, error) {
	agent, ok := s.Hub.Holder(api.Bearer(r))
	if !ok {
		return nil, fault.New("unauthorized", `this route needs "Authorization: Bearer" and the service's secret`)
	}
	body, err := api.ReadBody(r, s.Hub.MaxFrameBytes(agent))
	if err != nil {
		return nil, err
	}
	var f link.Frame
	if json.Unmarshal(body, &f) != nil || !f.Answers() {
		return nil, fault.New(link.NoAnswer.Code, "%s", link.NoAnswer.Message)
	}
	if !s.Hub.Answer(agent, f) {
		return nil, fault.New("job_ended", "no job %.100q waits for an answer: it has had one, or its time ran out", f.RequestID)
	}
	return link.Frame{Type: "ack", RequestID: f.RequestID}, nil
}
