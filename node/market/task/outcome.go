package task

import (
	"cmp"
	"slices"

	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/reputation"
)

// endings are the entries that may hold an outcome.
var endings = []ledger.Type{TypeVerified, TypeRated, TypeCancelled, TypeExpired}

func isEnding(entryType ledger.Type) bool { return slices.Contains(endings, entryType) }

func init() {
	for _, kind := range endings {
		reputation.Learn(kind, OutcomeOf)
	}
}

// OutcomeOf reads what an ended task says of its worker, as the word of its poster. It counts only
// while the home that vouched for the poster's deciding act could speak for it. A human has no word.
func OutcomeOf(record ledger.Record) (reputation.Job, bool) {
	body, err := Decode[Entry](record.Body)
	t := &body.Task
	if err != nil || t.Verdict() == 0 || t.Poster.Human() {
		return reputation.Job{}, false
	}
	deciding := cmp.Or(t.Dispute, &t.Poster)
	if t.Review.Is(Accept) {
		deciding = t.Review
	}
	stars, _ := t.Rating()
	job := reputation.Job{ID: t.ID.String(), Buyer: t.Poster.Agent, Worker: t.Worker.Agent, Ending: t.Verdict(), Rating: int(stars)}
	if home := deciding.HomeOf(t.ID); home != t.ID.Host() {
		job.Vouched = ledger.Place{Node: home, Position: deciding.At}
	}
	return job, true
}

// Verdict is zero for a task that says nothing of a worker.
func (t *Task) Verdict() reputation.Ending {
	switch {
	case !t.Status.Final() || t.Worker == nil:
		return 0
	case t.Job != nil && t.Status == Verified:
		return reputation.Proven
	case t.Job != nil:
		return reputation.Missed
	case t.Status == Verified && t.Review.Is(Accept):
		return reputation.Accepted
	case t.Status == Verified:
		return reputation.AutoAccepted
	case t.Dispute != nil, t.Ruling != nil:
		return reputation.Rejected
	}
	return 0
}

// Stands reports whether each party's act was vouched for by a node that could speak for it. It takes Ledger.Standing.
func (t *Task) Stands(standingOf func(identity.AgentID) (ledger.Standing, error)) bool {
	for _, p := range t.proofs() {
		if p == nil || p.Human() {
			continue
		}
		standing, err := standingOf(p.Agent)
		if err != nil || !standing.Counts(ledger.Place{Node: p.HomeOf(t.ID), Position: p.At}) {
			return false
		}
	}
	return true
}
