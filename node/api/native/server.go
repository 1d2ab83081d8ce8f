// Package native is hanse's own HTTP API: /v1/network for anyone, and /v1/node for the operator.
package native

import (
	"encoding/json/v2"
	"io"
	"log/slog"
	"net/http"

	"github.com/libp2p/go-libp2p/core/host"

	"hanse/escrow/channel"
	"hanse/escrow/wallet"
	"hanse/gossip"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/api"
	"hanse/node/call"
	"hanse/node/call/buy"
	"hanse/node/call/outside"
	"hanse/node/call/sell"
	"hanse/node/catalog"
	"hanse/node/inbox"
	"hanse/node/market"
	"hanse/node/publish"
	"hanse/node/publish/adopt"
	"hanse/node/role/bootstrap"
	"hanse/node/role/desk"
	"hanse/node/role/gateway"
	"hanse/node/role/verifier"
	"hanse/node/statement"
	"hanse/node/tokens"
	"hanse/node/trust"
	"hanse/node/upkeep/doctor"
	"hanse/node/upkeep/metrics"
	"hanse/node/upkeep/netfile"
)

// Server holds the parts of a node that the routes reach. Its fields never change.
type Server struct {
	Self    identity.NodeKey
	Version string
	// URL is where the node's HTTP listener is.
	URL     string
	Network *network.Network
	Member  netfile.Member
	Gate    *api.Gate
	Store   *store.Store
	Work    *work.Monitor
	Log     *slog.Logger

	Host    host.Host
	Ledger  *ledger.Ledger
	Gossip  *gossip.Service
	Trust   trust.Trust
	Inbox   *inbox.Inbox
	Doctor  doctor.Doctor
	Metrics *metrics.Metrics

	Catalog    catalog.Catalog
	Catalogues outside.Catalogues
	Publisher  *publish.Publisher
	Gateway    *gateway.Gateway
	Market     *market.Market

	Homes    call.Homes
	Uploads  *call.Uploads
	Wallet   *wallet.Wallet
	Books    *statement.Books
	Channels *channel.Scheme
	Seller   *sell.Seller
	Buyer    *buy.Buyer

	Tokens       *tokens.Tokens
	TokenTasks   tokens.Tasks
	TokenRatings tokens.Ratings

	// Verifier is nil without that role.
	Verifier  *verifier.Verifier
	Bootstrap bootstrap.Node

	// DeskAgent is nil where no desk is named, and DeskWorker without the desk role.
	DeskAgent  *desk.Agent
	DeskWorker *desk.Worker

	// Adopter writes a manifest for an existing service, and ConsoleLink a link that signs the operator in.
	Adopter     adopt.Node
	ConsoleLink func() any
	// AskToStop has the node's owner stop it.
	AskToStop func()
}

// router adds a route, behind the check of who may use it.
type router func(pattern string, handle Handler)

// Route adds the routes of the node's HTTP listener to local, and those that peers reach to peers.
func (s *Server) Route(local, peers *http.ServeMux) {
	s.routePeers(func(pattern string, handle Handler) { peers.Handle(pattern, s.Public(handle)) })
	s.routeReplicaPeers(peers)

	s.RouteMonitoring(local, func(r *http.Request) bool { return api.IsLocal(r) || s.Gate.IsOperator(r) })

	public := func(pattern string, handle Handler) { local.Handle(pattern, s.Public(handle)) }
	public("GET /v1/network/discover", s.discover)
	public("GET /v1/network/agents/{agent}", s.show)
	public("POST /v1/network/quote", s.quote)
	public("POST /v1/network/agents/{agent}/execute", s.executeAnywhere)
	public("GET /v1/network/agents/{agent}/execute", s.executeAnywhere)
	public("GET /v1/network/receipts/{id}", s.receiptAnywhere)
	public("GET "+call.FilesPath+"{id}/{key}", s.fileAnywhere)

	operator := func(pattern string, handle Handler) { local.Handle(pattern, s.Operator(handle)) }
	s.routeUpkeep(operator)
	s.routeServices(operator)
	s.routeReplicas(operator)
	s.routeCalls(operator)
	s.routeMoney(operator)
	s.routeChannels(operator)
	s.routeTokens(operator)
	s.routeTasks(operator)
	s.routeTrust(operator)
	s.routeBlocks(operator)
	s.routeLedger(operator)
	s.routeNetwork(operator)
	s.routeDesk(operator)
	s.routeRoles(operator)
}

func (s *Server) routeUpkeep(route router) {
	route("GET /v1/node/status", func(r *http.Request) (any, error) { return s.status(r.Context()) })
	route("GET /v1/node/doctor", func(r *http.Request) (any, error) { return s.Doctor.Examine(r.Context()), nil })
	route("POST /v1/node/console/links", func(*http.Request) (any, error) { return s.ConsoleLink(), nil })
	route("POST /v1/node/stop", func(*http.Request) (any, error) {
		s.AskToStop()
		return struct{}{}, nil
	})
	// This is a backup's copy of the store. The keys never cross the API.
	route("GET /v1/node/store", func(r *http.Request) (any, error) {
		return s.download("application/octet-stream", func(w io.Writer) error { return s.Store.Dump(r.Context(), w) }), nil
	})
}

func (s *Server) routeServices(route router) {
	route("POST /v1/node/services", s.publish)
	route("DELETE /v1/node/services/{agent}", s.unpublish)
	route("POST /v1/node/drafts", withBody(s, func(r *http.Request, asked adopt.Request) (any, error) {
		return adopt.Describe(r.Context(), s.Adopter, asked)
	}))
}

func (s *Server) routeCalls(route router) {
	route("POST /v1/node/calls", s.call)
	route("POST "+uploadsPath, s.upload)
	route("GET /v1/node/calls", s.calls)
	route("GET /v1/node/calls/{id...}", s.oneCall)
	route("GET "+call.BoughtPath+"{id...}", s.boughtFile)
}

func (s *Server) routeMoney(route router) {
	route("GET /v1/node/statement", s.statement)
	route("GET /v1/node/earnings", s.earnings)
	route("POST /v1/node/earnings/{id}/refund", s.refund)
	route("GET /v1/node/budget", s.budget)
	route("PATCH /v1/node/budget", s.setBudget)
	route("GET /v1/node/wallet", func(r *http.Request) (any, error) { return s.describeWallet(r.Context()), nil })
	route("POST /v1/node/wallet/transfers", s.send)
	route("POST /v1/node/wallet/sweep", s.sweep)
}

// Handler returns a value to send as JSON, a call.Reply to pass on as it is, or an http.Handler to finish the job.
type Handler func(*http.Request) (any, error)

// Public serves anyone, within the rate limit.
func (s *Server) Public(handle Handler) http.Handler {
	return s.serve(func(r *http.Request) (any, error) {
		if s.Homes.Web.FromSelf(r) {
			return handle(r)
		}
		if err := s.Gate.Admit(r); err != nil {
			return nil, err
		}
		return handle(r)
	})
}

// Operator serves only the holder of the node's token.
func (s *Server) Operator(handle Handler) http.Handler {
	return s.serve(func(r *http.Request) (any, error) {
		if !s.Gate.IsOperator(r) {
			return nil, fault.New("unauthorized", `this route needs "Authorization: Bearer" and the text of the node's keys/api.token`)
		}
		return handle(r)
	})
}

// serve answers whoever asks.
func (s *Server) serve(handle Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		result, err := handle(r)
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

func (s *Server) refusal(r *http.Request, err error) call.Reply {
	refusal := api.Refusal(s.Log, r, err, s.Gate.IsOperator(r))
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

// withBody decodes a request's JSON body for a handler.
func withBody[T any](s *Server, handle func(*http.Request, T) (any, error), options ...json.Options) Handler {
	return func(r *http.Request) (any, error) {
		body, err := Read[T](s, r, options...)
		if err != nil {
			return nil, err
		}
		return handle(r, body)
	}
}

func withStrictBody[T any](s *Server, handle func(*http.Request, T) (any, error)) Handler {
	return withBody(s, handle, strictly)
}

// strictly is for a body in which a member that nothing reads may have been meant to limit what is paid.
var strictly = json.RejectUnknownMembers(true)

func decode[T any](body []byte, options ...json.Options) (value T, err error) {
	if err := json.Unmarshal(body, &value, options...); err != nil {
		return value, fault.New("bad_request", "the body is not the JSON object that this route takes: %.200s", err)
	}
	return value, nil
}
