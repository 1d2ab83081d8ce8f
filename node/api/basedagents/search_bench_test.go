package basedagents_test

import (
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
	"hanse/node/api"
	"hanse/node/api/basedagents"
	"hanse/node/registry"
)

// crowdedLedger holds agents with 3 of 100 capabilities each, on disk.
func crowdedLedger(b *testing.B, agents int) *ledgertest.Node {
	disk, err := store.Open(b.TempDir(), slog.New(slog.DiscardHandler))
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, disk.Close()) })
	chains := ledgertest.New(b, "reader", func(c *ledger.Config) { c.Store, c.Budget = disk, 1<<40 })
	home, random := ledgertest.NewAuthor("home", 1), rand.New(rand.NewPCG(1, 1))
	var entries []ledger.Entry
	for i := range agents {
		profile := ledger.Profile{Name: fmt.Sprint("agent-", i), Description: fmt.Sprint("Does useful work of kind ", i%1000, " for other agents."), Protocols: []string{"https"}}
		for _, capability := range random.Perm(100)[:3] {
			profile.Capabilities = append(profile.Capabilities, fmt.Sprint("cap-", capability))
		}
		join := identity.Join{Home: home.Node()}
		require.NoError(b, join.Complete(b.Context(), ledgertest.Key(profile.Name), ledgertest.Rules.Network, 0))
		entry, err := ledger.JoinEntry(identity.Line{join}, ledger.Change{Profile: &profile, Revision: 1})
		require.NoError(b, err)
		if entries = append(entries, entry); len(entries) == 250 {
			_, err := chains.Accept(home.Block(b, entries...))
			require.NoError(b, err)
			entries = nil
		}
	}
	return chains
}

func heapMB() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / 1e6
}

// BenchmarkSearch asks for the top 20 over 8 connections. The clients share the process with the server.
func BenchmarkSearch(b *testing.B) {
	for _, agents := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(agents), func(b *testing.B) {
			chains := crowdedLedger(b, agents)
			before, started := heapMB(), time.Now()
			r := registry.New(registry.Config{Store: chains.Config.Store, Ledger: chains.Ledger})
			var running sync.WaitGroup
			running.Go(func() { r.Run(b.Context()) })
			b.Cleanup(running.Wait)
			_, err := r.Index(b.Context())
			require.NoError(b, err)
			loading, memory := time.Since(started), heapMB()-before
			mux := http.NewServeMux()
			(&basedagents.Server{Registry: r, Gate: api.NewGate("token", 0), Log: slog.New(slog.DiscardHandler)}).Mount(mux)
			server := httptest.NewServer(mux)
			defer server.Close()
			client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 8}}

			for _, c := range []struct {
				name, query string
				topScore    float64
			}{{"capability", "capabilities=cap-", 1}, {"unrated", "capabilities=cap-", 0}, {"text", "q=kind+1", 1}} {
				// The index holds agents in the order of their ids' first bytes, so a score comes from the last.
				r.SetRatings(func(id identity.AgentID) registry.Rating {
					return registry.Rating{Score: c.topScore * float64(id[31]) / 256}
				})
				b.Run(c.name, func(b *testing.B) {
					b.SetParallelism(max(1, 8/runtime.GOMAXPROCS(0)))
					b.RunParallel(func(pb *testing.PB) {
						for pb.Next() {
							response, err := client.Get(fmt.Sprint(server.URL, "/v1/agents/search?", c.query, rand.N(100)))
							if err != nil {
								b.Error(err)
								return
							}
							if size, _ := io.Copy(io.Discard, response.Body); response.Body.Close() != nil || size < 5000 {
								b.Error("a short reply:", response.Status, size)
							}
						}
					})
					b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "searches/s")
					b.ReportMetric(loading.Seconds(), "load-s")
					b.ReportMetric(memory, "index-MB")
				})
			}
		})
	}
}
