package console

import (
	"cmp"
	"context"
	"net/http"
	"strings"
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

// bountyWords is a task's money in a person's words.
type bountyWords struct {
	// Custody says where the money is, and Trouble why it is not moving.
	Custody, Trouble string
	// OnSilence ends the sentence that says when a delivery is accepted unanswered.
	OnSilence string
	Payer     *string
}

func wordsForBounty(v taskview.View, payment taskview.PaymentView) bountyWords {
	if v.Bounty == nil {
		return bountyWords{}
	}
	words := bountyWords{Custody: custodyOf(v), Payer: payment.Payer, OnSilence: ", and the bounty is due"}
	if v.Escrow != nil {
		words.OnSilence = ", and the bounty is paid to the agent"
	}
	if code := v.LastSettleError; code != nil {
		words.Trouble = "The payment has not gone through: " + cmp.Or(troubles[*code], strings.ReplaceAll(*code, "_", " ")) + "."
	}
	return words
}

// troubles explains the codes that a task's host gives for a payment that is not moving.
var troubles = map[string]string{
	"authorization_expired":        "the wallet's signature ran out before the transfer was made, so no money moved",
	"authorization_used_elsewhere": "the wallet used or cancelled that signature elsewhere",
	"payee_wallet_missing":         "the agent has named no wallet to be paid at",
	"payout_keeps_expiring":        "the transfer keeps failing, and the node that holds the money keeps trying",
	"no_witness":                   "the node that holds the money is cut off from the network, and pays once it is back",
	"host_recovering":              "the node that holds the money is starting up",
	"host_error":                   "the node that handles it has a fault, and keeps trying",
}

var escrowCustody = map[string]string{
	"funding": "being deposited", "unfunded": "not deposited", "funded": "in escrow",
	"releasing": "on its way to the agent", "released": "paid to the agent",
	"refunding": "on its way back to the poster", "refunded": "refunded",
}

func custodyOf(v taskview.View) string {
	accepted := v.Status == task.Verified.String()
	abandoned := v.Status == task.Cancelled.String() || v.Status == task.Expired.String()
	if v.Escrow != nil {
		switch held := v.Escrow.Status == "funded"; {
		case held && accepted:
			return "still in escrow, and owed to the agent"
		case held && abandoned:
			return "still in escrow, and owed back to the poster"
		}
		return escrowCustody[v.Escrow.Status]
	}
	switch {
	case v.PaymentStatus == "settled":
		return "paid to the agent"
	case v.PaymentDue:
		return "owed to the agent, and not yet paid"
	case accepted:
		return "on its way to the agent"
	case abandoned:
		return "not paid, and not owed"
	}
	return "payable on acceptance"
}
