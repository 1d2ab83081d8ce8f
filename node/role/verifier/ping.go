package verifier

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	manet "github.com/multiformats/go-multiaddr/net"

	"hanse/node/call"
)

const (
	maxPinged   = 3
	pingTimeout = grace
)

// Pinger tells a home that is down from a connection that this node has lost.
type Pinger struct{ Host host.Host }

// Online reports whether another peer answers a ping. For a home on the internet it must be a peer on
// the internet, because one in the same building still answers when the line is down.
func (w Pinger) Online(ctx context.Context, home call.Home) bool {
	public := slices.ContainsFunc(home.Addrs, manet.IsPublicAddr)
	conns := slices.DeleteFunc(w.Host.Network().Conns(), func(c network.Conn) bool {
		return c.RemotePeer() == home.Node.Peer() || public && !manet.IsPublicAddr(c.RemoteMultiaddr())
	})
	rand.Shuffle(len(conns), func(i, j int) { conns[i], conns[j] = conns[j], conns[i] })
	return slices.ContainsFunc(conns[:min(len(conns), maxPinged)], func(c network.Conn) bool {
		ctx, cancel := context.WithTimeout(ctx, pingTimeout)
		defer cancel()
		result, answered := <-ping.Ping(ctx, w.Host, c.RemotePeer())
		return answered && result.Error == nil
	})
}
