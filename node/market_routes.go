package node

import (
	"net/http"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api/basedagents"
	"hanse/node/api/native"
	"hanse/node/market"
)

// TaskAct is the body of the operator's act on a task. Each act reads the members that it needs.
type TaskAct struct {
	Review   market.Review   `json:"review,omitzero"`
	Delivery market.Delivery `json:"delivery,omitzero"`
}

// HousePause switches a house's deposits off or on.
type HousePause struct {
	Paused bool `json:"paused"`
}

// routeMarket adds the routes by which the operator acts as the node's own agent, and pays from its wallet.
func (n *Node) routeMarket() {
	handle := func(pattern string, handler native.Handler) {
		n.localRoutes.Handle(pattern, n.native.Operator(handler))
	}
	handle("POST /v1/node/tasks", n.postTask)
	handle("POST /v1/node/tasks/{id}/{act}", n.actOnTask)
	handle("GET /v1/node/house", func(r *http.Request) (any, error) { return n.market.HouseStatus(r.Context()) })
	handle("PATCH /v1/node/house", n.pauseHouse)
	handle("GET /v1/node/houses/{house}/audit", n.auditHouse)
}

var fromWallet = market.Payment{FromWallet: true}

func (n *Node) postTask(r *http.Request) (any, error) {
	posting, err := native.Read[market.Posting](n.native, r)
	if err != nil {
		return nil, err
	}
	return n.showTask(n.market.Post(r.Context(), n.market.Operator(), posting, fromWallet))
}

func (n *Node) showTask(file *market.File, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	return basedagents.ShowTask(n.market, file), nil
}

func (n *Node) actOnTask(r *http.Request) (any, error) {
	id, err := market.ParseID(r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	body, err := native.Read[TaskAct](n.native, r)
	if err != nil {
		return nil, err
	}
	ctx, m, who := r.Context(), n.market, n.market.Operator()
	switch act := r.PathValue("act"); act {
	case "fund":
		return n.showTask(m.Fund(ctx, who, id, fromWallet))
	case "claim":
		return n.showTask(m.Claim(ctx, who, id))
	case "deliver":
		return n.showTask(m.Deliver(ctx, who, id, body.Delivery))
	case "accept":
		return n.showTask(m.Accept(ctx, who, id, body.Review, fromWallet))
	case "revise":
		return n.showTask(m.Revise(ctx, who, id, body.Review))
	case "dispute":
		return n.showTask(m.Dispute(ctx, who, id, body.Review))
	case "cancel":
		return n.showTask(m.Cancel(ctx, who, id, body.Review.Note))
	case "result":
		return n.showTask(m.Content(ctx, who, id))
	case "publish", "unpublish":
		return n.showTask(m.Publish(ctx, who, id, act == "publish"))
	}
	return nil, fault.New("not_found", "there is no such act on a task")
}

func (n *Node) pauseHouse(r *http.Request) (any, error) {
	body, err := native.Read[HousePause](n.native, r)
	if err == nil {
		err = n.market.Pause(body.Paused)
	}
	if err != nil {
		return nil, err
	}
	return n.market.HouseStatus(r.Context())
}

// auditHouse takes a peer id, or "default" for the first house that this node trusts.
func (n *Node) auditHouse(r *http.Request) (any, error) {
	var house identity.NodeKey
	if given, houses := r.PathValue("house"), n.houses(); given == "default" && len(houses) > 0 {
		house = houses[0]
	} else if house.UnmarshalText([]byte(given)) != nil {
		return nil, fault.New("bad_request", "name a house by its peer id, which a task shows as escrow.house")
	}
	return n.market.Audit(r.Context(), house)
}
