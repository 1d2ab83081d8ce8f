package doctor

import (
	"context"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"hanse/internal/p2p"
	"hanse/internal/work"
	"hanse/node/config"
)

func (d Doctor) reached(ctx context.Context, f *findings) {
	d.dialBootstrap(ctx, f)
	conns := d.Host.Network().Conns()
	switch peers := len(d.Host.Network().Peers()); {
	case peers > 0:
		f.ok("Peers connected: %d.", peers)
	case d.Member.IsBootstrap():
		f.add(Warn, "Give `hanse network ticket` to others, and check that the addresses in it are right.", "No peer has connected to this bootstrap node.")
	default:
		f.add(Fail, "Check that this machine may send UDP or TCP to them, or set p2p.bootstrap to another member's address.", "No peer is connected.")
		return
	}

	port := "its port"
	if listening := multiaddr.FilterAddrs(d.Host.Network().ListenAddresses(), manet.IsThinWaist); len(listening) > 0 {
		port = "port " + config.Port(listening[0])
	}
	forward := "Open or forward " + port + " for UDP and TCP, and put the public address in p2p.announce."
	dialledIn := slices.ContainsFunc(conns, func(c network.Conn) bool {
		return c.Stat().Direction == network.DirInbound && !p2p.IsRelayed(c.RemoteMultiaddr())
	})
	switch reach := p2p.Reachability(d.Host); {
	case reach == "public":
		f.ok("Peers can dial this node at a public address.")
	case reach == "private" && d.Member.IsBootstrap():
		f.add(Fail, forward, "Peers cannot dial this node, and newcomers have to.")
	case reach == "private" && slices.ContainsFunc(d.Host.Addrs(), p2p.IsRelayed):
		f.ok("This node is behind a NAT or firewall. Peers reach it through a relay, and directly where a hole can be punched.")
	case reach == "private":
		f.add(Fail, forward+" Or have a bootstrap node with a public address running, as a relay.",
			"Peers cannot dial this node, and no relay holds a place for it. It can buy, but few can buy from it.")
	case !slices.ContainsFunc(d.Host.Addrs(), func(a multiaddr.Multiaddr) bool { return !manet.IsIPLoopback(a) }):
		f.add(Warn, "For a real network, set p2p.listen to 0.0.0.0.", "This node listens on loopback, so only this machine can reach it.")
	case dialledIn:
		f.ok("Peers have dialled this node.")
	default:
		f.add(Warn, "Ask again in a minute. On a private network, where peers do not test it, check that "+port+" is open.",
			"No peer has dialled this node yet.")
	}
}

func (d Doctor) dialBootstrap(ctx context.Context, f *findings) {
	others := slices.DeleteFunc(d.Member.BootstrapPeers(), func(info peer.AddrInfo) bool { return info.ID == d.Host.ID() })
	down := make([]bool, len(others))
	work.Each(others, func(i int, info peer.AddrInfo) { down[i] = p2p.Connect(ctx, d.Host, info) != nil })
	for i, info := range others {
		var where []string
		for _, address := range info.Addrs {
			where = append(where, address.String())
		}
		if down[i] && where != nil {
			f.add(Warn, "Members go on without it, but newcomers and nodes behind NAT need one. Tell the network's admin.",
				"The bootstrap node at %s does not answer.", strings.Join(where, ", "))
		}
	}
}
