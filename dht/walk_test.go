package dht

import (
	"fmt"
	"slices"
	"testing"
	"time"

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
				require.GreaterOrEqual(t, w.nodes[0].publish(service{name: name, capabilities: []string{capability + "@1"}}), holders-1)
				k := testRules.capabilityKey(capability)
				for rank, n := range slices.DeleteFunc(w.byDistance(k), offline)[:holders] {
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
