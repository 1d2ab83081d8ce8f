package reputation

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/money"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const cent = money.USD / 100

// shop is a story whose buyers keep their totals as an Engine does.
type shop struct {
	*story
	totals map[[2]string]*total
	roots  []identity.AgentID
}

func newShop() *shop {
	return &shop{newStory(), map[[2]string]*total{}, []identity.AgentID{id("anchor"), id("me")}}
}

func (s *shop) record(buyer, seller string, count int, o Outcome) *shop {
	key := [2]string{buyer, seller}
	if s.totals[key] == nil {
		s.totals[key] = &total{Now: statement{Target: id(seller)}}
	}
	for range count {
		s.now = s.now.Add(time.Second)
		s.totals[key].add(o, s.now)
	}
	s.Add(s.totals[key].Now.observation(id(buyer), Calls))
	return s
}

// calls makes calls one after another.
func (s *shop) calls(buyer, seller string, count int, result Result) *shop {
	return s.record(buyer, seller, count, Outcome{Result: result, Price: cent, Took: 120 * time.Millisecond})
}

// crash fails calls that all began together.
func (s *shop) crash(buyer, seller string, count int) *shop {
	return s.record(buyer, seller, count, Outcome{Result: Timeout, Price: cent, Started: s.now})
}

func (s *shop) view() *View { return s.Compute(s.roots, s.now) }

func (s *shop) value(seller string) float64 { return s.view().Score(id(seller)).Value }

func (s *shop) ranks(price money.Amount, sellers ...string) []Rank {
	var offers []Offer
	for _, seller := range sellers {
		offers = append(offers, Offer{Agent: id(seller), Price: price})
	}
	return s.view().Ranks(offers)
}

func TestACrashIsOneIncident(t *testing.T) {
	s := newShop().calls("anchor", "seller", 40, Pass).calls("anchor", "rival", 1, Pass)
	before := s.value("seller")
	require.Greater(t, s.crash("anchor", "seller", 4).value("seller"), before*2/3)
	require.Equal(t, "90% of 44 calls succeeded, 1 independent source, typically 120ms, up 97%", s.view().Performance(id("seller")).Summary())
	ranks := s.ranks(cent, "seller", "rival")
	require.Greater(t, ranks[0], ranks[1], "one lucky call does not beat a long record")

	require.Greater(t, s.crash("me", "seller", 2).value("seller"), before*2/3, "it hit another buyer's first calls too")
	require.Zero(t, s.calls("me", "seller", 2, Fail).value("seller"), "lasting failure")
}

func TestMissingRefundsOfOneCrashAreOneMoreIncident(t *testing.T) {
	s := newShop().calls("anchor", "seller", 40, Pass).crash("anchor", "seller", 4)
	s.record("anchor", "seller", 4, Outcome{Result: Fail, Price: cent, Unrefunded: true})
	require.Equal(t, 2, s.totals[[2]string{"anchor", "seller"}].Now.missed())
}

func TestBusyBuyersStillSeeAnUnsteadySeller(t *testing.T) {
	s := newShop()
	started := s.now
	for range 20 {
		s.record("anchor", "seller", 1, Outcome{Result: Fail, Started: started})
		s.record("anchor", "seller", 1, Outcome{Result: Pass, Started: started})
	}
	require.Equal(t, 0.5, s.view().Score(id("seller")).Breakdown.PassRate)
}

func TestRejectionsBlameNobodyUntilRivalsRejectFarLess(t *testing.T) {
	s := newShop().calls("anchor", "picky", 40, Pass).calls("anchor", "rival", 40, Pass)
	score, ranks := s.value("picky"), s.ranks(cent, "picky", "rival")
	require.Equal(t, ranks, s.calls("me", "picky", 3, Rejection).ranks(cent, "picky", "rival"))

	after := s.calls("anchor", "picky", 40, Rejection).ranks(cent, "picky", "rival")
	require.Less(t, after[0], after[1])
	require.Equal(t, score, s.value("picky"))
	require.Equal(t, ranks, s.calls("anchor", "rival", 30, Rejection).ranks(cent, "picky", "rival"), "the inputs were at fault")

	require.Equal(t, []Rank{Doubted, Unrated}, s.calls("me", "wall", 4, Rejection).ranks(cent, "wall", "untried"))
}

func TestCheapCallsDoNotVouchForADearOne(t *testing.T) {
	s := newShop().calls("anchor", "seller", 20, Pass)
	require.Greater(t, s.ranks(30*cent, "seller")[0], Passing)
	require.Equal(t, Unrated, s.ranks(money.USD, "seller")[0])

	s.record("anchor", "seller", 1, Outcome{Result: Pass, Price: money.USD})
	require.Greater(t, s.ranks(money.USD, "seller")[0], Passing)
	s.record("anchor", "seller", 1, Outcome{Result: Fail, Price: money.USD}).calls("anchor", "seller", 100, Pass)
	require.Equal(t, Unrated, s.ranks(money.USD, "seller")[0], "cheap calls do not wash out a dear failure")

	s.buy("anchor", "older", Tally{Passed: 5, Paid: 5}).rate("anchor", "judged", Pass)
	for _, rank := range s.ranks(money.USD, "older", "judged") {
		require.Greater(t, rank, Passing, "a record without prices holds for any")
	}
}

func TestANewIDNeverBeatsAMendedOne(t *testing.T) {
	for _, past := range []int{0, 3, 40} {
		for _, failures := range []int{1, 3, 30} {
			s := newShop().calls("me", "old", past, Pass).calls("me", "old", failures, Fail)
			for calls := 1; calls <= 12; calls++ {
				ranks := s.calls("me", "old", 1, Pass).calls("me", "new", 1, Pass).ranks(cent, "old", "new")
				require.GreaterOrEqual(t, ranks[0], ranks[1], "%d good calls after %d passes and %d failures", calls, past, failures)
			}
		}
	}
}

// tried counts whom a buyer's calls go to. The first seller is the best, and only the broken one fails.
func (s *shop) tried(calls int, prices map[string]money.Amount, sellers ...string) map[string]int {
	var trials Trials
	var offers []Offer
	for _, seller := range sellers {
		offers = append(offers, Offer{Agent: id(seller), Price: max(cent, prices[seller])})
	}
	counts, random := map[string]int{}, rand.New(rand.NewPCG(1, 0))
	for range calls {
		seller := sellers[trials.Choose(s.view(), offers, random)]
		counts[seller]++
		if seller == "broken" {
			s.calls("me", seller, 1, Fail)
		} else {
			s.calls("me", seller, 1, Pass)
		}
	}
	return counts
}

func TestTrialsAreFewAndCheap(t *testing.T) {
	s := newShop().calls("me", "recovered", 3, Fail)
	s.rate("me", "refused", Fail)
	counts := s.tried(600, map[string]money.Amount{"dearer": 3 * cent}, "best", "recovered", "new", "refused", "dearer")
	require.Equal(t, map[string]int{"best": 580, "recovered": 10, "new": 10}, counts, "trials end once a seller has proved itself")

	dear := map[string]money.Amount{"best": money.USD, "new": money.USD}
	require.Equal(t, map[string]int{"best": 100}, newShop().tried(100, dear, "best", "new"))
	require.Equal(t, 5, newShop().tried(620, nil, "best", "broken")["broken"], "failed trials grow rare")
}

func TestAFloodOfNewIDsTakesHalfTheTrialsAtMost(t *testing.T) {
	s := newShop().calls("me", "recovered", 3, Fail)
	offers := []Offer{{Agent: id("best"), Price: cent}, {Agent: id("recovered"), Price: cent}}
	for i := range 100 {
		offers = append(offers, Offer{Agent: id(fmt.Sprint("sybil ", i)), Price: cent})
	}
	places := s.view().worthATrial(offers, rand.New(rand.NewPCG(1, 0)))
	require.Len(t, places, 2)
	require.Contains(t, places, 1)
}

func TestStrangersMoveNoFigure(t *testing.T) {
	s := newShop().calls("anchor", "seller", 9, Pass).calls("me", "seller", 1, Fail)
	before := s.view().Performance(id("seller"))
	require.Equal(t, "90% of 10", before.SuccessText())
	require.Equal(t, 2, before.Sources)
	s.calls("stranger", "seller", 500, Pass).calls("stranger", "seller", 500, Rejection)
	require.Equal(t, before, s.view().Performance(id("seller")))
}

func TestPinsOutvoteOneThatPraisesCheats(t *testing.T) {
	s := newStory().rate("anchor", "hostile", Pass).rate("hostile", "ringleader", Pass)
	for i := range 6 {
		pin, cheat := fmt.Sprint("pin ", i), fmt.Sprint("cheat ", i)
		s.rate("anchor", pin, Pass).rate("hostile", cheat, Pass)
	}
	for i := range fewestJurors {
		require.Equal(t, Counted, s.view().Voice(id("hostile")), "%d jurors are too few", i)
		s.buy(fmt.Sprint("pin ", i), fmt.Sprint("cheat ", i), Tally{Failed: 1})
	}
	require.Equal(t, VouchesForCheats, s.view().Voice(id("hostile")))
	require.False(t, s.score("cheat 5").Rated)
	require.Equal(t, Counted, s.view().Voice(id("pin 0")))
}

func TestAMinorityOfPinsSilencesNobody(t *testing.T) {
	s := newStory()
	for i := range 20 {
		s.rate("anchor", fmt.Sprint("pin ", i), Pass)
	}
	for i := range 10 {
		seller := fmt.Sprint("seller ", i)
		s.rate("pin 19", seller, Pass)
		for hostile := range 5 {
			s.rate(fmt.Sprint("pin ", hostile), seller, Fail)
		}
	}
	require.Equal(t, Counted, s.view().Voice(id("pin 19")))
}

func TestAdviceForetellsTheScore(t *testing.T) {
	s := newShop().calls("me", "seller", 5, Pass)
	require.Equal(t, 0.14, s.value("seller"))
	require.Contains(t, s.view().Explain(id("seller")).Advice(id("me")), "raise it to about 0.28.")
	require.Equal(t, 0.28, s.calls("anchor", "seller", 1, Pass).value("seller"))
}

func TestTheExampleInTheDocs(t *testing.T) {
	s := newShop()
	s.roots = append(s.roots, id("pin"))
	s.Declare(id("tides"), ledger.Profile{Capabilities: []string{"data.tides"}})
	require.Equal(t, 0.17, s.record("me", "tides", 40, Outcome{Result: Pass, Confirmed: "data.tides"}).value("tides"))
	require.InDelta(t, 0.13, s.crash("me", "tides", 4).value("tides"), 0.005)
	require.InDelta(t, 0.55, s.calls("anchor", "tides", 1, Pass).calls("pin", "tides", 1, Pass).value("tides"), 0.005)
	require.Zero(t, s.calls("me", "tides", 3, Fail).value("tides"))
	require.Positive(t, s.calls("me", "tides", 1, Pass).value("tides"))
}
