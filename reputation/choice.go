package reputation

import (
	"math"
	"slices"

	"hanse/internal/money"
	"hanse/ledger/identity"
)

// Offer is one seller's price for the work that a buyer wants.
type Offer struct {
	Agent identity.AgentID
	Price money.Amount
	// Ceiling says that a call may cost less.
	Ceiling bool
}

const (
	// oneSource is the score of a seller that has served one pre-trusted buyer without a fault.
	oneSource = 0.17
	// poorPassRate is where failures cancel all passes. Below it, an untried seller is the better bet.
	poorPassRate = float32(failureCost) / (failureCost + 1)
	// coveredTimes is how many times the worth of its good calls a seller may ask on the strength of them.
	coveredTimes = 2
	// usualRejects is the share of its calls that a seller may reject beyond twice its rivals' share.
	usualRejects = 0.25
)

// Ranks places rival offers for one kind of work. It starts from each seller's Rank, and weighs how long
// its record is, what prices that was earned at, and how often it rejects a call.
func (v *View) Ranks(offers []Offer) []Rank {
	ranks, histories := make([]Rank, len(offers)), make([]*history, len(offers))
	var rejects []float32
	for i, offer := range offers {
		h := v.history(offer.Agent)
		ranks[i], histories[i] = h.rank(v.Rank(offer.Agent), offer), h
		if h.Calls+h.Rejected > 0 {
			rejects = append(rejects, h.rejects)
		}
	}
	slices.Sort(rejects)
	for i, h := range histories {
		if h.Rejected > 0 && h.rejectsFarMore(rejects) {
			ranks[i] = ranks[i].lowered(1 - h.rejects)
		}
	}
	return ranks
}

func (h *history) rank(overall Rank, offer Offer) Rank {
	rank := overall.lowered(maturity(h.passes))
	switch {
	case overall < Passing:
		rank = overall
	case h.passRate < poorPassRate:
		rank = Doubted
	case !h.covers(offer):
		rank = Unrated
	}
	if h.mended > 0 && offer.Price <= MaxTrialPrice {
		// A new id would have this for the same good calls, so shedding the old one gains nothing.
		rank = max(rank, rankOf(oneSource).lowered(maturity(h.mended)))
	}
	return rank
}

// maturity rises from a half to 1 over a seller's first ten good calls, so that one lucky call does not beat a long record.
func maturity(passes float32) float32 { return min(1, (verdictCalls+passes)/(2*verdictCalls)) }

// covers reports whether the seller has done enough work to be believed at this price.
func (h *history) covers(offer Offer) bool {
	price := float32(offer.Price)
	worth := h.worth + float32(h.unpriced*price)
	if offer.Ceiling {
		return worth >= 0
	}
	return price == 0 || coveredTimes*worth >= price
}

// rejectsFarMore compares the seller with the median of the others in all, which is sorted.
func (h *history) rejectsFarMore(all []float32) bool {
	at, _ := slices.BinarySearch(all, h.rejects)
	rivals := slices.Delete(slices.Clone(all), at, at+1)
	var usual float32
	if len(rivals) > 0 {
		usual = rivals[len(rivals)/2]
	}
	// A few rejections prove little.
	asked := float32(h.Calls + h.Rejected)
	return h.rejects*asked/(asked+verdictCalls) > 2*usual+usualRejects
}

// lowered scales the score in a rank. One that has none falls behind the unrated.
func (r Rank) lowered(factor float32) Rank {
	if r < Passing {
		return min(r, Doubted)
	}
	return Passing + Rank(math.Round(float64(float32(r-Passing)*factor)))
}
