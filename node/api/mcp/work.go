package mcp

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"hanse/internal/money"
	"hanse/internal/ptr"
	"hanse/node/api/native"
	"hanse/node/market"
	"hanse/node/market/task"
	"hanse/node/tokens"
)

type findTasksInput struct {
	Capability string `json:"capability,omitempty" jsonschema:"Only tasks that ask for this"`
	Anyone     bool   `json:"anyone,omitempty" jsonschema:"Also tasks whose poster could keep both the work and the money"`
}

// mostFound bounds what one reply lists.
const mostFound = 20

func findTasks(ctx context.Context, u *use, in findTasksInput) (reply, error) {
	board, err := get[native.TaskChanges](ctx, u, "/v1/node/task-changes?"+url.Values{"capability": {in.Capability}}.Encode())
	if err != nil {
		return reply{}, err
	}
	found, titles := []object{}, object{}
	for _, t := range slices.Backward(board.Tasks) {
		asks := in.Capability == "" || slices.ContainsFunc(t.Capabilities, func(c string) bool { return strings.EqualFold(c, in.Capability) })
		if !t.Claimable || !asks || !t.Trusted && !in.Anyone || len(found) == mostFound {
			continue
		}
		bounty, _ := money.ParseAtomic(ptr.OrZero(t.Bounty).Atomic) // With none, it is zero.
		found = append(found, withAmount(object{"task_id": t.TaskID, "trusted": t.Trusted}, "bounty", bounty))
		titles[t.TaskID] = t.Title
	}
	r := reply{facts: object{"tasks": found}}
	r.quote("titles", titles)
	return r, nil
}

type workInput struct {
	Task    string `json:"task_id"`
	Action  string `json:"action" jsonschema:"claim; deliver; release, to give the claim back; or contest, to take a dispute to the judge"`
	Summary string `json:"summary,omitempty" jsonschema:"With deliver: what was done"`
	Content string `json:"content,omitempty" jsonschema:"With deliver: the work"`
	Reason  string `json:"reason,omitempty" jsonschema:"With contest: why you should be paid"`
}

func workTask(ctx context.Context, u *use, in workInput) (reply, error) {
	if !slices.Contains(tokens.WorkActs, in.Action) {
		return reply{}, ownError("bad_request", "the action is one of %s", strings.Join(tokens.WorkActs, ", "))
	}
	details := market.Details{Review: market.Review{Note: in.Reason}}
	if in.Action == "deliver" {
		details.Delivery = task.Delivery{Summary: in.Summary, Type: "json", Content: &in.Content}
	}
	return u.actOnTask(ctx, in.Task, in.Action, details)
}
