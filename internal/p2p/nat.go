package p2p

import (
	"context"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/host/autorelay"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/multiformats/go-multiaddr"
)

const (
	mostReservations = 512
	mostCircuits     = 4096
	circuitsPerPeer  = 256
	// relaysTried bounds the relays that one dial goes through on a guess.
	relaysTried = 3
)

// natOptions let a host learn whether it can be dialled, and be reached through relays if not.
// made holds the host once it exists.
func natOptions(made *atomic.Pointer[host.Host]) []libp2p.Option {
	candidates := func(_ context.Context, count int) <-chan peer.AddrInfo {
		found := make(chan peer.AddrInfo, count)
		defer close(found)
		if h := made.Load(); h != nil {
			for _, id := range connectedRelays(*h, count) {
				found <- (*h).Peerstore().PeerInfo(id)
			}
		}
		return found
	}
	return []libp2p.Option{
		libp2p.EnableNATService(),
		// An office's nodes all ask at once when it starts.
		libp2p.AutoNATServiceRateLimit(2*connectionsPerAddress, 6, time.Minute),
		libp2p.EnableHolePunching(),
		// The defaults wait minutes for four candidates, and an hour before going back to a relay that restarted.
		libp2p.EnableAutoRelayWithPeerSource(candidates, autorelay.WithBootDelay(0), autorelay.WithMinCandidates(1),
			autorelay.WithMinInterval(2*time.Second), autorelay.WithBackoff(10*time.Second)),
	}
}

func connectedRelays(h host.Host, count int) []peer.ID {
	relays := slices.DeleteFunc(h.Network().Peers(), func(id peer.ID) bool {
		serves, _ := h.Peerstore().SupportsProtocols(id, proto.ProtoIDv2Hop)
		return len(serves) == 0
	})
	rand.Shuffle(len(relays), func(i, j int) { relays[i], relays[j] = relays[j], relays[i] })
	return relays[:min(len(relays), count)]
}

// throughRelays guesses that a peer waits at one of this host's relays. Its listing may be older
// than its reservation, or name the relay by a DNS name, which strangers are not allowed to pass on.
func throughRelays(h host.Host, id peer.ID) peer.AddrInfo {
	info := peer.AddrInfo{ID: id}
	for _, relay := range connectedRelays(h, relaysTried) {
		if relay != id {
			info.Addrs = append(info.Addrs, multiaddr.StringCast("/p2p/"+relay.String()+"/p2p-circuit"))
		}
	}
	return info
}

// IsRelayed reports whether an address goes through a relay.
func IsRelayed(address multiaddr.Multiaddr) bool {
	return slices.ContainsFunc(address, func(part multiaddr.Component) bool { return part.Code() == multiaddr.P_CIRCUIT })
}

// Relay carries connections to the peers of one network that cannot be dialled. A circuit has no
// limit of time or bytes: libp2p's two minutes and 128 KiB would cut calls short, and gossip shuns
// limited connections. The number of circuits is bounded instead.
func Relay(h host.Host, networkID string, meter *RelayMeter) (io.Closer, error) {
	resources := relay.DefaultResources()
	resources.Limit, resources.BufferSize = nil, 16<<10
	resources.MaxReservations, resources.MaxCircuits = mostReservations, circuitsPerPeer
	resources.MaxReservationsPerIP, resources.MaxReservationsPerASN = connectionsPerAddress, mostReservations/2
	return relay.New(h, relay.WithResources(resources), relay.WithACL(sameNetwork{h, networkID}), relay.WithMetricsTracer(relayTracer{meter}))
}

// sameNetwork keeps other libp2p programs, which look for any open relay, off this one.
type sameNetwork struct {
	host host.Host
	id   string
}

func (s sameNetwork) AllowReserve(id peer.ID, _ multiaddr.Multiaddr) bool {
	speaks, _ := s.host.Peerstore().SupportsProtocols(id, webProtocol(s.id))
	return len(speaks) > 0
}

func (sameNetwork) AllowConnect(peer.ID, multiaddr.Multiaddr, peer.ID) bool { return true }

// Reachability is what peers found when they tried to dial the host: "public", "private" or "unknown".
// They try only public addresses.
func Reachability(h host.Host) string {
	if judged, ok := h.(interface{ Reachability() network.Reachability }); ok {
		return strings.ToLower(judged.Reachability().String())
	}
	return "unknown"
}
