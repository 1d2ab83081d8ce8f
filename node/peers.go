package node

import (
	"context"
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/dht"
	"hanse/internal/p2p"
	"hanse/ledger/identity"
	"hanse/node/config"
)

// agentPrefix and the version are how a node introduces itself to its peers.
const agentPrefix = "hanse/"

func (n *Node) startHost(context.Context) (err error) {
	listen, badListen := config.Multiaddrs(n.Settings.P2P.Listen)
	announce, badAnnounce := config.Multiaddrs(n.Settings.P2P.Announce)
	if err = errors.Join(badListen, badAnnounce); err != nil {
		return err
	}
	if n.host, err = n.door.NewHost(n.keys.Node, listen, announce, agentPrefix+Version()); err == nil {
		n.onClose(n.host.Close)
	}
	return err
}

// roles adds the bootstrap and house roles where the network file names this node.
func (n *Node) roles() []string {
	roles := slices.Clone(n.Settings.Roles)
	if slices.ContainsFunc(n.latest().Ticket().Bootstrap, func(info peer.AddrInfo) bool { return info.ID == n.host.ID() }) {
		roles = append(roles, config.Bootstrap)
	}
	if slices.Contains(n.latest().Houses, identity.NodeOf(n.keys.Node)) {
		roles = append(roles, config.HouseRole)
	}
	slices.Sort(roles)
	return slices.Compact(roles)
}

func (n *Node) startDirectory(ctx context.Context) (err error) {
	cfg := dht.Config{
		Host: n.host, Key: n.keys.Node, Network: n.network.ID, WorkBits: n.network.WorkBits,
		Lifetime: n.Settings.Listings.Lifetime.Duration, Anchor: n.isAnchor, LatestLine: n.latestLine, Log: n.Log,
		Trusted: n.trustedWith,
	}
	if slices.Contains(n.roles(), config.Bootstrap) {
		cfg.Mode = dht.Server
	}
	if n.directory, err = dht.New(cfg); err != nil {
		return err
	}
	n.onClose(n.directory.Close)

	keeper := &p2p.Keeper{Host: n.host, Routing: n.directory, Store: n.store, Bootstrap: n.bootstrapPeers, Log: n.Log}
	if err := keeper.Start(ctx); err != nil {
		return err
	}
	n.background(keeper.Run)
	return nil
}
