package node

import (
	"context"
	"runtime/debug"
	"time"

	"hanse/internal/p2p"
	"hanse/ledger/identity"
	"hanse/node/api/native"
)

// Version is the module version that Go stamped into this build.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

func (n *Node) status(context.Context) (native.Status, error) {
	status := native.Status{
		Peer: identity.NodeOf(n.keys.Node), Agent: identity.AgentOf(n.keys.Agent), Version: Version(),
		Network: n.network.Name, NetworkID: n.network.ID, Roles: n.roles(), API: n.URL, Reachability: p2p.Reachability(n.host),
		Peers: len(n.host.Network().Peers()), Heads: n.heads(), Services: n.publisher.Services(),
		NetworkVersion: n.latest().Version, PeerVersions: n.peerVersions(), Notices: n.notices(n.latest()),
	}
	for _, address := range n.host.Addrs() {
		status.Addresses = append(status.Addresses, address.String()+"/p2p/"+n.host.ID().String())
	}
	if n.network.Closed && status.Peers == 0 && !n.isBootstrap() {
		status.Notices = append(status.Notices, "No peer is connected. A closed network does not tell a node that it was removed, so if this lasts, ask an admin.")
	}
	unsettled, err := n.calls.Book.Unsettled()
	if err != nil {
		return status, err
	}
	for _, p := range unsettled {
		status.Unsettled = append(status.Unsettled, native.Unsettled{
			Kind: p.Kind, Request: p.Request, Amount: p.Transfer.Amount, Expires: time.Unix(p.Transfer.ValidBefore, 0).UTC(),
		})
	}
	status.Unrefunded, err = n.seller.Unrefunded()
	return status, err
}
