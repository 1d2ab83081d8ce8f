package board

import (
	"context"
	"math"
	"time"

	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/market/task"
	"hanse/node/registry"
	"hanse/reputation"
)

// Record is what the tasks on this node's board say of an agent. It counts every task alike, whoever
// the other party was; the agent's score is what weighs them by trust.
type Record struct {
	// Accepted and Rejected are its deliveries' fates.
	Accepted int     `json:"deliveries_accepted"`
	Rejected int     `json:"deliveries_rejected"`
	Ratings  Ratings `json:"ratings"`
	// Jobs are the escrowed calls that it started.
	Jobs       int      `json:"jobs"`
	OnTimeRate *float64 `json:"on_time_rate"`

	// Reviewed are its own finished tasks that got a delivery. It disputed and cancelled some, and left
	// others unpaid: cancelled after asking for a revision, or accepted and never signed for.
	Reviewed             int      `json:"tasks_reviewed"`
	DisputeCancels       int      `json:"dispute_cancels"`
	DisputeCancelRate    *float64 `json:"dispute_cancel_rate"`
	CancelsAfterRevision int      `json:"cancels_after_revision"`
	Unpaid               int      `json:"bounties_unpaid"`

	// Rulings are those on its own tasks, as poster or as worker.
	RulingsWon  int `json:"rulings_won"`
	RulingsLost int `json:"rulings_lost"`
	// As a judge, it ruled for the worker or for the poster, or let its time pass.
	RuledPay    int `json:"ruled_pay"`
	RuledRefund int `json:"ruled_refund"`
	RuledNever  int `json:"ruled_never"`
}

// Ratings are the stars that posters gave.
type Ratings struct {
	Count   int      `json:"count"`
	Average *float64 `json:"average"`
}

// marks is all that a Record needs of one task.
type marks struct {
	verdict          reputation.Ending
	rating           uint8
	reviewed, unpaid bool
	ruling           task.Verb
	// unruled means that a contest ended by the timer.
	unruled bool
}

func marksOf(t *task.Task) marks {
	rating, _ := t.Rating()
	unruled := t.Contest != nil && t.Automatic && t.Ruling == nil && t.Released == nil
	return marks{t.Verdict(), rating, t.Job == nil && t.Status.Final() && t.SubmittedAt != 0, t.PaymentDue(), ptr.OrZero(t.Ruling).Verb, unruled}
}

func ratio(part, whole int) *float64 {
	if whole == 0 {
		return nil
	}
	return new(math.Round(1000*float64(part)/float64(whole)) / 1000)
}

// Record sums an agent's tasks. The humans of one home share a record, under that node's key.
func (b *Board) Record(agent identity.AgentID) (r Record) {
	stars, onTime := 0, 0
	count := func(n *int, holds bool) {
		if holds {
			*n++
		}
	}
	for _, c := range b.of(agent) {
		if !c.stands.Load() && !c.file().Task.Stands(b.ledger.Standing) {
			continue
		}
		c.stands.Store(true)
		k := c.marks
		paid, refunded := k.ruling == task.RulePay, k.ruling == task.RuleRefund
		switch {
		case c.judge == agent:
			count(&r.RuledPay, paid)
			count(&r.RuledRefund, refunded)
			count(&r.RuledNever, k.unruled)
		case c.worker == agent:
			count(&r.RulingsWon, paid)
			count(&r.RulingsLost, refunded)
			stars += int(k.rating)
			count(&r.Ratings.Count, k.rating > 0)
			count(&r.Accepted, k.verdict == reputation.Accepted || k.verdict == reputation.AutoAccepted)
			count(&r.Rejected, k.verdict == reputation.Rejected)
			count(&r.Jobs, k.verdict == reputation.Proven || k.verdict == reputation.Missed)
			count(&onTime, k.verdict == reputation.Proven)
		case k.reviewed:
			count(&r.RulingsWon, refunded)
			count(&r.RulingsLost, paid)
			r.Reviewed++
			count(&r.DisputeCancels, k.verdict == reputation.Rejected && !refunded)
			count(&r.CancelsAfterRevision, k.verdict == 0)
			count(&r.Unpaid, k.unpaid)
		}
	}
	r.Ratings.Average, r.OnTimeRate, r.DisputeCancelRate = ratio(stars, r.Ratings.Count), ratio(onTime, r.Jobs), ratio(r.DisputeCancels, r.Reviewed)
	return r
}

// PosterRecord is the Record of whoever posted a task.
func (b *Board) PosterRecord(t *task.Task) Record {
	if t.Poster.Human() {
		return b.Record(identity.AgentID(t.Poster.HomeOf(t.ID)))
	}
	return b.Record(t.Poster.Agent)
}

var funnelNames = map[ledger.Type]string{
	task.TypePosted: "task_posted", task.TypeClaimed: "task_claimed", task.TypeDelivered: "task_delivered", task.TypeRevised: "task_revision_requested",
	task.TypeDisputed: "task_disputed", task.TypeVerified: "task_accepted", task.TypeCancelled: "task_cancelled",
	task.TypeSettled: "task_paid", task.TypePaymentFailed: "task_payment_failed",
}

// Funnel counts the steps of the tasks that this node hosts. It reads the node's chain.
func (b *Board) Funnel(ctx context.Context, since time.Time) (map[string]registry.FunnelCount, error) {
	type event struct {
		name string
		id   task.ID
	}
	counts, seen := map[string]registry.FunnelCount{}, map[event]bool{}
	if err := b.ledger.Flush(ctx); err != nil {
		return nil, err
	}
	entries := task.Reader{}
	visit := func(r ledger.Record, _ bool) {
		e, whole := entries.Read(r.Entry)
		t, name := &e.Task, funnelNames[e.Kind]
		if !whole || name == "" || r.Time.Before(since) || t.Job != nil || e.Kind == task.TypeSettled && (t.Payout == nil || t.Payout.Refund) {
			return
		}
		if t.Contest != nil && (e.Kind == task.TypeDisputed || e.Kind == task.TypeDelivered) {
			return
		}
		count := counts[name]
		count.Count++
		if !seen[event{name, t.ID}] {
			count.Distinct++
		}
		counts[name], seen[event{name, t.ID}] = count, true
	}
	chain, read := b.ledger.Chain(b.self), Progress{}
	if chain.Snapshot != nil && chain.Snapshot.Time.Sub(since) <= task.KeptWhole {
		var err error
		if read, err = b.ReadCheckpoint(chain, visit); err != nil {
			return nil, err
		}
	}
	err := b.ReadChain(ctx, b.self, read, visit)
	return counts, err
}
