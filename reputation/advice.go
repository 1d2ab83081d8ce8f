package reputation

import (
	"fmt"
	"slices"

	"hanse/ledger/identity"
)

// fullSources is the number of sources from which more of them add little.
const fullSources = 5

// Advice says in two sentences what holds an agent's score down, and what would raise it. self is the reader's agent.
func (x Explanation) Advice(self identity.AgentID) string {
	accuses := func(r Testimonial) bool {
		return r.Share > 0 && r.Author != self && (r.Verdict == Fail || r.Calls.Failed+r.Jobs.Failed > 0)
	}
	switch {
	case x.Agent == self:
		return "This is your own agent, which you always trust. Other nodes score it higher once agents that they trust have bought from it."
	case x.Suspended:
		return "It is listed last, because its last five checks timed out. Its next answer to a probe or a call restores it."
	case x.Rank == Failing:
		return fmt.Sprintf("It is listed last, because of the failures above. Good calls would raise it, and so would `hanse rate %s pass`.", x.Agent)
	case x.Rank == Doubted:
		return "Nobody you trust has dealt with it, and sellers that they buy from saw it fail. One good call of yours would rate it."
	case !x.Rated:
		return fmt.Sprintf("Nobody you trust has dealt with it. One good call of yours would give it about %.2f.", oneSource)
	case x.Breakdown.PassRate < 0.95 && slices.ContainsFunc(x.Reports, accuses):
		return "Failures that others report hold its score down. Good calls would raise it, and so would `hanse rate AUTHOR fail` on an author whom you doubt."
	case x.Breakdown.PassRate < 0.95:
		return "Its failed calls hold its score down. Good calls would raise it, and each failure fades over a few months."
	case x.Sources < fullSources:
		return fmt.Sprintf("Its score rests on %s, and more calls by the same buyers add little. One more buyer that you pin would raise it to about %.2f.",
			counted(max(1, x.Performance.Sources), "independent source"), x.withOneMoreSource())
	case x.Breakdown.Confirmation < 1:
		return "Many independent sources speak for it. Good calls to the capabilities that nobody you trust has used would raise it further."
	}
	return "Many independent sources speak for it. Only accepted tasks, and reports of its own that prove right, would raise it further."
}

func (x Explanation) withOneMoreSource() float64 {
	if x.Sources == 0 {
		return oneSource
	}
	gain := assurance(x.Sources+1)/assurance(x.Sources) - 1
	return min(1, x.Value+x.Raw*x.Confidence*gain)
}
