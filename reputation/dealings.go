package reputation

import (
	"cmp"
	"slices"
)

// dealings is one author's opinion of a seller, with the details that a score leaves out. Its fractions have decayed.
type dealings struct {
	opinion
	author agent
	trust  float32

	// calls counts every call and job, also the failures that were part of another's incident.
	calls                     ratio
	rejections                float32
	callCount, rejectionCount int
	latencies                 []sample
	unpriced, worth           float32
	// run is how many of its last calls in a row passed.
	run       float32
	ratedFail bool
}

// dealingsWith lists those of the authors that count, in an order that does not depend on arrival.
func (v *View) dealingsWith(target agent) (all []dealings) {
	v.book.mu.RLock()
	defer v.book.mu.RUnlock()
	for author, pair := range v.book.pairsAbout(target) {
		if v.hearing(author, target) != Counted {
			continue
		}
		s := v.speaker(author, nil)
		d := dealings{author: author, trust: s.weigh(&v.evidence[target]).praise}
		d.read(pair, v.today)
		all = append(all, d)
	}
	slices.SortFunc(all, func(a, b dealings) int { return cmp.Compare(v.evidence[a.author].first, v.evidence[b.author].first) })
	return all
}

func (d *dealings) read(pair []record, today day) {
	d.form(pair, today)
	d.unpriced = d.passed
	runEnded, decided := false, false
	eachStanding(pair, today, func(r *record, decay float32) {
		switch r.kind {
		case Verdict:
			if !decided && r.TimedOut == 0 {
				decided, d.ratedFail = true, r.Failed > 0
			}
		case task:
			d.addCalls(r, decay)
		case Calls:
			d.addCalls(r, decay)
			d.addValue(r, decay)
			if !runEnded {
				d.run += float32(float32(r.run()) * decay)
				runEnded = r.missed() > 0
			}
		}
	})
}

func (d *dealings) addCalls(r *record, decay float32) {
	passed, failed := float32(float32(r.Passed)*decay), float32(float32(r.missed()+int(r.overlapped))*decay)
	d.calls = ratio{d.calls.good + passed, d.calls.bad + failed}
	d.callCount += r.count() + int(r.overlapped)
	d.rejections += float32(float32(r.rejected) * decay)
	d.rejectionCount += int(r.rejected)
	if r.latency != 0 && passed > 0 {
		d.latencies = append(d.latencies, sample{r.latency.value(), min(passed, fullWeightCalls)})
	}
}

func (d *dealings) addValue(r *record, decay float32) {
	if !r.is(priceless) {
		d.unpriced = max(0, d.unpriced-float32(float32(r.Passed)*decay))
		d.worth += float32(r.worth.value() * decay)
	}
}
