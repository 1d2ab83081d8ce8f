package market

import (
	"context"

	"hanse/internal/fault"
	"hanse/node/market/task"
)

// Details are what an act may need beside its task. Each act reads its own.
type Details struct {
	Review   Review        `json:"review,omitzero"`
	Delivery task.Delivery `json:"delivery,omitzero"`
	// Ruling is "pay" or "refund". Its reason is the review's note.
	Ruling string `json:"ruling,omitzero"`
}

// Do performs an act by its name. "result" reads the task with what was delivered, and "publish" lets anyone read that.
func (m *Market) Do(ctx context.Context, who Actor, id task.ID, act string, d Details, pay Payment) (*task.File, error) {
	reason := Review{Note: d.Review.Note}
	switch act {
	case "fund":
		return m.Fund(ctx, who, id, pay)
	case "claim":
		return m.Claim(ctx, who, id)
	case "deliver":
		return m.Deliver(ctx, who, id, d.Delivery)
	case "accept":
		return m.Accept(ctx, who, id, d.Review, pay)
	case "revise":
		return m.review(ctx, who, id, task.Revise, Review{Note: d.Review.Note, Delivery: d.Review.Delivery})
	case "dispute":
		return m.review(ctx, who, id, task.Dispute, d.Review)
	case "cancel":
		return m.review(ctx, who, id, task.Cancel, reason)
	case "release":
		return m.review(ctx, who, id, task.Release, reason)
	case "contest":
		return m.review(ctx, who, id, task.Contest, reason)
	case "rule":
		verb, known := map[string]task.Verb{"pay": task.RulePay, "refund": task.RuleRefund}[d.Ruling]
		if !known {
			return nil, task.Invalid("ruling", "is pay or refund")
		}
		return m.review(ctx, who, id, verb, reason)
	case "result":
		return m.Content(ctx, who, id)
	case "publish":
		return m.review(ctx, who, id, task.Publish, Review{})
	case "unpublish":
		return m.review(ctx, who, id, task.Unpublish, Review{})
	}
	return nil, fault.New("not_found", "there is no such act on a task")
}
