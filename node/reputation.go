package node

import (
	"context"
	"slices"
	"strings"
	"time"

	"hanse/dht"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/config"
	"hanse/node/inbox"
	"hanse/node/registry"
	"hanse/node/role/verifier"
	"hanse/reputation"
)

func (n *Node) openReputation(context.Context) (err error) {
	n.reputation, err = reputation.Open(reputation.Config{
		Ledger: n.ledger, Store: n.store, Key: n.keys.Agent, Anchors: n.network.Anchors, Log: n.Log,
		PrivateCalls: n.Settings.Reputation.PrivateCalls, PublishEvery: n.Settings.Reputation.PublishEvery.Duration,
	})
	if err == nil {
		// Calls may still end after the engine has stopped.
		n.onClose(n.reputation.Save)
	}
	return err
}

// startReputation comes after the parts that are told of new scores.
func (n *Node) startReputation(context.Context) error {
	n.basedAgents.RouteReputation(reputation.Assignments{Engine: n.reputation, Wait: n.Settings.Reputation.VerifierWait.Duration})
	n.background(func(ctx context.Context) { n.reputation.Run(ctx, n.shareScores) })
	if settings := n.Settings.Verifier; slices.Contains(n.roles(), config.VerifierRole) {
		n.background(verifier.New(verifier.Config{
			Catalog: n.catalog, Buyer: n.buyer, Homes: n.homes, Online: verifier.Witnesses{Host: n.host}.Online, Store: n.store,
			Interval: settings.Interval.Duration, Revisit: settings.Revisit.Duration, Budget: settings.Budget.Amount, Log: n.Log,
		}).Run)
	}
	return nil
}

// learnFrom counts a call that reached its seller. The verifier files its own.
func (n *Node) learnFrom(o call.Outcome) {
	outcome := reputation.Outcome{Target: o.Agent, Result: reputation.Fail, Paid: o.Amount > 0}
	switch {
	case strings.HasPrefix(o.ID, verifier.CallPrefix):
		return
	case o.Failure == "home_unreachable" && !outcome.Paid:
		// The connection that broke may have been this node's.
		return
	case o.Failure == "home_unreachable", o.Failure == "service_timeout":
		outcome.Result = reputation.Timeout
	case o.Failure == "":
		if outcome.Result = reputation.Pass; o.Public {
			outcome.Confirmed = o.Capability
		}
	}
	n.reputation.Record(outcome)
}

// trustedWith names the agents that a search fetches by id.
func (n *Node) trustedWith(capability string) []identity.AgentID {
	return n.reputation.View().Offering(capability, dht.MaxTrusted)
}

func (n *Node) shareScores(change reputation.Change) {
	n.registry.SetRatings(func(id identity.AgentID) registry.Rating {
		s := change.After.Score(id)
		return registry.Rating{Score: s.Value, Verifications: s.Verifications, SafetyFlags: s.SafetyFlags, Suspended: s.Suspended}
	})
	if change.Before == nil {
		return
	}
	events := slices.DeleteFunc(slices.Concat(verdictEvents(change), statusEvents(change)), func(e inbox.Event) bool {
		standing, err := n.ledger.Standing(e.To)
		return err != nil || !standing.Known() || standing.Home() != n.ledger.Self()
	})
	if err := n.inbox.RaiseNow(events...); err != nil {
		n.Log.Warn("cannot tell agents of their new standing", "error", err)
	}
}

// verdictEvents leaves out strangers' verdicts, with which anyone could flood an inbox.
func verdictEvents(change reputation.Change) (events []inbox.Event) {
	for _, verdict := range change.Verdicts {
		if change.After.Trust(verdict.Author) == 0 {
			continue
		}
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
