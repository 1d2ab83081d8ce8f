package reputation

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json/v2"
	"fmt"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/fault"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
)

var testJob = Learn(ledger.Define(65016, "test_job", func(ledger.Rules, identity.NodeKey, ledger.Entry) error { return nil }),
	func(r ledger.Record) (Job, bool) {
		return Job{Buyer: id("anchor"), Worker: r.Agent, Ending: Accepted, Vouched: ledger.Place{Node: identity.NodeKey(r.Body), Position: ledger.At(1, 1)}}, true
	})

// host is a ledger with an Engine, whose operator has the host's name.
type host struct {
	*ledgertest.Node
	engine *Engine
	config Config
	stop   func()
	// ahead is how far its clock is past noon.
	ahead atomic.Int64
	// told counts the verdicts that the Engine has passed on.
	told atomic.Int64
	t    testing.TB
}

func (h *host) now() time.Time { return noon.Add(time.Duration(h.ahead.Add(int64(time.Millisecond)))) }

func (h *host) clock(c *ledger.Config) { c.Now = h.now }

func (h *host) skip(d time.Duration) { h.ahead.Add(int64(d)) }

func newHost(t testing.TB, name string, options ...func(*Config)) *host {
	h := &host{t: t}
	h.Node = ledgertest.New(t, name+"'s node", h.clock)
	h.Join(name)
	h.config = Config{Ledger: h.Ledger, Store: h.Config.Store, Key: ledgertest.Key(name), Anchors: []identity.AgentID{id("anchor")}, Now: h.now}
	for _, option := range options {
		option(&h.config)
	}
	h.start()
	t.Cleanup(func() { h.stop() })
	return h
}

func (h *host) start() {
	var err error
	h.engine, err = Open(h.config)
	require.NoError(h.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { h.engine.Run(ctx, func(c Change) { h.told.Add(int64(len(c.Verdicts))) }) })
	h.stop = func() {
		cancel()
		running.Wait()
		require.NoError(h.t, h.engine.Save())
	}
}

func (h *host) view() *View {
	require.NoError(h.t, h.Flush(h.t.Context()))
	view, err := h.engine.Fresh(h.t.Context())
	require.NoError(h.t, err)
	return view
}

func (h *host) rated(name string) bool { return h.view().Score(id(name)).Rated }

func reportBy(t testing.TB, author, target string, result Result) ledger.Entry {
	entry, err := (&Report{Assignment: "a", Target: id(target), Result: result}).Entry(ledgertest.Key(author))
	require.NoError(t, err)
	return entry
}

func TestOnlyAHomeSpeaksForItsAgent(t *testing.T) {
	anchor, rogue, reader := newHost(t, "anchor"), newHost(t, "rogue"), newHost(t, "reader")
	anchor.Write(reportBy(t, "anchor", "judge", Pass))
	rogue.Write(reportBy(t, "judge", "replayed", Pass))
	first, second := ledgertest.New(t, "first", anchor.clock), ledgertest.New(t, "second", anchor.clock)
	first.Join("judge")
	first.Write(reportBy(t, "judge", "early", Pass))
	second.Learn(first)
	second.Join("judge")
	first.Write(reportBy(t, "judge", "late", Pass))

	reader.Learn(anchor.Node, rogue.Node, first)
	require.True(t, reader.rated("late"))
	reader.Learn(second)
	require.True(t, reader.rated("early"))
	require.False(t, reader.rated("late"), "its old home spoke after it had left")
	require.False(t, reader.rated("replayed"))
	require.Eventually(t, func() bool { return reader.Trusted(second.Self()) }, time.Minute, time.Millisecond)
	require.False(t, reader.Trusted(rogue.Self()))
}

func TestAVerdictThatComesBeforeTheVoteForItsAuthorIsToldOnce(t *testing.T) {
	reader := newHost(t, "reader")
	reader.view()
	reader.skip(time.Minute)
	anchor, judge := ledgertest.New(t, "anchor's node", reader.clock), ledgertest.New(t, "judge's node", reader.clock)
	anchor.Join("anchor")
	anchor.Write(reportBy(t, "anchor", "judge", Pass))
	judge.Join("judge")
	judge.Write(reportBy(t, "judge", "reader", Pass))

	reader.Learn(judge)
	reader.view()
	require.Zero(t, reader.told.Load(), "a stranger's verdict")
	reader.Learn(anchor)
	reader.view()
	require.EqualValues(t, 2, reader.told.Load())
	reader.skip(24 * time.Hour)
	reader.view()
	require.EqualValues(t, 2, reader.told.Load())
}

func TestAForkVoidsVotes(t *testing.T) {
	reader, home := newHost(t, "anchor"), ledgertest.New(t, "home")
	author := ledgertest.NewAuthor("home", 1)
	joined := author.Block(t, home.JoinEntry("judge"))
	twin := author
	author.Next.Time = noon
	_, err := reader.Accept(joined, author.Block(t, reportBy(t, "judge", "seller", Pass)))
	require.NoError(t, err)
	reader.Write(reportBy(t, "anchor", "judge", Pass))
	require.True(t, reader.rated("seller"))
	_, _ = reader.Accept(twin.Notes(t, 1, "other")...)
	require.NotZero(t, reader.Chain(author.Node()).Fork)
	require.False(t, reader.rated("seller"))
}

func TestAJobOnAnotherChainNeedsTheBuyersHome(t *testing.T) {
	anchor := newHost(t, "anchor")
	house := ledgertest.New(t, "house", anchor.clock)
	for worker, voucher := range map[string]identity.NodeKey{"vouched": anchor.Self(), "claimed": house.Self()} {
		house.Write(ledger.Entry{Type: testJob, Agent: id(worker), Body: voucher[:]})
	}
	anchor.Learn(house)
	require.True(t, anchor.rated("vouched"))
	require.False(t, anchor.rated("claimed"))
}

func TestPinsArePreTrustHereAndVotesElsewhere(t *testing.T) {
	anchor, reader := newHost(t, "anchor"), newHost(t, "reader")
	view, err := anchor.engine.SetPin(t.Context(), id("buyer"), true)
	require.NoError(t, err)
	require.True(t, view.PreTrusted(id("buyer")))
	reader.Learn(anchor.Node)
	require.Equal(t, 0.5, reader.view().Trust(id("buyer")))

	_, err = reader.engine.SetPin(t.Context(), id("anchor"), false)
	require.NoError(t, err)
	reader.stop()
	reader.start()
	require.Equal(t, []identity.AgentID{id("reader")}, reader.view().PreTrust())
	require.False(t, reader.rated("buyer"))
}

func TestCallsCountAtOnceAndArePublishedSparingly(t *testing.T) {
	buyer, reader := newHost(t, "anchor"), newHost(t, "reader")
	published := func() Counts {
		require.NoError(t, buyer.Flush(t.Context()))
		reader.Learn(buyer.Node)
		if reports := reader.view().Explain(id("seller")).Reports; reports != nil {
			return reports[0].Calls
		}
		return Counts{}
	}
	buyer.view()
	buyer.engine.Record(Outcome{Target: id("seller"), Result: Pass, Price: 1000})
	require.True(t, buyer.rated("seller"))
	require.Zero(t, published())

	buyer.stop()
	buyer.start()
	for range 99 {
		require.NoError(t, buyer.engine.flushTotals(true))
		buyer.engine.Record(Outcome{Target: id("seller"), Result: Pass, Price: 1000})
	}
	require.Equal(t, Counts{Passed: 64}, published())
	require.Equal(t, Counts{Passed: 100}, buyer.view().Explain(id("seller")).Reports[0].Calls)
	require.LessOrEqual(t, len(buyer.Held()), 1+7, "a join, and a total each time that the count doubled")

	buyer.skip(days)
	reader.skip(days)
	require.NoError(t, buyer.engine.flushTotals(false))
	require.Equal(t, Counts{Passed: 100}, published(), "the day's last total follows midnight")
	require.Equal(t, buyer.view().Score(id("seller")), reader.view().Score(id("seller")))
}

func TestPrivateCallsStayOffTheChainAndSurviveRestarts(t *testing.T) {
	buyer := newHost(t, "anchor", func(c *Config) { c.PrivateCalls = true })
	blocks := len(buyer.Held())
	buyer.engine.Record(Outcome{Target: id("seller"), Result: Pass})
	buyer.skip(days)
	require.NoError(t, buyer.engine.flushTotals(true))
	buyer.stop()
	buyer.start()
	require.True(t, buyer.rated("seller"))
	require.Len(t, buyer.Held(), blocks)
}

func TestChainsThatComeAndGoLeaveNothingInMemory(t *testing.T) {
	reader := newHost(t, "anchor", func(c *Config) { c.PrivateCalls = true })
	reader.engine.Record(Outcome{Target: id("old"), Result: Pass})
	reader.skip(days)
	require.NoError(t, reader.engine.flushTotals(true))
	reader.engine.Record(Outcome{Target: id("new"), Result: Pass})
	reader.view()

	liar := ledgertest.NewAuthor("liar", 1)
	twin, named := liar, 0
	for named < leastWaste {
		statements := make([]statement, maxStatements)
		for i := range statements {
			statements[i], named = statement{Target: numbered(named), Time: noon.UnixMilli(), Tally: Pass.tally()}, named+1
		}
		entry, err := callList.sign(ledgertest.Key("liar"), ledgertest.Rules.Network, statements)
		require.NoError(t, err)
		_, err = reader.Accept(liar.Block(t, entry))
		require.NoError(t, err)
	}
	require.Greater(t, len(reader.view().ids), named)
	_, err := reader.Accept(twin.Notes(t, 1, "")...)
	require.NoError(t, err)
	require.Less(t, len(reader.view().ids), 10)
	require.True(t, reader.rated("old"))
	require.True(t, reader.rated("new"))
}

func TestAVeryBusyDayKeepsItsPassRate(t *testing.T) {
	day := total{Now: statement{Target: id("b")}}
	for i := range 3 * math.MaxUint16 {
		day.add(Outcome{Result: map[bool]Result{true: Fail, false: Pass}[i%10 == 0], Price: 1000}, noon)
	}
	s := day.Now
	require.InDelta(t, 0.9, float64(s.Passed)/float64(s.count()), 0.001)
	entry, err := callList.sign(ledgertest.Key("a"), ledgertest.Rules.Network, []statement{s})
	require.NoError(t, err)
	require.NoError(t, callList.check(ledgertest.Rules, identity.NodeKey{}, entry))
}

func TestPeersRefuseForgedAndImpossibleEntries(t *testing.T) {
	n, key := ledgertest.New(t, "node"), ledgertest.Key("a")
	signed := func(l list, s statement) ledger.Entry {
		s.Target = id("b")
		entry, err := l.sign(key, ledgertest.Rules.Network, []statement{s})
		require.NoError(t, err)
		return entry
	}
	raw := func(text string) ledger.Entry {
		return reportEntry(id("a"), ed25519.Sign(key, []byte(text)), []byte(text))
	}
	good := []ledger.Entry{reportBy(t, "a", "b", Pass), signed(pinList, statement{Tally: Pass.tally()}), signed(callList, statement{Tally: Pass.tally()})}
	retyped := good[2]
	retyped.Type = TypePin
	bad := []ledger.Entry{
		retyped, {Type: TypeReport}, {Type: TypeCalls, Body: []byte("short")},
		signed(pinList, statement{Tally: Tally{Passed: 2}}), signed(callList, statement{Tally: Tally{Paid: 1}}), signed(probeList, statement{Streak: 5}),
		raw(fmt.Sprintf(`{"assignment_id":"x","result":"pass","target_id":%q}`, id("a"))),
		raw(fmt.Sprintf(`{"assignment_id":"x","result":"great","target_id":%q}`, id("b"))),
		raw(fmt.Sprintf(`{"assignment_id":"x","coherence_score":7,"result":"pass","target_id":%q}`, id("b"))),
	}
	aimless, err := callList.sign(key, ledgertest.Rules.Network, make([]statement, 1))
	require.NoError(t, err)
	bad = append(bad, aimless)
	for _, entry := range good {
		require.NoError(t, n.Check(entry))
		entry.Agent = id("c")
		bad = append(bad, entry)
	}
	for i, entry := range bad {
		require.Error(t, n.Check(entry), "entry %d", i)
	}
}

func TestSubmissionsAsClientsSignThem(t *testing.T) {
	text, err := os.ReadFile("testdata/reports.json")
	require.NoError(t, err)
	var vectors struct {
		Author identity.AgentID `json:"author"`
		Cases  []struct {
			Signed string         `json:"signed_text"`
			Body   map[string]any `json:"body"`
		} `json:"cases"`
	}
	require.NoError(t, json.Unmarshal(text, &vectors))
	require.Len(t, vectors.Cases, 2)
	for _, c := range vectors.Cases {
		body, err := json.Marshal(c.Body)
		require.NoError(t, err)
		_, entry, err := openSubmission(vectors.Author, body)
		require.NoError(t, err)
		require.Equal(t, c.Signed, string(entry.Body[ed25519.SignatureSize:]))
		require.NoError(t, checkReport(ledger.Rules{}, identity.NodeKey{}, entry))
		_, _, err = openSubmission(id("other"), body)
		require.ErrorContains(t, err, "signature")
	}

	python := fmt.Sprintf(`{"assignment_id":"x","coherence_score":1.0,"result":"pass","structured_report":{"extra":true},"target_id":%q`, id("b"))
	signature := base64.StdEncoding.EncodeToString(ed25519.Sign(ledgertest.Key("a"), []byte(python+"}")))
	_, _, err = openSubmission(id("a"), fmt.Appendf(nil, `%s, "signature": %q}`, python, signature))
	require.NoError(t, err)
}

func TestVerifierRulesAndAssignments(t *testing.T) {
	h := newHost(t, "anchor")
	a := Assignments{Engine: h.engine, Wait: days}
	verifier, err := h.Agent(h.Join("verifier", "x"))
	require.NoError(t, err)
	_, err = a.Assign(t.Context(), verifier.ID)
	require.True(t, fault.Is(err, "no_assignment"))
	h.Join("target", "x")

	assign := func() string {
		given, err := a.Assign(t.Context(), verifier.ID)
		require.NoError(t, err)
		require.Equal(t, id("target"), given.Target.ID)
		return given.ID
	}
	submit := func(assignment, target, nonce string) (Filed, error) {
		entry, err := (&Report{Assignment: assignment, Target: id(target), Result: Pass, Nonce: nonce}).Entry(ledgertest.Key("verifier"))
		require.NoError(t, err)
		signature, text := splitSigned(entry.Body)
		return a.Submit(t.Context(), verifier, fmt.Appendf(nil, `{"signature":%q,%s`, base64.StdEncoding.EncodeToString(signature), text[1:]))
	}
	refused := func(status int, text, assignment, target, nonce string) {
		t.Helper()
		_, err := submit(assignment, target, nonce)
		require.ErrorContains(t, err, text)
		require.Equal(t, status, fault.From(err).Status)
	}
	expired := assign()
	refused(403, "registered for", expired, "target", "1")
	h.skip(days)
	refused(404, "expired", expired, "target", "1")
	open := assign()
	refused(403, "first be verified", open, "target", "1")
	for _, result := range []Result{Fail, Pass} {
		_, err = h.engine.Rate(t.Context(), Report{Target: verifier.ID, Result: result})
		require.NoError(t, err)
		if result == Fail {
			refused(403, "score above", open, "target", "1")
		}
	}
	refused(400, "is for", open, "anchor", "1")
	refused(404, "unknown", "made up", "target", "1")
	filed, err := submit(open, "target", "1")
	require.NoError(t, err)
	require.Equal(t, 0.126, filed.TargetDelta)
	refused(409, "already", open, "target", "2")
	refused(409, "nonce", assign(), "target", "1")
}
