// Package native is hanse's own HTTP API: /v1/network for anyone, and /v1/node for the operator.
package native

import (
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
	"hanse/node/call/forward"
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

	Router   forward.Router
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
	public("POST /v1/network/quote", withBody(s.quote))
	public("POST /v1/network/agents/{agent}/execute", s.executeAnywhere)
	public("GET /v1/network/agents/{agent}/execute", s.executeAnywhere)
	public("GET /v1/network/receipts/{id}", s.receiptAnywhere)
	public("GET "+call.FilesPath+"{id}/{key}", s.fileAnywhere)

	operator := func(pattern string, handle Handler) { local.Handle(pattern, s.Operator(handle)) }
	s.routeUpkeep(operator)
	s.routeServices(operator)
	s.routeCalls(operator)
	s.routeMoney(operator)
	s.routeChannels(operator)
	s.routeTokens(operator)
	s.routeTasks(operator)
	s.routeTrust(operator)
	s.routeLedger(operator)
	s.routeNetwork(operator)
	s.routeDesk(operator)
}

// Handler returns a value to send as JSON, a call.Reply to pass on as it is, or an http.Handler to finish the job.
type Handler func(*http.Request) (any, error)

// Public serves anyone, within the rate limit.
func (s *Server) Public(handle Handler) http.Handler {
	return s.serve(func(r *http.Request) (any, error) {
		if !s.Homes.Web.FromSelf(r) {
			if err := s.Gate.Admit(r); err != nil {
				return nil, err
			}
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
			s.refuse(w, r, err)
			return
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

func (s *Server) refuse(w http.ResponseWriter, r *http.Request, err error) {
	api.Refuse(w, api.Refusal(s.Log, r, err, s.Gate.IsOperator(r)))
}
