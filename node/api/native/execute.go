package native

import (
	"context"
	"net/http"
	"time"

	"hanse/dht"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/call"
	"hanse/node/call/sell"
)

// executeAnywhere serves a call to any agent, passing it to the agent's home if that is another node.
func (s *Server) executeAnywhere(r *http.Request) (any, error) {
	body, err := api.ReadBody(r, call.MaxRequestBytes)
	if err != nil {
		return nil, err
	}
	if r.Method != http.MethodPost {
		// This is how stock clients ask for a channel's deposit back.
		body = []byte(`{"action":"` + call.RefundAction + `"}`)
	}
	return s.Relay(r, r.PathValue("agent"), body, r.Header.Get(escrow.PaymentHeader))
}

// Relay makes a stranger's call, for any edge. r is that edge's own request, and its URL is what a 402 names.
func (s *Server) Relay(r *http.Request, idOrName string, envelope []byte, payment string) (call.Reply, error) {
	if len(envelope) > call.MaxRequestBytes {
		return call.Reply{}, api.ErrTooLarge(call.MaxRequestBytes)
	}
	resource := api.Origin(r) + r.URL.EscapedPath()
	to, err := s.Router.Find(r.Context(), idOrName, payment, func() (*dht.Listing, error) { return s.resolve(r, idOrName) })
	if err != nil {
		return call.Reply{}, err
	}
	if to.Home.Node != s.Self {
		return s.Router.Forward(r.Context(), to, envelope, payment, resource)
	}
	return s.execute(r, envelope, sell.Incoming{Agent: to.Agent, Payment: payment, Proof: to.Proof, Resource: resource, Owner: to.Private})
}

// executeHere serves a peer, for this node's agents only.
func (s *Server) executeHere(r *http.Request) (any, error) {
	agent, err := identity.ParseAgentID(r.PathValue("agent"))
	if err != nil {
		return nil, fault.New("not_found", "%v", err)
	}
	body, err := api.ReadBody(r, call.MaxRequestBytes)
	if err != nil {
		return nil, err
	}
	// Only this node's own buyer sends it a request that no caller's URL goes with.
	resource := r.Header.Get(call.ResourceHeader)
	owner := resource == "" && s.Homes.Web.FromSelf(r)
	return s.execute(r, body, sell.Incoming{Agent: agent, Payment: r.Header.Get(escrow.PaymentHeader), Resource: resource, Owner: owner})
}

func (s *Server) execute(r *http.Request, envelope []byte, in sell.Incoming) (_ call.Reply, err error) {
	if in.Request, err = api.Decode[call.Request](envelope); err != nil {
		return call.Reply{}, err
	}
	in.Peer = r.RemoteAddr
	return s.Seller.Execute(r.Context(), in)
}

func (s *Server) receiptAnywhere(r *http.Request) (any, error) {
	ctx, cancel := context.WithTimeout(r.Context(), 20*time.Second)
	defer cancel()
	return s.Homes.Receipt(ctx, s.Network.ID, r.PathValue("id"))
}

// QuoteRequest asks for a price. Its input is optional.
type QuoteRequest struct {
	Agent string `json:"agent_id"`
	call.Request
}

// quote answers from the listing, and asks the agent's home only where the input decides a figure.
func (s *Server) quote(r *http.Request, asked QuoteRequest) (any, error) {
	if asked.Agent == "" {
		return nil, fault.New("bad_request", `the body needs an "agent_id"`)
	}
	listing, err := s.resolve(r, asked.Agent)
	if err != nil {
		return nil, err
	}
	capability, err := call.Choose(listing.Manifest, asked.Capability)
	if err != nil {
		return nil, err
	}
	prices := call.PriceList{Agent: listing.Agent, Manifest: listing.Manifest, PayTo: listing.Payout, Fee: listing.Fee, Chain: s.Wallet.Chain}
	q := prices.Quote(capability, capability.OwnPrice())
	if len(asked.Input) == 0 || !capability.Quoted() && !capability.Metered() {
		return q, nil
	}
	reply, err := s.Router.AskQuote(r.Context(), listing, asked.Request, r.URL.Path)
	reply.Close()
	if err != nil || reply.Status != http.StatusOK {
		return reply, err
	}
	return prices.HeldTo(capability, reply.Body)
}
