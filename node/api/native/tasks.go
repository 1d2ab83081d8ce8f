package native

import (
	"net/http"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api/taskview"
	"hanse/node/market"
	"hanse/node/market/task"
)

// HousePause switches a house's deposits off or on.
type HousePause struct {
	Paused bool `json:"paused"`
}

// routeTasks adds the routes by which the operator acts as the node's own agent, and pays from its wallet.
func (s *Server) routeTasks(route router) {
	route("POST /v1/node/tasks", withBody(s, func(r *http.Request, posting market.Posting) (any, error) {
		return s.showTask(s.Market.Post(r.Context(), s.Market.Operator(), posting, fromWallet))
	}))
	route("POST /v1/node/tasks/{id}/{act}", withBody(s, func(r *http.Request, details market.Details) (any, error) {
		id, err := task.ParseID(r.PathValue("id"))
		if err != nil {
			return nil, err
		}
		return s.showTask(s.Market.Do(r.Context(), s.Market.Operator(), id, r.PathValue("act"), details, fromWallet))
	}))
	route("GET /v1/node/house", func(r *http.Request) (any, error) { return s.Market.Host.Status(r.Context()) })
	route("PATCH /v1/node/house", withBody(s, func(r *http.Request, body HousePause) (any, error) {
		if err := s.Market.Host.Pause(body.Paused); err != nil {
			return nil, err
		}
		return s.Market.Host.Status(r.Context())
	}))
	route("GET /v1/node/houses/{house}/audit", s.auditHouse)
}

var fromWallet = market.Payment{FromWallet: true}

func (s *Server) showTask(file *task.File, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	return taskview.ShowDetail(s.Market, file), nil
}

// auditHouse takes a peer id, or "default" for the first house that this node trusts.
func (s *Server) auditHouse(r *http.Request) (any, error) {
	var house identity.NodeKey
	if given, houses := r.PathValue("house"), s.Member.Houses(); given == "default" && len(houses) > 0 {
		house = houses[0]
	} else if house.UnmarshalText([]byte(given)) != nil {
		return nil, fault.New("bad_request", "name a house by its peer id, which a task shows as escrow.house")
	}
	if r.URL.Query().Get("full") == "true" {
		return s.Market.Houses.FullAudit(r.Context(), house)
	}
	return s.Market.Houses.Audit(r.Context(), house)
}
