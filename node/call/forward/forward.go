// Package forward takes a stranger's request to a node that sells for the agent, which may be this one.
package forward

import (
	"context"
	"encoding/json/v2"
	"net/http"
	"slices"
	"time"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/ptr"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/sell"
	"hanse/node/catalog"
)

// slack is what a forwarded call may take beyond the service's own time limit.
const slack = 3 * time.Minute

// Router holds the parts of a node that a request passes through.
type Router struct {
	Self    identity.NodeKey
	Catalog catalog.Catalog
	Homes   call.Homes
	Seller  *sell.Seller
}

// Target is where a request goes.
type Target struct {
	Agent identity.AgentID
	Home  call.Home
	// Private is true of an agent that only its owner can have resolved.
	Private bool
	// Proof is the request's payment, if it has a readable one that names its seller.
	Proof   *escrow.Proof
	longest time.Duration
}

// Find picks the node for a request to the agent whose listing resolve returns.
func (r Router) Find(ctx context.Context, idOrName, payment string, resolve func() (*dht.Listing, error)) (to Target, err error) {
	listing, unlisted := resolve()
	_, proof, unreadable := r.Homes.Schemes.Read(payment)
	var paidHome call.Home
	paid := unreadable == nil && paidHome.Node.UnmarshalText([]byte(proof.Extra[call.HomeMember])) == nil
	if unlisted != nil {
		// A paid request gets its answer again after the listing has gone.
		if agent, notAnID := identity.ParseAgentID(idOrName); paid && notAnID == nil {
			return Target{Agent: agent, Home: paidHome}, nil
		}
		return to, unlisted
	}
	to = Target{Agent: listing.Agent, Private: listing.Manifest.Visibility == manifest.Private, Proof: ptr.If(paid, proof)}
	for _, capability := range listing.Manifest.Capabilities {
		to.longest = max(to.longest, capability.Timeout)
	}
	to.Home, err = r.serverFor(ctx, listing, paidHome.Node)
	return to, err
}

// serverFor picks the node that is to have a request: the one that was paid, since only it has the answer, or else
// this one, or else the first that is ready. paid is zero for a request with no payment.
func (r Router) serverFor(ctx context.Context, listing *dht.Listing, paid identity.NodeKey) (call.Home, error) {
	var allowed []*dht.Listing
	var blocked error
	for _, server := range listing.Servers() {
		switch refusal := r.Catalog.Allows(server); {
		case server.Node() == paid:
			return call.ServerOf(server), nil
		case refusal != nil:
			blocked = refusal
		case server.Node() == r.Self:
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
	return r.Homes.Reach(ctx, allowed), nil
}

// Forward sends a request to another node. A stream in the reply lasts as long as the caller's context.
func (r Router) Forward(caller context.Context, to Target, envelope []byte, payment, resource string) (call.Reply, error) {
	ctx, cancel := context.WithTimeout(caller, to.longest+slack)
	context.AfterFunc(caller, cancel)
	reply, err := r.Homes.Forward(ctx, to.Home, to.Agent, envelope, payment, resource)
	if err != nil || reply.Status == http.StatusNotFound {
		r.Catalog.Forget(to.Agent)
	}
	return reply, err
}

// AskQuote has the agent's service price a request.
func (r Router) AskQuote(ctx context.Context, listing *dht.Listing, request call.Request, resource string) (call.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	server, err := r.serverFor(ctx, listing, identity.NodeKey{})
	if err != nil {
		return call.Reply{}, err
	}
	request.Action = call.QuoteAction
	if server.Node == r.Self {
		return r.Seller.Execute(ctx, sell.Incoming{Agent: listing.Agent, Request: request, Owner: listing.Manifest.Visibility == manifest.Private})
	}
	body, err := json.Marshal(request)
	if err != nil {
		return call.Reply{}, err
	}
	return r.Homes.Execute(ctx, server, listing.Agent, body, "", resource)
}
