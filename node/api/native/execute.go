package native

import (
	"context"
	"net/http"
	"slices"
	"time"

	"hanse/dht"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/call"
	"hanse/node/call/sell"
)

// forwardSlack is what a forwarded call may take beyond the service's own time limit.
const forwardSlack = 3 * time.Minute

// executeAnywhere serves a call to any agent, passing it to the agent's home if that is another node.
func (s *Server) executeAnywhere(r *http.Request) (any, error) {
	body, err := s.Gate.ReadBody(r, call.MaxRequestBytes)
	if err != nil {
		return nil, err
	}
	if r.Method != http.MethodPost {
		// This is how stock clients ask for a channel's deposit back.
		body = []byte(`{"action":"` + call.RefundAction + `"}`)
	}
	payment := r.Header.Get(escrow.PaymentHeader)
	resource := api.Origin(r) + r.URL.EscapedPath()

	listing, unlisted := s.resolve(r, r.PathValue("agent"))
	agent, notAnID := identity.ParseAgentID(r.PathValue("agent"))
	paidHome, paid := s.Homes.PaidHome(payment)
	var home call.Home
	longest := time.Duration(0)
	switch {
	case unlisted == nil:
		agent = listing.Agent
		for _, capability := range listing.Manifest.Capabilities {
			longest = max(longest, capability.Timeout)
		}
		home, err = s.serverFor(r.Context(), listing, paidHome.Node)
		if err != nil {
			return nil, err
		}
	case paid && notAnID == nil:
		// A paid request gets its answer again after the listing has gone.
		home = paidHome
	default:
		return nil, unlisted
	}
	if home.Node == s.Self {
		return s.execute(r, agent, body, resource, unlisted == nil && isOwn(listing))
	}
	// A stream outlives this function, and ends with the request.
	ctx, cancel := context.WithTimeout(r.Context(), longest+forwardSlack)
	context.AfterFunc(r.Context(), cancel)
	reply, err := s.Homes.Forward(ctx, home, agent, body, payment, resource)
	if err != nil || reply.Status == http.StatusNotFound {
		s.Catalog.Directory.Forget(agent)
	}
	return reply, err
}

// serverFor picks the node that is to have a request: the one that was paid, since only it has the answer, or else
// this one, or else the first that is ready. paid is zero for a request with no payment.
func (s *Server) serverFor(ctx context.Context, listing *dht.Listing, paid identity.NodeKey) (call.Home, error) {
	var allowed []*dht.Listing
	var blocked error
	for _, server := range listing.Servers() {
		switch refusal := s.Catalog.Allows(server); {
		case server.Node() == paid:
			return call.ServerOf(server), nil
		case refusal != nil:
			blocked = refusal
		case server.Node() == s.Self:
			allowed = slices.Insert(allowed, 0, server)
		default:
			allowed = append(allowed, server)
		}
	}
	switch {
	case paid != identity.NodeKey{}:
		return call.Home{Node: paid}, nil
	case len(allowed) == 0:
		return call.Home{}, blocked
	}
	return s.Homes.Reach(ctx, allowed), nil
}

// executeHere serves a peer, for this node's agents only.
func (s *Server) executeHere(r *http.Request) (any, error) {
	agent, err := identity.ParseAgentID(r.PathValue("agent"))
	if err != nil {
		return nil, fault.New("not_found", "%v", err)
	}
	body, err := s.Gate.ReadBody(r, call.MaxRequestBytes)
	if err != nil {
		return nil, err
	}
	// Only this node's own buyer sends it a request that no caller's URL goes with.
	resource := r.Header.Get(call.ResourceHeader)
	return s.execute(r, agent, body, resource, resource == "" && s.Homes.Web.FromSelf(r))
}

func (s *Server) execute(r *http.Request, agent identity.AgentID, body []byte, resource string, owner bool) (any, error) {
	request, err := decode[call.Request](body)
	if err != nil {
		return nil, err
	}
	return s.Seller.Execute(r.Context(), sell.Incoming{
		Agent: agent, Request: request, Payment: r.Header.Get(escrow.PaymentHeader), Resource: resource, Peer: r.RemoteAddr, Owner: owner,
	})
}

func (s *Server) receiptAnywhere(r *http.Request) (any, error) {
	ctx, cancel := context.WithTimeout(r.Context(), 20*time.Second)
	defer cancel()
	return s.Homes.Receipt(ctx, s.Network.ID, r.PathValue("id"))
}

func (s *Server) receiptHere(r *http.Request) (any, error) {
	return s.Seller.Receipt(r.PathValue("id"))
}
