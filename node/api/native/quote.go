package native

import (
	"context"
	"encoding/json/v2"
	"net/http"
	"time"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/sell"
)

// QuoteRequest asks for a price. Its input is optional.
type QuoteRequest struct {
	Agent string `json:"agent_id"`
	call.Request
}

// quote answers from the listing, and asks the agent's home only where the input decides a figure.
func (s *Server) quote(r *http.Request) (any, error) {
	asked, err := Read[QuoteRequest](s, r)
	if err != nil {
		return nil, err
	}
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
	asked.Action = call.QuoteAction
	reply, err := s.askHome(r, listing, asked.Request)
	reply.Close()
	if err != nil || reply.Status != http.StatusOK {
		return reply, err
	}
	return heldTo(prices, capability, reply.Body)
}

func (s *Server) askHome(r *http.Request, listing *dht.Listing, request call.Request) (call.Reply, error) {
	ctx, cancel := context.WithTimeout(r.Context(), 15*time.Second)
	defer cancel()
	server, err := s.serverFor(ctx, listing, identity.NodeKey{})
	if err != nil {
		return call.Reply{}, err
	}
	if server.Node == s.Self {
		return s.Seller.Execute(ctx, sell.Incoming{Agent: listing.Agent, Request: request, Owner: isOwn(listing)})
	}
	body, err := json.Marshal(request)
	if err != nil {
		return call.Reply{}, err
	}
	return s.Homes.Execute(ctx, server, listing.Agent, body, "", r.URL.Path)
}

// heldTo takes one figure from a home's quote, and the rest from the signed listing.
func heldTo(prices call.PriceList, capability *manifest.Capability, answer []byte) (call.Quotation, error) {
	var said struct {
		Result call.Quotation `json:"result"`
	}
	if json.Unmarshal(answer, &said) != nil || said.Result.Price > capability.Price {
		return call.Quotation{}, fault.New("bad_answer", "the seller's node sent a quote that its listing does not allow")
	}
	price := capability.OwnPrice()
	if capability.Quoted() {
		price = said.Result.Price
	}
	q := prices.Quote(capability, price)
	if estimate, err := money.ParseUSD(string(said.Result.EstimateUSD)); err == nil && estimate <= price {
		q.EstimateUSD = call.USD(estimate)
	}
	q.Ceiling = false
	return q, nil
}
