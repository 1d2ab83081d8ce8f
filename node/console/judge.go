package console

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"hanse/node/api/native"
	"hanse/node/api/taskview"
	"hanse/node/market/board"
	"hanse/node/market/task"
)

// judging is what a task's page shows of its judge.
type judging struct {
	JudgeRecord *board.Record
	// ContestWindow is how long the worker has to take a dispute to the judge.
	ContestWindow time.Duration
	// Statements are present only for the parties and the judge.
	Statements []taskview.Statement
}

func (c *Console) judgingOf(file *task.File) judging {
	if file.Task.Judging == nil {
		return judging{}
	}
	detail := taskview.ShowDetail(c.Market, file)
	return judging{detail.JudgeRecord, file.Task.DisputeWindow.Duration(), detail.Statements}
}

// operatorTask shows a task as anyone sees it or, if the operator is its judge, as a case.
func (c *Console) operatorTask(r *http.Request) (page, error) {
	file, err := c.readTask(r)
	if err != nil {
		return page{}, err
	}
	isJudge, err := c.judges(r.Context(), &file.Task)
	if err == nil && isJudge && !file.Stale {
		file, err = c.Market.Content(r.Context(), c.Market.Operator(), file.Task.ID)
	}
	if err != nil {
		return page{}, err
	}
	p := c.taskPageOf(file)
	p.Can.Rule = isJudge && file.Task.Contested()
	return page{Template: "task", Title: p.Title, Section: "ledger", Data: p, Live: true}, nil
}

// judges reports whether a worker has called on this node's operator.
func (c *Console) judges(ctx context.Context, t *task.Task) (bool, error) {
	if t.Contest == nil {
		return false, nil
	}
	status, err := get[native.Status](ctx, c, "/v1/node/status")
	return t.JudgedBy(status.Agent), err
}

func (c *Console) rule(r *http.Request, f form) (string, error) {
	ruling := map[string]any{"ruling": f["ruling"], "review": map[string]string{"note": f["reason"]}}
	return "", c.send(r.Context(), http.MethodPost, "/v1/node/tasks/"+url.PathEscape(f["task"])+"/rule", ruling)
}
