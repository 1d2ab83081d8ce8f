package sell

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"hanse/dht/fee"
	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/node/call"
)

// refundDeposit serves a stock client that wants a channel's deposit back. It asks a paid route for a 402,
// with no input, and answers that with a message to the scheme.
func (s *Seller) refundDeposit(ctx context.Context, in Incoming) (call.Reply, error) {
	r, unsold := s.findPaid(in)
	name, why := "", &escrow.Refusal{Reason: "payment required"}
	scheme, proof, err := s.cfg.Schemes.Read(in.Payment)
	switch {
	case in.Payment == "":
	case err != nil || proof.Serve == nil:
		return call.Reply{}, fault.New("bad_request", "this request can only take a channel's deposit back; POST an input to buy a call")
	default:
		// A service that has gone has no split, and its channels can still be closed.
		var usual escrow.Split
		if unsold == nil {
			usual = s.splitOf(r, r.service.Terms.Fee.Split(r.service.Manifest.Dialect, r.capability.OwnPrice()))
		}
		response, err := proof.Serve(ctx, usual)
		if err == nil {
			return call.Reply{Status: http.StatusOK, Body: []byte("{}"), Settled: response}, nil
		}
		if !errors.As(err, &why) {
			return call.Reply{}, s.cannotSettle(err)
		}
		name = scheme.Name()
	}
	if unsold != nil {
		return call.Reply{}, unsold
	}
	return s.demand(ctx, r, r.offer(s.node), name, why)
}

// findPaid takes a request that names no capability for one to the agent's first that has a price.
func (s *Seller) findPaid(in Incoming) (request, error) {
	r, err := s.find(in)
	if err != nil {
		return r, err
	}
	capabilities := r.service.Manifest.Capabilities
	i := slices.IndexFunc(capabilities, func(c manifest.Capability) bool { return c.Price > 0 })
	if i < 0 {
		return r, fault.New("bad_request", "%s is free: POST an input to call it", r.service.Manifest.Name)
	}
	r.capability = &capabilities[i]
	return r, nil
}

// splitOf tells a scheme who gets the agent's part of a price.
func (s *Seller) splitOf(r request, parts fee.Split) escrow.Split {
	terms, split := r.service.Terms, escrow.Split{Price: parts.Total}
	switch {
	case terms.Link.Guest && !s.cfg.Wallet.Owns(terms.Payout):
		split.Share = escrow.Share{Amount: parts.Total}
	case terms.Fee != nil:
		split.Share = escrow.Share{To: terms.Fee.Seller, Amount: parts.Share}
	}
	return split
}
