package task

import (
	"slices"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/ledger"
)

// This file is the state machine. Each rule takes a task by value and returns the next, and touches
// no network, disk or clock.

// Step is one transition. A zero kind means that nothing changed.
type Step struct {
	Kind ledger.Type
	Task Task
	// lead is a step that must be committed just before this one.
	lead *Step
}

func (t Task) after(kind ledger.Type, now Millis) Step {
	t.Version, t.Updated = t.Version+1, max(now, t.Updated+1)
	return Step{Kind: kind, Task: t}
}

func (t Task) ending(status Status, automatic bool, kind ledger.Type, now Millis) Step {
	t.Status, t.Automatic, t.Ended = status, automatic, now
	return t.after(kind, now)
}

var (
	ErrNotPoster  = fault.New("forbidden", "only the task's poster can do that")
	errNotWorker  = fault.New("forbidden", "only the agent that claimed the task can do that")
	errJobStarted = fault.New("job_started", "an escrowed call is decided by its result and its deadline alone")
	ErrSettling   = fault.New("settlement_in_progress", "an earlier authorization may still land; wait for its outcome")
	ErrNoPayee    = fault.New("payee_wallet_missing", "the worker has no wallet on the bounty's network just now")
)

// Posted starts a task. An escrowed one starts with its deposit.
func (t Task) Posted(deposit *Leg, now Millis) Step {
	t.Status, t.Created = Open, now
	t.Deposit = deposit
	if deposit != nil {
		t.Attempts = 1
	}
	return t.after(TypePosted, now)
}

// Apply applies what a party did.
func (t Task) Apply(p *Proof, now Millis) (Step, error) {
	switch p.Verb {
	case Claim:
		return t.claim(p, now)
	case Deliver:
		return t.deliver(p, now)
	case NamePayee:
		return t.namePayee(p, now)
	case GiveUp:
		return t.giveUp(p, now)
	case Cancel:
		return t.cancel(p, now)
	case Revise, Dispute, Accept:
		return t.review(p, now)
	case Release:
		return t.release(p, now)
	case Contest:
		return t.contest(p, now)
	case RulePay, RuleRefund:
		return t.rule(p, now)
	}
	return Step{}, fault.New("bad_request", "this host does not know that act; it may need a newer hanse")
}

func (t Task) claim(p *Proof, now Millis) (Step, error) {
	switch {
	case t.PostedBy(p):
		return Step{}, fault.New("bad_request", "an agent cannot claim its own task")
	case t.JudgedBy(p.Agent):
		return Step{}, fault.New("forbidden", "an agent cannot claim a task that it judges")
	case p.Human(), t.Job != nil && !t.assignedTo(p):
		return Step{}, fault.New("forbidden", "the task is not open to this claimant")
	case t.Status == Claimed && t.HeldBy(p):
		return Step{}, fault.New("conflict", "the task is already claimed by this agent, which can go on to deliver")
	case t.Status != Open:
		return Step{}, fault.New("conflict", "the task is %s, and only an open one can be claimed", t.Status)
	case !t.Claimable():
		return Step{}, ErrNotFunded(&t)
	case t.Bounty > 0 && p.Wallet == common.Address{}:
		return Step{}, ErrWalletRequired(p)
	}
	t.Status, t.Worker, t.ClaimedAt, t.Released = Claimed, p, now, nil
	return t.after(TypeClaimed, now), nil
}

func ErrNotFunded(t *Task) error {
	return fault.New("escrow_not_funded", "the bounty's deposit has not settled").With(map[string]any{"escrow": t.EscrowView()})
}

func ErrWalletRequired(p *Proof) error {
	return fault.New("wallet_required", "bind a wallet before claiming a task with a bounty").
		With(map[string]any{"help": "PATCH /v1/agents/" + p.Agent.String() + "/wallet"})
}

func (t Task) deliver(p *Proof, now Millis) (Step, error) {
	switch {
	case !t.HeldBy(p), t.Job != nil && !t.assignedTo(p):
		return Step{}, errNotWorker
	case t.Contested():
		return Step{}, errContested
	case t.Status == Submitted:
		return Step{}, fault.New("conflict", "the task is already delivered by this agent, and awaits its review")
	case t.Status != Claimed:
		return Step{}, fault.New("conflict", "the task is %s, and only a claimed one takes a delivery", t.Status)
	}
	t.Status, t.Worker, t.SubmittedAt, t.Deliveries = Submitted, p, now, t.Deliveries+1
	return t.after(TypeDelivered, now), nil
}

func (t Task) namePayee(p *Proof, now Millis) (Step, error) {
	switch {
	case !t.HeldBy(p):
		return Step{}, errNotWorker
	case p.Wallet == t.Payee(), t.Job != nil, t.Payout != nil && !t.Payout.Failed():
		return Step{Task: t}, nil
	}
	t.Worker = p
	return t.after(TypePayeeChanged, now), nil
}

func (t Task) giveUp(p *Proof, now Millis) (Step, error) {
	switch {
	case t.Job == nil || !t.assignedTo(p):
		return Step{}, errNotWorker
	case t.Status > Claimed, t.CurrentLeg().Is(escrow.Pending):
		return Step{}, fault.New("conflict", "the job is not running")
	}
	return t.ending(Cancelled, true, TypeCancelled, now), nil
}

func (t Task) review(p *Proof, now Millis) (Step, error) {
	again := p.Verb == Accept && t.Status == Verified
	switch {
	case !t.PostedBy(p):
		return Step{}, ErrNotPoster
	case t.Job != nil:
		return Step{}, errJobStarted
	case t.Contested() && (p.Verb != Accept || t.Status != Submitted):
		return Step{}, errContested
	case t.Status != Submitted && !again:
		return Step{}, fault.New("invalid_state", "the task is %s, and only a submitted one can be reviewed", t.Status)
	case p.Worker != t.Worker.Agent:
		return Step{}, fault.New("conflict", "the task changed meanwhile; read it again")
	}
	switch stars, comment := t.Rating(); {
	case again && (p.Rating == 0 || p.Rating == stars && p.Comment == comment):
		return Step{Task: t}, nil
	case again:
		t.Review = p
		return t.after(TypeRated, now), nil
	case p.Verb == Accept:
		t.Review, t.Dispute = p, nil
		return t.ending(Verified, false, TypeVerified, now), nil
	case p.Verb == Dispute && t.Dispute != nil:
		return Step{}, fault.New("already_disputed", "the delivery is already disputed; accept it, ask for a revision or cancel")
	case p.Verb == Dispute:
		t.Dispute, t.DisputedAt = p, now
		return t.after(TypeDisputed, now), nil
	case t.Revisions >= MaxRevisions:
		return Step{}, fault.New("max_revisions", "a task has at most %d revisions; accept or dispute the delivery", MaxRevisions)
	}
	t.Status, t.Review, t.RevisedAt, t.Revisions = Claimed, p, now, t.Revisions+1
	t.Dispute, t.DisputedAt = nil, 0
	return t.after(TypeRevised, now), nil
}

func (t Task) cancel(p *Proof, now Millis) (Step, error) {
	switch {
	case !t.PostedBy(p):
		return Step{}, ErrNotPoster
	case t.Status == Verified:
		return Step{}, fault.New("already_accepted", "accepted work cannot be cancelled")
	case t.Status.Final():
		return Step{}, fault.New("conflict", "the task is already %s", t.Status)
	case t.Job != nil && t.Status != Open:
		return Step{}, errJobStarted
	case t.Judging != nil && t.SubmittedAt != 0:
		return Step{}, errJudged
	case t.Status == Submitted && t.Dispute == nil:
		return Step{}, fault.New("dispute_first", "work was delivered; dispute it before cancelling")
	case t.CurrentLeg().Is(escrow.Pending):
		return Step{}, fault.New("payment_in_flight", "the deposit may still land; cancel once it is decided")
	}
	t.Review = p
	return t.ending(Cancelled, false, TypeCancelled, now), nil
}

// Timer returns when the current wait began and how long it may last. A zero window never ends.
func (t *Task) Timer() (from, window Millis) {
	switch {
	case t.Status.Final(), t.Deposit.Is(escrow.Pending):
		return 0, 0
	case t.Job != nil && (t.Status == Submitted || t.Deposit.Failed()):
		return t.Updated - 1, 1
	case t.Job != nil:
		return t.Deposit.Decided, t.Job.Within
	case t.Status == Open:
		return max(t.Created, t.Reopened), t.Lifetime
	case t.Contest != nil:
		return t.ContestedAt, t.Judging.RulingWindow
	case t.Status == Claimed && t.Contestable():
		return t.RevisedAt, max(t.ClaimWindow, t.DisputeWindow)
	case t.Status == Claimed:
		return max(t.ClaimedAt, t.RevisedAt), t.ClaimWindow
	case t.Dispute != nil:
		return t.DisputedAt, t.DisputeWindow
	}
	return t.SubmittedAt, t.TimeToReview()
}

// Due is when the task moves on by itself, or zero.
func (t *Task) Due() Millis {
	from, window := t.Timer()
	return from + window
}

// Lapse is what happens when the task is due.
func (t Task) Lapse(now Millis) Step {
	switch {
	case t.Contest != nil:
		return t.endContest(nil, !t.Judging.RefundIfSilent, now)
	case t.Status == Submitted && t.Dispute == nil:
		return t.ending(Verified, true, TypeVerified, now)
	case t.Status == Submitted:
		return t.ending(Cancelled, true, TypeCancelled, now)
	case t.Status == Open || t.Job != nil:
		return t.ending(Expired, true, TypeExpired, now)
	}
	return t.reopen(now)
}

func (t Task) reopen(now Millis) Step {
	t.Status, t.Worker, t.Contest, t.Reopened = Open, nil, nil, now
	t.ClaimedAt, t.SubmittedAt, t.RevisedAt, t.ContestedAt = 0, 0, 0, 0
	return t.after(TypeClaimExpired, now)
}

// Fundable says why the task takes no new deposit, if it takes none.
func (t *Task) Fundable(p *Proof) error {
	switch {
	case !t.PostedBy(p):
		return ErrNotPoster
	case t.Deposit.Is(escrow.Pending):
		return ErrSettling
	case t.Status != Open || !t.Deposit.Failed():
		return fault.New("invalid_state", "only an open escrow task whose deposit failed can be funded")
	}
	return nil
}

func (t Task) WithDeposit(leg Leg, now Millis) Step {
	t.Deposit, t.Attempts = &leg, t.Attempts+1
	return t.after(TypeAuthorized, now)
}

func (t Task) WithPayout(leg Leg, now Millis) Step {
	if t.Payout == nil {
		t.Attempts = 0
	}
	t.Payout, t.Attempts = &leg, t.Attempts+1
	return t.after(TypeAuthorized, now)
}

// Decide records what the chain did with the leg that is under way, and who really got the money.
func (t Task) Decide(outcome escrow.Outcome, to common.Address, now Millis) Step {
	leg := *t.CurrentLeg()
	leg.State, leg.Transaction, leg.Block, leg.Decided = outcome.State, outcome.Transaction, outcome.Block, now
	if t.Payout == nil {
		t.Deposit = &leg
	} else {
		if to != leg.To {
			leg.To, leg.Refund = to, t.Escrowed() && to == t.Deposit.From
		}
		t.Payout = &leg
	}
	if leg.Failed() {
		return t.after(TypePaymentFailed, now)
	}
	return t.after(TypeSettled, now)
}

// moves lists the kinds of entry that change a status.
var moves = map[ledger.Type]struct {
	from []Status
	to   Status
}{
	TypeClaimed: {[]Status{Open}, Claimed}, TypeDelivered: {[]Status{Claimed}, Submitted}, TypeVerified: {[]Status{Submitted}, Verified},
	TypeRevised: {[]Status{Submitted}, Claimed}, TypeCancelled: {[]Status{Open, Claimed, Submitted}, Cancelled},
	TypeExpired: {[]Status{Open, Claimed}, Expired}, TypeClaimExpired: {[]Status{Claimed}, Open},
}

// Follows reports whether the step can come right after a state, for those who audit a host.
func (s *Step) Follows(before *Task) bool {
	move, changes := moves[s.Kind]
	if !changes {
		move.from, move.to = []Status{s.Task.Status}, s.Task.Status
	}
	return s.Task.Version == before.Version+1 && s.Task.Status == move.to && slices.Contains(move.from, before.Status) && s.followsJudging(before)
}
