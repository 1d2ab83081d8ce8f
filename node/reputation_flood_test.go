package node_test

import (
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math"
	"net/http"
	"slices"
	"testing"

	"github.com/ethereum/go-ethereum/common"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/dev/nodetest"
	"hanse/internal/p2p"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
	"hanse/ledger/network"
	"hanse/node/api/native"
	"hanse/node/config"
	"hanse/node/trust"
	"hanse/reputation"
)

var sybilListings = flag.Int("sybils", 240, "how many sybil listings flood a capability")

func TestFindReturnsTrustedAgentsFromASurroundedKey(t *testing.T) {
	const holders = 24
	// If the holders are slow, the reader is given a copy too, which must run out within the test's patience.
	net := nodetest.Start(t, nodetest.Options{Nodes: 3, Free: true, Configure: func(_ int, c *config.Config) { c.Listings.Lifetime.Duration = nodetest.Patience / 2 }})
	anchor, seller, reader := net.Nodes[0], net.Nodes[1], net.Nodes[2]
	require.NoError(t, reader.Stop())
	capability, service := capabilityFarFrom(net), nodetest.Serve(t, nodetest.Echo)
	// The holders take the honest listings, so that the seller looks no further, and then turn hostile.
	var hostile []dht.Config
	var tame []*dht.Directory
	for _, key := range keysNear(net.Network, capability, holders) {
		c := dht.Config{Host: bareHost(t, key), Key: key, Network: net.Network.ID, WorkBits: net.Network.WorkBits, Mode: dht.Server, Lifetime: dht.MaxLifetime}
		d, err := dht.New(c)
		require.NoError(t, err)
		dialNode(t, c.Host, seller)
		hostile, tame = append(hostile, c), append(tame, d)
	}
	var trusted []identity.AgentID
	for _, name := range []string{"alpha", "beta"} {
		trusted = append(trusted, seller.Publish(nodetest.Offer{Name: name, Capability: capability + "@1"}, service))
	}
	for i, c := range hostile {
		require.NoError(t, errors.Join(c.Host.Close(), tame[i].Close()))
	}
	for i, c := range hostile {
		hostile[i].Host = bareHost(t, c.Key)
		flood(t, hostile[i], capability, (*sybilListings+holders-1)/holders)
	}
	reader.Start()
	for _, c := range hostile {
		dialNode(t, c.Host, reader)
		dialNode(t, c.Host, seller)
	}
	everyone := func() (names []string) {
		for total := 1; len(names) < total; {
			page := nodetest.Must[native.Page](reader, http.MethodGet, fmt.Sprint("/v1/network/discover?limit=100&capability=", capability, "&offset=", len(names)), nil)
			for _, hit := range page.Agents {
				names = append(names, hit.Name)
			}
			total = page.Total
		}
		return slices.Compact(names)
	}
	nodetest.Await(t, "a search that shows only sybils", func() bool { return slices.Equal(everyone(), []string{"sybil"}) })

	giveVerdict(anchor, trusted[0], reputation.Pass)
	nodetest.Must[trust.Why](reader, http.MethodPut, "/v1/node/trust/"+trusted[1].String(), nil)
	nodetest.Await(t, "the trusted agents, first", func() bool { return slices.Equal(everyone(), []string{"beta", "alpha", "sybil"}) })
}

// distance is how far a node is from a capability's key.
func distance(n *network.Network, capability string, node ed25519.PrivateKey) uint64 {
	target := identity.Purpose("key/capability").Digest(n.ID, []byte(capability))
	place := sha256.Sum256([]byte(identity.NodeOf(node).Peer()))
	return binary.BigEndian.Uint64(place[:]) ^ binary.BigEndian.Uint64(target[:])
}

// capabilityFarFrom names a capability whose key is near none of the nodes, which would otherwise be its honest holders.
func capabilityFarFrom(net *nodetest.Net) string {
	for i := 1; ; i++ {
		name := fmt.Sprint("data.feed-", i)
		isNear := func(n *nodetest.Node) bool { return distance(net.Network, name, n.Keys.Node) < math.MaxUint64/8 }
		if !slices.ContainsFunc(net.Nodes, isNear) {
			return name
		}
	}
}

// keysNear returns node keys that are nearer to a capability's key than nearly any other.
func keysNear(n *network.Network, capability string, count int) (keys []ed25519.PrivateKey) {
	distances := map[string]uint64{}
	for i := range 100 * count {
		key := ledgertest.Key(fmt.Sprint("holder ", i))
		keys, distances[string(key)] = append(keys, key), distance(n, capability, key)
	}
	slices.SortFunc(keys, func(a, b ed25519.PrivateKey) int { return cmp.Compare(distances[string(a)], distances[string(b)]) })
	return keys[:count]
}

// flood runs a holder that serves its own sybils, and drops every other listing as if its agent had moved.
func flood(t *testing.T, c dht.Config, capability string, sybils int) {
	m, err := manifest.Parse(fmt.Appendf(nil, `{"name": "sybil", "description": "Does anything.", "version": "1.0.0", "service_type": "tool",
		"capabilities": [%q], "endpoint": "https://sybil.example.com", "visibility": "public",
		"pricing": {"model": "per_call", "price_usd": 0, "max_price_usd": 0, "currency": "USD"}}`, capability))
	require.NoError(t, err)
	own, home := map[identity.AgentID]identity.Line{}, identity.NodeOf(c.Key)
	for i := range sybils {
		agent := ledgertest.Key(fmt.Sprint(home, i))
		join := identity.Join{Agent: identity.AgentOf(agent), Home: home}
		require.NoError(t, join.Complete(t.Context(), agent, c.Network, c.WorkBits))
		own[join.Agent] = identity.Line{join}
	}
	c.LatestLine = func(agent identity.AgentID) identity.Line {
		if own[agent] != nil {
			return nil
		}
		return make(identity.Line, 2)
	}
	d, err := dht.New(c)
	require.NoError(t, err)
	// With its host closed first, it spends no time on withdrawals.
	t.Cleanup(func() { _, _ = c.Host.Close(), d.Close() })
	for _, line := range own {
		_, err := d.Publish(t.Context(), dht.Draft{Manifest: m, Payout: common.Address{1}, Line: line})
		require.NoError(t, err)
	}
}

// bareHost is a libp2p host on loopback that is no node.
func bareHost(t *testing.T, key ed25519.PrivateKey) host.Host {
	h, err := p2p.NewHost(key, []multiaddr.Multiaddr{multiaddr.StringCast("/ip4/127.0.0.1/tcp/0")}, nil, "test")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, h.Close()) })
	return h
}

func dialNode(t *testing.T, h host.Host, n *nodetest.Node) {
	addresses, err := config.Multiaddrs(n.Settings.P2P.Listen)
	require.NoError(t, err)
	require.NoError(t, p2p.Connect(t.Context(), h, peer.AddrInfo{ID: identity.NodeOf(n.Keys.Node).Peer(), Addrs: addresses}))
}
