package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
	"hanse/ledger/network"
	"hanse/node/api/native"
	"hanse/node/config"
	"hanse/node/trust"
	rt "hanse/reputation/reputationtest"
)

var benchChains = flag.Int("chains", 10_000, "how many chains the newcomer finds")

const oneDay = 24 * time.Hour

// sellersOf returns the three operators that one buys from.
func sellersOf(buyer int) (sellers []int) {
	random := rand.New(rand.NewPCG(uint64(buyer), 1))
	for len(sellers) < 3 {
		if seller := random.IntN(*benchChains); seller != buyer && !slices.Contains(sellers, seller) {
			sellers = append(sellers, seller)
		}
	}
	return sellers
}

func agentsNumbered(numbers ...int) (ids []identity.AgentID) {
	for _, n := range numbers {
		ids = append(ids, lt.Agent(historyAgent(n)))
	}
	return ids
}

// modelChain is a real chain after more than a year of ordinary days, which ended two days ago.
type modelChain struct {
	*ledger.Checkpoint
	totals ledger.Record
	keys   []identity.AgentID
}

func newModelChain(b *testing.B, rules ledger.Rules) modelChain {
	now, random := time.Now().UTC().Truncate(oneDay).Add(-382*oneDay), rand.New(rand.NewPCG(1, 0))
	n := lt.New(b, "model", func(c *ledger.Config) {
		c.Rules, c.Agent, c.Now = rules, lt.Key(historyAgent(-1)), func() time.Time { return now }
	})
	m := modelChain{keys: append(agentsNumbered(-1, -2, -3, -4), identity.AgentID(n.Self()))}
	for range 380 {
		for _, entry := range rt.OrdinaryDay(b, rules, n.Config.Agent, m.keys[1:4], now, random) {
			n.Write(entry)
		}
		now = now.Add(oneDay)
	}
	require.NoError(b, n.Compact(b.Context()))
	raw, err := n.CheckpointBlock(n.Self())
	require.NoError(b, err)
	block, err := rules.Verify(raw)
	require.NoError(b, err)
	m.Checkpoint = rules.CheckpointIn(block)
	require.NoError(b, n.EachKept(n.Chain(n.Self()), func(r ledger.Record, _ bool) error {
		m.totals = r
		return nil
	}))
	return m
}

// copyFor gives the model's checkpoint to another node with other sellers, and adds one or two days of blocks.
func (m modelChain) copyFor(b *testing.B, rules ledger.Rules, i int) (start ledger.Start, page []byte, later []*ledger.Block) {
	author, key := lt.NewAuthor(fmt.Sprint("home-", i), 1), lt.Key(historyAgent(i))
	totals, sellers := m.totals, agentsNumbered(sellersOf(i)...)
	totals.Agent = identity.AgentOf(key)
	for at, own := range slices.Concat([]identity.AgentID{totals.Agent}, sellers, []identity.AgentID{identity.AgentID(author.Node())}) {
		totals.Body = bytes.ReplaceAll(totals.Body, m.keys[at][:], own[:])
	}
	var records []ledger.Record
	for index, name := range []string{historyAgent(i), fmt.Sprint("service-", i)} {
		join := identity.Join{Home: author.Node()}
		require.NoError(b, join.Complete(b.Context(), lt.Key(name), rules.Network, 0))
		entry, err := ledger.JoinEntry(identity.Line{join}, ledger.Change{Profile: &ledger.Profile{Name: name, Capabilities: []string{rt.Capability}}, Revision: 1})
		require.NoError(b, err)
		entry.Time = m.Time
		records = append(records, ledger.Record{Entry: entry, At: ledger.Place{Position: ledger.At(m.Covers[0].Epoch(), 1)}, Index: index})
	}
	page = lt.Page(append(records, totals)...)

	author.Rules, author.Next.Position, author.Next.Previous, author.Next.Time = rules, m.Covers[0], identity.Hash{1}, m.Time
	start.Heads = author.Notes(b, 1, "")
	c := *m.Checkpoint
	c.Hashes, c.Pages = []identity.Hash{start.Heads[0].Hash}, []identity.Hash{sha256.Sum256(page)}
	later = append(later, author.Block(b, c.Entry(rules, author.Node(), key)))
	start.Checkpoint = rules.CheckpointIn(later[0])
	for day := range 1 + i%2 {
		for _, entry := range rt.OrdinaryDay(b, rules, key, sellers, m.Time.Add(time.Duration(day)*oneDay), rand.New(rand.NewPCG(uint64(i), uint64(2+day)))) {
			later = append(later, author.Block(b, entry))
		}
	}
	return start, page, later
}

// openNetwork returns a ledger that holds every chain from its checkpoint on.
func openNetwork(b *testing.B) (*network.Network, *lt.Node) {
	return openGenerated(b, func(history *lt.Node) error {
		model := newModelChain(b, history.Rules())
		for first := 0; first < *benchChains; first += 250 {
			var starts []ledger.Start
			var pages [][]byte
			var blocks []*ledger.Block
			for i := first; i < min(first+250, *benchChains); i++ {
				start, page, later := model.copyFor(b, history.Rules(), i)
				starts, pages, blocks = append(starts, start), append(pages, page), append(blocks, later...)
			}
			adopted := history.Adopt(b.Context(), starts, func(context.Context, []ledger.PageID) ([][]byte, error) { return pages, nil })
			refusals, err := history.Accept(blocks...)
			if err := errors.Join(append(refusals, adopted, err)...); err != nil {
				return err
			}
		}
		return nil
	})
}

// openGenerated opens the ledger that -history names, or else fills a new one.
func openGenerated(b *testing.B, fill func(*lt.Node) error) (*network.Network, *lt.Node) {
	folder := config.Folder(*benchHistory)
	if folder == "" {
		folder = config.Folder(b.TempDir())
	}
	shared, err := folder.Network()
	fresh := err != nil
	if fresh {
		shared, err = network.Found(network.Terms{Name: "bench"}, lt.Key(historyAgent(0)))
		require.NoError(b, err)
	}
	s, err := store.Open(folder.DataPath(), slog.New(slog.DiscardHandler))
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, s.Close()) })
	history := lt.New(b, "history", func(c *ledger.Config) { c.Rules, c.Store, c.Budget = ledger.Rules{Network: shared.ID}, s, 1<<40 })
	if fresh {
		require.NoError(b, fill(history))
		require.NoError(b, folder.JoinNetwork(shared))
	}
	return shared, history
}

// BenchmarkNewcomer has a node process with default budgets join a network that is over a year old, in which its
// anchor's trust reaches nearly every chain. Its first scores are those of the anchor's sellers. It has all once it holds
// every chain that trust reaches, and has scored them. The node then starts again and rests.
func BenchmarkNewcomer(b *testing.B) {
	shared, history := openNetwork(b)
	link := newSlowLink(b)
	server, service := serveHistory(b, history, "/ip4/127.0.0.1/tcp/0", link.address)
	go link.forwardTo(server.Network().ListenAddresses())
	reached, blocks := []int{0}, map[string]uint64{}
	var farthest int
	for i := 0; i < len(reached); i++ {
		home := identity.NodeOf(lt.Key(fmt.Sprint("home-", reached[i])))
		if _, known := blocks[home.String()]; !known {
			farthest = reached[i]
			blocks[home.String()], reached = history.Chain(home).Blocks(), append(reached, sellersOf(reached[i])...)
		}
	}
	folder, _ := benchSettings(b, shared, ledger.DefaultBudget>>20, addressOf(server))
	started := time.Now()
	m, _ := startMeasured(b, folder)
	client, err := native.Connect(b.Context(), folder)
	require.NoError(b, err)
	explain := func(operator int) trust.Why {
		why, _ := native.Do[trust.Why](b.Context(), client, http.MethodGet, "/v1/node/trust/"+agentsNumbered(operator)[0].String(), nil)
		return why
	}
	for _, seller := range sellersOf(0) {
		for !explain(seller).Rated {
			time.Sleep(250 * time.Millisecond)
		}
	}
	b.ReportMetric(time.Since(started).Seconds(), "first-scores-s")
	for missing := true; missing; {
		awaitLull(service)
		heads := m.status(b).Heads
		missing = false
		for home, count := range blocks {
			missing = missing || heads[home] < count
		}
	}
	require.Positive(b, explain(farthest).Trust)
	b.ReportMetric(float64(len(blocks)), "trusted-chains")
	b.ReportMetric(time.Since(started).Seconds(), "all-scores-s")
	b.ReportMetric(float64(link.received.Load())/1e6, "fetched-MB")
	b.ReportMetric(m.memory(b, "VmHWM"), "peak-MB")
	b.ReportMetric(m.stop(b).Seconds(), "all-scores-cpu-s")
	b.ReportMetric(diskMB(b, folder.DataPath()), "disk-MB")
	b.ReportMetric(0, "ns/op")
	measureRestart(b, folder)
}
