package p2p

import (
	"net/netip"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/libp2p/go-libp2p/x/rate"
)

const (
	// A node with a listing has about 56 holders, and holds for as many homes. Trimming those would only make them dial again.
	fewestConnections = 192
	mostConnections   = 256
	// connectionsPerAddress lets an office, or a rack, run many nodes behind one address. libp2p allows 8.
	connectionsPerAddress = 128
	newConnectionsASecond = 10
	// Each call in flight between two nodes holds a stream.
	streamsPerPeer = 1024
	streamsInAll   = 16 * streamsPerPeer
)

// newResources leaves room for more connections than the connection manager keeps, so that trimming,
// not refusal, decides who stays.
func newResources() (network.ResourceManager, error) {
	streams := func(n rcmgr.LimitVal) rcmgr.ResourceLimits {
		// TCP streams reserve a 256 KB window each, whether or not they use it.
		return rcmgr.ResourceLimits{Streams: 2 * n, StreamsInbound: n, StreamsOutbound: n, Memory: rcmgr.LimitVal64(n) << 19}
	}
	system, transient := streams(streamsInAll), streams(streamsPerPeer)
	system.ConnsInbound, system.ConnsOutbound = 2*mostConnections+mostReservations, 4*mostConnections
	system.Conns = system.ConnsInbound + system.ConnsOutbound
	transient.ConnsInbound, transient.ConnsOutbound, transient.Conns = connectionsPerAddress, mostConnections, 2*mostConnections
	defaults := rcmgr.DefaultLimits
	libp2p.SetDefaultServiceLimits(&defaults)
	limits := rcmgr.PartialLimitConfig{
		System:              system,
		Transient:           transient,
		ProtocolDefault:     streams(streamsInAll),
		PeerDefault:         streams(2 * streamsPerPeer),
		ProtocolPeerDefault: streams(streamsPerPeer),
		Service:             map[string]rcmgr.ResourceLimits{relay.ServiceName: streams(mostCircuits)},
		ServicePeer:         map[string]rcmgr.ResourceLimits{relay.ServiceName: streams(circuitsPerPeer)},
		Protocol:            perRelayProtocol(streams(mostCircuits)),
		ProtocolPeer:        perRelayProtocol(streams(circuitsPerPeer)),
	}.Build(defaults.AutoScale())

	arrivals := rate.Limit{RPS: newConnectionsASecond, Burst: 2 * connectionsPerAddress}
	return rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits), rcmgr.WithMetricsDisabled(),
		rcmgr.WithLimitPerSubnet(
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 32, ConnCount: connectionsPerAddress}},
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 56, ConnCount: connectionsPerAddress}, {PrefixLength: 48, ConnCount: 2 * connectionsPerAddress}}),
		rcmgr.WithConnRateLimiters(&rate.Limiter{
			NetworkPrefixLimits: []rate.PrefixLimit{{Prefix: netip.MustParsePrefix("127.0.0.0/8")}, {Prefix: netip.MustParsePrefix("::1/128")}},
			SubnetRateLimiter: rate.SubnetLimiter{
				IPv4SubnetLimits: []rate.SubnetLimit{{PrefixLength: 32, Limit: arrivals}},
				IPv6SubnetLimits: []rate.SubnetLimit{{PrefixLength: 48, Limit: arrivals}},
				GracePeriod:      time.Minute,
			},
		}))
}

func perRelayProtocol(limits rcmgr.ResourceLimits) map[protocol.ID]rcmgr.ResourceLimits {
	return map[protocol.ID]rcmgr.ResourceLimits{proto.ProtoIDv2Hop: limits, proto.ProtoIDv2Stop: limits}
}
