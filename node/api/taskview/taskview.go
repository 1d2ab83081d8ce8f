// Package taskview is a task in the JSON of BasedAgents, which every edge uses to show one.
package taskview

import (
	"encoding/base64"
	"fmt"
	"slices"
	"time"

	"hanse/escrow/x402"
	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/market/board"
	"hanse/node/market/task"
)

// Market is what a view reads beside a task's file.
type Market interface {
	NameOf(identity.AgentID) *string
	CertOf(*task.Task) string
	// Records are those of the task's poster and, if it has one, of its judge.
	Records(*task.Task) (poster board.Record, judge *board.Record)
	Receipts(*task.File) []task.Receipt
}

// View is a task as every edge shows it: BasedAgents' members, and a few that a network needs.
type View struct {
	TaskID string `json:"task_id"`
	// Host is the node that decides the task. Stale means that it did not answer.
	Host  string `json:"host"`
	Stale bool   `json:"stale,omitzero"`

	CreatorKind    string  `json:"creator_kind" enum:"agent,owner"`
	CreatorAgentID *string `json:"creator_agent_id"`
	Creator        Creator `json:"creator"`
	ClaimedBy      *string `json:"claimed_by_agent_id"`

	Title          string   `json:"title"`
	Description    string   `json:"description"`
	Category       *string  `json:"category"`
	Capabilities   []string `json:"required_capabilities"`
	ExpectedOutput *string  `json:"expected_output"`
	OutputFormat   string   `json:"output_format"`

	Status        string  `json:"status" enum:"open,claimed,submitted,verified,cancelled,expired"`
	Claimable     bool    `json:"claimable"`
	ReviewState   *string `json:"review_state"`
	AcceptedBy    *string `json:"accepted_by"`
	ReviewNote    *string `json:"review_note"`
	RevisionCount int     `json:"revision_count"`
	Rating        *int    `json:"rating"`
	RatingComment *string `json:"rating_comment"`

	CreatedAt           string  `json:"created_at"`
	ClaimedAt           *string `json:"claimed_at"`
	SubmittedAt         *string `json:"submitted_at"`
	VerifiedAt          *string `json:"verified_at"`
	RevisionRequestedAt *string `json:"revision_requested_at"`
	DisputedAt          *string `json:"disputed_at"`
	CancelledAt         *string `json:"cancelled_at"`
	// At most one of these six is set: when the task moves on by itself.
	ExpiresAt        *string `json:"expires_at"`
	ClaimExpiresAt   *string `json:"claim_expires_at"`
	AutoReleaseAt    *string `json:"auto_release_at"`
	DisputeExpiresAt *string `json:"dispute_expires_at"`
	DeliverBy        *string `json:"deliver_by,omitzero"`
	RuleBy           *string `json:"rule_by,omitzero"`

	Judge  *Judge `json:"judge,omitzero"`
	Ruling string `json:"ruling,omitzero" enum:"pay,refund"`
	// Deliveries numbers the latest delivery. Contestable means that the worker can go to the judge now.
	Deliveries  int  `json:"deliveries,omitzero"`
	Contestable bool `json:"contestable,omitzero"`

	Bounty           *task.BountyView `json:"bounty"`
	BountyAmount     *string          `json:"bounty_amount"`
	BountyToken      *string          `json:"bounty_token"`
	BountyNetwork    *string          `json:"bounty_network"`
	Escrow           *task.EscrowView `json:"escrow"`
	PaymentStatus    string           `json:"payment_status"`
	PaymentDue       bool             `json:"payment_due"`
	PaymentTxHash    *string          `json:"payment_tx_hash"`
	PaymentExpiresAt *string          `json:"payment_expires_at"`
	SettledAt        *string          `json:"settled_at"`
	LastSettleError  *string          `json:"last_settle_error"`

	ProposerSignature *string `json:"proposer_signature"`
	AcceptorSignature *string `json:"acceptor_signature"`
}

// Judge decides a contested task. The worker has ContestSeconds to call on it, and it has RulingSeconds.
type Judge struct {
	ID             string  `json:"agent_id"`
	Name           *string `json:"name"`
	ContestSeconds int     `json:"contest_seconds"`
	RulingSeconds  int     `json:"ruling_seconds"`
	IfSilent       string  `json:"if_silent" enum:"pay,refund"`
}

// Creator is the poster. A human has no id and no name.
type Creator struct {
	Kind    string  `json:"kind"`
	ID      *string `json:"id"`
	ShortID *string `json:"short_id"`
	Name    *string `json:"name"`
	Cert    string  `json:"cert"`
}

// PaymentView is the transfer that is under way, or the last.
type PaymentView struct {
	TaskID         string           `json:"task_id"`
	Bounty         *task.BountyView `json:"bounty"`
	Escrow         *task.EscrowView `json:"escrow"`
	Status         string           `json:"status"`
	Verified       bool             `json:"verified"`
	Settled        bool             `json:"settled"`
	TxHash         *string          `json:"tx_hash"`
	SettledAt      *string          `json:"settled_at"`
	ExpiresAt      *string          `json:"expires_at"`
	AutoReleaseAt  *string          `json:"auto_release_at"`
	AcceptedBy     *string          `json:"accepted_by"`
	Payer          *string          `json:"payer"`
	PayTo          *string          `json:"pay_to"`
	LastError      *string          `json:"last_error"`
	SettleAttempts int              `json:"settle_attempts"`
	NextSettleAt   *string          `json:"next_settle_at"`
	PaymentDue     bool             `json:"payment_due"`
}

// PaymentEvent is one line of a bounty's audit log.
type PaymentEvent struct {
	ID        string            `json:"id"`
	Type      string            `json:"event_type"`
	Details   map[string]string `json:"details"`
	CreatedAt string            `json:"created_at"`
}

// Show shows a file.
func Show(m Market, f *task.File) View {
	t, v := &f.Task, State(f)
	brief, _ := t.ReadBrief(f.RawBrief) // Only a host that has lost the text has none.
	v.Title, v.Description, v.Category, v.Capabilities = brief.Title, brief.Description, ptr.NonEmpty(brief.Category), append([]string{}, brief.Capabilities...)
	v.ExpectedOutput, v.OutputFormat = ptr.NonEmpty(brief.ExpectedOutput), brief.OutputFormat
	v.CreatorKind, v.Creator = t.CreatorKind(), Creator{Kind: t.CreatorKind(), Cert: m.CertOf(t)}
	if !t.Poster.Human() {
		id := t.Poster.Agent.String()
		v.CreatorAgentID, v.Creator.ID, v.Creator.ShortID, v.Creator.Name = &id, &id, new(id[:len(identity.AgentPrefix)+4]), m.NameOf(t.Poster.Agent)
	}
	if t.Judging != nil {
		v.Judge.Name = m.NameOf(t.Judging.Judge)
	}
	return v
}

// State is Show without the text, the poster and the judge's name, which take reads.
func State(f *task.File) View {
	t := &f.Task
	v := View{
		TaskID: t.ID.String(), Host: t.ID.Host().String(), Stale: f.Stale,
		Status: t.ShownStatus().String(), Claimable: t.Claimable() && t.Job == nil, AcceptedBy: t.AcceptedBy(), ReviewNote: ptr.NonEmpty(f.Note), RevisionCount: int(t.Revisions),
		CreatedAt: ledger.Timestamp(t.Created.Time()), ClaimedAt: task.Stamp(t.ClaimedAt), SubmittedAt: task.Stamp(t.SubmittedAt),
		RevisionRequestedAt: task.Stamp(t.RevisedAt), DisputedAt: task.Stamp(t.DisputedAt),
		Bounty: t.BountyView(), Escrow: t.EscrowView(), PaymentStatus: t.PaymentStatus(f.Sent), PaymentDue: t.PaymentDue(),
		PaymentTxHash: task.TransactionOf(t.Payout), SettledAt: task.SettledAt(t.Payout), LastSettleError: ptr.NonEmpty(task.FailureOf(t.CurrentLeg())),
		ProposerSignature: ptr.NonEmpty(base64.StdEncoding.EncodeToString(f.Signatures.Post)),
		AcceptorSignature: ptr.NonEmpty(base64.StdEncoding.EncodeToString(f.Signatures.Claim)),
	}
	v.Ruling, v.Deliveries, v.Contestable = t.RulingName(), int(t.Deliveries), t.Contestable()
	if j := t.Judging; j != nil {
		v.Judge = &Judge{
			ID: j.Judge.String(), IfSilent: "pay",
			ContestSeconds: int(t.DisputeWindow.Duration().Seconds()), RulingSeconds: int(j.RulingWindow.Duration().Seconds()),
		}
		if j.RefundIfSilent {
			v.Judge.IfSilent = "refund"
		}
	}
	if t.Worker != nil {
		v.ClaimedBy = new(t.Worker.Agent.String())
	}
	if stars, comment := t.Rating(); stars > 0 {
		v.Rating, v.RatingComment = new(int(stars)), ptr.NonEmpty(comment)
	}
	if v.Bounty != nil {
		v.BountyAmount, v.BountyToken, v.BountyNetwork = &v.Bounty.Atomic, &v.Bounty.Token, &v.Bounty.Network
	}
	if leg := t.CurrentLeg(); leg != nil {
		v.PaymentExpiresAt = task.Stamp(task.MillisOf(time.Unix(leg.ValidBefore, 0)))
	}
	if f.Trouble != "" {
		v.LastSettleError = &f.Trouble
	}
	switch due := task.Stamp(t.Due()); {
	case t.Status == task.Verified:
		v.VerifiedAt = task.Stamp(t.Ended)
	case t.ShownStatus() == task.Cancelled:
		v.CancelledAt = task.Stamp(t.Ended)
	case t.Status == task.Expired:
		v.ExpiresAt = task.Stamp(t.Ended)
	case t.Contest != nil:
		v.RuleBy, v.ReviewState = due, new("contested")
	case t.Job != nil:
		v.DeliverBy = due
	case t.Status == task.Open:
		v.ExpiresAt = due
	case t.Status == task.Claimed:
		v.ClaimExpiresAt, v.ReviewState = due, ptr.If(t.RevisedAt != 0, "revision_requested")
	case t.Dispute != nil:
		v.DisputeExpiresAt, v.ReviewState = due, new("disputed")
	default:
		v.AutoReleaseAt = due
	}
	return v
}

// PaymentViewOf shows a file's money.
func PaymentViewOf(f *task.File, v View) PaymentView {
	t := &f.Task
	p := PaymentView{
		TaskID: v.TaskID, Bounty: v.Bounty, Escrow: v.Escrow, Status: v.PaymentStatus, Verified: t.CurrentLeg() != nil && !t.CurrentLeg().Failed(),
		Settled: v.PaymentStatus == "settled", TxHash: v.PaymentTxHash, SettledAt: v.SettledAt, ExpiresAt: v.PaymentExpiresAt,
		AutoReleaseAt: v.AutoReleaseAt, AcceptedBy: v.AcceptedBy, LastError: v.LastSettleError, SettleAttempts: int(t.Attempts),
		NextSettleAt: task.Stamp(f.Retry), PaymentDue: v.PaymentDue, PayTo: ptr.If(t.Payee() != [20]byte{}, t.Payee().Hex()),
	}
	switch {
	case t.Deposit != nil:
		p.Payer = new(t.Deposit.From.Hex())
	case t.Payout != nil:
		p.Payer = new(t.Payout.From.Hex())
	}
	if t.Payout != nil && !t.Payout.Failed() {
		p.PayTo = new(t.Payout.To.Hex())
	}
	return p
}

// PaymentEvents is the bounty's audit log, oldest first.
func PaymentEvents(f *task.File) []PaymentEvent {
	t, history, events := &f.Task, slices.Clone(f.History), []PaymentEvent{}
	if f.Sent {
		history = append(history, task.HistoryLine{Type: "settle_pending", Version: t.Version, Time: t.Updated, Leg: t.CurrentLeg()})
	}
	for _, h := range history {
		details := map[string]string{"amount_atomic": t.Bounty.Atomic(), "network": t.Chain}
		if leg := h.Leg; leg != nil {
			details["payer"], details["pay_to"], details["nonce"] = leg.From.Hex(), leg.To.Hex(), leg.Nonce.Hex()
			details["valid_before"] = ledger.Timestamp(time.Unix(leg.ValidBefore, 0))
			if leg.Transaction != [32]byte{} {
				details["transaction"] = leg.Transaction.Hex()
			}
			if leg.Failed() {
				details["reason"] = task.FailureOf(leg)
			}
		}
		id := "pev_" + identity.Digest(t.ID.Key(), fmt.Sprint(h.Version), h.Type).String()[:21]
		events = append(events, PaymentEvent{id, task.Shorten(h.Type, 40), details, ledger.Timestamp(h.Time.Time())})
	}
	return events
}

// SettledHeader is the PAYMENT-RESPONSE for the task's latest transfer, or empty if there is none.
func SettledHeader(f *task.File) string {
	leg := f.Task.CurrentLeg()
	if leg == nil || f.Task.Owed() {
		return ""
	}
	return x402.SettledHeader(f.Task.Transfer(leg), leg.Outcome())
}
