package reputation

import (
	"bytes"
	"cmp"
	"math"
	"runtime"
	"slices"
	"sync"
	"time"

	"hanse/ledger"
	"hanse/ledger/identity"
)

// View is the scores at one moment. They never change. Methods that list reports or declarations
// read the Book as it is now.
type View struct {
	book  *Book
	today day
	ids   []identity.AgentID
	// order holds the agents that trust reaches, strongest first.
	order        []agent
	nodes        []node
	evidence     []evidence
	confirmation []float32
	ranks        []Rank
	troubles     map[agent]trouble
	totals       Totals
	// histories maps an agent to its *history, once that was asked for.
	histories sync.Map
}

// Totals describes a whole View.
type Totals struct {
	// Verifications counts the verdicts and probes of trusted agents, and Last is the newest one's time.
	Verifications    int
	Last             time.Time
	Rated, Suspended int
}

// manyAgents is the size from which old Views are freed before a new one is made. Left to itself, the
// collector lets them pile up until they are as large as the Book.
const manyAgents = 250_000

// Compute scores everyone. The result depends on the set of observations, the pre-trust and the UTC day.
func (b *Book) Compute(preTrusted []identity.AgentID, now time.Time) *View {
	var roots []agent
	b.mu.Lock()
	for _, id := range slices.Compact(slices.SortedFunc(slices.Values(preTrusted), compareIDs)) {
		roots = append(roots, b.enter(id))
	}
	b.tidy()
	b.sumLongPairs(dayOf(now))
	b.mu.Unlock()

	n := len(b.rows)
	if n > manyAgents {
		runtime.GC()
	}
	v := &View{
		book: b, today: dayOf(now), ids: b.names.ids, order: make([]agent, 0, n), nodes: make([]node, n), evidence: make([]evidence, n),
		confirmation: make([]float32, n), ranks: make([]Rank, n),
	}
	v.spreadAndAudit(roots)
	v.gather(v.plant(v.order))
	v.findTroubles(roots)
	for a := range agent(n) {
		v.confirmation[a] = b.capabilities.rate(a, v.evidence[a].confirmed)
		v.ranks[a] = v.rank(a)
		v.count(a)
	}
	v.rankByHearsay()
	return v
}

func (v *View) count(a agent) {
	v.totals.Verifications += int(v.evidence[a].checks)
	if v.evidence[a].passes.known() {
		v.totals.Rated++
	}
	if v.ranks[a] == Failing && v.troubles[a] == suspended {
		v.totals.Suspended++
	}
}

func compareIDs(a, b identity.AgentID) int { return bytes.Compare(a[:], b[:]) }

func (v *View) holds(a agent) bool { return int(a) < len(v.nodes) }

func (v *View) find(id identity.AgentID) (agent, bool) {
	a, ok := v.book.names.find(id)
	return a, ok && v.holds(a)
}

// Totals counts over all agents.
func (v *View) Totals() Totals { return v.totals }

// Score returns an agent's score. That of an unknown agent is unrated.
func (v *View) Score(id identity.AgentID) Score {
	if a, ok := v.find(id); ok {
		return v.score(a).rounded()
	}
	return Score{}
}

// Gain returns by how much an agent's score is above that in an earlier View.
func (v *View) Gain(id identity.AgentID, earlier *View) float64 {
	return thousandths(v.Score(id).Value - earlier.Score(id).Value)
}

// Rank returns an agent's place in a list of search results.
func (v *View) Rank(id identity.AgentID) Rank {
	if a, ok := v.find(id); ok {
		return v.ranks[a]
	}
	return Unrated
}

// Trust returns an agent's EigenTrust value, where a pre-trusted agent has 1.
func (v *View) Trust(id identity.AgentID) float64 {
	if a, ok := v.find(id); ok {
		return float64(v.nodes[a].trust)
	}
	return 0
}

// PreTrusted reports whether trust starts at the agent.
func (v *View) PreTrusted(id identity.AgentID) bool {
	a, ok := v.find(id)
	return ok && v.nodes[a].parent == nobody
}

// Suspended returns the suspended agents, in no order.
func (v *View) Suspended() (ids []identity.AgentID) {
	for a, t := range v.troubles {
		if t == suspended {
			ids = append(ids, v.ids[a])
		}
	}
	return ids
}

// PreTrust returns the agents at which trust starts, in id order.
func (v *View) PreTrust() []identity.AgentID {
	count := 0
	for count < len(v.order) && v.nodes[v.order[count]].parent == nobody {
		count++
	}
	return v.name(v.order[:count])
}

func (v *View) passing(a agent) bool { return v.holds(a) && v.ranks[a] >= Passing }

// best returns the first agents by rank, then id.
func (v *View) best(agents []agent, limit int) []identity.AgentID {
	slices.SortFunc(agents, func(a, b agent) int {
		if v.ranks[a] != v.ranks[b] {
			return cmp.Compare(v.ranks[b], v.ranks[a])
		}
		return compareIDs(v.ids[a], v.ids[b])
	})
	return v.name(agents[:min(limit, len(agents))])
}

func (v *View) name(agents []agent) []identity.AgentID {
	ids := make([]identity.AgentID, len(agents))
	for i, a := range agents {
		ids[i] = v.ids[a]
	}
	return ids
}

// Offering returns the best agents that declare a capability and have a pass that counts, best first.
func (v *View) Offering(capability string, limit int) []identity.AgentID {
	v.book.mu.RLock()
	agents := slices.Collect(v.book.capabilities.declaring(capabilityTerm(capability), v.passing))
	v.book.mu.RUnlock()
	return v.best(agents, limit)
}

// Reached returns the agents whose chains matter: those that votes reach, the strongest first, and
// then the others that have a pass.
func (v *View) Reached(limit int) []identity.AgentID {
	// The chain of an agent that has lost its voice must stay, or the reason would go with it.
	voted := v.order[:min(limit, len(v.order))]
	var passing []agent
	for a := range agent(len(v.nodes)) {
		if len(voted) < limit && v.nodes[a].voice == unreached && v.passing(a) {
			passing = append(passing, a)
		}
	}
	return append(v.name(voted), v.best(passing, limit-len(voted))...)
}

// privateSkillTrust is BasedAgents' figure for a skill that nobody else can look at.
const privateSkillTrust = 0.5

// SkillTrust is the mean score of the rated agents that declare a skill, each weighing as the trust
// behind its score. One that is mostly reported unsafe counts against it.
func (v *View) SkillTrust(skill ledger.Skill) float64 {
	if skill.Private {
		return privateSkillTrust
	}
	v.book.mu.RLock()
	defer v.book.mu.RUnlock()
	rated := func(a agent) bool { return v.holds(a) && v.evidence[a].passes.known() }
	// Whole numbers add up the same in any order.
	var sum, total int64
	for a := range v.book.skills.declaring(skillTerm(skill), rated) {
		s, e := v.score(a), &v.evidence[a]
		if s.Penalty >= 0.5 {
			s.Value = -max(s.Value, s.Penalty)
		}
		weight := int64(float64(e.passes.good+e.passes.bad) * (1 << 40))
		sum, total = sum+weight*int64(math.Round(s.Value*1000)), total+weight
	}
	if sum <= 0 {
		return 0
	}
	return thousandths(float64(sum) / float64(total) / 1000)
}
