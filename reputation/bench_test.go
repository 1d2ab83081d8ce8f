package reputation

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
)

// eachReport makes ten reports for each agent, of which one in twenty is a failure.
func eachReport(agents int, visit func(author, target int, result Result)) {
	random := rand.New(rand.NewPCG(1, 0))
	for i := range 10 * agents {
		result := Pass
		if random.IntN(20) == 0 {
			result = Fail
		}
		if author, target := i/10, random.IntN(agents); author != target {
			visit(author, target, result)
		}
	}
}

// BenchmarkNewReport times a signed report from its Append to scores that include it, on a ledger
// of 10,000 agents and 100,000 reports.
func BenchmarkNewReport(b *testing.B) {
	const agents = 10_000
	h := newHost(b, "anchor")
	h.stop()
	var entries []ledger.Entry
	ids := make([]identity.AgentID, agents)
	for n := range agents {
		entries = append(entries, h.JoinEntry(fmt.Sprint(n), "work"))
		ids[n] = entries[n].Agent
	}
	eachReport(agents, func(author, target int, result Result) {
		entry, err := (&Report{Assignment: "a", Target: ids[target], Result: result}).Entry(ledgertest.Key(fmt.Sprint(author)))
		require.NoError(b, err)
		entries = append(entries, entry)
	})
	for some := range slices.Chunk(entries, 1000) {
		h.Write(some...)
	}
	started := time.Now()
	h.start()
	h.view()
	load := time.Since(started)
	for _, pinned := range ids[:20] {
		_, err := h.engine.SetPin(b.Context(), pinned, true)
		require.NoError(b, err)
	}
	require.Greater(b, h.view().Totals().Rated, agents*9/10)
	time.Sleep(3 * time.Second) // The ledger is still being told whom to trust.
	for n := 0; b.Loop(); n++ {
		target := ids[20+n%(agents-20)]
		view, err := h.engine.Rate(b.Context(), Report{Target: target, Result: Pass})
		require.NoError(b, err)
		rated, _ := view.find(target)
		require.Greater(b, view.nodes[rated].found.good, float32(verdictCalls-1), "pre-trust's findings hold the new report")
	}
	b.ReportMetric(load.Seconds(), "s/start")
}

// BenchmarkMillionAgents times all scores from 10 million reports, with the last scores still in use.
func BenchmarkMillionAgents(b *testing.B) {
	const agents = 1_000_000
	book, ids := NewBook(), make([]identity.AgentID, agents)
	for n := range ids {
		ids[n] = numbered(n)
	}
	eachReport(agents, func(author, target int, result Result) {
		book.Add(Observation{Author: ids[author], Target: ids[target], Kind: Verdict, Tally: result.tally(), Time: noon})
	})
	preTrust := slices.Clone(ids[:20])
	started := time.Now()
	view := book.Compute(preTrust, noon)
	first := time.Since(started)
	debug.FreeOSMemory()
	var memory runtime.MemStats
	for b.Loop() {
		next := book.Compute(preTrust, noon)
		runtime.ReadMemStats(&memory)
		require.Equal(b, view.Totals(), next.Totals())
		view = next
	}
	require.Greater(b, view.Totals().Rated, agents*9/10)
	b.ReportMetric(first.Seconds(), "s/first")
	b.ReportMetric(float64(memory.HeapSys-memory.HeapReleased)/1e6, "MB")
}
