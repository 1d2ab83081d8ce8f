package simnet

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/marcopolo/simnet"
	"github.com/quic-go/quic-go"
	"go.uber.org/fx"
)

// newConnManager closes the QUIC sockets with the host, which libp2p does only for its own manager.
func newConnManager(life fx.Lifecycle, reset quic.StatelessResetKey, token quic.TokenGeneratorKey,
	options ...quicreuse.Option) (*quicreuse.ConnManager, error) {
	manager, err := quicreuse.NewConnManager(reset, token, options...)
	if err == nil {
		life.Append(fx.StopHook(manager.Close))
	}
	return manager, err
}

type sourceIP netip.Addr

func (ip sourceIP) PreferredSourceIPForDestination(*net.UDPAddr) (net.IP, error) {
	return netip.Addr(ip).AsSlice(), nil
}

// socket loses every packet while its host is offline, and otherwise the network's share of them.
type socket struct {
	*simnet.SimConn
	offline *atomic.Bool
	loss    float64
	sent    *atomic.Int64
}

func (s socket) WriteTo(packet []byte, to net.Addr) (int, error) {
	const headers = 28
	s.sent.Add(int64(headers + len(packet)))
	if s.offline.Load() || rand.Float64() < s.loss {
		return len(packet), nil
	}
	return s.SimConn.WriteTo(packet, to)
}

func (s socket) ReadFrom(packet []byte) (int, net.Addr, error) {
	for {
		if n, from, err := s.SimConn.ReadFrom(packet); err != nil || !s.offline.Load() {
			return n, from, err
		}
	}
}
