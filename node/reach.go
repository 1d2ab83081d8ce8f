package node

import (
	"context"
	"net/http"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/internal/p2p"
	"hanse/ledger/identity"
	"hanse/node/config"
	"hanse/node/upkeep/doctor"
)

func (n *Node) isBootstrap() bool { return slices.Contains(n.roles(), config.Bootstrap) }

// startRelay comes before any peer is dialled, so that each learns of it at once.
func (n *Node) startRelay(context.Context) error {
	n.onClose(func() error {
		if n.relay == nil {
			return nil
		}
		return n.relay.Close()
	})
	return n.offerRelay()
}

// offerRelay starts one on a node that has become a bootstrap node. One that ceases to be goes on
// relaying until it stops, so that members have time to find another.
func (n *Node) offerRelay() error {
	if n.relay != nil || !n.isBootstrap() || n.Settings.P2P.NoRelay {
		return nil
	}
	relay, err := p2p.Relay(n.host, n.network.ID.String())
	if err == nil {
		n.relay = relay
	}
	return err
}

func (n *Node) routeDoctor() {
	n.doctor = doctor.Doctor{
		Host: n.host, Web: n.homes.Web, Directory: n.directory, IsBootstrap: n.isBootstrap, Calls: n.calls, Seller: n.seller, Publisher: n.publisher,
		Blocks: func(id peer.ID) uint64 {
			node, _ := identity.NodeOfPeer(id) // No chain is held of a peer with another kind of key.
			return n.ledger.Chain(node).Blocks()
		},
		Bootstrap: n.bootstrapPeers,
	}
	n.peerRoutes.Handle("GET "+doctor.WitnessPath, n.native.Public(n.doctor.Witness))
	n.localRoutes.Handle("GET /v1/node/doctor", n.native.Operator(func(r *http.Request) (any, error) { return n.doctor.Examine(r.Context()), nil }))
}
