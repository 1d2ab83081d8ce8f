package sell

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"strings"
	"time"

	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/blocklist"
	"hanse/node/call"
	"hanse/node/call/declare"
)

// offerLifetime is how long stock clients sign for.
const offerLifetime = 2 * time.Minute

// Incoming is a request to execute, as it reached the home.
type Incoming struct {
	Agent   identity.AgentID
	Request call.Request
	// Payment is the x402 payment header, if there is one.
	Payment string
	// Proof, if it is not nil, spares reading that header again.
	Proof *escrow.Proof
	// Resource is the URL that the caller used, which a 402 repeats.
	Resource string
	// Peer is the node that sent the request, or empty.
	Peer string
	// Owner is true if the caller may reach a private agent.
	Owner bool
}

// request is an Incoming that has been matched to a service.
type request struct {
	Incoming
	service    *Service
	capability *manifest.Capability
	load       *load
	// partial means that it comes with a payment in a Partial scheme.
	partial bool
}

// Execute answers a request. An error is a refusal that cost the caller nothing, unless it says that it charged.
func (s *Seller) Execute(ctx context.Context, in Incoming) (call.Reply, error) {
	if in.Request.Action == call.RefundAction {
		return s.refundDeposit(ctx, in)
	}
	if in.Payment != "" && in.Request.Executes() {
		return s.executePaid(ctx, in)
	}
	if err := in.Request.Check(); err != nil {
		return call.Reply{}, err
	}
	if !in.Request.Executes() {
		return s.inform(ctx, in)
	}
	r, err := s.match(ctx, in)
	switch {
	case err != nil:
		return call.Reply{}, err
	case r.capability.Price == 0:
		return s.executeFree(ctx, r)
	}
	if err := s.probe(r); err != nil {
		return call.Reply{}, err
	}
	if err := s.hasDisk(r); err != nil {
		return call.Reply{}, err
	}
	return s.challenge(ctx, r, "", &escrow.Refusal{Reason: "payment required"})
}

// match makes the refusals that need no network. It may wait briefly for a busy service.
func (s *Seller) match(ctx context.Context, in Incoming) (r request, err error) {
	if r, err = s.find(in); err != nil {
		return r, err
	}
	if listed := in.Request.Listed; listed != (identity.Hash{}) && listed != r.service.listed {
		return r, call.ErrListingChanged
	}
	if r.capability, err = call.Fit(r.service.Manifest, in.Request.Capability, in.Request.Input); err != nil {
		return r, err
	}
	if !r.quoted() && !in.Request.Affords(r.capability.Price) {
		code := "price_above_max"
		if r.capability.Quoted() {
			code = call.PriceAboveMax
		}
		return r, fault.New(code, "the price of %s is over the request's budget", r.capability.Price)
	}
	if err := s.guests.hasRoom(r, s.cfg.Guests); err != nil {
		return r, err
	}
	return r, r.load.awaitRoom(ctx, r.service.Manifest, r.capability)
}

// find leaves the capability to be chosen.
func (s *Seller) find(in Incoming) (request, error) {
	if s.draining.Load() {
		return request{}, call.ErrStopping
	}
	service := s.Service(in.Agent)
	if service == nil || service.Manifest.Visibility == manifest.Private && !in.Owner {
		return request{}, fault.New("not_found", "%s is not on offer at this node", in.Agent)
	}
	if until := service.Terms.GrantedUntil; !until.IsZero() && !time.Now().Before(until) {
		return request{}, fault.New("not_found", "this node is no longer a replica of %s", in.Agent)
	}
	return request{Incoming: in, service: service, load: s.loadOf(in.Agent)}, in.checkBlocks(s.cfg.Blocks, service.Terms)
}

// Ready says why a call to the agent would be refused or lost just now. It asks the service only after a failure.
func (s *Seller) Ready(agent identity.AgentID) error {
	r, err := s.find(Incoming{Agent: agent})
	if err != nil || !r.service.doubted.Load() {
		return err
	}
	return s.probe(r)
}

// checkBlocks is never asked about a request whose payment is on record.
func (in Incoming) checkBlocks(blocks *blocklist.List, terms call.Terms) error {
	if blocks.Empty() {
		return nil
	}
	parties := []network.Party{network.Agent(in.Agent), network.Wallet(terms.Payout)}
	if terms.Fee != nil {
		parties = append(parties, network.Wallet(terms.Fee.Seller))
	}
	var caller identity.NodeKey
	if caller.UnmarshalText([]byte(in.Peer)) == nil {
		parties = append(parties, network.Node(caller))
	}
	return blocks.Check(parties...)
}

// admit counts a call against the agent's and the gateway's limits. leave may be called twice.
func (s *Seller) admit(r request) (leave func(), err error) {
	leaveGateway, err := s.guests.admit(r, s.cfg.Guests)
	if err != nil {
		return nil, err
	}
	leaveAgent, err := r.load.admit(r.service.Manifest, r.capability)
	if err != nil {
		leaveGateway(false)
		return nil, err
	}
	return func() {
		leaveAgent()
		leaveGateway(true)
	}, nil
}

func (s *Seller) probe(r request) error {
	if err := r.service.Probe(); err != nil {
		s.cfg.Log.Warn("refused a call because the service is down", "agent", r.Agent, "error", err)
		return fault.New("service_down", "the service behind %s is not answering", r.service.Manifest.Name)
	}
	return nil
}

// hasDisk keeps a caller from paying for a call whose answer could not be kept.
func (s *Seller) hasDisk(r request) error {
	if s.cfg.Files.HasRoom(r.capability) != nil {
		s.cfg.Log.Warn("refused a call because its file might not fit; raise files.capacity_mb or free the disk", "agent", r.Agent)
		return fault.WithStatus(http.StatusServiceUnavailable, "no_room", "the seller's node has no room for the file just now")
	}
	if err := s.cfg.Store.HasRoom(uint64(len(r.Request.Input))); err != nil {
		return s.cannotSettle(err)
	}
	return nil
}

// cannotSettle keeps the cause, which is about the operator's set-up, in the log.
func (s *Seller) cannotSettle(cause error) error {
	s.cfg.Log.Warn("refused a call because payments cannot be settled", "error", cause)
	return fault.New("cannot_settle", "the seller's node cannot settle payments just now")
}

// challenge answers with a 402 that offers each scheme that can be paid now. scheme is the one that refused, if any.
func (s *Seller) challenge(ctx context.Context, r request, scheme string, why *escrow.Refusal) (reply call.Reply, err error) {
	offer := r.offer(s.node)
	if r.quoted() {
		if offer.Amount, err = s.quote(ctx, r); err != nil {
			return reply, err
		}
		offer.Extra[quoteMember] = s.sealQuote(r, offer.Amount, time.Now().Add(offerLifetime).Unix())
	}
	offer.Share = r.share(offer.Amount)
	return s.demand(ctx, r, offer, scheme, why)
}

func (r request) offer(home identity.NodeKey) escrow.Offer {
	return escrow.Offer{
		PayTo: r.service.Terms.Payout, Amount: r.capability.Price, Lifetime: offerLifetime,
		Extra: map[string]string{call.SecretMember: rand.Text(), call.HomeMember: home.String()},
	}
}

func (s *Seller) demand(ctx context.Context, r request, offer escrow.Offer, scheme string, why *escrow.Refusal) (call.Reply, error) {
	rows, err := s.cfg.Schemes.Require(ctx, offer)
	if err != nil {
		return call.Reply{}, s.cannotSettle(err)
	}
	why.Correct(rows, scheme)
	declared := r.declaration()
	header, body := escrow.Challenge(rows, declared.Resource, declared.Extensions, why.Error())
	return call.Reply{Status: http.StatusPaymentRequired, Body: body, Challenge: header}, nil
}

// receipt starts the receipt of a call, without its input's hash.
func (r request) receipt(id string) call.Receipt {
	return call.Receipt{
		RequestID: id, TraceID: cmp.Or(r.Request.TraceID, id), Payee: r.Agent, Capability: r.capability.ID,
		Status: call.Pending,
	}
}

// declared reports whether catalogues may hear of the request's URL. A node's buyer sends none, and
// the other edges take another body.
func (r request) declared() bool {
	return r.service.Manifest.Visibility == manifest.Public && strings.Contains(r.Resource, "/v1/network/agents/")
}

// declaration comes from this node's own manifest, and never from a buyer's copy.
func (r request) declaration() escrow.Declaration {
	d := escrow.Declaration{Resource: declare.Resource(r.Resource, r.service.Manifest, r.capability)}
	if r.declared() {
		d.Extensions = declare.Extensions(r.capability, declare.InHeader)
	}
	return d
}
