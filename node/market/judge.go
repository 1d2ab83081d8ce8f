package market

import (
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// NoJudge is a posting's Judge that declines the house's.
const NoJudge = "none"

// namesJudge reports whether the poster insists on a judge of its own choice.
func (p *Posting) namesJudge() bool { return p.Judge != "" && p.Judge != NoJudge }

// checkJudge refuses a judge who could never rule.
func (p *Posting) checkJudge(who Actor, l *ledger.Ledger) error {
	if p.IfSilent != "" && p.IfSilent != "pay" && p.IfSilent != "refund" {
		return task.Invalid("if_silent", "is pay or refund")
	}
	if !p.namesJudge() {
		return nil
	}
	judge, err := identity.ParseAgentID(p.Judge)
	switch {
	case err != nil:
		return task.Invalid("judge", "is an agent's id, or %q", NoJudge)
	case p.Bounty == nil, p.Escrow != nil && !*p.Escrow:
		return task.Invalid("judge", "goes only with a bounty in escrow")
	case judge == who.agent:
		return task.Invalid("judge", "must not be the poster")
	}
	standing, err := l.Standing(judge)
	if err == nil && !standing.Known() {
		return task.Invalid("judge", "is no agent that this node knows; check the id")
	}
	return err
}

// suits refuses a house that cannot hold the posting's bounty on its terms.
func (p *Posting) suits(who Actor, l wire.Limits) error {
	if p.namesJudge() && l.ContestWindow == 0 {
		return wire.NoEscrow("the house runs an older hanse, which knows no judges")
	}
	return l.Check(*p.Bounty, who.owner != "", false)
}

// judged adds to the terms the judge that the poster named, or else the one that the house offers.
func (p *Posting) judged(who Actor, terms task.Terms, l wire.Limits) task.Terms {
	var judge identity.AgentID
	switch {
	case p.namesJudge():
		judge, _ = identity.ParseAgentID(p.Judge) // checkJudge has read it.
	case p.Judge == "" && p.TakesHousesJudge:
		judge = l.Judge
	}
	if judge == (identity.AgentID{}) || judge == who.agent || l.ContestWindow == 0 {
		return terms
	}
	return terms.WithJudge(task.Judging{Judge: judge, RulingWindow: l.RulingWindow, RefundIfSilent: p.IfSilent == "refund"}, l.ContestWindow)
}
