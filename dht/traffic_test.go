package dht

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/simnet"
	"hanse/internal/p2p"
)

var trafficNodes = flag.Int("traffic", 0, "how many nodes TestTrafficInADay simulates")

// One node is at work, and all hosts' packets are counted, so its peers' answers are included. Where every
// node does the same work, each sends that much.
func TestTrafficInADay(t *testing.T) {
	if *trafficNodes == 0 {
		t.Skip("this is a measurement: give -traffic")
	}
	const span = 2 * time.Hour
	simulate(t, func(t *testing.T, w *world) {
		w.sparse(*trafficNodes, nearby, func() *simnet.Node { return w.network.Add(libp2p.DisableRelay()) })
		for _, n := range w.nodes {
			for _, c := range n.allContacts() {
				_, _ = n.kad.RoutingTable().TryAddPeer(c.ID, true, false)
				n.host.Peerstore().AddAddrs(c.ID, c.Addrs, 24*time.Hour)
			}
		}
		home := w.nodes[0]
		home.spawn(home.keepContacts)
		home.prune()
		require.NoError(t, home.Refresh(t.Context()))
		home.publish(service{name: "agent", capabilities: []string{"data.feed@1"}, size: manifestBytes})
		time.Sleep(30 * time.Minute)

		steady := w.megabytes(func() { time.Sleep(span) }) / span.Hours()
		t.Logf("one listing and the contacts: %.1f MB a day, with %d connections", 24*steady, len(home.host.Network().Peers()))
		// What follows leaves connections open for a while, which is part of its cost.
		extra := func(do func()) float64 {
			const quietAfter = 16 * time.Minute
			return w.megabytes(func() { time.Sleep(quietAfter - timed(do)) }) - steady*quietAfter.Hours()
		}
		t.Logf("12 searches for different keys: %.1f MB", extra(func() {
			for i := range 12 {
				home.find(fmt.Sprint("data.other-", i))
			}
		}))
		t.Logf("kad-dht's daily refresh: %.1f MB", extra(func() { require.NoError(t, <-home.kad.ForceRefresh()) }))
	})
}

// prune closes idle connections, as a whole node does.
func (n *node) prune() {
	pruner := p2p.Pruner{Host: n.host, Needs: n.Needs, Lasting: func(protocol.ID) bool { return false }, Bootstrap: func() []peer.AddrInfo { return nil }}
	n.tasks.Go(pruner.Run)
}

func (w *world) megabytes(during func()) float64 {
	before := w.network.Sent.Load()
	during()
	return float64(w.network.Sent.Load()-before) / 1e6
}
