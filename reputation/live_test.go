package reputation

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
)

func TestLongPairsScoreAsPlainRecordsDo(t *testing.T) {
	const agents = 6
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		packed, plain := bookOf(agents, nil), bookOf(agents, nil)
		packed.longFrom, plain.longFrom = 1+random.IntN(5), math.MaxInt
		packed.spill.dir, packed.spill.memory = t.TempDir(), random.IntN(200)
		for step := range 6 {
			for _, o := range anyObservations(random, agents, 100) {
				packed.Add(o)
				plain.Add(o)
			}
			now, roots := noon.Add(time.Duration(step/2*170)*days), []identity.AgentID{numbered(0), numbered(1)}
			(&follower{book: packed}).prune(dayOf(now))
			got, want := packed.Compute(roots, now), plain.Compute(roots, now)
			require.NotEmpty(t, packed.long)
			require.NotNil(t, packed.spill.file)
			require.Equal(t, want.Totals(), got.Totals())
			for n := range agents {
				require.Equal(t, want.Explain(numbered(n)), got.Explain(numbered(n)))
				require.Equal(t, want.Activity(numbered(n)), got.Activity(numbered(n)))
				require.Equal(t, plain.pins(numbered(n)), packed.pins(numbered(n)))
			}
		}
	}
}

func TestAPackGivesBackItsClaims(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var p packer
	var want []claim
	for i, o := range anyObservations(random, 20, 500) {
		want = append(want, claimOf(o, ledger.Place{Node: identity.NodeKey(numbered(i % 3)), Position: ledger.Position(random.Uint64())}))
		p.add(&want[i])
	}
	pack := p.take()
	require.NoError(t, unpack(pack, func(got *claim) {
		require.Equal(t, want[0].record(), got.record())
		require.Equal(t, []any{want[0].Author, want[0].Target, want[0].terms, want[0].vouched}, []any{got.Author, got.Target, got.terms, got.vouched})
		want = want[1:]
	}))
	require.Empty(t, want)
	require.ErrorIs(t, unpack(pack[:len(pack)-1], func(*claim) {}), errPack)
}

func FuzzUnpack(f *testing.F) {
	var p packer
	p.add(new(claimOf(Observation{Author: id("a"), Target: id("b"), Kind: Calls, Time: noon, Confirmed: []string{"c"}}, ledger.Place{})))
	f.Add(p.take())
	f.Fuzz(func(t *testing.T, pack []byte) {
		count := 0
		_ = unpack(pack, func(*claim) { count++ })
		require.LessOrEqual(t, 5*count, len(pack))
	})
}

// Checkpoints hash what the rule makes, so a change here would have honest ones called false.
func TestTheRuleForEvidenceIsFrozen(t *testing.T) {
	var records []ledger.Record
	for i, age := range []int{400, 366, 365, 2, 2, 1} {
		s := statement{Target: id("seller"), Time: noon.Add(-time.Duration(age)*days).UnixMilli() + int64(i), Tally: Tally{Passed: uint16(i + 1), Paid: 1}, Confirmed: []string{"work"}}
		entry, err := callList.sign(ledgertest.Key("operator"), ledgertest.Rules.Network, []statement{s})
		require.NoError(t, err)
		records = append(records, ledger.Record{Entry: entry, At: ledger.Place{Position: ledger.At(1, uint32(i+1))}})
	}
	live := liveEvidence(ledger.Past{Records: slices.Values(records), Now: noon, Agent: id("operator")})
	require.False(t, slices.ContainsFunc(records, live.Keeps))
	require.Len(t, live.Totals, 1)
	var passed []uint16
	require.NoError(t, unpack(live.Totals[0].Body, func(c *claim) { passed = append(passed, c.Passed) }))
	require.Equal(t, []uint16{6, 5, 3}, passed)
	digest := sha256.Sum256(live.Totals[0].Body)
	require.Equal(t, "f21d032a937813b1", hex.EncodeToString(digest[:8]))

	// Another agent's totals need its signature, and stay whole.
	live = liveEvidence(ledger.Past{Records: slices.Values(records), Now: noon, Agent: id("another")})
	require.Empty(t, live.Totals)
	require.Equal(t, 2, slices.IndexFunc(records, live.Keeps))
}

func TestTotalsSpeakOnlyForTheirAgent(t *testing.T) {
	home := ledger.Place{Node: identity.NodeKey(numbered(1)), Position: ledger.At(1, 1)}
	honest := Observation{Author: id("operator"), Target: id("seller"), Kind: Calls, Time: noon, Tally: Pass.tally()}
	var p packer
	for _, spoil := range []func(*claim){
		func(*claim) {},
		func(c *claim) { c.Author = id("anchor") },
		func(c *claim) { c.vouched.Node = identity.NodeKey(numbered(2)) },
		func(c *claim) { c.Kind = 77 },
		func(c *claim) { c.Paid = 9 },
	} {
		c := claimOf(honest, home)
		spoil(&c)
		p.add(&c)
	}
	count := 0
	totals := ledger.Entry{Type: typeTotals, Agent: id("operator"), Body: p.take()}
	readClaims(ledger.Record{Entry: totals, At: ledger.Place{Node: home.Node}}, func(*claim) { count++ })
	require.Equal(t, 1, count)
}

func TestAStartReadsTheCacheUntilAForkVoidsIt(t *testing.T) {
	reader, anchor := newHost(t, "reader"), ledgertest.NewAuthor("anchor's node", 1)
	home := ledgertest.New(t, "anchor's node")
	anchor.Next.Time = noon
	blocks := []*ledger.Block{anchor.Block(t, home.JoinEntry("anchor"))}
	twin := anchor
	var reports []ledger.Entry
	for i := range cacheAfter {
		reports = append(reports, reportBy(t, "anchor", fmt.Sprint("seller", i), Pass))
	}
	_, err := reader.Accept(append(blocks, anchor.Block(t, reports...))...)
	require.NoError(t, err)
	before := reader.view().Explain(id("seller0"))
	require.True(t, before.Rated)
	require.NoError(t, reader.engine.cache.flush(t.Context()))
	reader.stop()

	_, err = reader.Accept(anchor.Block(t, reportBy(t, "anchor", "latest", Pass)))
	require.NoError(t, err)
	f := newFollower(NewBook(), reader.engine.cache, noon)
	defer f.feed.Close()
	require.NoError(t, f.start(nil))
	_, err = f.read(nil)
	require.NoError(t, err)
	require.Equal(t, 2, f.taken, "the reader's own join, and the latest report")
	view := f.book.Compute([]identity.AgentID{id("anchor")}, noon)
	require.Equal(t, 2+cacheAfter, view.Totals().Rated)

	_, err = reader.Accept(twin.Notes(t, 1, "twin")...)
	require.NoError(t, err)
	reader.start()
	require.False(t, reader.rated("seller0"))
}
