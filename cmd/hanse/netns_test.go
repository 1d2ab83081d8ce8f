//go:build netns && linux

package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
)

const largeResult = 20_000_000

func (in *internet) awaitRelay(n *farNode) {
	in.await("a relay", func() bool { return strings.Contains(n.hanse("doctor").stdout, "through a relay") })
}

func (in *internet) awaitEqualLedgers(nodes ...*farNode) {
	in.await("equal ledgers", func() bool {
		heads := nodes[0].status().Heads
		return len(heads) >= len(nodes) && !slices.ContainsFunc(nodes[1:], func(n *farNode) bool { return !maps.Equal(heads, n.status().Heads) })
	})
}

// buyLargeResult returns how many bytes the relay sent meanwhile.
func buyLargeResult(t *testing.T, relay, buyer, seller *farNode, seconds int) int {
	seller.sell(nodetest.Offer{Name: "charts", Capability: "data.charts@1", Price: "0.50", Within: "5m", Output: `{"contentMediaType": "image/png"}`},
		fmt.Sprintf("sleep %d; head -c %d /dev/urandom", seconds, largeResult))
	before, saved := relay.sentBytes(), filepath.Join(t.TempDir(), "chart")
	buyer.must("call", "data.charts", "--input", nodetest.Input, "--output", saved)
	file, err := os.Stat(saved)
	require.NoError(t, err)
	require.EqualValues(t, largeResult, file.Size())
	return relay.sentBytes() - before
}

func TestNetnsOnlyARelayWorks(t *testing.T) {
	in, inside := isolated(t)
	if !inside {
		return
	}
	relay := in.server().start()
	buyer, seller := in.behindNAT("fully-random").start(), in.behindNAT("fully-random").start()
	seller.sell(nodetest.Offer{Price: "0.25"}, "cat")
	in.awaitRelay(seller)
	require.JSONEq(t, nodetest.Input, buyer.must("call", "data.echo", "--input", nodetest.Input))
	require.Greater(t, buyLargeResult(t, relay, buyer, seller, 180), largeResult)
	require.Contains(t, seller.must("wallet"), "1000.75 USDC")
	in.awaitEqualLedgers(relay, buyer, seller)

	relay.kill()
	in.await("the doctor to miss the relay", func() bool { return seller.hanse("doctor").status == 1 })
	relay.run()
	in.awaitRelay(seller)
	in.await("a call after the relay's restart", func() bool {
		return buyer.hanse("call", "data.echo", "--input", nodetest.Input, "--id", "again").status == 0
	})
	require.Contains(t, seller.must("wallet"), "1001.00 USDC")
}

func TestNetnsClosedNetworkTestsReachabilityAndRelaysForMembers(t *testing.T) {
	in, inside := isolated(t)
	if !inside {
		return
	}
	in.closed = true
	relay, public := in.server().start(), in.server().start()
	buyer, seller := in.behindNAT("fully-random").start(), in.behindNAT("fully-random").start()
	seller.sell(nodetest.Offer{Price: "0.25"}, "cat")
	in.await("a dial-back under a stranger's identity", func() bool { return public.status().Reachability == "public" })
	in.awaitRelay(seller)
	require.JSONEq(t, nodetest.Input, buyer.must("call", "data.echo", "--input", nodetest.Input))

	relay.must("network", "remove", buyer.status().Peer.String())
	in.await("the buyer to be cut off", func() bool { return buyer.status().Peers == 0 })
	require.NotZero(t, buyer.hanse("call", "data.echo", "--input", nodetest.Input).status)
	require.Contains(t, seller.must("wallet"), "1000.25 USDC")
}

func TestNetnsHoleIsPunched(t *testing.T) {
	in, inside := isolated(t)
	if !inside {
		return
	}
	relay := in.server().start()
	buyer, seller := in.behindNAT("").start(), in.behindNAT("").start()
	in.awaitRelay(seller)
	require.Less(t, buyLargeResult(t, relay, buyer, seller, 10), largeResult/10)
}

func TestNetnsManyNodesBehindOneAddress(t *testing.T) {
	in, inside := isolated(t)
	if !inside {
		return
	}
	const nodes = 12
	bootstrap, office := in.server().start(), in.behindNAT("")
	var last *farNode
	for range nodes {
		last = office.start()
	}
	in.await("all to connect", func() bool { return bootstrap.status().Peers == nodes })
	last.sell(nodetest.Offer{Price: "0.25"}, "cat")
	in.awaitRelay(last)
	bootstrap.must("call", "data.echo", "--input", nodetest.Input)
}

func TestNetnsTenNodesHeal(t *testing.T) {
	in, inside := isolated(t)
	if !inside {
		return
	}
	var nodes []*farNode
	for range 10 {
		nodes = append(nodes, in.server().start())
	}
	in.awaitEqualLedgers(nodes...)
	everyoneFinds := func(name string, among []*farNode) {
		in.await("all to find "+name, func() bool {
			return !slices.ContainsFunc(among, func(n *farNode) bool { return !strings.Contains(n.hanse("find", "data.echo").stdout, name) })
		})
	}
	moveHalfTo := func(bridge string) {
		for _, n := range nodes[5:] {
			in.own().sh("ip link set %s master %s", n.port, bridge)
		}
	}

	moveHalfTo("island")
	in.await("the halves to lose each other", func() bool { return nodes[1].status().Peers < 5 && nodes[9].status().Peers < 5 })
	nodes[1].sell(nodetest.Offer{Name: "mainland", Price: "0.25"}, "cat")
	nodes[9].sell(nodetest.Offer{Name: "island"}, "cat")
	everyoneFinds("island", nodes[5:])
	require.NotEqual(t, nodes[1].status().Heads, nodes[9].status().Heads)
	moveHalfTo("world")
	in.awaitEqualLedgers(nodes...)
	everyoneFinds("mainland", nodes)
	everyoneFinds("island", nodes)

	nodes[0].kill()
	nodes = nodes[1:]
	for _, n := range nodes {
		n.kill()
	}
	for _, n := range nodes {
		n.run()
	}
	nodes[3].sell(nodetest.Offer{Name: "orphan", Price: "0.25"}, "cat")
	in.awaitEqualLedgers(nodes...)
	everyoneFinds("orphan", nodes)
	nodes[7].must("call", "orphan", "--input", nodetest.Input)
}
