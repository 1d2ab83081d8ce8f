package simulation

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"hanse/reputation"
)

func TestTenPinnedBuyersRateHalfTheSellers(t *testing.T) {
	const sellers, pinned, calls, repeats = 200, 10, 60, 0.7
	for _, seed := range seeds() {
		w := newWorld(seed, 1)
		shops, buyers := w.grow(sellers), w.grow(size(100, 800))
		for i, buyer := range buyers {
			if i < pinned {
				w.pin(anchor, buyer)
			}
			var known []int
			for range calls {
				if known == nil || w.Float64() >= repeats {
					known = append(known, w.pick(shops))
					w.call(buyer, known[len(known)-1], w.Float64() >= honestErrors)
				} else {
					w.call(buyer, w.pick(known), w.Float64() >= honestErrors)
				}
			}
		}
		view, passing := w.view(), 0
		for _, shop := range shops {
			if view.Rank(w.ids[shop]) >= reputation.Passing {
				passing++
			}
		}
		t.Logf("seed %d: %d of %d sellers are rated with a pass", seed, passing, sellers)
		assert.GreaterOrEqual(t, passing, sellers/2)
	}
}

func TestTheMedianHonestScoreIsOverAHalf(t *testing.T) {
	const agents = 10_000
	for _, l := range layouts[:size(1, len(layouts))] {
		for _, seed := range seeds() {
			w := society(seed, agents, l)
			view, silenced := w.view(), 0
			var scores []float64
			for _, id := range w.ids {
				if scores = append(scores, view.Score(id).Value); view.Trust(id) > 0 && view.Voice(id) != reputation.Counted {
					silenced++
				}
			}
			slices.Sort(scores)
			t.Logf("%s, seed %d: 10th percentile %.2f, median %.2f, %d lost their voice", l.name, seed, scores[agents/10], scores[agents/2], silenced)
			assert.Greater(t, scores[agents/2], 0.5)
		}
	}
}
