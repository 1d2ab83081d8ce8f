package task

import (
	"time"

	"hanse/internal/fault"
	"hanse/internal/ptr"
	"hanse/ledger/identity"
)

// A judged task keeps to the entries that a node which knows no judges accepts, so that such a node still finds
// the house sound. A contest is a second task_disputed entry, and a ruling looks like a timer's decision.

// MaxRulingWindow is the longest that a judge may take.
const MaxRulingWindow = 30 * 24 * time.Hour

// Judging names who decides between a poster and a worker. The worker has the terms' DisputeWindow to contest.
type Judging struct {
	Judge identity.AgentID `cbor:"1,keyasint"`
	// ReviewWindow stands in for that of the terms. An audit that knows no judges holds every release but the
	// poster's own to that one, so it is a millisecond, and a ruling can pay at once.
	ReviewWindow Millis `cbor:"2,keyasint"`
	RulingWindow Millis `cbor:"3,keyasint"`
	// RefundIfSilent is what happens when the judge lets its time pass. Otherwise the worker is paid.
	RefundIfSilent bool `cbor:"4,keyasint,omitzero"`
}

// WithJudge returns the terms with a judge, and with the time that the worker has to contest.
func (t Terms) WithJudge(j Judging, contestWindow Millis) Terms {
	j.ReviewWindow = t.ReviewWindow
	t.Judging, t.ReviewWindow, t.DisputeWindow = &j, 1, contestWindow
	return t
}

// TimeToReview is how long the poster has to answer a delivery.
func (t Terms) TimeToReview() Millis {
	if t.Judging != nil {
		return t.Judging.ReviewWindow
	}
	return t.ReviewWindow
}

// JudgedBy reports whether the task has a judge, and it is this agent.
func (t Terms) JudgedBy(agent identity.AgentID) bool {
	return t.Judging != nil && t.Judging.Judge == agent
}

// Contested reports whether the task waits for its judge.
func (t *Task) Contested() bool { return t.Contest != nil && !t.Status.Final() }

// Contestable reports whether the worker can take a dispute, or a request for revision, to the judge.
func (t *Task) Contestable() bool {
	objected := t.Status == Submitted && t.Dispute != nil || t.Status == Claimed && t.SubmittedAt != 0
	return t.Judging != nil && t.Contest == nil && objected
}

// RulingName is "pay" or "refund", or empty if the judge has not ruled.
func (t *Task) RulingName() string {
	return map[Verb]string{RulePay: "pay", RuleRefund: "refund"}[ptr.OrZero(t.Ruling).Verb]
}

// ShownStatus calls a contested task that ended in a refund cancelled, whichever entry ended it.
func (t *Task) ShownStatus() Status {
	if t.Status == Expired && t.Contest != nil {
		return Cancelled
	}
	return t.Status
}

var (
	errContested = fault.New("contested", "the worker has contested, so the task waits for its judge")
	errJudged    = fault.New("judged", "work was delivered and the task has a judge, so its poster cannot cancel it; "+
		"after a dispute, the bounty comes back if the worker does not contest, or if the judge says so")
)

func (t Task) contest(p *Proof, now Millis) (Step, error) {
	switch {
	case !t.HeldBy(p):
		return Step{}, errNotWorker
	case t.Judging == nil:
		return Step{}, fault.New("invalid_state", "the task has no judge")
	case t.Contested():
		return Step{}, errContested
	case !t.Contestable():
		return Step{}, fault.New("invalid_state", "the task is %s; only a dispute or a request for revision can be contested", t.ShownStatus())
	}
	t.Contest, t.ContestedAt = p, now
	return t.after(TypeDisputed, now), nil
}

func (t Task) rule(p *Proof, now Millis) (Step, error) {
	switch {
	case !t.JudgedBy(p.Agent):
		return Step{}, fault.New("forbidden", "only the task's judge can rule on it")
	case !t.Contested() || p.Worker != t.Worker.Agent:
		return Step{}, fault.New("invalid_state", "the task is %s, and no contest waits for a ruling", t.ShownStatus())
	}
	return t.endContest(p, p.Verb == RulePay, now), nil
}

// endContest ends a contested task by a ruling or, if that is nil, without one.
func (t Task) endContest(ruling *Proof, pay bool, now Millis) Step {
	var lead *Step
	if pay && t.Status == Claimed {
		// Only a submitted task can be accepted, so the last delivery is put back first.
		t.Status = Submitted
		lead = new(t.after(TypeDelivered, now))
		t = lead.Task
	}
	t.Ruling = ruling
	switch {
	case pay:
		s := t.ending(Verified, true, TypeVerified, now)
		s.lead = lead
		return s
	case t.Status == Claimed:
		return t.ending(Expired, true, TypeExpired, now)
	}
	return t.ending(Cancelled, true, TypeCancelled, now)
}

// All lists the steps that make up this one, in order.
func (s Step) All() []Step {
	if s.lead != nil {
		return []Step{*s.lead, s}
	}
	return []Step{s}
}

// release gives a claim back, or concedes a dispute.
func (t Task) release(p *Proof, now Millis) (Step, error) {
	switch {
	case !t.HeldBy(p), t.Job != nil:
		return Step{}, errNotWorker
	case t.Status == Claimed:
		t.Released = p
		return t.reopen(now), nil
	case t.Status == Submitted && t.Dispute != nil:
		t.Released = p
		return t.ending(Cancelled, true, TypeCancelled, now), nil
	}
	return Step{}, fault.New("conflict", "the task is %s, and only a claim or a disputed delivery can be given up", t.ShownStatus())
}

// validJudging is Verify for what only a judged task has.
func (t *Task) validJudging() bool {
	if t.Judging == nil {
		return t.Contest == nil && t.Ruling == nil
	}
	switch {
	case t.JudgedBy(t.Poster.Agent), t.Worker != nil && t.JudgedBy(t.Worker.Agent):
		return false
	case t.Contest != nil && (t.Contest.Verb != Contest || !t.HeldBy(t.Contest)):
		return false
	case t.Ruling == nil:
		return true
	}
	agrees := t.Ruling.Is(RulePay) && t.Status == Verified || t.Ruling.Is(RuleRefund) && t.Status > Verified
	return agrees && t.Contest != nil && t.JudgedBy(t.Ruling.Agent) && t.Ruling.Worker == t.Worker.Agent
}

// followsJudging reports whether a step keeps the promises that a judged task makes once work has been delivered.
func (s *Step) followsJudging(before *Task) bool {
	t := &s.Task
	if before.Judging == nil || before.SubmittedAt == 0 || before.Status.Final() {
		return true
	}
	conceded := t.Released.Is(Release) && before.HeldBy(t.Released) && before.Released == nil
	due := t.Updated >= before.Due()
	timerPays := before.Status == Submitted && before.Dispute == nil
	if before.Contest != nil {
		timerPays = !before.Judging.RefundIfSilent
	}
	switch {
	case t.Ruling != nil:
		return true
	case t.Status == Verified:
		return t.Review.Is(Accept) || due && timerPays
	case t.Status == Open, t.Status.Final():
		return conceded || due && !timerPays
	}
	return before.Contest == nil || t.Contest != nil && t.ContestedAt == before.ContestedAt
}

// Statement is what a party or the judge wrote about a judged task. It stays at the host, and only they can read it.
type Statement struct {
	Verb Verb   `cbor:"1,keyasint"`
	Text string `cbor:"2,keyasint"`
	Time Millis `cbor:"3,keyasint"`
}

// MaxStatements is more than the revisions, disputes, contest and ruling of one claim can make.
const MaxStatements = 16
