package reputation

import (
	"cmp"
	"slices"
	"time"

	"hanse/ledger/identity"
)

// maxExplained is how many authors an Explanation lists.
const maxExplained = 25

// Hearing says whether an author's word on an agent counts, and if not, why.
type Hearing string

// The first three are for an author whose own standing is in order.
const (
	Counted Hearing = "counted"
	// Circular is for an author that is trusted only through the agent. Its blame still counts.
	Circular Hearing = "circular"
	// NoPath is for an author that no vote reaches.
	NoPath Hearing = "no_trusted_path"
	// FailedPreTrust, ContradictsPreTrust and VouchesForCheats are for one that has lost its voice.
	FailedPreTrust      Hearing = "distrusted"
	ContradictsPreTrust Hearing = "contradicted"
	VouchesForCheats    Hearing = "careless"
)

var hearingByVoice = [...]Hearing{
	unreached: NoPath, heard: Counted, distrusted: FailedPreTrust, contradicted: ContradictsPreTrust, careless: VouchesForCheats,
}

func (v *View) hearing(author, target agent) Hearing {
	if !v.holds(author) {
		return NoPath
	}
	n := v.nodes[author]
	if s := (speaker{n, v.evidence[author].first, 1}); n.voice == heard && s.weigh(&v.evidence[target]).praise == 0 {
		return Circular
	}
	return hearingByVoice[n.voice]
}

// Voice says whether an agent's own reports count.
func (v *View) Voice(id identity.AgentID) Hearing {
	if a, ok := v.find(id); ok {
		return hearingByVoice[v.nodes[a].voice]
	}
	return NoPath
}

// Explanation is what lies behind a score.
type Explanation struct {
	Agent identity.AgentID `json:"agent_id"`
	Score
	Performance Performance `json:"performance"`
	Rank        Rank        `json:"rank"`
	PreTrusted  bool        `json:"pre_trusted"`
	// Trust is its EigenTrust value, and Voice says whether its own reports count.
	Trust float64 `json:"trust"`
	Voice Hearing `json:"voice"`
	// Path is the strongest chain of votes from pre-trust to it.
	Path []Word `json:"path"`
	// Reports holds the authors who weigh most, and Authors counts them all.
	Reports []Testimonial   `json:"reports"`
	Authors map[Hearing]int `json:"authors"`
}

// Word is all that one agent says of another.
type Word struct {
	Author identity.AgentID `json:"author"`
	Target identity.AgentID `json:"target"`
	Pinned bool             `json:"pinned"`
	// Verdict is the latest one, if there is any.
	Verdict Result `json:"verdict,omitzero"`
	Unsafe  bool   `json:"unsafe"`
	Calls   Counts `json:"calls"`
	Jobs    Counts `json:"jobs"`
	Probes  Counts `json:"probes"`
	// Vote is from 0 to 1.
	Vote float64   `json:"vote"`
	Last time.Time `json:"last"`
}

// Counts are outcomes with no decay.
type Counts struct {
	Passed int `json:"passed"`
	Failed int `json:"failed"`
}

// Testimonial is a Word with its part in the score.
type Testimonial struct {
	Word
	Hearing Hearing `json:"hearing"`
	// Share is its part of the weight behind the pass rate.
	Share float64 `json:"share"`
	// Through is the strongest path from pre-trust to the author, without the author.
	Through []identity.AgentID `json:"through"`
}

// Explain takes time in proportion to what the agent's trusted raters have written.
func (v *View) Explain(id identity.AgentID) Explanation {
	x := Explanation{
		Agent: id, Score: v.Score(id), Performance: v.Performance(id), Rank: v.Rank(id), PreTrusted: v.PreTrusted(id), Trust: v.Trust(id),
		Voice: v.Voice(id), Authors: map[Hearing]int{},
	}
	target, ok := v.find(id)
	if !ok {
		return x
	}
	v.book.mu.RLock()
	defer v.book.mu.RUnlock()
	path := append(v.ancestors(target), target)
	for i, a := range path[1:] {
		if pair := v.book.pair(path[i], a); len(pair) > 0 {
			x.Path = append(x.Path, v.word(path[i], pair))
		}
	}
	for author, pair := range v.book.pairsAbout(target) {
		t := Testimonial{Word: v.word(author, pair), Hearing: v.hearing(author, target)}
		if t.Last.IsZero() {
			continue
		}
		x.Authors[t.Hearing]++
		if t.Hearing != NoPath {
			t.Through, t.Share = v.name(v.ancestors(author)), v.share(author, pair)
		}
		x.Reports = append(x.Reports, t)
	}
	slices.SortFunc(x.Reports, func(a, b Testimonial) int {
		return cmp.Or(cmp.Compare(b.Share, a.Share), cmp.Compare(v.Trust(b.Author), v.Trust(a.Author)), compareIDs(a.Author, b.Author))
	})
	x.Reports = x.Reports[:min(len(x.Reports), maxExplained)]
	return x
}

func (v *View) ancestors(a agent) (path []agent) {
	for v.nodes[a].voice != unreached && v.nodes[a].parent != nobody {
		a = v.nodes[a].parent
		path = append(path, a)
	}
	slices.Reverse(path)
	return path
}

func (v *View) word(author agent, pair []record) Word {
	var o opinion
	o.form(pair, v.today)
	ids := v.book.names.ids
	w := Word{Author: ids[author], Target: ids[o.target], Unsafe: o.unsafe, Vote: thousandths(float64(o.vote()))}
	counts := map[Kind]*Counts{Calls: &w.Calls, task: &w.Jobs, Probes: &w.Probes}
	eachStanding(pair, v.today, func(r *record, _ float32) {
		if r.count() == 0 {
			return
		}
		if at := time.UnixMilli(r.time).UTC(); at.After(w.Last) {
			w.Last = at
		}
		switch r.kind {
		case Pin:
			w.Pinned = true
		case Verdict:
			w.Verdict = cmp.Or(w.Verdict, r.last())
		default:
			counts[r.kind].Passed += int(r.Passed)
			counts[r.kind].Failed += r.missed() + int(r.overlapped)
		}
	})
	return w
}

func (v *View) share(author agent, pair []record) float64 {
	var o opinion
	var own ratio
	all := &v.evidence[pair[0].target]
	o.form(pair, v.today)
	if !o.rates() || v.nodes[author].voice != heard || !all.passes.known() {
		return 0
	}
	speaker := v.speaker(author, v.book.opinions(nil, author, v.today))
	own.add(o.passRate(), speaker.weigh(all).times(o.fresh))
	return thousandths(min(1, float64((own.good+own.bad)/(all.passes.good+all.passes.bad))))
}
