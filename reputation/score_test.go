package reputation

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/ledger"
	"hanse/ledger/identity"
)

func TestScoreFollowsItsFormula(t *testing.T) {
	s := newStory().rate("anchor", "judge", Pass)
	s.Declare(id("worker"), ledger.Profile{Capabilities: []string{"code-review@1", "reasoning"}})
	s.say("anchor", "worker", Observation{Kind: Verdict, Tally: Pass.tally(), Coherence: new(0.8), Confirmed: []string{"Code_Review", "other"}})
	s.hire("judge", "worker", Job{ID: "a", Ending: Accepted, Rating: 5})
	s.rate("worker", "judge", Pass)
	// The anchor weighs 1 and the judge 1/4. They are 1 and 0.9 of a source.
	coherence, contribution := (0.8+0.25)/1.25, math.Log(2)/math.Log(51)
	raw := 0.35 + 0.2*coherence + 0.15*contribution + 0.15 + 0.15*0.5
	require.Equal(t, Score{
		Rated: true, Value: thousandths(raw*0.38 + 0.15*0.18), Raw: thousandths(raw), Confidence: 0.38, Sources: 1.9, Verifications: 1,
		Breakdown: Components{PassRate: 1, Coherence: thousandths(coherence), Contribution: thousandths(contribution), Uptime: 1, Confirmation: 0.5, TaskCompletion: 0.18},
	}, s.score("worker"))
}

func TestAVouchedAgentBeatsAnUnvouchedPair(t *testing.T) {
	s := newStory().rate("anchor", "vouched", Pass).rate("x", "y", Pass).rate("y", "x", Pass)
	require.Positive(t, s.score("vouched").Value)
	require.Equal(t, Score{}, s.score("x"))
}

func TestWhatEarnsAVote(t *testing.T) {
	for name, c := range map[string]struct {
		Observation
		rated, votes bool
	}{
		"probes":           {Observation{Kind: Probes, Tally: Tally{Passed: 900, Paid: 900}}, false, false},
		"free calls":       {Observation{Kind: Calls, Tally: Tally{Passed: 900}}, true, false},
		"one paid call":    {Observation{Kind: Calls, Tally: Tally{Passed: 1, Paid: 1}}, true, false},
		"custom":           {Observation{Kind: Calls, Tally: Tally{Passed: 3, Paid: 3}}, true, true},
		"unreliable":       {Observation{Kind: Calls, Tally: Tally{Passed: 9, Paid: 9, Failed: 2}}, true, false},
		"timer":            {Job{Ending: AutoAccepted}.Observation(noon), true, false},
		"proof":            {Job{Ending: Proven}.Observation(noon), true, false},
		"acceptance":       {Job{Ending: Accepted}.Observation(noon), true, true},
		"pin":              {Observation{Kind: Pin, Tally: Pass.tally()}, true, true},
		"an unsafe pass":   {Observation{Kind: Verdict, Tally: Pass.tally(), Unsafe: true}, true, false},
		"a withdrawn pin":  {Observation{Kind: Pin}, false, false},
		"a passing report": {Observation{Kind: Verdict, Tally: Pass.tally()}, true, true},
	} {
		s := newStory().say("anchor", "seller", c.Observation).rate("seller", "friend", Pass)
		require.Equal(t, c.rated, s.score("seller").Value > 0, name)
		require.Equal(t, c.votes, s.score("friend").Rated, name)
	}
}

func TestRepeatsAndDependantsAddNoConfidence(t *testing.T) {
	s := newStory().rate("anchor", "a", Pass).rate("anchor", "b", Pass).rate("a", "seller", Pass)
	one := s.score("seller").Confidence
	for i := range 30 {
		s.rate("a", "seller", Pass).rate("a", fmt.Sprint(i), Pass).rate(fmt.Sprint(i), "seller", Pass)
	}
	require.Equal(t, one, s.score("seller").Confidence)
	require.Equal(t, 2*one, s.rate("b", "seller", Pass).score("seller").Confidence)
}

func TestEvidenceFadesAndPinsDoNot(t *testing.T) {
	s := newStory().rate("anchor", "rated", Pass).say("anchor", "pinned", Observation{Kind: Pin, Tally: Pass.tally()})
	fresh := s.view()
	s.now = noon.Add(60 * days)
	require.InDelta(t, fresh.Score(id("rated")).Value/math.E, s.score("rated").Value, 0.001)
	s.now = noon.Add(horizon * days)
	require.False(t, s.score("rated").Rated)
	require.Equal(t, fresh.Score(id("pinned")), s.score("pinned"))
	s.now = noon.Add(-2 * days)
	require.False(t, s.score("rated").Rated, "a report from the future waits")
}

func TestALaterVerdictReplacesAnEarlier(t *testing.T) {
	s := newStory().rate("anchor", "seller", Pass).rate("seller", "friend", Pass).rate("anchor", "seller", Fail)
	require.Equal(t, Failing, s.view().Rank(id("seller")))
	require.False(t, s.score("friend").Rated)
	require.Equal(t, 1.0, s.rate("anchor", "seller", Pass).score("seller").Breakdown.PassRate)
	require.True(t, s.score("friend").Rated)
}

func TestDistrustSilencesWhateverOthersSay(t *testing.T) {
	s := newStory().rate("anchor", "a", Pass).rate("a", "cheat", Pass).rate("cheat", "friend", Pass).rate("anchor", "cheat", Fail)
	require.Equal(t, FailedPreTrust, s.view().Voice(id("cheat")))
	require.False(t, s.score("friend").Rated)
	require.Equal(t, Counted, s.view().Voice(id("a")), "one cheat does not sink its voucher")

	s.rate("a", "second cheat", Pass).rate("anchor", "second cheat", Fail)
	require.NotEqual(t, Counted, s.view().Voice(id("a")))
}

func TestOnlyPreTrustSilences(t *testing.T) {
	s := newStory().rate("anchor", "critic", Pass).rate("anchor", "bully", Pass).rate("bully", "critic", Fail).rate("critic", "seller", Pass)
	require.True(t, s.score("seller").Rated)
	for _, good := range []string{"x", "y"} {
		s.rate("anchor", good, Pass).rate("bully", good, Fail)
	}
	require.Equal(t, ContradictsPreTrust, s.view().Voice(id("bully")))
	require.Equal(t, 1.0, s.score("critic").Breakdown.PassRate)
}

func TestAStreakOfFailuresOutweighsALongPast(t *testing.T) {
	s := newStory().say("anchor", "seller", Observation{Kind: Calls, Tally: Tally{Passed: 1000, Failed: 2}, Streak: 2})
	require.Greater(t, s.view().Rank(id("seller")), Unrated)
	s.say("anchor", "seller", Observation{Kind: Calls, Tally: Tally{Passed: 1000, Failed: 3}, Streak: 3})
	require.Equal(t, Failing, s.view().Rank(id("seller")))
	require.Zero(t, s.score("seller").Value)
	s.now = s.now.Add(days)
	require.Greater(t, s.view().Rank(id("seller")), Unrated, "it gets another try")
	require.Equal(t, Failing, s.buy("anchor", "seller", Tally{Failed: 1}).view().Rank(id("seller")))
}

func TestFiveTimeoutsSuspendAndAPassRestores(t *testing.T) {
	s := newStory().rate("anchor", "other", Pass)
	for range suspendingStreak {
		require.False(t, s.score("seller").Suspended)
		s.rate("anchor", "seller", Timeout).rate("other", "victim", Timeout)
	}
	require.True(t, s.score("seller").Suspended)
	require.False(t, s.score("victim").Suspended, "only pre-trust suspends")
	require.False(t, s.say("anchor", "seller", Observation{Kind: Probes, Tally: Pass.tally()}).score("seller").Suspended)
}

func TestHearsayOnlyOrdersTheUnrated(t *testing.T) {
	s := newStory().buy("anchor", "witness", Tally{Passed: 1, Paid: 1}).buy("witness", "bad", Tally{Failed: 1}).buy("witness", "good", Tally{Passed: 1})
	require.Equal(t, Doubted, s.view().Rank(id("bad")))
	require.Equal(t, Unrated, s.view().Rank(id("good")))
	require.Equal(t, Score{}, s.score("bad"))
}

func TestWorkCountsOnlyTrustedBuyers(t *testing.T) {
	s := newStory().hire("anchor", "worker", Job{ID: "a", Ending: Accepted}).hire("anchor", "worker", Job{ID: "a", Ending: Accepted, Rating: 4})
	s.hire("anchor", "worker", Job{ID: "b", Ending: AutoAccepted}).hire("anchor", "worker", Job{ID: "c", Ending: Missed})
	s.hire("stranger", "worker", Job{ID: "d", Ending: Accepted, Rating: 5})
	activity := s.view().Activity(id("worker"))
	require.Equal(t, []float64{1.5, 1}, []float64{activity.Accepted, activity.Failed})
}

func TestSkillTrustIgnoresStrangers(t *testing.T) {
	zod := ledger.Skill{Name: "zod", Registry: "npm"}
	s := newStory().rate("anchor", "user", Pass)
	for _, name := range []string{"user", "stranger", "rogue"} {
		s.Declare(id(name), ledger.Profile{Skills: []ledger.Skill{zod}})
	}
	require.Equal(t, s.score("user").Value, s.view().SkillTrust(zod))
	require.Zero(t, s.view().SkillTrust(ledger.Skill{Name: "zod", Registry: "pypi"}))
	s.say("anchor", "rogue", Observation{Kind: Verdict, Tally: Fail.tally(), Unsafe: true})
	require.Zero(t, s.view().SkillTrust(zod))
}

func TestOfferingFollowsDeclarations(t *testing.T) {
	s := newStory().rate("anchor", "a", Pass).rate("anchor", "b", Pass).rate("a", "b", Pass)
	for _, name := range []string{"a", "b", "stranger"} {
		s.Declare(id(name), ledger.Profile{Capabilities: []string{"data.feed@1"}})
	}
	require.Equal(t, []identity.AgentID{id("b"), id("a")}, s.view().Offering("data.feed", 9))
	s.Declare(id("b"), ledger.Profile{})
	require.Equal(t, []identity.AgentID{id("a")}, s.view().Offering("data.feed@1", 9))
}

func TestExplanationSaysWhoCountsAndWhy(t *testing.T) {
	s := newStory().rate("anchor", "judge", Pass).rate("judge", "seller", Pass).rate("seller", "puppet", Pass)
	s.rate("puppet", "seller", Pass).rate("stranger", "seller", Fail)
	x := s.view().Explain(id("seller"))
	require.Equal(t, map[Hearing]int{Counted: 1, Circular: 1, NoPath: 1}, x.Authors)
	require.Equal(t, []identity.AgentID{id("anchor"), id("judge")}, []identity.AgentID{x.Path[0].Author, x.Path[1].Author})
	require.Equal(t, id("judge"), x.Reports[0].Author)
	require.Equal(t, 1.0, x.Reports[0].Share)
	require.Equal(t, []identity.AgentID{id("anchor")}, x.Reports[0].Through)
}
