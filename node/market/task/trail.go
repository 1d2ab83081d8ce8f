package task

import (
	"errors"
	"slices"

	"hanse/escrow"
	"hanse/ledger"
)

// Trail follows one task along its host's chain, for those who do not take the host's word.
// Checkpoints rest on it, so its answers must never change.
type Trail struct {
	// Task is the best version so far, and Epoch that of its entry.
	Task  Task   `cbor:"1,keyasint"`
	Epoch uint32 `cbor:"2,keyasint"`
	// Born is the epoch of its posting, in which no restore can have skipped a version.
	Born uint32 `cbor:"3,keyasint,omitzero"`
	// Earlier holds its other deposits.
	Earlier []Leg `cbor:"4,keyasint,omitzero"`
	// Broken is the kind of the entry that broke a rule, if one did. None after it can be believed.
	Broken ledger.Type `cbor:"5,keyasint,omitzero"`
}

// mostEarlier bounds the work that one entry can cause.
const mostEarlier = 64

// NewTrail starts from a whole entry.
func NewTrail(e *Entry, epoch uint32) *Trail {
	trail := &Trail{Task: e.Task, Epoch: epoch}
	if e.Kind == TypePosted {
		trail.Born = epoch
	}
	return trail
}

// Add takes the task's next entry, which has passed its check, and reports whether that is now the best.
func (tr *Trail) Add(e *Entry, epoch uint32) (best bool) {
	old := &tr.Task
	err := e.Complete(old)
	if tr.Broken != 0 || errors.Is(err, ErrNoBase) {
		return false
	}
	t := &e.Task
	adjacent := tr.Epoch == epoch && (tr.Born == epoch || t.Version == old.Version+1)
	samePosting := old.TermsHash() == t.TermsHash() && old.PostedBy(&t.Poster) && old.Poster.Home == t.Poster.Home
	if err != nil || !samePosting || adjacent && !e.Step().Follows(old) {
		tr.Broken = e.Kind
		return false
	}
	loser := t.Deposit
	best = t.Rank().Beats(old.Rank())
	if best {
		loser, tr.Task, tr.Epoch = old.Deposit, *t, epoch
	}
	if loser != nil {
		tr.keepDeposit(loser)
	}
	if len(tr.Earlier) > mostEarlier {
		// A poster can have any number of deposits fail, but only a restore leaves behind one that may have landed.
		if i := slices.IndexFunc(tr.Earlier, func(l Leg) bool { return l.Failed() }); i >= 0 {
			tr.Earlier = slices.Delete(tr.Earlier, i, i+1)
		} else {
			tr.Broken = e.Kind
		}
	}
	return best
}

// keepDeposit notes the deposit of a version that lost, unless the best one has it too.
func (tr *Trail) keepDeposit(loser *Leg) {
	t := &tr.Task
	tr.Earlier = slices.DeleteFunc(tr.Earlier, func(l Leg) bool {
		return t.Deposit.Carries(t.Transfer(&l)) || loser.Carries(t.Transfer(&l)) && l.Is(escrow.Pending)
	})
	deposit := t.Transfer(loser)
	known := slices.ContainsFunc(tr.Earlier, func(l Leg) bool { return l.Carries(deposit) })
	if !known && !t.Deposit.Carries(deposit) {
		tr.Earlier = append(tr.Earlier, *loser)
	}
}

// Finished reports whether the task has ended by the rules, and its host says that nobody owes money for it.
func (tr *Trail) Finished() bool {
	t := &tr.Task
	mayHaveLanded := func(l Leg) bool { return !l.Failed() }
	owed := t.MoneyMoves() || t.PaymentDue() || t.ExitLost() || slices.ContainsFunc(tr.Earlier, mayHaveLanded)
	return tr.Broken == 0 && t.Status.Final() && !owed
}
