package trust

import (
	"strings"

	"hanse/node/call"
	"hanse/node/role/verifier"
	"hanse/reputation"
)

// LearnFrom counts a call that reached its seller. The verifier files its own.
func LearnFrom(engine *reputation.Engine, o call.Outcome) {
	outcome := reputation.Outcome{
		Target: o.Agent, Result: reputation.Fail, Price: o.Amount,
		Started: o.Started, Took: o.Took, Unrefunded: o.Failure == call.Unrefunded,
	}
	switch {
	case strings.HasPrefix(o.ID, verifier.CallPrefix), o.Escrowed:
		return
	case o.Rejected:
		outcome.Result = reputation.Rejection
	case o.Failure == "home_unreachable" && o.Amount == 0:
		// The connection that broke may have been this node's.
		return
	case o.Failure == "home_unreachable", o.Failure == "service_timeout", o.Failure == "deadline_missed":
		outcome.Result = reputation.Timeout
	case o.Failure == "":
		outcome.Result = reputation.Pass
	}
	if outcome.Result == reputation.Pass && o.Public {
		outcome.Confirmed = o.Capability
	}
	engine.Record(outcome)
}
