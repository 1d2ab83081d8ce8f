package trust

import (
	"strings"

	"hanse/node/call"
	"hanse/node/role/verifier"
	"hanse/reputation"
)

// LearnFrom counts a call that reached its seller. The verifier files its own.
func LearnFrom(engine *reputation.Engine, o call.Outcome) {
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
	engine.Record(outcome)
}
