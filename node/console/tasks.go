package console

import (
	"context"
	"fmt"
	"net/http"

	"hanse/internal/money"
	"hanse/node/api/taskview"
	"hanse/node/call"
	"hanse/node/market"
	"hanse/node/market/task"
	"hanse/node/people"
	"hanse/reputation"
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
	var escrow string
	if held != nil {
		escrow = held.Status
	}
	switch {
	case t.Status == task.Open && escrow == "funding":
		return "Funding", "busy"
	case t.Status == task.Open && escrow == "unfunded":
		return "Not funded", "fail"
	case t.Status == task.Open:
		return "Open", "busy"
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
	case t.Status == task.Cancelled:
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
	return page{Template: "tasks", Title: "Your tasks", Section: "tasks", Data: p}, err
}

type composePage struct {
	market.Methods
	Categories []string
	// Key makes one task of a form that is sent twice.
	Key string
}

func (c *Console) compose(r *http.Request, _ *people.Session) (page, error) {
	ctx, cancel := context.WithTimeout(r.Context(), chainPatience)
	defer cancel()
	return page{Template: "compose", Title: "Post a task", Section: "new", Data: composePage{c.Market.Methods(ctx), task.Categories, call.NewID()}}, nil
}

type taskPage struct {
	taskLine
	Mine bool
	// Deliveries are newest first, and have their content only for those who may read it.
	Deliveries []task.Receipt
	Worker     string
	Standing   reputation.Score
	Backed     bool
	Can        struct{ Fund, Review, Revise, Dispute, Cancel, Pay bool }
}

func (c *Console) task(r *http.Request, s *people.Session) (page, error) {
	shown := page{Template: "task", Section: "board"}
	// An e-mail links here for the poster, who must be signed in to review.
	if s == nil && r.URL.Query().Has("mine") {
		return shown, people.ErrSignedOut
	}
	id, err := task.ParseID(r.PathValue("id"))
	if err != nil {
		return shown, err
	}
	file, err := c.Market.Get(r.Context(), id)
	if err != nil {
		return shown, err
	}
	mine := s != nil && c.Market.Owns(s.ID, &file.Task)
	if mine && !file.Stale && file.Task.Deliveries > 0 {
		if file, err = c.Market.Content(r.Context(), market.Human(s.ID), id); err != nil {
			return shown, err
		}
	}
	t, p := &file.Task, taskPage{taskLine: c.lineOf(file), Mine: mine, Deliveries: c.Market.Receipts(file)}
	if t.Worker != nil {
		p.Worker, p.Standing, p.Backed = c.Name(t.Worker.Agent), c.Score(t.Worker.Agent), c.People.Backed(t.Worker.Agent)
	}
	if mine {
		// These choose the buttons. The task's host decides.
		can, disputed := &p.Can, t.Status == task.Submitted && t.Dispute != nil
		can.Review, can.Pay = t.Status == task.Submitted, t.PaymentDue()
		can.Revise, can.Dispute = can.Review && t.Revisions < task.MaxRevisions, can.Review && !disputed
		can.Fund = t.Status == task.Open && p.Escrow != nil && p.Escrow.Status == "unfunded"
		can.Cancel = t.Status == task.Open || t.Status == task.Claimed || disputed
		shown.Section = "tasks"
	}
	if t.Status < task.Verified || t.Bounty > 0 && p.PaymentStatus != "settled" && p.PaymentStatus != "refunded" && p.PaymentStatus != "expired" {
		shown.Watch = fmt.Sprint(t.Version, p.PaymentStatus, file.Stale)
	}
	shown.Title, shown.Data = p.Title, p
	return shown, nil
}
