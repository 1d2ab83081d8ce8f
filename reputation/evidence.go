package reputation

import (
	"slices"
	"time"
)

// ratio weighs what speaks for an agent against what speaks against it.
type ratio struct{ good, bad float32 }

func (r ratio) total() float32 { return r.good + r.bad }

func (r ratio) known() bool { return r.total() > 0 }

func (r ratio) share() float32 {
	if !r.known() {
		return 0
	}
	return r.good / (r.good + r.bad)
}

func (r *ratio) add(share float32, w weight) {
	r.good += float32(share * w.praise)
	r.bad += float32((1 - share) * w.blame)
}

// weight is what an author's good and bad words on one target count for.
type weight struct{ praise, blame float32 }

func (w weight) times(factor float32) weight { return weight{w.praise * factor, w.blame * factor} }

// sources sums, over branches, the best credit in each. Branches are read one at a time.
type sources struct{ closed, best float32 }

func (s sources) sum() float32 { return s.closed + s.best }

// evidence is what the heard agents say of one agent.
type evidence struct {
	// The agents whose strongest path runs through this one have the places from first to first+size.
	first, size uint32
	strength    float32

	passes, coherence, uptime, safety ratio
	// accused is the part of the blame in passes that comes from authors who mostly saw it fail.
	accused float32
	sources sources
	branch  agent
	checks  uint32
	// confirmed has a bit for each capability that was seen to work.
	confirmed   uint32
	jobs        ratio
	jobSources  sources
	safetyFlags uint32
}

// plant lays the tree of strongest paths out in preorder, so that each subtree is one run.
func (v *View) plant(order []agent) []agent {
	for i := len(order) - 1; i >= 0; i-- {
		n, e := &v.nodes[order[i]], &v.evidence[order[i]]
		e.size, e.strength = e.size+1, n.strength
		if n.parent != nobody {
			v.evidence[n.parent].size += e.size
		}
	}
	preorder, next, roots := make([]agent, len(order)), make([]uint32, len(order)), uint32(0)
	for _, a := range order {
		free, e := &roots, &v.evidence[a]
		if parent := v.nodes[a].parent; parent != nobody {
			free = &next[v.evidence[parent].first]
		}
		e.first, *free = *free, *free+e.size
		preorder[e.first], next[e.first] = a, e.first+1
	}
	return preorder
}

// fewestRated keeps an author from putting all its weight on one rival by rating nobody else.
const fewestRated = 10

// speaker is a heard author, as its opinions are weighed.
type speaker struct {
	node
	place uint32
	// rated is how many agents share its weight.
	rated float32
}

func (v *View) speaker(a agent, row []opinion) speaker {
	return speaker{v.nodes[a], v.evidence[a].first, float32(max(rated(row), fewestRated))}
}

// rated counts the opinions that rest on more than probes. It is at least 1.
func rated(row []opinion) (count int) {
	for i := range row {
		if row[i].rates() {
			count++
		}
	}
	return max(count, 1)
}

// weigh uses only trust that cannot have come from the target. All of a stronger author's is such. A
// weaker one counts by its strongest path, and if that runs through the target, only for blame.
func (s *speaker) weigh(target *evidence) weight {
	if s.strength >= target.strength {
		return weight{s.trust / s.rated, s.trust / s.rated}
	}
	if s.place-target.first < target.size {
		return weight{0, s.strength / s.rated}
	}
	return weight{s.strength / s.rated, s.strength / s.rated}
}

// branchOf returns the head of an agent's branch. A branch is a pre-trusted agent alone, or one that
// it votes for with everyone behind that one.
func (v *View) branchOf(a agent) agent {
	for parent := v.nodes[a].parent; parent != nobody && v.nodes[parent].parent != nobody; parent = v.nodes[a].parent {
		a = parent
	}
	return a
}

// gather adds up the opinions of all heard agents, one branch after another.
func (v *View) gather(preorder []agent) {
	var row []opinion
	var branch agent
	for place, a := range preorder {
		if place%warmAtOnce == 0 {
			v.warm(preorder[place:min(place+warmAtOnce, len(preorder))], true)
		}
		n := &v.nodes[a]
		if n.parent == nobody || v.nodes[n.parent].parent == nobody {
			branch = a
		}
		if n.voice != heard {
			continue
		}
		if n.parent == nobody {
			// Being pre-trusted stands in for a pin.
			v.evidence[a].hear(&opinion{passed: verdictCalls, up: 1, fresh: 1, seen: 1}, weight{1.0 / fewestRated, 1.0 / fewestRated}, branch, 1)
		}
		row = v.book.opinions(row, a, v.today)
		author := v.speaker(a, row)
		v.noteChecks(a)
		for i := range row {
			o, target := &row[i], &v.evidence[row[i].target]
			w := author.weigh(target)
			o.excuse(v.nodes[o.target].found)
			target.hear(o, w, branch, author.credit)
			if o.confirms && w.praise > 0 {
				target.confirmed |= v.confirmedBy(a, o.target)
			}
		}
	}
}

func (e *evidence) hear(o *opinion, w weight, branch agent, credit float32) {
	e.uptime.add(o.up/(o.up+o.down), w.times(o.seen))
	if w.praise > 0 {
		e.checks += o.checks
	}
	if !o.rates() {
		return
	}
	passRate := o.passRate()
	coherence, safety := passRate, float32(1)
	if o.quality.known() {
		coherence = o.quality.share()
	}
	if o.unsafe {
		safety = 0
		e.safetyFlags++
	}
	w = w.times(o.fresh)
	e.passes.add(passRate, w)
	if passRate < 0.5 {
		e.accused += float32((1 - passRate) * w.blame)
	}
	e.coherence.add(coherence, w)
	e.safety.add(safety, w)
	if o.jobs.known() {
		e.jobs.add(o.jobs.share(), w)
	}
	if w.praise == 0 {
		return
	}
	if e.branch != branch {
		e.sources, e.jobSources, e.branch = sources{closed: e.sources.sum()}, sources{closed: e.jobSources.sum()}, branch
	}
	e.sources.best = max(e.sources.best, credit*passRate*min(o.fresh, o.passed))
	e.jobSources.best = max(e.jobSources.best, credit*min(1, o.jobs.good))
}

// trimmed is the part of the weight that accusers must exceed to lower a pass rate.
const trimmed = 0.1

// passRate is a trimmed mean. A score falls steeply with it, so a rival with a little trust could otherwise do much harm.
func (e *evidence) passRate() float32 {
	ignored := min(e.accused, float32(trimmed*e.passes.total()))
	return ratio{e.passes.good, max(0, e.passes.bad-ignored)}.share()
}

func (v *View) confirmedBy(author, target agent) (mask uint32) {
	var sets []termSet
	if at, long := v.book.findLong(author, target); long {
		sets = v.book.long[author][at].confirmed
	} else {
		sets = confirmedIn(make([]termSet, 0, longFrom), about(v.book.rows[author], target), v.today)
	}
	for _, set := range sets {
		mask |= v.book.capabilities.match(target, set)
	}
	return mask
}

// confirmedIn reads replaced records too, since ties between them are not settled by their capabilities.
func confirmedIn(sets []termSet, pair []record, today day) []termSet {
	for i := range pair {
		r := &pair[i]
		repeats := len(sets) > 0 && sets[len(sets)-1] == termSet(r.detail)
		if r.confirms() && r.weight(today) > 0 && !repeats {
			sets = append(sets, termSet(r.detail))
		}
	}
	slices.Sort(sets)
	return slices.Compact(sets)
}

func (v *View) noteChecks(author agent) {
	last := lastCheck(v.book.rows[author], v.today)
	for _, p := range v.book.long[author] {
		last = max(last, p.lastCheck)
	}
	if last > max(0, v.totals.Last.UnixMilli()) {
		v.totals.Last = time.UnixMilli(last).UTC()
	}
}

// lastCheck is the time of the newest verdict or probe that counts, or zero.
func lastCheck(records []record, today day) (last int64) {
	for i := range records {
		if r := &records[i]; r.time > last && (r.kind == Verdict || r.kind == Probes) && r.weight(today) > 0 {
			last = r.time
		}
	}
	return last
}
