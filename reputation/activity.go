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
	// Accepted and Failed count jobs for trusted buyers, and fade with age. An acceptance by timer counts half.
	Accepted, Failed float64
}

// Verification is a verdict, or the last of a day's probes.
type Verification struct {
	Verifier  identity.AgentID `json:"verifier"`
	Result    Result           `json:"result"`
	Coherence *float64         `json:"coherence_score"`
	Date      time.Time        `json:"date"`
	Automatic bool             `json:"automatic"`
}

// Activity takes time in proportion to the number of agents that have spoken of this one.
func (v *View) Activity(id identity.AgentID) (activity Activity) {
	target, ok := v.find(id)
	if !ok {
		return activity
	}
	v.book.mu.RLock()
	defer v.book.mu.RUnlock()
	for _, o := range v.book.opinions(nil, target, v.today) {
		activity.Given += int(o.checks)
	}
	// Whole numbers add up the same in any order.
	var accepted, failed int64
	for author, pair := range v.book.pairsAbout(target) {
		if v.hearing(author, target) != Counted {
			continue
		}
		eachStanding(pair, v.today, func(r *record, decay float32) {
			if r.kind == task {
				worth := int64(decay * fixedOne)
				if r.is(unreviewed) {
					worth /= 2
				}
				accepted, failed = accepted+worth*int64(r.Passed), failed+worth*int64(r.missed())
			}
			activity.note(v.ids[author], r)
		})
	}
	slices.SortFunc(activity.Recent, func(a, b Verification) int {
		return cmp.Or(b.Date.Compare(a.Date), compareIDs(a.Verifier, b.Verifier))
	})
	activity.Recent = activity.Recent[:min(len(activity.Recent), maxRecent)]
	activity.Accepted, activity.Failed = thousandths(float64(accepted)/fixedOne), thousandths(float64(failed)/fixedOne)
	return activity
}

func (a *Activity) note(author identity.AgentID, r *record) {
	if r.kind != Verdict && r.kind != Probes {
		return
	}
	check := Verification{Verifier: author, Result: r.last(), Date: time.UnixMilli(r.time).UTC(), Automatic: r.kind == Probes}
	if r.coherence != noCoherence {
		check.Coherence = new(float64(r.coherence) / 100)
	}
	a.Recent = append(a.Recent, check)
}

// last is a record's final outcome. For a total that ends badly, it is the commoner fault.
func (r *record) last() Result {
	if r.streak() > 0 {
		return Tally{Failed: r.Failed, TimedOut: r.TimedOut}.Result()
	}
	return r.Result()
}
