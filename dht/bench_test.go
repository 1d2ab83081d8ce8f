package dht

import (
	"encoding/json/v2"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
)

var (
	simulatedNodes = flag.Int("nodes", 1000, "how many nodes BenchmarkBesideKad simulates")
	simulationSeed = flag.Uint64("seed", 1, "picks BenchmarkBesideKad's keys, searchers and offline nodes")
	packetLoss     = flag.Float64("loss", 0, "the share of packets that BenchmarkBesideKad's network loses")
	figuresFile    = flag.String("figures", "", "where TestSimulation writes; BenchmarkBesideKad sets it")
)

// BenchmarkBesideKad reports mean times on a simulated network, and stock kad-dht's over ours.
// Virtual time is open to tests only, so it runs TestSimulation in a child process.
func BenchmarkBesideKad(b *testing.B) {
	file := filepath.Join(b.TempDir(), "figures.json")
	output, err := exec.CommandContext(b.Context(), os.Args[0], "-test.run=^TestSimulation$", "-figures="+file,
		fmt.Sprint("-nodes=", *simulatedNodes), fmt.Sprint("-seed=", *simulationSeed), fmt.Sprint("-loss=", *packetLoss)).CombinedOutput()
	require.NoError(b, err, "%s", output)
	raw, err := os.ReadFile(file)
	require.NoError(b, err)
	var rows []figures
	require.NoError(b, json.Unmarshal(raw, &rows))
	for _, row := range rows {
		b.Run(row.Name, func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(mean(row.Ours), "hanse-ms")
			b.ReportMetric(mean(row.Connections), "hanse-conns")
			b.ReportMetric(float64(len(row.Ours)), "samples")
			if len(row.Stock) > 0 {
				b.ReportMetric(mean(row.Stock), "kad-ms")
				b.ReportMetric(mean(row.Stock)/mean(row.Ours), "x-faster")
			}
		})
	}
}

func mean(samples []float64) (sum float64) {
	for _, sample := range samples {
		sum += sample
	}
	return sum / float64(len(samples))
}

// BenchmarkLoopback searches three real nodes for a capability that 40 agents offer.
func BenchmarkLoopback(b *testing.B) {
	var nodes []*Directory
	for i := range 3 {
		key := keyNamed(fmt.Sprint("node-", i))
		identity, err := crypto.UnmarshalEd25519PrivateKey(key)
		require.NoError(b, err)
		h, err := libp2p.New(libp2p.Identity(identity), libp2p.ListenAddrStrings("/ip4/127.0.0.1/udp/0/quic-v1"))
		require.NoError(b, err)
		b.Cleanup(func() { _ = h.Close() })
		d, err := New(Config{Host: h, Key: key, Network: testRules.network, WorkBits: testRules.workBits})
		require.NoError(b, err)
		b.Cleanup(func() { _ = d.Close() })
		nodes = append(nodes, d)
		d.Remember([]peer.AddrInfo{{ID: nodes[0].host.ID(), Addrs: nodes[0].host.Addrs()}})
		require.NoError(b, d.Refresh(b.Context()))
	}
	for i := range providers {
		_, err := nodes[0].Publish(b.Context(), service{name: fmt.Sprint("agent-", i), size: manifestBytes}.draft(b, nodes[0].config.Key))
		require.NoError(b, err)
	}
	find := func() {
		if listings, err := nodes[2].Find(b.Context(), feed); len(listings) != providers {
			b.Errorf("found %d listings: %v", len(listings), err)
		}
	}
	find()
	for _, clients := range []int{1, 64} {
		b.Run(fmt.Sprint("clients=", clients), func(b *testing.B) {
			const each = 1000
			took := timed(func() {
				var group sync.WaitGroup
				for range clients {
					group.Go(func() {
						for range each * b.N {
							find()
						}
					})
				}
				group.Wait()
			})
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(clients*each*b.N)/took.Seconds(), "searches/s")
		})
	}
}
