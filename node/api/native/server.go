// Package native is hanse's own HTTP API: /v1/network for anyone, and /v1/node for the operator.
package native

import (
	"context"
	"encoding/json/v2"
	"errors"
	"log/slog"
	"net/http"

	"hanse/dht"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/api"
	"hanse/node/call"
	"hanse/node/catalog"
	"hanse/node/market"
	"hanse/node/publish"
)

// Server holds the parts of a node that the routes reach.
type Server struct {
	Self      identity.NodeKey
	Network   *network.Network
	Gate      *api.Gate
	Catalog   catalog.Catalog
	Homes     call.Homes
	Calls     call.Config
	Seller    *call.Seller
	Buyer     *call.Buyer
	Market    *market.Market
	Publisher *publish.Publisher
	Status    func(context.Context) (Status, error)
	Wallet    func(context.Context) Wallet
	// Private finds a private agent of whoever sent the request, and Pending one that awaits its proof here.
	Private func(r *http.Request, idOrName string) *dht.Listing
	Pending func(id string) *dht.Listing
	Log     *slog.Logger
}

// Route adds the routes of the node's HTTP listener to local, and those that peers reach to peers.
func (s *Server) Route(local, peers *http.ServeMux) {
	local.Handle("GET /v1/network/discover", s.Public(s.discover))
	local.Handle("GET /v1/network/agents/{agent}", s.Public(s.show))
	local.Handle("POST /v1/network/quote", s.Public(s.quote))
	local.Handle("POST /v1/network/agents/{agent}/execute", s.Public(s.executeAnywhere))
	local.Handle("GET /v1/network/receipts/{id}", s.Public(s.receiptAnywhere))
	local.Handle("GET "+call.FilesPath+"{id}/{key}", s.Public(s.fileAnywhere))

	peers.Handle("POST /v1/network/agents/{agent}/execute", s.Public(s.executeHere))
	peers.Handle("GET /v1/network/receipts/{id}", s.Public(s.receiptHere))
	peers.Handle("GET "+call.FilesPath+"{id}/{key}", s.Public(s.fileHere))

	local.Handle("GET /v1/node/status", s.Operator(func(r *http.Request) (any, error) { return s.Status(r.Context()) }))
	local.Handle("POST /v1/node/services", s.Operator(s.publish))
	local.Handle("DELETE /v1/node/services/{agent}", s.Operator(s.unpublish))
	local.Handle("POST /v1/node/calls", s.Operator(s.call))
	local.Handle("GET /v1/node/calls", s.Operator(s.calls))
	local.Handle("GET /v1/node/calls/{id...}", s.Operator(s.oneCall))
	local.Handle("GET "+call.BoughtPath+"{id...}", s.Operator(s.boughtFile))
	local.Handle("GET /v1/node/earnings", s.Operator(s.earnings))
	local.Handle("POST /v1/node/earnings/{id}/refund", s.Operator(s.refund))
	local.Handle("GET /v1/node/budget", s.Operator(s.budget))
	local.Handle("PATCH /v1/node/budget", s.Operator(s.setBudget))
	local.Handle("GET /v1/node/wallet", s.Operator(func(r *http.Request) (any, error) { return s.Wallet(r.Context()), nil }))
	local.Handle("POST /v1/node/wallet/transfers", s.Operator(s.send))
}

// Handler returns a value to send as JSON, a call.Reply to pass on as it is, or an http.Handler to finish the job.
type Handler func(*http.Request) (any, error)

// Public serves anyone, within the rate limit.
func (s *Server) Public(handle Handler) http.Handler {
	return s.serve(handle, func(r *http.Request) error {
		if s.Homes.Web.FromSelf(r) {
			return nil
		}
		return s.Gate.Admit(r)
	})
}

// Operator serves only the holder of the node's token.
func (s *Server) Operator(handle Handler) http.Handler {
	return s.serve(handle, func(r *http.Request) error {
		if !s.Gate.IsOperator(r) {
			return fault.New("unauthorized", `this route needs "Authorization: Bearer" and the text of the node's keys/api.token`)
		}
		return nil
	})
}

func (s *Server) serve(handle Handler, allow func(*http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var result any
		err := allow(r)
		if err == nil {
			result, err = handle(r)
		}
		if rest, ok := result.(http.Handler); ok && err == nil {
			rest.ServeHTTP(w, r)
			return
		}
		reply, isReply := result.(call.Reply)
		if err == nil && !isReply {
			reply.Status = http.StatusOK
			reply.Body, err = api.Encode(result)
		}
		if err != nil {
			reply = s.refusal(r, err)
		}
		reply.SetHeaders(w.Header())
		if reply.Stream == nil {
			api.Write(w, reply.Status, reply.Body)
			return
		}
		defer reply.Close()
		api.Private(w, call.EventStream)
		api.Stream(w, reply.Status, reply.Stream)
	})
}

// refusal tells a stranger nothing of an internal error, which can name files and addresses.
func (s *Server) refusal(r *http.Request, err error) call.Reply {
	refusal := fault.From(err)
	if _, known := errors.AsType[*fault.Error](err); known {
		s.Log.Debug("refused a request", "route", r.Pattern, "error", err)
	} else if r.Context().Err() == nil {
		s.Log.Error("a request failed", "route", r.Pattern, "error", err)
		if !s.Gate.IsOperator(r) {
			refusal.Message = "the node failed; its log says why"
		}
	}
	body, _ := api.Encode(map[string]any{"error": refusal}) // A fault holds only plain data.
	return call.Reply{Status: refusal.Status, Body: body}
}

// Read decodes a request's JSON body.
func Read[T any](s *Server, r *http.Request, options ...json.Options) (value T, err error) {
	body, err := s.Gate.ReadBody(r, call.MaxRequestBytes)
	if err != nil {
		return value, err
	}
	return decode[T](body, options...)
}

// strictly is for a body in which a member that nothing reads may have been meant to limit what is paid.
var strictly = json.RejectUnknownMembers(true)

func decode[T any](body []byte, options ...json.Options) (value T, err error) {
	if err := json.Unmarshal(body, &value, options...); err != nil {
		return value, fault.New("bad_request", "the body is not the JSON object that this route takes: %.200s", err)
	}
	return value, nil
}
