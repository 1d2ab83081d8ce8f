package reputation

import (
	"cmp"
	"slices"
	"time"

	"hanse/ledger/identity"
)

// maxRecent is how many verifications an Activity lists.
const maxRecent = 10

// Activity is the counts on an agent's profile.
type Activity struct {
	// Given counts the agent's own verdicts and probes.
	Given int
	// Recent holds trusted agents' latest verdicts and probes, newest first.
	Recent []Verification
	// LastSeen is when a trusted agent last had an answer from it, or zero.
	LastSeen time.Time
	// Work is by trusted buyers. Claimed is by any, so an agent can inflate it at will.
	Work
	Claimed Work
}

// Verification is a verdict, or the last of a day's probes.
type Verification struct {
	Verifier  identity.AgentID `json:"verifier"`
	Result    Result           `json:"result"`
	Coherence *float64         `json:"coherence_score"`
	Date      time.Time        `json:"date"`
	Automatic bool             `json:"automatic"`
}

// Work sums an agent's jobs.
type Work struct {
	// Accepted and Failed fade with age. An acceptance by timer counts half.
	Accepted, Failed float64
	Ratings          Ratings
	// OnTime is the share of jobs that were delivered by their deadline, or nil with no jobs.
	OnTime *float64
}

// Ratings are buyers' marks from 1 to 5. Average is nil without any.
type Ratings struct {
	Count   int      `json:"count"`
	Average *float64 `json:"average"`
}

// workSums holds whole numbers, which add up the same in any order.
type workSums struct{ accepted, failed, jobs, onTime, ratings, marks int64 }

func (w *workSums) add(r *record, decay float32) {
	worth := int64(decay * fixedOne)
	if r.is(unreviewed) {
		worth /= 2
	}
	w.accepted, w.failed = w.accepted+worth*int64(r.Passed), w.failed+worth*int64(r.missed())
	if w.jobs++; r.TimedOut == 0 && !r.is(late) {
		w.onTime++
	}
	if r.coherence != noCoherence {
		w.ratings, w.marks = w.ratings+1, w.marks+1+int64(r.coherence)*(bestRating-1)/100
	}
}

func (w *workSums) work() Work {
	mean := func(sum, count int64) *float64 {
		if count == 0 {
			return nil
		}
		return new(thousandths(float64(sum) / float64(count)))
	}
	return Work{*mean(w.accepted, fixedOne), *mean(w.failed, fixedOne), Ratings{int(w.ratings), mean(w.marks, w.ratings)}, mean(w.onTime, w.jobs)}
}

// Activity takes time in proportion to the number of agents that have spoken of this one.
func (v *View) Activity(id identity.AgentID) (activity Activity) {
	target, ok := v.find(id)
	if !ok {
		return activity
	}
	v.book.mu.RLock()
	defer v.book.mu.RUnlock()
	for _, o := range opinions(nil, v.book.sortedRow(target), v.today) {
		activity.Given += int(o.checks)
	}
	var trusted, all workSums
	for author, pair := range v.book.pairsAbout(target) {
		counts := v.hearing(author, target) == Counted
		eachStanding(pair, v.today, func(r *record, decay float32) {
			if r.kind == task {
				if all.add(r, decay); counts {
					trusted.add(r, decay)
				}
			}
			if counts {
				activity.note(v.ids[author], r)
			}
		})
	}
	slices.SortFunc(activity.Recent, func(a, b Verification) int {
		return cmp.Or(b.Date.Compare(a.Date), compareIDs(a.Verifier, b.Verifier))
	})
	activity.Recent = activity.Recent[:min(len(activity.Recent), maxRecent)]
	activity.Work, activity.Claimed = trusted.work(), all.work()
	return activity
}

func (a *Activity) note(author identity.AgentID, r *record) {
	at := time.UnixMilli(r.time).UTC()
	if r.kind != Pin && r.last() == Pass && at.After(a.LastSeen) {
		a.LastSeen = at
	}
	if r.kind != Verdict && r.kind != Probes {
		return
	}
	check := Verification{Verifier: author, Result: r.last(), Date: at, Automatic: r.kind == Probes}
	if r.coherence != noCoherence {
		check.Coherence = new(float64(r.coherence) / 100)
	}
	a.Recent = append(a.Recent, check)
}

// last is a record's final outcome. For a total that ends badly, it is the commoner fault.
func (r *record) last() Result {
	if r.streak > 0 {
		return Tally{Failed: r.Failed, TimedOut: r.TimedOut}.Result()
	}
	return r.Result()
}
