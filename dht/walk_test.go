package dht

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/simnet"
)

func TestWalkAgainstASortOfAllNodes(t *testing.T) {
	nodes, conditions := 90, []int{5, 1000}
	if testing.Short() {
		nodes, conditions = 35, conditions[:1]
	}
	for _, offlineOneIn := range conditions {
		simulate(t, func(t *testing.T, w *world) {
			w.sparse(nodes, 10, func() *simnet.Node { return w.network.Add() })
			for i, n := range w.nodes {
				n.sim.SetOffline(i%offlineOneIn == offlineOneIn-1)
			}
			offline := func(n *node) bool { return slices.Index(w.nodes, n)%offlineOneIn == offlineOneIn-1 }
			for i := range 2 {
				name, capability := fmt.Sprint("agent-", i), fmt.Sprint("data.feed-", i)
				require.GreaterOrEqual(t, w.nodes[0].publish(service{name: name, capabilities: []string{capability + "@1"}}), awaited-1)
				k := testRules.capabilityKey(capability)
				for rank, n := range slices.DeleteFunc(w.byDistance(k), offline)[:awaited] {
					require.Len(t, n.shelf.under(k, time.Now()), 1, "the node at rank %d", rank)
				}
				require.Equal(t, []string{name}, w.nodes[10+i].find(capability))
				require.Less(t, timed(func() { w.nodes[10+i].find(capability) }), testRoundTrip*11/10)
				w.nodes[0].withdraw(name)
				require.Empty(t, w.nodes[10+i].find(capability))
				require.Empty(t, w.nodes[20+i].find(capability))
			}
		})
	}
}

func TestLargeAnswersArriveWhole(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, _, _ := w.three()
		client := w.join(asClient)
		for i := range 30 {
			a.publish(service{name: fmt.Sprint("agent-", i), size: 60 << 10})
		}
		require.Len(t, client.find(feed), 30)
		require.Less(t, timed(func() { require.Len(t, client.find(feed), 30) }), testRoundTrip*11/10)
	})
}

func TestRepliesThatStallStillGiveWhatHasCome(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		for range narrow {
			w.join()
		}
		// Each holder sends a quarter. Those with the second and the last quarter hold back their final byte.
		const count = 16
		for i := range count {
			w.nodes[0].publish(service{name: fmt.Sprint("agent-", i), size: firstBudget / 4})
		}
		reader := w.join(asClient)
		for _, n := range w.nodes[:narrow] {
			n.host.SetStreamHandler(n.protocol, func(stream network.Stream) {
				defer stream.Close()
				var req request
				if raw, _ := readMessage(stream); req.decode(raw) {
					raw = n.answer(&req, stream.Conn().RemotePeer(), sourceOf(stream.Conn())).encode()
					_, _ = stream.Write(raw[:len(raw)-1])
					if req.query != nil && req.query.start%128 == 64 {
						time.Sleep(time.Second)
					}
					_, _ = stream.Write(raw[len(raw)-1:])
				}
			})
		}
		require.Less(t, timed(func() { require.Len(t, reader.find(feed), count) }), 2*testRoundTrip)
		time.Sleep(time.Second)
	})
}
