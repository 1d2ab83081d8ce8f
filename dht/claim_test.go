package dht

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"hanse/ledger/identity"
)

// race has the nodes claim one payment at once, and counts the winners.
func race(payment string, nodes ...*node) int {
	var won atomic.Int64
	var racing sync.WaitGroup
	for _, n := range nodes {
		racing.Go(func() {
			if n.Claim(n.t.Context(), payout, payment) {
				won.Add(1)
			}
		})
	}
	racing.Wait()
	return int(won.Load())
}

func TestOneNodeWinsAPayment(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		bootstrap := w.join()
		withBootstrap := func(c *setup) { c.Bootstrap = func() []peer.AddrInfo { return []peer.AddrInfo{bootstrap.sim.Info()} } }
		for range 5 {
			w.join(withBootstrap)
		}
		a, b, c := w.three(withBootstrap)
		for i := range 5 {
			require.Equal(t, 1, race(fmt.Sprint("with the bootstrap node ", i), a, b, c))
		}
		require.Equal(t, []int{1, 0, 1}, []int{race("again", a), race("again", b), race("again", a)})

		require.NoError(t, bootstrap.Close())
		for i := range 5 {
			require.Equal(t, 1, race(fmt.Sprint("without it ", i), a, b, c))
		}
		require.Zero(t, race("again", c), "the other arbiters remember")
	})
}

func TestAnArbiterCannotMakeUpARival(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		seller := w.join()
		require.Equal(t, 1, race("alone", seller))

		liar := w.join()
		rival := identity.NodeOf(liar.sim.Key)
		lies := []func(claim) claim{
			func(c claim) claim {
				copy(c[32:], rival[:])
				return c
			},
			func(claim) claim { return testRules.signClaim("another payment", rival) },
		}
		var asked atomic.Int64
		liar.host.SetStreamHandler(liar.claimProtocol, func(stream network.Stream) {
			var c claim
			_, _ = io.ReadFull(stream, c[:])
			c = lies[asked.Add(1)-1](c)
			_, _ = stream.Write(c[:])
			_ = stream.Close()
		})
		require.NoError(t, seller.Refresh(t.Context()))
		require.Equal(t, []int{1, 1}, []int{race("first", seller), race("second", seller)})
		require.EqualValues(t, 2, asked.Load())
	})
}
