package console

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"hanse/internal/money"
	"hanse/internal/ptr"
	"hanse/ledger/identity"
	"hanse/node/api/taskview"
	"hanse/node/market"
	"hanse/node/market/task"
	"hanse/node/people"
)

// taskLine is a task, with how it stands in a person's words. Tone is ok, warn, fail, busy or quiet.
type taskLine struct {
	taskview.View
	Amount      money.Amount
	Stage, Tone string
}

func (c *Console) lineOf(file *task.File) taskLine {
	line := taskLine{View: taskview.Show(c.Market, file), Amount: file.Task.Bounty}
	line.Stage, line.Tone = stageOf(&file.Task, line.Escrow)
	return line
}

func (c *Console) linesOf(files []*task.File) (lines []taskLine) {
	for _, file := range files {
		lines = append(lines, c.lineOf(file))
	}
	return lines
}

func stageOf(t *task.Task, held *task.EscrowView) (stage, tone string) {
	escrow := ptr.OrZero(held).Status
	switch {
	case t.Status == task.Open && escrow == "funding":
		return "Funding", "busy"
	case t.Status == task.Open && escrow == "unfunded":
		return "Not funded", "fail"
	case t.Status == task.Open:
		return "Open", "busy"
	case t.Contested():
		return "With the judge", "warn"
	case t.Status == task.Claimed && t.RevisedAt != 0:
		return "Being revised", "busy"
	case t.Status == task.Claimed:
		return "In progress", "busy"
	case t.Status == task.Submitted && t.Dispute != nil:
		return "Disputed", "fail"
	case t.Status == task.Submitted:
		return "Needs review", "warn"
	case t.PaymentDue():
		return "Payment due", "warn"
	case t.Status == task.Verified:
		return "Accepted", "ok"
	case t.ShownStatus() == task.Cancelled:
		return "Cancelled", "quiet"
	}
	return "Expired", "quiet"
}

type tasksPage struct {
	Tasks []taskLine
	// Next is the offset of the following page, if there is one.
	Next int
}

func (c *Console) tasks(r *http.Request, s *people.Session) (page, error) {
	files, more, err := c.Market.OwnedFiles(r.Context(), s.ID, pageSize, whole(r, "offset"))
	p := tasksPage{Tasks: c.linesOf(files)}
	if more {
		p.Next = whole(r, "offset") + pageSize
	}
	return page{Template: "tasks", Title: "Your tasks", Section: "tasks", Data: p, Live: true}, err
}

type composePage struct {
	market.Methods
	Categories   []string
	Revisions    int
	ReviewWindow time.Duration
	// Judge is the name of the one that the house offers, if any.
	Judge string
}

func (c *Console) compose(r *http.Request, _ *people.Session) (page, error) {
	ctx, cancel := context.WithTimeout(r.Context(), chainTimeout)
	defer cancel()
	p := composePage{Methods: c.Market.Methods(ctx), Categories: task.Categories, Revisions: task.MaxRevisions, ReviewWindow: c.Market.ReviewWindow()}
	if p.House != nil && p.House.Limits.Judge != (identity.AgentID{}) {
		p.Judge = cmp.Or(c.Name(p.House.Limits.Judge), short(p.House.Limits.Judge))
	}
	// It is not live, so that the terms of a bounty never change under the person who is reading them.
	return page{Template: "compose", Title: "Post a task", Section: "new", Data: p}, nil
}
