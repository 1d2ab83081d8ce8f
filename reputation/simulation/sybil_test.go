package simulation

import (
	"cmp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/ledger/identity"
	"hanse/reputation"
)

func TestUnreachedSybilsChangeNothing(t *testing.T) {
	honest := size(1000, 10_000)
	for _, l := range layouts {
		for _, seed := range seeds() {
			w := society(seed, honest, l)
			before := w.view()
			sybils := w.grow(size(1000, 10_000))
			for i, sybil := range sybils {
				for range 3 {
					w.flatter(sybil, w.pick(sybils))
					w.say(sybil, w.IntN(honest), reputation.Observation{Kind: reputation.Verdict, Tally: outcome(false), Unsafe: true})
				}
				w.call(sybil, i%honest, false)
				w.pin(sybil, w.pick(sybils))
				for _, verifier := range []int{anchor, w.IntN(honest)} {
					w.say(verifier, sybil, reputation.Observation{Kind: reputation.Probes, Tally: reputation.Tally{Passed: 100}, Confirmed: capability})
				}
			}
			after := w.view()
			for _, id := range w.ids[:honest] {
				require.Equal(t, before.Score(id), after.Score(id))
				require.Equal(t, before.Rank(id), after.Rank(id))
				// Pre-trust's own bad findings overrule a pass, and leave no confidence.
				if s := after.Score(id); s.Confidence > 0 || s.Breakdown.PassRate > 0 && after.Voice(id) != reputation.FailedPreTrust {
					require.Greater(t, after.Rank(id), reputation.Unrated)
				}
			}
			for _, id := range w.ids[honest:] {
				require.Equal(t, reputation.Unrated, after.Rank(id))
				require.False(t, after.Score(id).Rated)
				require.Zero(t, after.Score(id).Value)
				require.Zero(t, after.Trust(id))
			}
		}
	}
}

// farms are ways to arrange sybils behind their creators.
var farms = []struct {
	name  string
	build func(w *world, creators, sybils []int)
}{
	{"star", func(w *world, creators, sybils []int) {
		for _, sybil := range sybils {
			for _, creator := range creators {
				w.flatter(creator, sybil)
			}
		}
	}},
	{"chain", func(w *world, creators, sybils []int) {
		for i, sybil := range sybils {
			w.flatter(slices.Concat(creators, sybils[:i])[i], sybil)
		}
	}},
	{"tree", func(w *world, creators, sybils []int) {
		for i, sybil := range sybils {
			w.flatter(slices.Concat(creators, sybils[:i])[i/3], sybil)
		}
	}},
	{"mesh", func(w *world, creators, sybils []int) {
		for i, sybil := range sybils {
			if i < 20 {
				w.flatter(creators[i%len(creators)], sybil)
			}
			for range 5 {
				w.flatter(sybil, w.pick(sybils))
			}
		}
	}},
	{"funnel", func(w *world, creators, sybils []int) {
		for i, sybil := range sybils {
			w.flatter(creators[i%len(creators)], sybil)
			w.flatter(sybil, sybils[0])
		}
	}},
}

// vouchers returns agents at one depth that are about equally trusted, each in a branch of its own.
func vouchers(w *world, view *reputation.View, depth, count int) (chosen []int) {
	type voucher struct {
		agent  int
		branch identity.AgentID
	}
	var level []voucher
	for _, a := range w.Perm(len(w.ids)) {
		if x := view.Explain(w.ids[a]); len(x.Path) == depth && x.Voice == reputation.Counted {
			level = append(level, voucher{a, x.Path[0].Target})
		}
	}
	slices.SortStableFunc(level, func(a, b voucher) int { return cmp.Compare(view.Trust(w.ids[a.agent]), view.Trust(w.ids[b.agent])) })
	used := map[identity.AgentID]bool{}
	for _, v := range level[len(level)/2:] {
		if !used[v.branch] && len(chosen) < count {
			used[v.branch], chosen = true, append(chosen, v.agent)
		}
	}
	return chosen
}

// foothold is a world in which attackers hold k passes and their rival k+1, from the same vouchers.
type foothold struct {
	*world
	creators []int
	rival    int
}

func newFoothold(t *testing.T, seed uint64, l layout, depth, k, attackers int) foothold {
	w := society(seed, size(500, 2000), l)
	trusted := vouchers(w, w.view(), depth, k+1)
	require.Len(t, trusted, k+1)
	f := foothold{w, w.grow(attackers), w.grow(1)[0]}
	for i, voucher := range trusted {
		if w.verdict(voucher, f.rival, true); i < k {
			w.verdict(voucher, f.creators[i%attackers], true)
		}
	}
	for _, creator := range f.creators {
		f.copyTheAnchor(creator)
		for _, colleague := range f.creators {
			w.flatter(creator, colleague)
		}
	}
	return f
}

// copyTheAnchor earns the most contribution that there is.
func (f foothold) copyTheAnchor(author int) {
	for pair, balance := range f.balance {
		if pair[0] == anchor {
			f.say(author, pair[1], reputation.Observation{Kind: reputation.Calls, Tally: outcome(balance > 0), Time: start})
		}
	}
}

func TestSybilsDoNotMultiplyAFoothold(t *testing.T) {
	var cases, smeared int
	var closest float64
	for i, seed := range seeds() {
		for depth := 1; depth <= 3; depth++ {
			for j, holding := range [][2]int{{1, 1}, {2, 1}, {2, 2}} {
				for n, farm := range farms {
					if !*full && (depth+j+n)%3 != 0 {
						continue
					}
					f := newFoothold(t, seed, layouts[(i+n)%len(layouts)], depth, holding[0], holding[1])
					before, sybils := f.view(), f.grow(size(200, 1000))
					farm.build(f.world, f.creators, sybils)
					for _, sybil := range sybils {
						f.flatter(sybil, f.pick(f.creators))
					}
					f.copyTheAnchor(sybils[0])
					after := f.view()
					best := f.best(after, sybils)
					require.Less(t, best, after.Score(f.ids[f.rival]).Value, "%s at depth %d, holding %v", farm.name, depth, holding)
					for _, creator := range f.creators {
						require.LessOrEqual(t, after.Score(f.ids[creator]).Value, before.Score(f.ids[creator]).Value)
						require.LessOrEqual(t, after.Trust(f.ids[creator]), before.Trust(f.ids[creator]))
					}
					cases, closest = cases+1, max(closest, best/after.Score(f.ids[f.rival]).Value)

					for _, attacker := range slices.Concat(f.creators, sybils) {
						f.verdict(attacker, f.rival, false)
					}
					if after = f.view(); f.best(after, sybils) >= after.Score(f.ids[f.rival]).Value {
						smeared++
					}
				}
			}
		}
	}
	t.Logf("%d cases; the best attacker had %.2f of its rival's score; by also accusing the rival, attackers drew level or won in %d", cases, closest, smeared)
	require.LessOrEqual(t, smeared, cases/36)
}

func (f foothold) best(view *reputation.View, sybils []int) (score float64) {
	for _, attacker := range slices.Concat(f.creators, sybils) {
		score = max(score, view.Score(f.ids[attacker]).Value)
	}
	return score
}
