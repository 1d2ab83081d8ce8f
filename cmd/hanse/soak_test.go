//go:build soak

package main

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/config"
	"hanse/node/market/houses"
)

var (
	soakFor  = flag.Duration("soak", 20*time.Minute, "how long TestSoak trades")
	soakSeed = flag.Uint64("soak-seed", 1, "picks the trades and the kills")
)

const (
	soakNodes = 5
	// The first nodes, the house among them, are killed. The others live throughout, so that a leak would show.
	soakVictims = 3
	soakTraders = 4
)

func TestSoak(t *testing.T) {
	d, proxies := startBehindProxies(t, soakNodes, soakLimits(), func(c *config.Config) {
		c.Verifier.Interval.Duration, c.Verifier.Revisit.Duration = 5*time.Second, time.Minute
	})
	trade := openTrade(t, d)
	end := time.Now().Add(*soakFor)
	var running sync.WaitGroup
	repeat := func(stream uint64, step func(*rand.Rand)) {
		running.Go(func() {
			for random := rand.New(rand.NewPCG(*soakSeed, stream)); time.Now().Before(end) && !t.Failed(); {
				step(random)
			}
		})
	}
	for trader := range uint64(soakTraders) {
		repeat(trader, trade.step)
	}
	kills := 0
	repeat(soakTraders, func(random *rand.Rand) {
		time.Sleep(time.Duration(5+random.IntN(20)) * time.Second)
		victim := d.Nodes[random.IntN(soakVictims)]
		victim.Kill()
		time.Sleep(time.Duration(random.IntN(5000)) * time.Millisecond)
		assert.NoError(t, victim.Start(t.Context()))
		kills++
	})
	usage := map[*devnet.Node][]footprint{}
	repeat(soakTraders+1, func(*rand.Rand) {
		time.Sleep(*soakFor / 120)
		for _, n := range d.Nodes[soakVictims:] {
			usage[n] = append(usage[n], measure(t, n))
		}
	})
	running.Wait()
	t.Logf("%d kills; %v", kills, trade.done)
	for i, proxy := range proxies {
		t.Logf("RPC of node%d: %+v", i, proxy.TakeCounts())
	}
	if t.Failed() {
		return
	}

	t.Run("money", func(t *testing.T) { checkBooks(t, d, trade.balances) })
	t.Run("ledgers", func(t *testing.T) { checkLedgers(t, d) })
	t.Run("footprint", func(t *testing.T) {
		if *soakFor < 10*time.Minute {
			t.Skip("caches are still filling in a run this short")
		}
		for _, samples := range usage {
			checkFlat(t, samples)
		}
	})
}

// checkBooks holds the token's balances against what the commands told the traders.
func checkBooks(t *testing.T, d *devnet.Devnet, expected []money.Amount) {
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		for i, n := range d.Nodes {
			closed := hanseIn(t, n.Dir, "channels", "close", "--all")
			assert.Zero(c, closed.status, closed.stderr)
			status := mustJSON[native.Status](t, n.Dir, "status")
			assert.Empty(c, status.Unsettled, n.Dir)
			assert.Empty(c, status.Unrefunded, n.Dir)
			assert.Equal(c, expected[i], balanceOf(t, n), n.Dir)
			assert.Zero(c, mustJSON[native.Budget](t, n.Dir, "budget").Reserved, n.Dir)
		}
	}, 5*time.Minute, 2*time.Second)
	for _, n := range d.Nodes {
		t.Logf("%d lines of %s's statement come to its balance", checkStatement(t, n).Count, filepath.Base(n.Dir))
	}
	audit := mustJSON[houses.Audit](t, d.Nodes[soakNodes-1].Dir, "house", "audit", "--full")
	require.Equal(t, []any{true, money.Amount(0), money.Amount(0), 0}, []any{audit.OK, audit.Owed, audit.Balance, audit.Untraced})
	t.Logf("the house released %d deposits and refunded %d", audit.Released, audit.Refunded)
}

func checkLedgers(t *testing.T, d *devnet.Devnet) {
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		heads := mustJSON[native.Status](t, d.Nodes[0].Dir, "status").Heads
		assert.Len(c, heads, soakNodes)
		for _, n := range d.Nodes[1:] {
			assert.Equal(c, heads, mustJSON[native.Status](t, n.Dir, "status").Heads)
		}
	}, 2*time.Minute, 200*time.Millisecond)
	for _, n := range d.Nodes {
		require.NoError(t, n.Stop())
		verified := hanseIn(t, n.Dir, "ledger", "verify")
		require.Zero(t, verified.status, verified.stderr)
		t.Log(verified.stdout)
	}
}

// footprint maps a metric to its value.
type footprint map[string]float64

var footprintLine = regexp.MustCompile(`(?m)^(go_goroutines|go_memstats_next_gc_bytes|process_resident_memory_bytes|process_open_fds) (\S+)$`)

func measure(t *testing.T, n *devnet.Node) footprint {
	found := footprint{}
	for _, line := range footprintLine.FindAllStringSubmatch(nodetest.Fetch("GET", n.API+"/metrics", "").Body, -1) {
		value, err := strconv.ParseFloat(line[2], 64)
		assert.NoError(t, err)
		found[line[1]] = value
	}
	assert.Contains(t, found, "go_goroutines")
	return found
}

// checkFlat compares the last quarter of the run with the second, when the caches are warm.
func checkFlat(t *testing.T, samples []footprint) {
	const mostGrowth = 1.25
	for _, metric := range slices.Sorted(maps.Keys(samples[0])) {
		var medians []float64
		for quarter := range 4 {
			var values []float64
			for _, sample := range samples[quarter*len(samples)/4 : (quarter+1)*len(samples)/4] {
				values = append(values, sample[metric])
			}
			slices.Sort(values)
			medians = append(medians, values[len(values)/2])
		}
		report := fmt.Sprintf("%s by quarter: %.0f", metric, medians)
		t.Log(report)
		assert.LessOrEqual(t, medians[3], mostGrowth*medians[1], report)
	}
}
