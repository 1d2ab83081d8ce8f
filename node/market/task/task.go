// Package task is what a task is, and the rules by which it changes. It touches no network, disk or clock.
package task

import (
	"crypto/sha256"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/ledger/identity"
)

// Status is where a task stands. Verified, Cancelled and Expired are final.
type Status uint8

const (
	Open Status = iota + 1
	Claimed
	Submitted
	// Verified is BasedAgents' name for accepted.
	Verified
	Cancelled
	Expired
)

var statusNames = [...]string{"", "open", "claimed", "submitted", "verified", "cancelled", "expired"}

func (s Status) String() string { return statusNames[s] }

func (s Status) Final() bool { return s >= Verified }

// The longest that a task's terms may make anyone wait.
const (
	MaxLifetime      = 90 * 24 * time.Hour
	MaxClaimWindow   = 7 * 24 * time.Hour
	MaxReviewWindow  = 7 * 24 * time.Hour
	MaxDisputeWindow = 30 * 24 * time.Hour
	MaxJobTime       = 24 * time.Hour

	// MaxRevisions is how often a poster can send work back.
	MaxRevisions = 3
)

// Terms are fixed at posting. Every proof on the task covers their bytes.
type Terms struct {
	// Brief is the hash of the task's text. A job has none.
	Brief identity.Hash `cbor:"1,keyasint,omitzero"`
	// Lifetime is how long it stays open, and each window how long a party has for its next act.
	Lifetime      Millis `cbor:"2,keyasint,omitzero"`
	ClaimWindow   Millis `cbor:"3,keyasint,omitzero"`
	ReviewWindow  Millis `cbor:"4,keyasint,omitzero"`
	DisputeWindow Millis `cbor:"5,keyasint,omitzero"`

	Bounty money.Amount   `cbor:"6,keyasint,omitzero"`
	Chain  string         `cbor:"7,keyasint,omitzero"`
	Token  common.Address `cbor:"8,keyasint,omitzero"`
	// Vault is the wallet of the house, which is then the host. Without one, nobody holds the bounty.
	Vault   common.Address `cbor:"9,keyasint,omitzero"`
	Job     *Job           `cbor:"10,keyasint,omitzero"`
	Judging *Judging       `cbor:"11,keyasint,omitzero"`
}

// Job assigns a task to one seller, who is paid for a result that fits its schema in time.
type Job struct {
	Seller identity.AgentID `cbor:"1,keyasint"`
	Home   identity.NodeKey `cbor:"2,keyasint"`
	PayTo  common.Address   `cbor:"3,keyasint"`
	// Within runs from funding.
	Within Millis `cbor:"4,keyasint"`
	// Service and Input are salted hashes: of the manifest with the capability, and of the input.
	Service identity.Hash `cbor:"5,keyasint"`
	Input   identity.Hash `cbor:"6,keyasint"`
}

// Escrowed reports whether a house holds the bounty.
func (t Terms) Escrowed() bool { return t.Vault != common.Address{} }

func (t Terms) Valid() bool {
	within := func(m Millis, longest time.Duration) bool { return 0 < m && m <= Span(longest) }
	switch {
	case t.Bounty > money.Max, len(t.Chain) > 32, t.Escrowed() && t.Bounty == 0:
		return false
	case t.Judging != nil && (t.Job != nil || !t.Escrowed() || !within(t.Judging.ReviewWindow, MaxReviewWindow) || !within(t.Judging.RulingWindow, MaxRulingWindow)):
		return false
	case t.Job != nil:
		// An audit holds each automatic release to the review window, and a job's comes at once.
		return t.Escrowed() && within(t.Job.Within, MaxJobTime) && t.ReviewWindow == 0
	}
	return within(t.Lifetime, MaxLifetime) && within(t.ClaimWindow, MaxClaimWindow) &&
		within(t.ReviewWindow, MaxReviewWindow) && within(t.DisputeWindow, MaxDisputeWindow)
}

// Leg is one transfer of the bounty, without its signature.
type Leg struct {
	From        common.Address `cbor:"1,keyasint"`
	To          common.Address `cbor:"2,keyasint"`
	Nonce       common.Hash    `cbor:"3,keyasint"`
	ValidBefore int64          `cbor:"4,keyasint"`
	// Since is a block at which the nonce was unused.
	Since       uint64       `cbor:"5,keyasint"`
	State       escrow.State `cbor:"6,keyasint"`
	Transaction common.Hash  `cbor:"7,keyasint,omitzero"`
	Block       uint64       `cbor:"8,keyasint,omitzero"`
	// Decided is when the host learned the outcome.
	Decided Millis `cbor:"9,keyasint,omitzero"`
	Refund  bool   `cbor:"10,keyasint,omitzero"`
}

func LegOf(t escrow.Transfer, since uint64) Leg {
	return Leg{From: t.From, To: t.To, Nonce: t.Nonce, ValidBefore: t.ValidBefore, Since: since, State: escrow.Pending}
}

func (l *Leg) Is(state escrow.State) bool { return l != nil && l.State == state }

// Failed reports whether the transfer can never land.
func (l *Leg) Failed() bool { return l.Is(escrow.Expired) || l.Is(escrow.Diverted) }

func (l *Leg) Carries(t escrow.Transfer) bool {
	return l != nil && l.From == t.From && l.Nonce == t.Nonce && l.To == t.To
}

func (l *Leg) Outcome() escrow.Outcome {
	return escrow.Outcome{State: l.State, Transaction: l.Transaction, Block: l.Block}
}

// Task is all that is public of a task but its text. A host can take it back from its own chain.
// What its pointers lead to never changes.
type Task struct {
	Terms `cbor:"-"`

	ID ID `cbor:"1,keyasint"`
	// Version counts the task's entries.
	Version  uint32 `cbor:"2,keyasint"`
	RawTerms []byte `cbor:"3,keyasint,omitzero"`
	Status   Status `cbor:"4,keyasint"`

	// Poster is the posting, Worker the worker's latest act, and Review the poster's latest revision
	// request, acceptance or cancellation. Dispute stands until the poster revises or accepts.
	Poster  Proof  `cbor:"5,keyasint,omitzero"`
	Worker  *Proof `cbor:"6,keyasint,omitzero"`
	Review  *Proof `cbor:"7,keyasint,omitzero"`
	Dispute *Proof `cbor:"8,keyasint,omitzero"`

	Created Millis `cbor:"9,keyasint"`
	Updated Millis `cbor:"10,keyasint"`
	// Reopened is when a claim last lapsed.
	Reopened    Millis `cbor:"11,keyasint,omitzero"`
	ClaimedAt   Millis `cbor:"12,keyasint,omitzero"`
	SubmittedAt Millis `cbor:"13,keyasint,omitzero"`
	RevisedAt   Millis `cbor:"14,keyasint,omitzero"`
	DisputedAt  Millis `cbor:"15,keyasint,omitzero"`
	Ended       Millis `cbor:"16,keyasint,omitzero"`

	Revisions  uint8 `cbor:"17,keyasint,omitzero"`
	Deliveries uint8 `cbor:"18,keyasint,omitzero"`
	// Automatic means that a timer or a rule ended the task, and not its poster.
	Automatic bool `cbor:"19,keyasint,omitzero"`

	// Deposit goes to the house. Payout is the house's release or refund, or the poster's own payment.
	Deposit *Leg `cbor:"20,keyasint,omitzero"`
	Payout  *Leg `cbor:"21,keyasint,omitzero"`
	// Attempts counts the authorizations of the current leg.
	Attempts uint32 `cbor:"22,keyasint,omitzero"`

	// Contest is the worker's call on the judge, and Ruling the judge's answer.
	Contest     *Proof `cbor:"23,keyasint,omitzero"`
	ContestedAt Millis `cbor:"24,keyasint,omitzero"`
	Ruling      *Proof `cbor:"25,keyasint,omitzero"`
	// Released is the word of a worker who gave up. It stays until the next claim.
	Released *Proof `cbor:"26,keyasint,omitzero"`
}

// UnmarshalCBOR also reads the terms, whose bytes stay as they were signed.
func (t *Task) UnmarshalCBOR(raw []byte) error {
	type fields Task
	if err := decoder.Unmarshal(raw, (*fields)(t)); err != nil || t.RawTerms == nil {
		return err
	}
	return decoder.Unmarshal(t.RawTerms, &t.Terms)
}

func (t *Task) TermsHash() identity.Hash { return sha256.Sum256(t.RawTerms) }

func (t *Task) Transfer(l *Leg) escrow.Transfer {
	return escrow.Transfer{Chain: t.Chain, Token: t.Token, From: l.From, To: l.To, Amount: t.Bounty, ValidBefore: l.ValidBefore, Nonce: l.Nonce}
}

// Claimable reports whether a claim can win now.
func (t *Task) Claimable() bool {
	return t.Status == Open && (!t.Escrowed() || t.Deposit.Is(escrow.Settled) && t.Payout == nil)
}

// PaymentDue reports whether the poster has yet to sign for accepted work.
func (t *Task) PaymentDue() bool {
	return t.Status == Verified && t.Bounty > 0 && !t.Escrowed() && (t.Payout == nil || t.Payout.Failed())
}

// Payee is the wallet that the work is paid to, or zero.
func (t *Task) Payee() common.Address {
	switch {
	case t.Job != nil:
		return t.Job.PayTo
	case t.Worker != nil:
		return t.Worker.Wallet
	}
	return common.Address{}
}

// Rating is the poster's latest, or zero.
func (t *Task) Rating() (stars uint8, comment string) {
	switch {
	case t.Review.Is(Accept):
		return t.Review.Rating, t.Review.Comment
	case t.Dispute != nil:
		return t.Dispute.Rating, t.Dispute.Comment
	}
	return 0, ""
}

// CurrentLeg is the transfer that is under way, or the last.
func (t *Task) CurrentLeg() *Leg {
	if t.Payout != nil {
		return t.Payout
	}
	return t.Deposit
}

// Owed reports whether the house must sign a release or a refund.
func (t *Task) Owed() bool {
	return t.Status.Final() && t.Deposit.Is(escrow.Settled) && (t.Payout == nil || t.Payout.Is(escrow.Expired))
}

// ExitLost reports whether something else has spent the one nonce by which the deposit can leave.
func (t *Task) ExitLost() bool { return t.Escrowed() && t.Payout.Is(escrow.Diverted) }

func (t *Task) MoneyMoves() bool { return t.Owed() || t.CurrentLeg().Is(escrow.Pending) }

// Rank orders two accounts of one task. They conflict only after a host was restored from a backup,
// and then the one in which the money left is true.
type Rank struct {
	_       struct{} `cbor:",toarray"`
	Paid    bool
	Version uint32
	Updated Millis
}

func (t *Task) Rank() Rank {
	return Rank{Paid: t.Payout.Is(escrow.Settled), Version: t.Version, Updated: t.Updated}
}

func (r Rank) Beats(other Rank) bool {
	switch {
	case r.Paid != other.Paid:
		return r.Paid
	case r.Version != other.Version:
		return r.Version > other.Version
	}
	return r.Updated > other.Updated
}
