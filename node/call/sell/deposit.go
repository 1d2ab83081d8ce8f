package sell

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/node/call"
)

// refundDeposit serves a stock client that wants a channel's deposit back. It asks a paid route for a 402,
// with no input, and answers that with a message to the scheme.
func (s *Seller) refundDeposit(ctx context.Context, in Incoming) (call.Reply, error) {
	name, why := "", &escrow.Refusal{Reason: "payment required"}
	scheme, proof, err := s.cfg.Schemes.Read(in.Payment)
	switch {
	case in.Payment == "":
	case err != nil || proof.Serve == nil:
		return call.Reply{}, fault.New("bad_request", "this request can only take a channel's deposit back; POST an input to buy a call")
	default:
		response, err := proof.Serve(ctx)
		if err == nil {
			return call.Reply{Status: http.StatusOK, Body: []byte("{}"), Settled: response}, nil
		}
		if !errors.As(err, &why) {
			return call.Reply{}, s.cannotSettle(err)
		}
		name = scheme.Name()
	}

	r, err := s.find(in)
	if err != nil {
		return call.Reply{}, err
	}
	capabilities := r.service.Manifest.Capabilities
	i := slices.IndexFunc(capabilities, func(c manifest.Capability) bool { return c.Price > 0 })
	if i < 0 {
		return call.Reply{}, fault.New("bad_request", "%s is free: POST an input to call it", r.service.Manifest.Name)
	}
	r.capability = &capabilities[i]
	return s.demand(ctx, r, s.offer(r), name, why)
}
