// Package p2p sets up a node's libp2p host, keeps it connected, and carries HTTP over its streams.
package p2p

import (
	"crypto/ed25519"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/multiformats/go-multiaddr"
)

const (
	fewestConnections = 96
	mostConnections   = 192
	// Each call in flight between two nodes holds a stream.
	streamsPerPeer = 1024
	streamsInAll   = 16 * streamsPerPeer
)

// NewHost listens on QUIC and TCP. If announce is not empty, peers are told those addresses only.
func NewHost(key ed25519.PrivateKey, listen, announce []multiaddr.Multiaddr, agent string) (host.Host, error) {
	identity, err := crypto.UnmarshalEd25519PrivateKey(key)
	if err != nil {
		return nil, err
	}
	connections, err := connmgr.NewConnManager(fewestConnections, mostConnections, connmgr.WithGracePeriod(30*time.Second))
	if err != nil {
		return nil, err
	}
	resources, err := rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits()), rcmgr.WithMetricsDisabled())
	if err != nil {
		return nil, err
	}
	options := []libp2p.Option{
		libp2p.Identity(identity),
		libp2p.UserAgent(agent),
		libp2p.Transport(quic.NewTransport),
		// With port reuse, two nodes set to one port would both start and share its traffic.
		libp2p.Transport(tcp.NewTCPTransport, tcp.DisableReuseport()),
		libp2p.ListenAddrs(listen...),
		libp2p.ConnectionManager(connections),
		libp2p.ResourceManager(resources),
		libp2p.DisableMetrics(),
	}
	if len(announce) > 0 {
		options = append(options, libp2p.AddrsFactory(func([]multiaddr.Multiaddr) []multiaddr.Multiaddr { return announce }))
	}
	h, err := libp2p.New(options...)
	if err != nil {
		return nil, fmt.Errorf("listen for peers; if the port is taken, change p2p.listen in config.toml: %w", err)
	}
	return h, nil
}

// limits leaves room for more connections than the connection manager keeps, so that trimming, not
// refusal, decides who stays.
func limits() rcmgr.ConcreteLimitConfig {
	streams := func(n rcmgr.LimitVal) rcmgr.ResourceLimits {
		// TCP streams reserve a 256 KB window each, whether or not they use it.
		return rcmgr.ResourceLimits{Streams: 2 * n, StreamsInbound: n, StreamsOutbound: n, Memory: rcmgr.LimitVal64(n) << 19}
	}
	system := streams(streamsInAll)
	system.Conns, system.ConnsInbound, system.ConnsOutbound = 4*mostConnections, 2*mostConnections, 4*mostConnections
	defaults := rcmgr.DefaultLimits
	libp2p.SetDefaultServiceLimits(&defaults)
	return rcmgr.PartialLimitConfig{
		System:              system,
		Transient:           streams(streamsPerPeer),
		ProtocolDefault:     streams(streamsInAll),
		PeerDefault:         streams(2 * streamsPerPeer),
		ProtocolPeerDefault: streams(streamsPerPeer),
	}.Build(defaults.AutoScale())
}
