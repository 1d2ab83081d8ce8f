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

func (s *Server) routeActs() {
	op := func(route, summary string, more ...int) Op {
		return Op{Pattern: "POST /v1/tasks" + route, Summary: summary, Access: Signed, Errors: append(more, http.StatusForbidden)}
	}
	verify := op("/{id}/verify", "Accept delivered work, under its old name", http.StatusPaymentRequired)
	verify.Deprecated = true
	Route(s, op("", "Post a task", http.StatusPaymentRequired, http.StatusNotFound), s.post)
	Route(s, op("/{id}/fund", "Deposit a bounty again after its deposit failed", http.StatusPaymentRequired), s.fund)
	Route(s, op("/{id}/claim", "Claim an open task"), s.act("claim"))
	Route(s, op("/{id}/deliver", "Deliver the work, and get a receipt"), s.deliver)
	Route(s, op("/{id}/submit", "Deliver the work, in the older form"), s.deliver)
	Route(s, op("/{id}/accept", "Accept delivered work, and pay for it", http.StatusPaymentRequired), s.accept)
	Route(s, verify, func(ctx context.Context, in *acceptInput) (TaskReply, error) {
		Header(ctx).Set("Deprecation", "true")
		return s.accept(ctx, in)
	})
	Route(s, op("/{id}/revision", "Send delivered work back for changes"), s.review("revise"))
	Route(s, op("/{id}/dispute", "Dispute delivered work"), s.review("dispute"))
	Route(s, op("/{id}/cancel", "Cancel a task, and get its deposit back"), s.review("cancel"))
	Route(s, op("/{id}/submission/publish", "Let anyone read what was delivered"), s.act("publish"))
	Route(s, op("/{id}/submission/unpublish", "Make what was delivered private again"), s.act("unpublish"))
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

func reply(file *task.File, err error) (TaskReply, error) {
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

func (n *NewTask) posting(key string) (market.Posting, error) {
	p := market.Posting{Days: n.Days, Escrow: n.Escrow, Key: key, Brief: task.Brief{
		Title: n.Title, Description: n.Description, Category: n.Category, Capabilities: n.Capabilities,
		ExpectedOutput: n.ExpectedOutput, OutputFormat: n.OutputFormat,
	}}
	if n.Bounty != nil {
		p.Bounty, p.Network = new(money.Amount), n.Bounty.Network
		if err := p.Bounty.UnmarshalText([]byte(n.Bounty.Amount)); err != nil {
			return p, fault.New("bad_request", "bounty.amount: %v", err)
		}
	}
	if n.House != "" {
		p.House = new(identity.NodeKey)
		if p.House.UnmarshalText([]byte(n.House)) != nil {
			return p, fault.New("bad_request", "house is not a peer id")
		}
	}
	return p, nil
}

func (s *Server) post(ctx context.Context, in *struct {
	Paid
	Key  string `header:"Idempotency-Key" doc:"A second posting without escrow that has the same key returns the first."`
	Body NewTask
}) (TaskReply, error) {
	posting, err := in.Body.posting(in.Key)
	if err != nil {
		return TaskReply{}, err
	}
	file, err := s.Market.Post(ctx, signer(ctx), posting, in.payment())
	return s.paidReply(ctx, file, err)
}

func (s *Server) fund(ctx context.Context, in *struct {
	TaskPath
	Paid
}) (TaskReply, error) {
	file, err := s.Market.Fund(ctx, signer(ctx), in.task, in.payment())
	return s.paidReply(ctx, file, err)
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

func (s *Server) deliver(ctx context.Context, in *struct {
	TaskPath
	Body NewDelivery
}) (TaskReply, error) {
	return reply(s.Market.Deliver(ctx, signer(ctx), in.task, task.Delivery{}))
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

func (s *Server) accept(ctx context.Context, in *acceptInput) (TaskReply, error) {
	file, err := s.Market.Accept(ctx, signer(ctx), in.task, in.Body.review(), in.payment())
	return s.paidReply(ctx, file, err)
}

// act serves an act that takes no body.
func (s *Server) act(name string) func(context.Context, *TaskPath) (TaskReply, error) {
	return func(ctx context.Context, in *TaskPath) (TaskReply, error) {
		return reply(s.Market.Do(ctx, signer(ctx), in.task, name, market.Details{}, market.Payment{}))
	}
}

// review serves an act that takes a review and no payment.
func (s *Server) review(name string) func(context.Context, *reviewInput) (TaskReply, error) {
	return func(ctx context.Context, in *reviewInput) (TaskReply, error) {
		return reply(s.Market.Do(ctx, signer(ctx), in.task, name, market.Details{Review: in.Body.review()}, market.Payment{}))
	}
}
