// Package simnet gives tests full libp2p hosts that speak QUIC over an in-memory network.
// Use it inside synctest.Test, where latency and timeouts cost no real time.
package simnet

import (
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/libp2p/go-libp2p/x/simlibp2p"
	"github.com/marcopolo/simnet"
	"github.com/stretchr/testify/require"
)

var link = simnet.LinkSettings{BitsPerSecond: 50 * simlibp2p.OneMbps, FlowBucketCount: 16}

// Network is a set of hosts on 50 Mbit/s links. It closes them when the test ends.
type Network struct {
	// Loss is the share of packets that are lost at random. Set it before adding hosts.
	Loss float64
	// Sent counts the bytes of all hosts' packets, with their UDP and IPv4 headers.
	Sent atomic.Int64

	t     testing.TB
	wires *simnet.Simnet

	mu    sync.Mutex
	nodes []*Node
}

// Node is a host, with the key that it runs under.
type Node struct {
	host.Host
	Key ed25519.PrivateKey
	IP  netip.Addr

	network *Network
	options []libp2p.Option
	offline atomic.Bool
}

// New starts a network in which every round trip takes the given time.
func New(t testing.TB, roundTrip time.Duration) *Network {
	n := &Network{t: t, wires: &simnet.Simnet{LatencyFunc: simnet.StaticLatency(roundTrip / 2), Logger: slog.New(slog.DiscardHandler)}}
	n.wires.Start()
	t.Cleanup(func() {
		for _, node := range n.nodes {
			_ = node.Close()
		}
		n.wires.Close()
	})
	return n
}

// Add starts a host at a public address, in a /24 of its own. Keys are the same in every run.
func (n *Network) Add(options ...libp2p.Option) *Node {
	return n.AddAt(netip.Addr{}, options...)
}

// AddAt starts a host at an IPv4 address that no other host has.
func (n *Network) AddAt(ip netip.Addr, options ...libp2p.Option) *Node {
	n.mu.Lock()
	defer n.mu.Unlock()
	number := len(n.nodes)
	if !ip.IsValid() {
		ip = netip.AddrFrom4([4]byte{11, byte(number >> 8), byte(number), 1})
	}
	seed := sha256.Sum256(fmt.Append(nil, "simnet ", number))
	return n.start(&Node{Key: ed25519.NewKeyFromSeed(seed[:]), IP: ip, network: n, options: options})
}

// AddWithKey is AddAt for a host whose key is chosen.
func (n *Network) AddWithKey(key ed25519.PrivateKey, ip netip.Addr) *Node {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.start(&Node{Key: key, IP: ip, network: n})
}

func (n *Network) start(node *Node) *Node {
	key, err := crypto.UnmarshalEd25519PrivateKey(node.Key)
	require.NoError(n.t, err)
	settings := simnet.NodeBiDiLinkSettings{Downlink: link, Uplink: link}
	node.Host, err = libp2p.New(append([]libp2p.Option{
		libp2p.Identity(key),
		libp2p.ListenAddrStrings(fmt.Sprintf("/ip4/%s/udp/8000/quic-v1", node.IP)),
		libp2p.Transport(quic.NewTransport),
		libp2p.QUICReuse(newConnManager,
			quicreuse.OverrideSourceIPSelector(func() (quicreuse.SourceIPSelector, error) { return sourceIP(node.IP), nil }),
			quicreuse.OverrideListenUDP(func(_ string, addr *net.UDPAddr) (net.PacketConn, error) {
				return socket{n.wires.NewEndpoint(addr, settings), &node.offline, n.Loss, &n.Sent}, nil
			})),
		libp2p.DisableIdentifyAddressDiscovery(), // It stalls virtual time.
		libp2p.DisableMetrics(),
		libp2p.ResourceManager(&network.NullResourceManager{}),
	}, node.options...)...)
	require.NoError(n.t, err)
	n.nodes = append(n.nodes, node)
	return node
}

// Info is what another host needs to dial this one.
func (n *Node) Info() peer.AddrInfo { return peer.AddrInfo{ID: n.ID(), Addrs: n.Addrs()} }

// Dial connects to other and waits for identify.
func (n *Node) Dial(other *Node) {
	require.NoError(n.network.t, n.Connect(n.network.t.Context(), other.Info()))
}

// SetOffline drops every packet to and from the host, or stops doing so. Peers are not told.
func (n *Node) SetOffline(offline bool) { n.offline.Store(offline) }

// Restart crashes the host and returns a new one with the same key and address.
func (n *Node) Restart() *Node {
	n.SetOffline(true)
	require.NoError(n.network.t, n.Close())
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	return n.network.start(&Node{Key: n.Key, IP: n.IP, network: n.network, options: n.options})
}
