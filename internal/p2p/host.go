// Package p2p sets up a node's libp2p host, keeps it connected, and carries HTTP over its streams.
package p2p

import (
	"crypto/ed25519"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/multiformats/go-multiaddr"
)

// NewHost listens on QUIC and TCP. If announce is not empty, peers are told only those
// addresses, and any relay's.
func NewHost(key ed25519.PrivateKey, listen, announce []multiaddr.Multiaddr, agent string) (host.Host, error) {
	return new(Door).NewHost(key, listen, announce, agent)
}

// NewHost makes a host behind the door.
func (d *Door) NewHost(key ed25519.PrivateKey, listen, announce []multiaddr.Multiaddr, agent string) (host.Host, error) {
	identity, err := crypto.UnmarshalEd25519PrivateKey(key)
	if err != nil {
		return nil, err
	}
	connections, err := connmgr.NewConnManager(fewestConnections, mostConnections, connmgr.WithGracePeriod(30*time.Second))
	if err != nil {
		return nil, err
	}
	resources, err := newResources()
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
		libp2p.ConnectionGater(gater{d}),
		libp2p.DisableMetrics(),
	}
	if len(announce) > 0 {
		options = append(options, libp2p.AddrsFactory(func(own []multiaddr.Multiaddr) []multiaddr.Multiaddr {
			return slices.Concat(announce, multiaddr.FilterAddrs(own, IsRelayed))
		}))
	}
	var made atomic.Pointer[host.Host]
	h, err := libp2p.New(append(options, natOptions(&made)...)...)
	if err != nil {
		return nil, fmt.Errorf("listen for peers; if the port is taken, change p2p.listen in config.toml: %w", err)
	}
	made.Store(&h)
	return h, nil
}
