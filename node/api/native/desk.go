package native

import (
	"context"
	"errors"
	"net/http"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/node/api"
	"hanse/node/role/desk"
)

// DeskJob names one job. For a reclaim, no cref means all of the node's own.
type DeskJob struct {
	Cref *xahau.Hash `json:"cref,omitzero"`
}

// DeskTopUp is a gift to the desk's fee balance. The reply has the new balance as its amount.
type DeskTopUp struct {
	Amount xahau.Drops `json:"amount_atomic"`
}

// routeDesk adds the routes of `hanse desk`.
func (s *Server) routeDesk(anyNode router) {
	agent := s.DeskAgent
	route := func(pattern string, handle Handler) {
		if agent == nil {
			handle = func(*http.Request) (any, error) { return nil, desk.ErrNoDesk }
		}
		anyNode(pattern, handle)
	}
	route("GET /v1/node/desk", func(r *http.Request) (any, error) { return agent.Standing(r.Context()), nil })
	route("GET /v1/node/desk/docket", func(r *http.Request) (any, error) {
		if s.DeskWorker != nil {
			return s.DeskWorker.Docket(r.Context())
		}
		return nil, fault.New("not_a_desk", "this node does not have the desk role")
	})
	route("GET /v1/node/desk/providers", func(r *http.Request) (any, error) { return agent.Offers(r.Context()) })
	route("POST /v1/node/desk/fund", passBody(agent.Fund))
	route("POST /v1/node/desk/jobs", passBody(agent.Ask))
	route("GET /v1/node/desk/jobs", func(*http.Request) (any, error) { return agent.Asks() })
	route("GET /v1/node/desk/jobs/{id...}", func(r *http.Request) (any, error) { return agent.Await(r.Context(), r.PathValue("id")) })
	route("POST /v1/node/desk/withdraw", func(r *http.Request) (any, error) { return agent.Withdraw(r.Context()) })
	route("POST /v1/node/desk/reclaim", passBody(func(ctx context.Context, job DeskJob) ([]hook.Payment, error) { return agent.Reclaim(ctx, job.Cref) }))
	route("POST /v1/node/desk/top-up", passBody(func(ctx context.Context, gift DeskTopUp) (reply DeskTopUp, err error) {
		reply.Amount, err = agent.TopUp(ctx, gift.Amount)
		return reply, err
	}))
	route("GET /v1/node/desk/evidence/{hash}", api.WithHash(func(_ *http.Request, cref xahau.Hash) (any, error) {
		evidence, err := agent.Evidence(cref)
		if errors.Is(err, store.ErrNotFound) {
			err = fault.New("not_found", "this node has no proof for that job; its provider has one, and so has its agent if it paid")
		}
		return evidence, err
	}))
	// Any node can look a verdict up, whichever desk it uses.
	anyNode("GET /v1/node/desk/verdicts/{hash}", api.WithHash(func(_ *http.Request, cref xahau.Hash) (any, error) {
		return desk.Verdicts(s.Ledger, cref)
	}))
}
