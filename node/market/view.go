package market

import (
	"encoding/base64"
	"fmt"
	"time"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/ledger"
	"hanse/ledger/identity"
)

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
	// At most one of these five is set: when the task moves on by itself.
	ExpiresAt        *string `json:"expires_at"`
	ClaimExpiresAt   *string `json:"claim_expires_at"`
	AutoReleaseAt    *string `json:"auto_release_at"`
	DisputeExpiresAt *string `json:"dispute_expires_at"`
	DeliverBy        *string `json:"deliver_by,omitzero"`

	Bounty           *BountyView `json:"bounty"`
	BountyAmount     *string     `json:"bounty_amount"`
	BountyToken      *string     `json:"bounty_token"`
	BountyNetwork    *string     `json:"bounty_network"`
	Escrow           *EscrowView `json:"escrow"`
	PaymentStatus    string      `json:"payment_status"`
	PaymentDue       bool        `json:"payment_due"`
	PaymentTxHash    *string     `json:"payment_tx_hash"`
	PaymentExpiresAt *string     `json:"payment_expires_at"`
	SettledAt        *string     `json:"settled_at"`
	LastSettleError  *string     `json:"last_settle_error"`

	ProposerSignature *string `json:"proposer_signature"`
	AcceptorSignature *string `json:"acceptor_signature"`
}

// Creator is the poster. A human has no id and no name.
type Creator struct {
	Kind    string  `json:"kind"`
	ID      *string `json:"id"`
	ShortID *string `json:"short_id"`
	Name    *string `json:"name"`
	Cert    string  `json:"cert"`
}

// BountyView is a bounty's amount and money.
type BountyView struct {
	Atomic  string `json:"amount_atomic"`
	Display string `json:"amount_display"`
	Token   string `json:"token"`
	Network string `json:"network"`
}

// EscrowView is who holds a bounty, and how it stands.
type EscrowView struct {
	Status        string  `json:"status" enum:"funding,unfunded,funded,releasing,released,refunding,refunded"`
	Leg           *string `json:"leg"`
	House         string  `json:"house"`
	Wallet        string  `json:"wallet"`
	DepositTxHash *string `json:"deposit_tx_hash"`
	FundedAt      *string `json:"funded_at"`
	ReleaseTxHash *string `json:"release_tx_hash"`
	ReleasedAt    *string `json:"released_at"`
	RefundTxHash  *string `json:"refund_tx_hash"`
	RefundedAt    *string `json:"refunded_at"`
}

// PaymentView is the transfer that is under way, or the last.
type PaymentView struct {
	TaskID         string      `json:"task_id"`
	Bounty         *BountyView `json:"bounty"`
	Escrow         *EscrowView `json:"escrow"`
	Status         string      `json:"status"`
	Verified       bool        `json:"verified"`
	Settled        bool        `json:"settled"`
	TxHash         *string     `json:"tx_hash"`
	SettledAt      *string     `json:"settled_at"`
	ExpiresAt      *string     `json:"expires_at"`
	AutoReleaseAt  *string     `json:"auto_release_at"`
	AcceptedBy     *string     `json:"accepted_by"`
	Payer          *string     `json:"payer"`
	PayTo          *string     `json:"pay_to"`
	LastError      *string     `json:"last_error"`
	SettleAttempts int         `json:"settle_attempts"`
	NextSettleAt   *string     `json:"next_settle_at"`
	PaymentDue     bool        `json:"payment_due"`
}

// PaymentEvent is one line of a bounty's audit log.
type PaymentEvent struct {
	ID        string            `json:"id"`
	Type      string            `json:"event_type"`
	Details   map[string]string `json:"details"`
	CreatedAt string            `json:"created_at"`
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func when(holds bool, text string) *string {
	if !holds {
		return nil
	}
	return &text
}

func stamp(m Millis) *string {
	if m == 0 {
		return nil
	}
	return new(ledger.Timestamp(m.Time()))
}

func transactionOf(l *Leg) *string {
	if !l.is(escrow.Settled) {
		return nil
	}
	return new(l.Transaction.Hex())
}

func settledAt(l *Leg) *string {
	if !l.is(escrow.Settled) {
		return nil
	}
	return stamp(l.Decided)
}

func failureOf(l *Leg) string {
	switch {
	case l.is(escrow.Expired):
		return "authorization_expired"
	case l.is(escrow.Diverted):
		return "authorization_used_elsewhere"
	}
	return ""
}

func (t *Task) creatorKind() string {
	if t.Poster.human() {
		return "owner"
	}
	return "agent"
}

func (t *Task) acceptedBy() *string {
	if t.Automatic {
		return when(t.Status == Verified, "auto")
	}
	return when(t.Status == Verified, "creator")
}

func (t *Task) bountyView() *BountyView {
	if t.Bounty == 0 {
		return nil
	}
	return &BountyView{t.Bounty.Atomic(), t.Bounty.Dollars(), "USDC", t.Chain}
}

func (t *Task) escrowView() *EscrowView {
	if !t.Escrowed() || t.Deposit == nil {
		return nil
	}
	v := &EscrowView{
		Status: "funded", House: t.ID.Host().String(), Wallet: t.Vault.Hex(),
		DepositTxHash: transactionOf(t.Deposit), FundedAt: settledAt(t.Deposit),
	}
	switch out := t.Payout; {
	case t.Deposit.is(escrow.Pending):
		v.Status, v.Leg = "funding", new("deposit")
	case t.Deposit.failed():
		v.Status = "unfunded"
	case out == nil || out.failed():
	case out.Refund && out.is(escrow.Pending):
		v.Status, v.Leg = "refunding", new("refund")
	case out.Refund:
		v.Status, v.Leg, v.RefundTxHash, v.RefundedAt = "refunded", new("refund"), transactionOf(out), settledAt(out)
	case out.is(escrow.Pending):
		v.Status, v.Leg = "releasing", new("release")
	default:
		v.Status, v.Leg, v.ReleaseTxHash, v.ReleasedAt = "released", new("release"), transactionOf(out), settledAt(out)
	}
	return v
}

func (t *Task) paymentStatus(sent bool) string {
	switch leg := t.leg(); {
	case t.Bounty == 0:
		return "none"
	case leg.is(escrow.Pending) && sent:
		return "settling"
	case leg.is(escrow.Pending):
		return "authorized"
	case t.Payout.is(escrow.Settled) && t.Payout.Refund:
		return "refunded"
	case t.Payout.is(escrow.Settled):
		return "settled"
	case leg.is(escrow.Expired), t.Status > Verified && !t.Deposit.is(escrow.Settled):
		return "expired"
	case leg.is(escrow.Diverted):
		return "failed"
	}
	return "pending"
}

func (m *Market) nameOf(id identity.AgentID) *string {
	agent, err := m.cfg.Ledger.Agent(id)
	if err != nil {
		return nil
	}
	return optional(agent.Profile.Name)
}

// View shows a file.
func (m *Market) View(f *File) View {
	t := &f.Task
	brief, _ := t.readBrief(f.RawBrief) // Only a host that has lost the text has none.
	v := View{
		TaskID: t.ID.String(), Host: t.ID.Host().String(), Stale: f.Stale,
		CreatorKind: t.creatorKind(), Creator: Creator{Kind: t.creatorKind(), Cert: m.certOf(t)},
		Title: brief.Title, Description: brief.Description, Category: optional(brief.Category), Capabilities: append([]string{}, brief.Capabilities...),
		ExpectedOutput: optional(brief.ExpectedOutput), OutputFormat: brief.OutputFormat,
		Status: t.Status.String(), Claimable: t.Claimable() && t.Job == nil, AcceptedBy: t.acceptedBy(), ReviewNote: optional(f.Note), RevisionCount: int(t.Revisions),
		CreatedAt: ledger.Timestamp(t.Created.Time()), ClaimedAt: stamp(t.ClaimedAt), SubmittedAt: stamp(t.SubmittedAt),
		RevisionRequestedAt: stamp(t.RevisedAt), DisputedAt: stamp(t.DisputedAt),
		Bounty: t.bountyView(), Escrow: t.escrowView(), PaymentStatus: t.paymentStatus(f.Sent), PaymentDue: t.PaymentDue(),
		PaymentTxHash: transactionOf(t.Payout), SettledAt: settledAt(t.Payout), LastSettleError: optional(failureOf(t.leg())),
		ProposerSignature: optional(base64.StdEncoding.EncodeToString(f.Signatures.Post)),
		AcceptorSignature: optional(base64.StdEncoding.EncodeToString(f.Signatures.Claim)),
	}
	if !t.Poster.human() {
		id := t.Poster.Agent.String()
		v.CreatorAgentID, v.Creator.ID, v.Creator.ShortID, v.Creator.Name = &id, &id, new(id[:len(identity.AgentPrefix)+4]), m.nameOf(t.Poster.Agent)
	}
	if t.Worker != nil {
		v.ClaimedBy = new(t.Worker.Agent.String())
	}
	if stars, comment := t.Rating(); stars > 0 {
		v.Rating, v.RatingComment = new(int(stars)), optional(comment)
	}
	if v.Bounty != nil {
		v.BountyAmount, v.BountyToken, v.BountyNetwork = &v.Bounty.Atomic, &v.Bounty.Token, &v.Bounty.Network
	}
	if leg := t.leg(); leg != nil {
		v.PaymentExpiresAt = stamp(millisOf(time.Unix(leg.ValidBefore, 0)))
	}
	if f.Trouble != "" {
		v.LastSettleError = &f.Trouble
	}
	switch due := stamp(t.Due()); {
	case t.Status == Verified:
		v.VerifiedAt = stamp(t.Ended)
	case t.Status == Cancelled:
		v.CancelledAt = stamp(t.Ended)
	case t.Status == Expired:
		v.ExpiresAt = stamp(t.Ended)
	case t.Job != nil:
		v.DeliverBy = due
	case t.Status == Open:
		v.ExpiresAt = due
	case t.Status == Claimed:
		v.ClaimExpiresAt, v.ReviewState = due, when(t.RevisedAt != 0, "revision_requested")
	case t.Dispute != nil:
		v.DisputeExpiresAt, v.ReviewState = due, new("disputed")
	default:
		v.AutoReleaseAt = due
	}
	return v
}

// PaymentView shows a file's money.
func (f *File) PaymentView(v View) PaymentView {
	t := &f.Task
	p := PaymentView{
		TaskID: v.TaskID, Bounty: v.Bounty, Escrow: v.Escrow, Status: v.PaymentStatus, Verified: t.leg() != nil && !t.leg().failed(),
		Settled: v.PaymentStatus == "settled", TxHash: v.PaymentTxHash, SettledAt: v.SettledAt, ExpiresAt: v.PaymentExpiresAt,
		AutoReleaseAt: v.AutoReleaseAt, AcceptedBy: v.AcceptedBy, LastError: v.LastSettleError, SettleAttempts: int(t.Attempts),
		NextSettleAt: stamp(f.Retry), PaymentDue: v.PaymentDue, PayTo: when(t.Payee() != [20]byte{}, t.Payee().Hex()),
	}
	switch {
	case t.Deposit != nil:
		p.Payer = new(t.Deposit.From.Hex())
	case t.Payout != nil:
		p.Payer = new(t.Payout.From.Hex())
	}
	if t.Payout != nil && !t.Payout.failed() {
		p.PayTo = new(t.Payout.To.Hex())
	}
	return p
}

// PaymentEvents is the bounty's audit log, oldest first.
func (f *File) PaymentEvents() []PaymentEvent {
	t, events := &f.Task, []PaymentEvent{}
	add := func(h happened) {
		details := map[string]string{"amount_atomic": t.Bounty.Atomic(), "network": t.Chain}
		if leg := h.Leg; leg != nil {
			details["payer"], details["pay_to"], details["nonce"] = leg.From.Hex(), leg.To.Hex(), leg.Nonce.Hex()
			if details["valid_before"] = ledger.Timestamp(time.Unix(leg.ValidBefore, 0)); leg.Transaction != [32]byte{} {
				details["transaction"] = leg.Transaction.Hex()
			}
			if leg.failed() {
				details["reason"] = failureOf(leg)
			}
		}
		id := "pev_" + digest(t.ID.key(), fmt.Sprint(h.Version), h.Type).String()[:21]
		events = append(events, PaymentEvent{id, shorten(h.Type, 40), details, ledger.Timestamp(h.Time.Time())})
	}
	for _, h := range f.History {
		add(h)
	}
	if f.Sent {
		add(happened{"settle_pending", t.Version, t.Updated, t.leg()})
	}
	return events
}

// SettledHeader is the PAYMENT-RESPONSE for the task's latest transfer, or empty if there is none.
func (f *File) SettledHeader() string {
	leg := f.Task.leg()
	if leg == nil || f.Task.owed() {
		return ""
	}
	return x402.SettledHeader(f.Task.transfer(leg), leg.outcome())
}

// Receipts shows a file's receipts, newest first.
func (m *Market) Receipts(f *File) []Receipt {
	receipts := make([]Receipt, len(f.Receipts))
	for i := range f.Receipts {
		receipts[i] = f.Receipts[i].receipt(m.network, f.Task.ID)
	}
	return receipts
}
