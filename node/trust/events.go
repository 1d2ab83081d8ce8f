package trust

import (
	"slices"
	"time"

	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/inbox"
	"hanse/node/registry"
	"hanse/reputation"
)

// ShareScores gives the registry new scores, and tells this node's agents what has changed for them.
func (t Trust) ShareScores(change reputation.Change) {
	t.Registry.SetRatings(func(id identity.AgentID) registry.Rating {
		s := change.After.Score(id)
		return registry.Rating{Score: s.Value, Verifications: s.Verifications, SafetyFlags: s.SafetyFlags, Suspended: s.Suspended}
	})
	if change.Before == nil {
		return
	}
	events := slices.Concat(verdictEvents(change), statusEvents(change))
	if err := t.Inbox.RaiseNow(events...); err != nil {
		t.Log.Warn("cannot tell agents of their new standing", "error", err)
	}
}

func verdictEvents(change reputation.Change) (events []inbox.Event) {
	for _, verdict := range change.Verdicts {
		id, score := reputation.VerificationID(verdict.Author, verdict.Time), change.After.Score(verdict.Target).Value
		events = append(events, inbox.Event{
			To: verdict.Target, Type: "verification.received", Key: id, RefKind: "verification", RefID: id, Actor: verdict.Author,
			Fields: map[string]any{
				"verification_id": id, "verifier_id": verdict.Author, "result": verdict.Result(), "coherence_score": verdict.Coherence,
				"new_reputation": score, "reputation_delta": change.After.Gain(verdict.Target, change.Before),
			},
		})
	}
	return events
}

func statusEvents(change reputation.Change) (events []inbox.Event) {
	for _, id := range slices.Concat(change.Before.Suspended(), change.After.Suspended()) {
		if before, after := change.Before.Score(id).Status(), change.After.Score(id).Status(); before != after {
			events = append(events, inbox.Event{
				To: id, Type: "status.changed", Key: after + " " + ledger.Timestamp(time.Now()),
				Fields: map[string]any{"old_status": before, "new_status": after},
			})
		}
	}
	return events
}
