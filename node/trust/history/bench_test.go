package history

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/gossip"
	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
	"hanse/reputation"
	rt "hanse/reputation/reputationtest"
)

var nodes = flag.Int("nodes", 8, "how many nodes write for two years")

const sampleDays = 14

func storedBytes(b *testing.B, n *lt.Node) (size float64) {
	require.NoError(b, n.Config.Store.Scan("", "", func(key string, value []byte) error {
		size += float64(len(key) + len(value))
		return nil
	}))
	return size
}

// BenchmarkTwoYears has each node make four paid calls a day to each of three sellers, and write its own checkpoints.
// A reader pulls from them daily. Its figures are scaled from that many chains to 10,000.
func BenchmarkTwoYears(b *testing.B) {
	defer debug.SetGCPercent(debug.SetGCPercent(20))
	c, random, toNetworkMB := newClock(), rand.New(rand.NewPCG(1, 0)), 10_000/float64(*nodes)/1e6
	var writers []*lt.Node
	var keep []identity.NodeKey
	for i := range *nodes {
		n := lt.New(b, fmt.Sprint("node ", i), func(config *ledger.Config) { config.Now, config.Agent = c.now, lt.Key(operator(i)) })
		n.Join(operator(i))
		n.Join(fmt.Sprint("service ", i), rt.Capability)
		writers, keep = append(writers, n), append(keep, n.Self())
	}
	reader := lt.New(b, "reader", func(config *ledger.Config) { config.Now, config.Keep = c.now, keep })
	engine, err := reputation.Open(reputation.Config{Ledger: reader.Ledger, Store: reader.Config.Store, Key: lt.Key("onlooker"), Anchors: []identity.AgentID{lt.Agent(operator(0))}, Now: c.now})
	require.NoError(b, err)
	var running sync.WaitGroup
	running.Go(func() { engine.Run(b.Context(), func(reputation.Change) {}) })
	b.Cleanup(running.Wait)
	var pulled float64
	for year := 1; year <= 2; year++ {
		pulled = 0
		var stored float64
		for left := 365; left > 0; left-- {
			midnight := c.now()
			for i, n := range writers {
				sellers := []identity.AgentID{lt.Agent(operator((i + 1) % *nodes)), lt.Agent(operator((i + 2) % *nodes)), lt.Agent(operator((i + 3) % *nodes))}
				for _, entry := range rt.OrdinaryDay(b, lt.Rules, lt.Key(operator(i)), sellers, midnight, random) {
					c.skip(ledger.MinInterval)
					n.Write(entry)
				}
			}
			c.skip(midnight.Add(day).Sub(c.now()))
			for _, n := range writers {
				require.NoError(b, n.Compact(b.Context()))
				source := gossip.NewPuller(reader.Ledger).FromRole(func(ctx context.Context, request []byte) ([]byte, error) {
					answer, err := asking(n.Ledger)(ctx, request)
					pulled += float64(len(answer))
					return answer, err
				}, bootstrap)
				require.NoError(b, source.Sync(b.Context()))
			}
			require.NoError(b, reader.Compact(b.Context()))
			// All writers make their checkpoints on the same days, so one day's size says little.
			if left <= sampleDays {
				stored += storedBytes(b, reader) / sampleDays
			}
		}
		view, err := engine.Fresh(b.Context())
		require.NoError(b, err)
		require.Greater(b, view.Totals().Rated, *nodes, "all writers, and the reader itself")
		b.ReportMetric(stored*toNetworkMB, fmt.Sprintf("stored-MB/year%d", year))
	}
	b.ReportMetric(pulled/365*toNetworkMB, "pulled-MB/day")
	b.ReportMetric(storedBytes(b, writers[0])*10_000/1e6, "whole-chains-MB/year2")
	b.ReportMetric(0, "ns/op")
}
