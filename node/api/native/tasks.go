package native

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"time"

	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api/taskview"
	"hanse/node/market"
	"hanse/node/market/board"
	"hanse/node/market/task"
)

// HousePause switches a house's deposits off or on.
type HousePause struct {
	Paused bool `json:"paused"`
}

// routeTasks adds the routes by which the operator acts as the node's own agent, and pays from its wallet.
func (s *Server) routeTasks(route router) {
	route("POST /v1/node/tasks", withBody(func(r *http.Request, posting market.Posting) (any, error) {
		if posting.Judge != "" && posting.Judge != market.NoJudge {
			judge, err := s.Trust.Identify(r.Context(), posting.Judge)
			if err != nil {
				return nil, err
			}
			posting.Judge = judge.String()
		}
		posting.TakesHousesJudge = true
		return s.showTask(s.Market.Post(r.Context(), s.Market.Operator(), posting, fromWallet))
	}))
	route("GET /v1/node/task-changes", s.taskChanges)
	route("GET /v1/node/cases", s.cases)
	route("POST /v1/node/house/withdrawals", func(r *http.Request) (any, error) { return s.Market.Houses.Withdraw(r.Context(), s.Market.Host.MayOwe) })
	route("POST /v1/node/tasks/{id}/{act}", withBody(func(r *http.Request, details market.Details) (any, error) {
		id, err := task.ParseID(r.PathValue("id"))
		if err != nil {
			return nil, err
		}
		return s.showTask(s.Market.Do(r.Context(), s.Market.Operator(), id, r.PathValue("act"), details, fromWallet))
	}))
	route("GET /v1/node/house", func(r *http.Request) (any, error) { return s.Market.Host.Status(r.Context()) })
	route("PATCH /v1/node/house", withBody(func(r *http.Request, body HousePause) (any, error) {
		if err := s.Market.Host.Pause(body.Paused); err != nil {
			return nil, err
		}
		return s.Market.Host.Status(r.Context())
	}))
	route("GET /v1/node/houses/{house}/audit", s.auditHouse)
}

// TaskChanges are tasks as they stand. Cursor asks for those that change later.
type TaskChanges struct {
	Tasks  []ListedTask `json:"tasks"`
	Cursor uint64       `json:"cursor,string,omitzero"`
}

// ListedTask is a task with what a worker chooses by.
type ListedTask struct {
	taskview.View
	PosterRecord board.Record `json:"poster_record"`
	// Trusted means that a house holds the bounty, and that this node trusts whoever can keep it from the worker.
	Trusted bool `json:"trusted"`
}

// taskChanges waits up to "wait" seconds for a change after the cursor "after".
func (s *Server) taskChanges(r *http.Request) (any, error) {
	p := paramsOf(r)
	after, err := strconv.ParseUint(cmp.Or(p.Get("after"), "0"), 10, 64)
	p.check(err, "after is the cursor of an earlier answer")
	seconds := p.count("wait", 0)
	if p.err != nil {
		return nil, p.err
	}
	var interest board.Interest
	if p.Get("capability") != "" {
		interest = board.Interest{Capability: p.Get("capability"), Agent: s.Trust.Engine.Self()}
	}
	return s.listed(s.Market.Changes(r.Context(), after, interest, time.Duration(min(seconds, 50))*time.Second)), nil
}

// cases lists the tasks that wait for the operator's ruling, oldest first.
func (s *Server) cases(r *http.Request) (any, error) {
	self := s.Trust.Engine.Self()
	files, _ := s.Market.Changes(r.Context(), 0, board.Interest{Agent: self}, 0)
	return s.listed(slices.DeleteFunc(files, func(f *task.File) bool { return !s.Market.Houses.HasCase(&f.Task, self) }), 0), nil
}

func (s *Server) listed(files []*task.File, cursor uint64) TaskChanges {
	changes := TaskChanges{Cursor: cursor}
	for _, file := range files {
		changes.Tasks = append(changes.Tasks, ListedTask{taskview.Show(s.Market, file), s.Market.Board.PosterRecord(&file.Task), s.Trust.SafeToWork(&file.Task)})
	}
	return changes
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
