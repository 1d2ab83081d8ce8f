package node

import (
	"context"
	"errors"
	"net/http"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/node/api/native"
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

// routeDesk adds the operator's routes for `hanse desk`.
func (n *Node) routeDesk() {
	route := func(pattern string, handle native.Handler) {
		n.localRoutes.Handle(pattern, n.native.Operator(func(r *http.Request) (any, error) {
			if n.desk.agent == nil {
				return nil, errNoDesk
			}
			return handle(r)
		}))
	}
	agent := n.desk.agent
	route("GET /v1/node/desk", func(r *http.Request) (any, error) { return agent.Standing(r.Context()), nil })
	route("GET /v1/node/desk/docket", func(r *http.Request) (any, error) {
		if worker := n.desk.worker.Load(); worker != nil {
			return worker.Docket(r.Context())
		}
		return nil, fault.New("not_a_desk", "this node does not have the desk role")
	})
	route("GET /v1/node/desk/providers", func(r *http.Request) (any, error) { return agent.Offers(r.Context()) })
	route("POST /v1/node/desk/fund", deskRequest(n, agent.Fund))
	route("POST /v1/node/desk/jobs", deskRequest(n, agent.Ask))
	route("GET /v1/node/desk/jobs", func(*http.Request) (any, error) { return agent.Asks() })
	route("GET /v1/node/desk/jobs/{id...}", func(r *http.Request) (any, error) { return agent.Await(r.Context(), r.PathValue("id")) })
	route("POST /v1/node/desk/withdraw", func(r *http.Request) (any, error) { return agent.Withdraw(r.Context()) })
	route("POST /v1/node/desk/reclaim", deskRequest(n, func(ctx context.Context, job DeskJob) ([]hook.Payment, error) { return agent.Reclaim(ctx, job.Cref) }))
	route("POST /v1/node/desk/top-up", deskRequest(n, func(ctx context.Context, gift DeskTopUp) (reply DeskTopUp, err error) {
		reply.Amount, err = agent.TopUp(ctx, gift.Amount)
		return reply, err
	}))
	route("GET /v1/node/desk/evidence/{cref}", withCref(func(cref xahau.Hash) (any, error) {
		evidence, err := agent.Evidence(cref)
		if errors.Is(err, store.ErrNotFound) {
			err = fault.New("not_found", "this node has no proof for that job; its provider has one, and so has its agent if it paid")
		}
		return evidence, err
	}))
	// Any node can look a verdict up, whichever desk it uses.
	n.localRoutes.Handle("GET /v1/node/desk/verdicts/{cref}", n.native.Operator(withCref(func(cref xahau.Hash) (any, error) {
		return desk.Verdicts(n.ledger, cref)
	})))
}

func deskRequest[In, Out any](n *Node, act func(context.Context, In) (Out, error)) native.Handler {
	return func(r *http.Request) (any, error) {
		body, err := native.Read[In](n.native, r)
		if err != nil {
			return nil, err
		}
		return act(r.Context(), body)
	}
}

func withCref(act func(xahau.Hash) (any, error)) native.Handler {
	return func(r *http.Request) (any, error) {
		cref, err := xahau.ParseHash(r.PathValue("cref"))
		if err != nil {
			return nil, fault.New("bad_request", "%v", err)
		}
		return act(cref)
	}
}
