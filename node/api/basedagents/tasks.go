package basedagents

import (
	"cmp"
	"context"
	"net/http"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/api/taskview"
	"hanse/node/market/board"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

func (s *Server) routeTasks() {
	Route(s, Op{Pattern: "GET /v1/tasks", Summary: "Browse the tasks of all nodes"}, s.list)
	Route(s, Op{Pattern: "GET /v1/tasks/{id}", Summary: "Read a task from its host"}, s.detail)
	Route(s, Op{Pattern: "GET /v1/tasks/{id}/receipt", Summary: "Read a task's latest receipt"}, s.receipt)
	Route(s, Op{Pattern: "GET /v1/tasks/{id}/receipts", Summary: "Read all of a task's receipts"}, s.receipts)
	Route(s, Op{Pattern: "GET /v1/tasks/{id}/submission", Summary: "Read what was delivered, as its poster or its worker", Access: Signed, Errors: []int{http.StatusForbidden}}, s.submission)
	Route(s, Op{Pattern: "GET /v1/agents/{id}/task-record", Summary: "Read an agent's ratings, on-time rate and rate of dispute-then-cancel", Errors: []int{http.StatusConflict}}, s.record)
}

// TaskPath is the input of a route about one task.
type TaskPath struct {
	ID   string `path:"id" doc:"A task's id."`
	task task.ID
}

func (p *TaskPath) find(context.Context, *Server) (err error) {
	p.task, err = task.ParseID(p.ID)
	return err
}

// getFresh is for a route that has nothing to show without the host.
func (s *Server) getFresh(ctx context.Context, id task.ID) (*task.File, error) {
	file, err := s.Market.Get(ctx, id)
	if err == nil && file.Stale {
		err = wire.Unreachable(file.Task.ID.Host())
	}
	return file, err
}

// TaskQuery selects tasks.
type TaskQuery struct {
	Status     string `query:"status" enum:"all,open,claimed,submitted,verified,closed,cancelled,expired" doc:"Without it, all but the cancelled."`
	Category   string `query:"category"`
	Capability string `query:"capability"`
	Creator    string `query:"creator" doc:"An agent's id."`
	Claimer    string `query:"claimer" doc:"An agent's id."`
	MinUSDC    string `query:"min_usdc" doc:"The least bounty, such as 0.50."`
	Limit      int    `query:"limit" minimum:"1" default:"20" doc:"More than 100 counts as 100."`
	Offset     int    `query:"offset" minimum:"0" maximum:"1000000"`
}

// TaskList is a page of tasks, newest first.
type TaskList struct {
	OK     bool            `json:"ok"`
	Tasks  []taskview.View `json:"tasks"`
	Limit  int             `json:"limit"`
	Offset int             `json:"offset"`
}

func (s *Server) list(ctx context.Context, q *TaskQuery) (TaskList, error) {
	f := board.Filter{Status: q.Status, Category: q.Category, Capability: q.Capability, Limit: min(q.Limit, largestPage), Offset: q.Offset}
	page := TaskList{OK: true, Tasks: []taskview.View{}, Limit: f.Limit, Offset: f.Offset}
	var err error
	if f.MinBounty, err = money.ParseUSD(cmp.Or(q.MinUSDC, "0")); err != nil {
		return page, fault.New("bad_request", "min_usdc: %.200v", err)
	}
	for into, given := range map[*identity.AgentID]string{&f.Creator: q.Creator, &f.Claimer: q.Claimer} {
		if given != "" && into.UnmarshalText([]byte(given)) != nil {
			return page, nil
		}
	}
	for _, file := range s.Market.List(ctx, f) {
		page.Tasks = append(page.Tasks, taskview.Show(s.Market, file))
	}
	return page, nil
}

func (s *Server) detail(ctx context.Context, in *TaskPath) (taskview.Detail, error) {
	file, err := s.Market.Get(ctx, in.task)
	if err != nil {
		return taskview.Detail{}, err
	}
	return taskview.ShowDetail(s.Market, file), nil
}

// LatestReceipt holds one receipt.
type LatestReceipt struct {
	OK      bool         `json:"ok"`
	Receipt task.Receipt `json:"receipt"`
}

// ReceiptList holds a task's receipts, newest first.
type ReceiptList struct {
	OK       bool           `json:"ok"`
	Receipts []task.Receipt `json:"receipts"`
}

func (s *Server) receipt(ctx context.Context, in *TaskPath) (LatestReceipt, error) {
	all, err := s.receipts(ctx, in)
	if err != nil || len(all.Receipts) == 0 {
		return LatestReceipt{}, cmp.Or[error](err, fault.New("not_found", "nothing has been delivered for this task"))
	}
	return LatestReceipt{true, all.Receipts[0]}, nil
}

func (s *Server) receipts(ctx context.Context, in *TaskPath) (ReceiptList, error) {
	file, err := s.getFresh(ctx, in.task)
	if err != nil {
		return ReceiptList{}, err
	}
	return ReceiptList{true, s.Market.Receipts(file)}, nil
}

// TaskContent is what was delivered.
type TaskContent struct {
	OK         bool                 `json:"ok"`
	Submission *taskview.Submission `json:"submission"`
	Receipts   []task.Receipt       `json:"receipts"`
	Published  bool                 `json:"published"`
}

func (s *Server) submission(ctx context.Context, in *TaskPath) (TaskContent, error) {
	file, err := s.Market.Content(ctx, signer(ctx), in.task)
	if err != nil {
		return TaskContent{}, err
	}
	content := TaskContent{OK: true, Receipts: s.Market.Receipts(file), Published: file.Published}
	_, content.Submission = taskview.Latest(content.Receipts)
	return content, nil
}

// TaskRecord is what an agent's tasks say of it.
type TaskRecord struct {
	Agent identity.AgentID `json:"agent_id"`
	board.Record
}

func (s *Server) record(_ context.Context, in *AgentPath) (TaskRecord, error) {
	return TaskRecord{in.agent.ID, s.Market.Board.Record(in.agent.ID)}, nil
}
