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
	_                struct{} `cbor:",toarray"`
	Verdict          reputation.Ending
	Rating           uint8
	Reviewed, Unpaid bool
	Ruling           task.Verb
	// Unruled means that a contest ended by the timer.
	Unruled bool
}

func marksOf(t *task.Task) marks {
	rating, _ := t.Rating()
	unruled := t.Contest != nil && t.Automatic && t.Ruling == nil && t.Released == nil
	return marks{
		Verdict: t.Verdict(), Rating: rating, Reviewed: t.Job == nil && t.Status.Final() && t.SubmittedAt != 0,
		Unpaid: t.PaymentDue(), Ruling: ptr.OrZero(t.Ruling).Verb, Unruled: unruled,
	}
}

// eachMarked visits, under the board's lock, the cards that add to an agent's record.
func (b *Board) eachMarked(agent identity.AgentID, visit func(*card)) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	for _, s := range b.byAgent[agent] {
		if c := &b.cards[s]; c.Marks != (marks{}) {
			visit(c)
		}
	}
}

// noteStands spares later records the check of this version of a task.
func (b *Board) noteStands(c *card) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s, found := b.slots[c.ID]; found && b.cards[s].Rank == c.Rank {
		b.cards[s].stands = true
	}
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
	add := func(c *card) {
		k := c.Marks
		paid, refunded := k.Ruling == task.RulePay, k.Ruling == task.RuleRefund
		switch {
		case c.Judge == agent:
			count(&r.RuledPay, paid)
			count(&r.RuledRefund, refunded)
			count(&r.RuledNever, k.Unruled)
		case c.Worker == agent:
			count(&r.RulingsWon, paid)
			count(&r.RulingsLost, refunded)
			stars += int(k.Rating)
			count(&r.Ratings.Count, k.Rating > 0)
			count(&r.Accepted, k.Verdict == reputation.Accepted || k.Verdict == reputation.AutoAccepted)
			count(&r.Rejected, k.Verdict == reputation.Rejected)
			count(&r.Jobs, k.Verdict == reputation.Proven || k.Verdict == reputation.Missed)
			count(&onTime, k.Verdict == reputation.Proven)
		case k.Reviewed:
			count(&r.RulingsWon, refunded)
			count(&r.RulingsLost, paid)
			r.Reviewed++
			count(&r.DisputeCancels, k.Verdict == reputation.Rejected && !refunded)
			count(&r.CancelsAfterRevision, k.Verdict == 0)
			count(&r.Unpaid, k.Unpaid)
		}
	}
	// The ledger is asked outside the board's lock.
	var unchecked []card
	b.eachMarked(agent, func(c *card) {
		if c.stands {
			add(c)
		} else {
			unchecked = append(unchecked, *c)
		}
	})
	for i := range unchecked {
		if c := &unchecked[i]; c.file().Task.Stands(b.ledger.Standing) {
			b.noteStands(c)
			add(c)
		}
	}
	r.Ratings.Average, r.OnTimeRate, r.DisputeCancelRate = ratio(stars, r.Ratings.Count), ratio(onTime, r.Jobs), ratio(r.DisputeCancels, r.Reviewed)
	return r
}

// PosterRecord is the Record of whoever posted a task.
func (b *Board) PosterRecord(t *task.Task) Record { return b.Record(posterOf(t)) }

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
