//go:build soak

package channel

import (
	"fmt"
	"log/slog"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/internal/store"
)

func TestSoakModel(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			for what, count := range runModel(t, seed, 10_000) {
				seen[what] += count
			}
			for i := range uint64(5) {
				runCheats(t, 5*seed+i)
			}
		})
	}
	t.Log(seen)
	for _, what := range []string{
		"buyer killed", "seller killed", "buyer restored", "seller restored", "lost answer", "unanswered",
		"late answer", "overdue and refused", "withdrawal", "reorganisation",
	} {
		require.Positive(t, seen[what], what)
	}
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestSoakTenThousandChannels(t *testing.T) {
	const count = 10_000
	dir := t.TempDir() // Made first, it is removed after the store has closed.
	client, seller := newStockClient(t)
	seller.closeDisk()
	seller.disk = must(store.Open(dir, slog.New(slog.DiscardHandler)))
	seller.book = must(escrow.Open(escrow.Config{Store: seller.disk}))
	seller.restart()
	channel := func(i uint64) {
		client.terms.Salt = word(i)
		client.id = client.base.digests.id(client.terms)
	}
	// The chain shares the heap, so it is filled first.
	for i := range uint64(count) {
		channel(i)
		proof := must(seller.Read(client.header("deposit", price)))
		must(client.chain.Transact(t.Context(), depositCall(client.terms, proof.Signed.(*stockPayment).deposit())))
	}

	var heaps []int
	for i := range uint64(count) {
		channel(i)
		require.Empty(t, must(seller.serve(client.header("voucher", price), price, nil)).challenge)
		if (i+1)%(count/4) == 0 {
			heaps = append(heaps, liveHeap()>>10)
		}
	}
	requests, started := seller.chain.requests, time.Now()
	require.NoError(t, seller.upkeep())
	requests = seller.chain.requests - requests
	t.Logf("KB of heap after each quarter: %d; a round takes %d requests and %s", heaps, requests, time.Since(started))
	require.Less(t, heaps[3]-heaps[0], 20<<10, "the store's own caches can grow by this much")
	require.LessOrEqual(t, requests, count/perQuery+2)
	require.Equal(t, Totals{Selling: count, Unclaimed: count * price}, must(seller.Totals()))
}
