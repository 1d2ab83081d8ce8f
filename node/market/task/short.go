package task

import (
	"errors"

	"hanse/escrow"
	"hanse/ledger"
	"hanse/ledger/identity"
)

// A short entry leaves out what no longer changes: the task's terms, its poster and its first deposit, once that has
// arrived. So any version of the task completes it, in whatever order a chain's epochs come. An entry that begins or
// ends a task is never short, and scores need no other.

// TypeShortSettled is TypeSettled in the short form.
const TypeShortSettled ledger.Type = 49

// shortTypes are the entry types of short entries, by the kind of their step. The first release reads none of them.
var shortTypes = map[ledger.Type]ledger.Type{TypeClaimed: 46, TypeDelivered: 47, TypeAuthorized: 48, TypeSettled: TypeShortSettled}

// ErrNoBase means that a short entry leans on a version of the task that the reader lacks.
var ErrNoBase = errors.New("the entry leaves out what no entry read so far holds")

// Short reports whether the entry has yet to be completed.
func (e *Entry) Short() bool { return e.TermsHash != identity.Hash{} }

// Shorten returns the entry's type and its short form. A kind of step that has none stays as it is.
func (e Entry) Shorten() (ledger.Type, Entry) {
	short, exists := shortTypes[e.Kind]
	t := &e.Task
	// A poster may pay its own bounty long after a Reader has let the task go.
	paidByPoster := t.Payout != nil && !t.Escrowed()
	if !exists || paidByPoster {
		return e.Kind, e
	}
	if e.Request != nil && e.Request.Path == PathOf(t.ID, e.Step().Cause().Verb) {
		request := *e.Request
		request.Path = ""
		e.Request = &request
	}
	arrivesNow := e.Kind == TypeSettled && t.Payout == nil
	if t.holdsFirstDeposit() && !arrivesNow {
		t.Deposit = nil
	}
	e.TermsHash = t.TermsHash()
	t.Terms, t.RawTerms, t.Poster = Terms{}, nil, Proof{}
	return short, e
}

// HasFirstDeposit reports whether the task's deposit is the one that gave it its id.
func (t *Task) HasFirstDeposit() bool {
	return t.Deposit != nil && t.ID == DepositID(t.ID.Host(), t.Transfer(t.Deposit))
}

func (t *Task) holdsFirstDeposit() bool { return t.Deposit.Is(escrow.Settled) && t.HasFirstDeposit() }

// Complete fills in a short entry from any verified version of its task, or from none if that is nil. A whole entry
// needs nothing. After any error but ErrNoBase, the entry breaks the rules.
func (e *Entry) Complete(base *Task) error {
	if !e.Short() {
		return nil
	}
	if base == nil {
		return ErrNoBase
	}
	if base.TermsHash() != e.TermsHash {
		return errMalformed
	}
	t := e.Task
	t.Terms, t.RawTerms, t.Poster = base.Terms, base.RawTerms, base.Poster
	if t.Escrowed() && t.Deposit == nil {
		if !base.holdsFirstDeposit() {
			return ErrNoBase
		}
		t.Deposit = base.Deposit
	}
	if !t.wellFormed() {
		return errMalformed
	}
	e.Task, e.TermsHash = t, identity.Hash{}
	return nil
}

// Reader completes entries for one who keeps no tasks of its own. It holds those that may still have a short entry.
type Reader map[ID]*Task

// Read returns a whole entry, or false. The entry must have passed its check.
func (r Reader) Read(raw ledger.Entry) (Entry, bool) {
	e, err := ReadEntry(raw)
	if err != nil || e.Complete(r[e.Task.ID]) != nil {
		return e, false
	}
	t := e.Task
	if t.Status.Final() && !t.MoneyMoves() {
		delete(r, t.ID)
	} else {
		r[t.ID] = &t
	}
	return e, true
}
