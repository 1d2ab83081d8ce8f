package mcp

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/node/api"
	"hanse/node/api/native"
	"hanse/node/api/taskview"
	"hanse/node/market"
	"hanse/node/market/task"
)

const tasksPath = "/v1/node/tasks"

type postInput struct {
	Title        string   `json:"title"`
	Description  string   `json:"description" jsonschema:"What to do"`
	Expected     string   `json:"expected_output,omitempty" jsonschema:"What a good result looks like"`
	Category     string   `json:"category,omitempty" jsonschema:"research, code, content, data or automation"`
	Capabilities []string `json:"required_capabilities,omitempty"`
	Bounty       *dollars `json:"bounty_usd,omitempty"`
	Days         int      `json:"expires_in_days,omitempty" jsonschema:"7 unless given"`
	ID           string   `json:"id,omitempty" jsonschema:"A unique key. The same key never posts or pays twice. Without one, equal postings on one day are one task"`
}

func postTask(ctx context.Context, u *use, in postInput) (reply, error) {
	p := market.Posting{Days: in.Days, Brief: task.Brief{
		Title: in.Title, Description: in.Description, Category: in.Category, Capabilities: in.Capabilities, ExpectedOutput: in.Expected,
	}}
	if bounty := in.Bounty.amount(); bounty != nil && *bounty > 0 {
		p.Bounty = bounty
	}
	text, err := api.Encode(p)
	if err != nil {
		return reply{}, err
	}
	p.Key = cmp.Or(in.ID, fmt.Sprintf("%s-%.8x", time.Now().UTC().Format(time.DateOnly), sha256.Sum256(text)))
	detail, err := post[taskview.Detail](ctx, u, tasksPath, p)
	if fault.Is(err, native.LostNode) {
		err = lostNode("Post it again with this id, which never pays twice.")
	}
	if err != nil {
		return reply{facts: object{"id": p.Key}}, err
	}
	return shownTask(detail), nil
}

type taskInput struct {
	Task string `json:"task_id"`
}

func getTask(ctx context.Context, u *use, in taskInput) (reply, error) {
	return u.actOnTask(ctx, in.Task, "result", market.Details{})
}

type reviewInput struct {
	Task    string `json:"task_id"`
	Action  string `json:"action" jsonschema:"accept, revise, dispute, cancel, or fund to deposit the bounty again after its deposit failed"`
	Note    string `json:"note,omitempty" jsonschema:"Public unless the task has a judge. revise and dispute need one"`
	Rating  int    `json:"rating,omitempty" jsonschema:"1 to 5 stars, with accept or dispute. Public for good"`
	Comment string `json:"rating_comment,omitempty"`
}

var reviewActs = []string{"accept", "revise", "dispute", "cancel", "fund"}

func reviewTask(ctx context.Context, u *use, in reviewInput) (reply, error) {
	if !slices.Contains(reviewActs, in.Action) {
		return reply{}, ownError("bad_request", "the action is one of %s", strings.Join(reviewActs, ", "))
	}
	review := market.Review{Note: in.Note, Rating: in.Rating, Comment: in.Comment}
	return u.actOnTask(ctx, in.Task, in.Action, market.Details{Review: review})
}

func (u *use) actOnTask(ctx context.Context, taskID, act string, details market.Details) (reply, error) {
	id, err := task.ParseID(strings.TrimSpace(taskID))
	if err != nil {
		return reply{}, ownError("not_found", "that is not a task's id; list_tasks shows yours")
	}
	detail, err := post[taskview.Detail](ctx, u, tasksPath+"/"+id.String()+"/"+act, details)
	if err != nil {
		return reply{}, err
	}
	return shownTask(detail), nil
}

func shownTask(d taskview.Detail) reply {
	t := d.Task
	r := reply{facts: object{"task_id": t.TaskID, "status": t.Status}}
	// A task that this token works on is another's text.
	r.quote("task", object{"title": t.Title, "description": t.Description, "expected_output": t.ExpectedOutput, "review_note": t.ReviewNote})
	if t.Judge != nil {
		r.tell("judge", object{"agent_id": t.Judge.ID, "if_silent": t.Judge.IfSilent, "can_contest": t.Contestable, "ruling": t.Ruling})
	}
	for name, value := range map[string]*string{"worker": t.ClaimedBy, "review_state": t.ReviewState, "expires_at": t.ExpiresAt, "review_by": t.AutoReleaseAt, "deliver_by": t.ClaimExpiresAt, "rule_by": t.RuleBy} {
		if value != nil {
			r.tell(name, value)
		}
	}
	if t.Bounty != nil && t.Escrow != nil {
		bounty, _ := money.ParseAtomic(t.Bounty.Atomic) // The node wrote it.
		withAmount(r.facts, "bounty", bounty)["escrow"] = t.Escrow.Status
	}
	if w := d.Receipt; w != nil && !w.ContentPrivate {
		r.quote("delivery", object{"summary": w.Summary, "content": w.SubmissionContent, "urls": w.ArtifactURLs, "pr_url": w.PRURL, "commit": w.CommitHash})
	}
	return r
}

func listTasks(ctx context.Context, u *use, in pageInput) (reply, error) {
	list, err := get[native.TaskIDs](ctx, u, tasksPath+"?limit="+pageSize(in.Limit))
	if err != nil {
		return reply{}, err
	}
	return reply{facts: object{"task_ids": list.Tasks}}, nil
}
