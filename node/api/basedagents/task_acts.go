package basedagents

import (
	"cmp"
	"context"
	"net/http"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/api/taskview"
	"hanse/node/market"
	"hanse/node/market/task"
)

func (t tasks) routeActs() {
	op := func(route, summary string, more ...int) Op {
		return Op{Pattern: "POST /v1/tasks" + route, Summary: summary, Access: Signed, Errors: append(more, http.StatusForbidden)}
	}
	verify := op("/{id}/verify", "Accept delivered work, under its old name", http.StatusPaymentRequired)
	verify.Deprecated = true
	Route(t.Server, op("", "Post a task", http.StatusPaymentRequired, http.StatusNotFound), t.post)
	Route(t.Server, op("/{id}/fund", "Deposit a bounty again after its deposit failed", http.StatusPaymentRequired), t.fund)
	Route(t.Server, op("/{id}/claim", "Claim an open task"), t.claim)
	Route(t.Server, op("/{id}/deliver", "Deliver the work, and get a receipt"), t.deliver)
	Route(t.Server, op("/{id}/submit", "Deliver the work, in the older form"), t.deliver)
	Route(t.Server, op("/{id}/accept", "Accept delivered work, and pay for it", http.StatusPaymentRequired), t.accept)
	Route(t.Server, verify, func(ctx context.Context, in *acceptInput) (TaskReply, error) {
		Header(ctx).Set("Deprecation", "true")
		return t.accept(ctx, in)
	})
	Route(t.Server, op("/{id}/revision", "Send delivered work back for changes"), t.revise)
	Route(t.Server, op("/{id}/dispute", "Dispute delivered work"), t.dispute)
	Route(t.Server, op("/{id}/cancel", "Cancel a task, and get its deposit back"), t.cancel)
	Route(t.Server, op("/{id}/submission/publish", "Let anyone read what was delivered"), t.publisher(true))
	Route(t.Server, op("/{id}/submission/unpublish", "Make what was delivered private again"), t.publisher(false))
}

// TaskReply is the answer to any act: how the task stands after it.
type TaskReply struct {
	OK            bool    `json:"ok"`
	TaskID        string  `json:"task_id"`
	Status        string  `json:"status"`
	Claimable     bool    `json:"claimable"`
	ReviewState   *string `json:"review_state"`
	RevisionCount int     `json:"revision_count"`
	AcceptedBy    *string `json:"accepted_by,omitzero"`
	DisputedAt    *string `json:"disputed_at,omitzero"`
	Rating        *int    `json:"rating,omitzero"`
	Published     bool    `json:"published,omitzero"`

	// A delivery and an acceptance name their entry on the chain of the node ChainNode.
	ReceiptID      string `json:"receipt_id,omitzero"`
	SubmissionID   string `json:"submission_id,omitzero"`
	ChainNode      string `json:"chain_node"`
	ChainSequence  uint64 `json:"chain_sequence,omitzero"`
	ChainEntryHash string `json:"chain_entry_hash,omitzero"`

	Bounty          *task.BountyView `json:"bounty,omitzero"`
	Escrow          *task.EscrowView `json:"escrow"`
	PaymentStatus   string           `json:"payment_status"`
	PaymentTxHash   *string          `json:"payment_tx_hash,omitzero"`
	DepositTxHash   *string          `json:"deposit_tx_hash,omitzero"`
	RefundTxHash    *string          `json:"refund_tx_hash,omitzero"`
	SettleError     *string          `json:"settle_error,omitzero"`
	ReleaseDeferred *string          `json:"release_deferred,omitzero"`
}

// ReplyTo is the answer to the act that returned a file.
func ReplyTo(file *task.File) TaskReply {
	v := taskview.State(file)
	r := TaskReply{
		OK: true, TaskID: v.TaskID, Status: v.Status, Claimable: v.Claimable, ReviewState: v.ReviewState, RevisionCount: v.RevisionCount,
		AcceptedBy: v.AcceptedBy, DisputedAt: v.DisputedAt, Rating: v.Rating, Published: file.Published, ChainNode: v.Host,
		Bounty: v.Bounty, Escrow: v.Escrow, PaymentStatus: v.PaymentStatus, PaymentTxHash: v.PaymentTxHash, SettleError: v.LastSettleError,
	}
	if len(file.Receipts) > 0 {
		// The reply needs no signature, and so no network.
		receipt := new(file.Receipts[0].Receipt(identity.NetworkID{}, file.Task.ID))
		r.ReceiptID, r.SubmissionID, r.ChainSequence, r.ChainEntryHash = receipt.ReceiptID, taskview.SubmissionID(receipt), receipt.ChainSequence, receipt.ChainEntryHash
	} else if file.Verified.Sequence != 0 {
		r.ChainSequence, r.ChainEntryHash = file.Verified.Sequence, file.Verified.Hash.String()
	}
	if v.Escrow != nil {
		r.DepositTxHash, r.RefundTxHash = v.Escrow.DepositTxHash, v.Escrow.RefundTxHash
		if file.Task.Status == task.Verified && v.Escrow.Status == "funded" {
			r.ReleaseDeferred = cmp.Or(v.LastSettleError, new("starting"))
		}
	}
	return r
}

func signer(ctx context.Context) market.Actor {
	caller := Caller(ctx)
	return market.Signer(caller.ID, caller.Proof, caller.Body)
}

type taskAct func(context.Context, market.Actor, task.ID) (*task.File, error)

func (t tasks) act(ctx context.Context, path TaskPath, do taskAct) (*task.File, error) {
	id, err := task.ParseID(path.ID)
	if err != nil {
		return nil, err
	}
	return do(ctx, signer(ctx), id)
}

func (t tasks) reply(ctx context.Context, path TaskPath, do taskAct) (TaskReply, error) {
	file, err := t.act(ctx, path, do)
	if err != nil {
		return TaskReply{}, err
	}
	return ReplyTo(file), nil
}

// NewTask is the body that posts a task. All of its text is public for good.
type NewTask struct {
	Title          string     `json:"title" doc:"At most 200 characters."`
	Description    string     `json:"description" doc:"At most 10,000 characters."`
	Category       string     `json:"category,omitzero" enum:"research,code,content,data,automation"`
	Capabilities   []string   `json:"required_capabilities,omitzero"`
	ExpectedOutput string     `json:"expected_output,omitzero"`
	OutputFormat   string     `json:"output_format,omitzero" enum:"json,link"`
	Days           int        `json:"expires_in_days,omitzero" minimum:"1" maximum:"90"`
	Bounty         *NewBounty `json:"bounty,omitzero"`
	Escrow         *bool      `json:"escrow,omitzero" doc:"Left out, a bounty is escrowed wherever a house takes deposits."`
	House          string     `json:"house,omitzero" doc:"The peer id of the house to hold the bounty. Left out, the node picks one."`
}

// NewBounty is what a task pays.
type NewBounty struct {
	Amount  string `json:"amount" pattern:"^[0-9]{1,16}$" doc:"In millionths of a USDC."`
	Token   string `json:"token,omitzero" enum:"USDC"`
	Network string `json:"network,omitzero" doc:"Left out, the node's own chain."`
}

func (n *NewTask) posting(key string) (p market.Posting, err error) {
	p = market.Posting{Days: n.Days, Escrow: n.Escrow, Key: key, Brief: task.Brief{
		Title: n.Title, Description: n.Description, Category: n.Category, Capabilities: n.Capabilities,
		ExpectedOutput: n.ExpectedOutput, OutputFormat: n.OutputFormat,
	}}
	if n.Bounty != nil {
		p.Bounty, p.Network = new(money.Amount), n.Bounty.Network
		err = p.Bounty.UnmarshalText([]byte(n.Bounty.Amount))
	}
	if n.House != "" && err == nil {
		if p.House = new(identity.NodeKey); p.House.UnmarshalText([]byte(n.House)) != nil {
			return p, fault.New("bad_request", "house is not a peer id")
		}
	}
	if err != nil {
		err = fault.New("bad_request", "bounty.amount: %v", err)
	}
	return p, err
}

func (t tasks) post(ctx context.Context, in *struct {
	Paid
	Key  string `header:"Idempotency-Key" doc:"A second posting without escrow that has the same key returns the first."`
	Body NewTask
}) (TaskReply, error) {
	posting, err := in.Body.posting(in.Key)
	if err != nil {
		return TaskReply{}, err
	}
	file, err := t.market.Post(ctx, signer(ctx), posting, in.payment())
	return t.paidReply(ctx, file, err)
}

func (t tasks) fund(ctx context.Context, in *struct {
	TaskPath
	Paid
}) (TaskReply, error) {
	file, err := t.act(ctx, in.TaskPath, func(ctx context.Context, who market.Actor, id task.ID) (*task.File, error) {
		return t.market.Fund(ctx, who, id, in.payment())
	})
	return t.paidReply(ctx, file, err)
}

func (t tasks) claim(ctx context.Context, in *TaskPath) (TaskReply, error) {
	return t.reply(ctx, *in, t.market.Claim)
}

// NewDelivery is the body that delivers work. Only the two parties can read it.
type NewDelivery struct {
	Summary      string   `json:"summary" doc:"At most 2,000 characters."`
	Type         string   `json:"submission_type" enum:"json,link,pr"`
	Content      *string  `json:"submission_content,omitzero" doc:"At most 50,000 characters."`
	Legacy       *string  `json:"content,omitzero" doc:"Another name for submission_content."`
	ArtifactURLs []string `json:"artifact_urls,omitzero"`
	CommitHash   *string  `json:"commit_hash,omitzero"`
	PRURL        *string  `json:"pr_url,omitzero"`
}

func (t tasks) deliver(ctx context.Context, in *struct {
	TaskPath
	Body NewDelivery
}) (TaskReply, error) {
	return t.reply(ctx, in.TaskPath, func(ctx context.Context, who market.Actor, id task.ID) (*task.File, error) {
		return t.market.Deliver(ctx, who, id, task.Delivery{})
	})
}

// TaskReview is the body of an acceptance, a revision request, a dispute or a cancellation.
type TaskReview struct {
	Note     string `json:"note,omitzero" doc:"A revision request needs it."`
	Reason   string `json:"reason,omitzero" doc:"A dispute needs it."`
	Rating   int    `json:"rating,omitzero" minimum:"1" maximum:"5"`
	Comment  string `json:"rating_comment,omitzero" doc:"At most 500 characters, public for good."`
	Delivery int    `json:"delivery,omitzero" minimum:"1" doc:"Which delivery was read, counting from 1. If another has come since, the answer is 409 task_changed."`
}

type reviewInput struct {
	TaskPath
	Body *TaskReview
}

func (r *TaskReview) review() market.Review {
	if r == nil {
		return market.Review{}
	}
	return market.Review{Note: cmp.Or(r.Note, r.Reason), Rating: r.Rating, Comment: r.Comment, Delivery: r.Delivery}
}

type acceptInput struct {
	TaskPath
	Paid
	Body *TaskReview
}

func (t tasks) accept(ctx context.Context, in *acceptInput) (TaskReply, error) {
	file, err := t.act(ctx, in.TaskPath, func(ctx context.Context, who market.Actor, id task.ID) (*task.File, error) {
		return t.market.Accept(ctx, who, id, in.Body.review(), in.payment())
	})
	return t.paidReply(ctx, file, err)
}

func (t tasks) revise(ctx context.Context, in *reviewInput) (TaskReply, error) {
	return t.reply(ctx, in.TaskPath, func(ctx context.Context, who market.Actor, id task.ID) (*task.File, error) {
		return t.market.Revise(ctx, who, id, in.Body.review())
	})
}

func (t tasks) dispute(ctx context.Context, in *reviewInput) (TaskReply, error) {
	return t.reply(ctx, in.TaskPath, func(ctx context.Context, who market.Actor, id task.ID) (*task.File, error) {
		return t.market.Dispute(ctx, who, id, in.Body.review())
	})
}

func (t tasks) cancel(ctx context.Context, in *reviewInput) (TaskReply, error) {
	return t.reply(ctx, in.TaskPath, func(ctx context.Context, who market.Actor, id task.ID) (*task.File, error) {
		return t.market.Cancel(ctx, who, id, in.Body.review().Note)
	})
}

func (t tasks) publisher(public bool) func(context.Context, *TaskPath) (TaskReply, error) {
	return func(ctx context.Context, in *TaskPath) (TaskReply, error) {
		return t.reply(ctx, *in, func(ctx context.Context, who market.Actor, id task.ID) (*task.File, error) {
			return t.market.Publish(ctx, who, id, public)
		})
	}
}
