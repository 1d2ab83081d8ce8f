package reputation

import (
	"math/rand/v2"

	"hanse/internal/money"
	"hanse/ledger/identity"
)

const (
	// TrialEvery is how many of a buyer's calls for one capability there are to each trial.
	TrialEvery = 20
	// MaxTrialPrice is the most that a trial may cost.
	MaxTrialPrice = money.USD / 10
	// longestWait bounds the calls between two trials, which double after each that fails.
	longestWait = 16 * TrialEvery
)

// Trials gives a few of one buyer's calls for one capability to sellers that are new or have failed
// before, which could otherwise never earn a better rank. Its zero value is ready.
type Trials struct {
	// calls counts since the last trial, which went to last and came after wait calls.
	calls, wait int
	last        identity.AgentID
}

// Choose counts a call, and returns which of the offers should get it. They come best first, so that is mostly 0.
func (t *Trials) Choose(v *View, offers []Offer, random *rand.Rand) int {
	t.calls++
	if t.calls < TrialEvery {
		return 0
	}
	wait := TrialEvery
	if t.wait > 0 && v.history(t.last).run == 0 {
		wait = min(2*t.wait, longestWait)
	}
	if t.calls < wait {
		return 0
	}
	candidates := v.worthATrial(offers, random)
	if len(candidates) == 0 {
		return 0
	}
	chosen := candidates[random.IntN(len(candidates))]
	*t = Trials{wait: wait, last: offers[chosen].Agent}
	return chosen
}

// worthATrial lists the cheap offers whose sellers have yet to prove themselves. Ids cost little, so
// new sellers get no more places than known ones.
func (v *View) worthATrial(offers []Offer, random *rand.Rand) []int {
	var known, fresh []int
	for i, offer := range offers {
		h, score := v.history(offer.Agent), v.Score(offer.Agent)
		switch {
		case i == 0, offer.Price > min(MaxTrialPrice, 2*offers[0].Price):
		case h.refused, score.Suspended, score.SafetyFlags > 0, h.run >= verdictCalls:
		case score.Rated:
			known = append(known, i)
		default:
			fresh = append(fresh, i)
		}
	}
	random.Shuffle(len(fresh), func(i, j int) { fresh[i], fresh[j] = fresh[j], fresh[i] })
	return append(known, fresh[:min(len(fresh), max(len(known), 1))]...)
}
