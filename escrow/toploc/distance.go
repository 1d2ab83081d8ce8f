package toploc

import (
	"cmp"
	"slices"
)

// Distance says how far a payload lies from the verifier's own run, at its worst chunk and token.
type Distance struct {
	// Mismatches counts the largest values whose exponent differs from the proof's.
	Mismatches int `json:"exp_mismatches"`
	// Mean and Median are of the differences in mantissa among the rest.
	Mean   float64 `json:"mant_err_mean"`
	Median float64 `json:"mant_err_median"`
	// Shortfall is how far an output token's logit lies below the top one.
	Shortfall float64 `json:"logit_shortfall"`
}

// Strict is the most that a run in float32 is allowed. The median is what exposes lower precision.
var Strict = Distance{Mismatches: 8, Mean: 10, Median: 0, Shortfall: 1e-3}

// unrelated is toploc's figure for the mean and median when no exponent matches.
const unrelated = 1 << 64

func (d Distance) worse(other Distance) Distance {
	return Distance{max(d.Mismatches, other.Mismatches), max(d.Mean, other.Mean), max(d.Median, other.Median), max(d.Shortfall, other.Shortfall)}
}

func (p proof) distance(chunk []bfloat16) Distance {
	return p.compare(chunk, p.choose(chunk, len(p.coefficients)))
}

// compare gives toploc's statistics over the chosen indices. Like toploc, it ignores signs.
func (p proof) compare(chunk []bfloat16, indices []int) Distance {
	var differences []int
	sum := 0
	for _, index := range indices {
		if claimed, own := p.at(index), chunk[index]; claimed.exponent() == own.exponent() {
			difference := gap(claimed.mantissa(), own.mantissa())
			differences, sum = append(differences, difference), sum+difference
		}
	}
	n := len(differences)
	if n == 0 {
		return Distance{Mismatches: len(indices), Mean: unrelated, Median: unrelated}
	}
	slices.Sort(differences)
	return Distance{Mismatches: len(indices) - n, Mean: float64(sum) / float64(n), Median: float64(differences[(n-1)/2]+differences[n/2]) / 2}
}

// choose picks the k largest values of a chunk. Among those tied for the last places it takes the
// ones nearest to the proof, because honest provers break ties as their C++ library or GPU happens to.
func (p proof) choose(chunk []bfloat16, k int) []int {
	last := chunk[slices.MinFunc(largest(chunk, k), func(a, b int) int { return chunk[a].magnitude() - chunk[b].magnitude() })].magnitude()
	var chosen []int
	type tie struct{ index, miss int }
	var ties []tie
	for index, value := range chunk {
		if value.magnitude() > last {
			chosen = append(chosen, index)
		} else if value.magnitude() == last {
			ties = append(ties, tie{index, gap(p.at(index).magnitude(), last)})
		}
	}
	slices.SortStableFunc(ties, func(a, b tie) int { return cmp.Compare(a.miss, b.miss) })
	for _, t := range ties[:k-len(chosen)] {
		chosen = append(chosen, t.index)
	}
	return chosen
}

func gap(a, b int) int { return max(a-b, b-a) }
