package p2p

import (
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
)

// Door decides who may be connected to a host, directly or through a relay. The zero Door admits everyone.
type Door struct {
	rule atomic.Pointer[func(peer.ID) bool]
	// admitted and refused count the connections that peers opened.
	admitted, refused atomic.Int64
}

// Arrivals counts the connections that peers have opened.
func (d *Door) Arrivals() (admitted, refused int64) { return d.admitted.Load(), d.refused.Load() }

// Restrict admits only those whom rule does, and cuts off all others now. One caller at a time.
func (d *Door) Restrict(h host.Host, rule func(peer.ID) bool) {
	if d.rule.Swap(&rule) == nil {
		// A connection may pass an earlier rule, and be listed only after the sweep below.
		h.Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, conn network.Conn) {
			if !d.admits(conn.RemotePeer()) {
				go func() { _ = conn.CloseWithError(network.ConnGated) }()
			}
		}})
	}
	for _, conn := range h.Network().Conns() {
		if !rule(conn.RemotePeer()) {
			_ = conn.CloseWithError(network.ConnGated) // It is closed even if that cannot be said.
		}
	}
}

func (d *Door) admits(id peer.ID) bool {
	rule := d.rule.Load()
	return rule == nil || (*rule)(id)
}

// gater is a Door as libp2p asks it. An arrival is refused after its handshake and before any stream:
// AutoNAT dials back under a random identity, and takes a finished handshake for success.
type gater struct{ *Door }

func (g gater) InterceptUpgraded(conn network.Conn) (bool, control.DisconnectReason) {
	admitted := g.admits(conn.RemotePeer())
	switch {
	case conn.Stat().Direction != network.DirInbound:
	case admitted:
		g.admitted.Add(1)
	default:
		g.refused.Add(1)
	}
	return admitted, 0
}

func (g gater) InterceptPeerDial(id peer.ID) bool                                      { return g.admits(id) }
func (gater) InterceptAddrDial(peer.ID, multiaddr.Multiaddr) bool                      { return true }
func (gater) InterceptAccept(network.ConnMultiaddrs) bool                              { return true }
func (gater) InterceptSecured(network.Direction, peer.ID, network.ConnMultiaddrs) bool { return true }
