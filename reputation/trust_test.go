package reputation

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/ledger"
	"hanse/ledger/identity"
)

// denseTrust is EigenTrust by power iteration on a full matrix, with unspent trust returned to pre-trust.
// It is scaled so that a pre-trusted agent has 1.
func denseTrust(votes [][]float32, roots int) []float64 {
	n := len(votes)
	share := make([][]float32, n)
	for i, row := range votes {
		var total float32
		for _, vote := range row {
			total += vote
		}
		for _, vote := range row {
			share[i] = append(share[i], vote*(passedOn/max(total, 1)))
		}
	}
	// Bellman and Ford's rounds find the strongest paths.
	strength := make([]float32, n)
	for i := range roots {
		strength[i] = 1
	}
	for range n {
		for i := range n {
			for j := range n {
				strength[j] = max(strength[j], strength[i]*share[i][j])
			}
		}
	}
	trust := make([]float64, n)
	for range 200 {
		next, returned := make([]float64, n), 1.0
		for i := range n {
			for j := range n {
				if strength[i] > strength[j] {
					next[j] += trust[i] * float64(share[i][j])
					returned -= trust[i] * float64(share[i][j])
				}
			}
		}
		for i := range roots {
			next[i] += returned / float64(roots)
		}
		trust = next
	}
	unit := trust[0]
	for i := range trust {
		trust[i] /= unit
	}
	return trust
}

func TestSparseTrustMatchesDense(t *testing.T) {
	reached := 0
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		n, roots := 4+random.IntN(50), 1+random.IntN(3)
		density, b, votes := random.Float64()*6/float64(n), NewBook(), make([][]float32, n)
		var preTrust []identity.AgentID
		for i := range n {
			if votes[i] = make([]float32, n); i < roots {
				preTrust = append(preTrust, numbered(i))
			}
			for j := range n {
				if i == j || random.Float64() > density {
					continue
				}
				// Ages make the votes uneven. Two paths of nearly equal strength are then rare.
				age := random.IntN(100)
				votes[i][j] = float32(decayByAge[age]*verdictCalls) / verdictCalls
				b.Add(Observation{Author: numbered(i), Target: numbered(j), Kind: Verdict, Tally: Pass.tally(), Time: noon.AddDate(0, 0, -age)})
			}
		}
		view := b.Compute(preTrust, noon)
		for i, want := range denseTrust(votes, roots) {
			if want == 0 {
				require.Zero(t, view.Trust(numbered(i)), "seed %d", seed)
				continue
			}
			reached++
			require.InEpsilon(t, want, view.Trust(numbered(i)), 1e-5, "seed %d", seed)
		}
	}
	require.Greater(t, reached, 1500)
}

func TestOrderAndRepeatsChangeNothing(t *testing.T) {
	const agents = 40
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 1))
		all, preTrust := anyObservations(random, agents, 600), []identity.AgentID{numbered(0), numbered(1)}
		want := bookOf(agents, all).Compute(preTrust, noon)
		require.Greater(t, want.Totals().Rated, agents/4)

		all = append(all, all[:200]...)
		random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		b := bookOf(agents, all[:100])
		for i, o := range all[100:] {
			if b.Add(o); i%100 == 0 {
				b.Compute(preTrust[:1], noon)
			}
		}
		got := b.Compute([]identity.AgentID{preTrust[1], preTrust[0], preTrust[1]}, noon)
		for n := range agents {
			a, _ := want.find(numbered(n))
			same, _ := got.find(numbered(n))
			require.Equal(t, want.score(a), got.score(same))
			require.Equal(t, want.Explain(numbered(n)), got.Explain(numbered(n)))
			offers := []Offer{{Agent: numbered(n), Price: 1000}, {Agent: numbered(0), Price: 1000}}
			require.Equal(t, want.Ranks(offers), got.Ranks(offers))
			require.Equal(t, want.Activity(numbered(n)), got.Activity(numbered(n)))
		}
		require.Equal(t, want.Totals(), got.Totals())
		require.Equal(t, want.Offering("c1", 10), got.Offering("c1", 10))
		require.Equal(t, want.Reached(30), got.Reached(30))
		require.Equal(t, want.SkillTrust(ledger.Skill{Name: "zod"}), got.SkillTrust(ledger.Skill{Name: "zod"}))
	}
}

func TestLendingTrustNeverRaisesOnesOwn(t *testing.T) {
	const agents = 30
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 2))
		b, preTrust, lender := NewBook(), []identity.AgentID{numbered(0)}, numbered(1)
		pass := func(author, target identity.AgentID) {
			b.Add(Observation{Author: author, Target: target, Kind: Verdict, Tally: Pass.tally(), Time: noon})
		}
		for range 3 * agents {
			if author := numbered(random.IntN(agents)); author != lender {
				pass(author, numbered(random.IntN(agents)))
			}
		}
		before := b.Compute(preTrust, noon)
		for range 1 + random.IntN(4) {
			pass(lender, numbered(random.IntN(agents)))
		}
		friend := numbered(agents)
		pass(lender, friend)
		pass(friend, lender)
		after := b.Compute(preTrust, noon)
		require.LessOrEqual(t, after.Trust(lender), before.Trust(lender), "seed %d", seed)
		require.LessOrEqual(t, after.Score(lender).Confidence, before.Score(lender).Confidence, "seed %d", seed)
	}
}
