//go:build soak

package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/escrow/journal"
	"hanse/internal/dev/devnet"
	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/statement"
)

func TestSoakReplicas(t *testing.T) {
	const calls, buyers, each = 10_000, 3, 8
	f := startFleet(t, devnet.Options{Nodes: 3 + buyers, BlockTime: 2 * time.Second}, "10s", slowEcho(10*time.Millisecond))
	began := time.Now()
	assert.Empty(t, callWhile(t, f.buyers, nodetest.Capability, each, times(calls)))
	t.Logf("%d calls took %s, and were shared as %v", calls, time.Since(began).Round(time.Second), f.runs())
	for _, runs := range f.runs() {
		assert.InEpsilon(t, calls/3, runs, 0.2)
	}

	made, failed := f.during(each, func() { f.restartEach(100) })
	t.Logf("a rolling restart failed %d of %d calls", len(failed), made)
	assert.Empty(t, failed)

	var lost int
	for i, victim := range f.servers {
		var killed time.Time
		made, failed := f.during(each, func() {
			f.awaitCallsAt(i, 100)
			victim.Kill()
			killed = time.Now()
			f.awaitCallsAt((i+1)%len(f.servers), 500)
		})
		t.Logf("killing server %d failed %d of %d calls", i, len(failed), made)
		for _, c := range failed {
			assert.True(t, c.server == victim.Peer && c.began.Before(killed), "it was not running at the server that died: %+v", c)
		}
		lost += len(failed)
		require.NoError(t, victim.Start(t.Context()))
		f.awaitAll()
	}

	// A call that a crash cut short may have run and cost nothing.
	var ran int64
	for _, runs := range f.runs() {
		ran += runs
	}
	const price = money.USD / 1000
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var spent money.Amount
		for _, buyer := range f.buyers {
			hanseIn(t, buyer.Dir, "channels", "close", "--all")
			assert.Zero(c, mustJSON[native.Budget](t, buyer.Dir, "budget").Locked)
			spent += devnet.Funds - balanceOf(t, buyer)
		}
		assert.Equal(c, spent, balanceOf(t, f.servers[0])-devnet.Funds)
		assert.InDelta(c, ran, int64(spent/price), float64(lost))
	}, 3*time.Minute, 2*time.Second)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		books := mustJSON[statement.Statement](t, f.servers[0].Dir, "statement")
		assert.Zero(c, books.Of(journal.Difference))
		assert.Equal(c, journal.In(balanceOf(t, f.servers[0]))+books.InChannels, books.Closing)
	}, time.Minute, 2*time.Second)
}

func TestSoakBurst(t *testing.T) { burst(t, 2*time.Second, 1000, 100) }
