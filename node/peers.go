package node

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/dht"
	"hanse/internal/p2p"
	"hanse/node/config"
	"hanse/node/role/bootstrap"
)

func (n *Node) startHost(context.Context) (err error) {
	listen, badListen := config.Multiaddrs(n.Settings.P2P.Listen)
	announce, badAnnounce := config.Multiaddrs(n.Settings.P2P.Announce)
	if err = errors.Join(badListen, badAnnounce); err != nil {
		return err
	}
	if n.host, err = n.door.NewHost(n.keys.Node, listen, announce, p2p.AgentPrefix+Version()); err == nil {
		n.onClose(n.host.Close)
	}
	return err
}

func (n *Node) startDirectory(ctx context.Context) (err error) {
	cfg := dht.Config{
		Host: n.host, Key: n.keys.Node, Network: n.network.ID, WorkBits: n.network.WorkBits,
		Lifetime: n.Settings.Listings.Lifetime.Duration, Anchor: n.member.IsAnchor, LatestLine: n.latestLine, Log: n.Log,
		Trusted: n.trustedWith, Bootstrap: func() []peer.AddrInfo { return n.member.Current().Ticket().Bootstrap },
	}
	if n.member.Has(config.Bootstrap) {
		cfg.Mode = dht.Server
	}
	if n.directory, err = dht.New(cfg); err != nil {
		return err
	}
	n.onClose(n.directory.Close)

	keeper := &p2p.Keeper{Host: n.host, Routing: n.directory, Store: n.store, Bootstrap: n.member.BootstrapPeers, Log: n.Log}
	if err := keeper.Start(ctx); err != nil {
		return err
	}
	n.background(keeper.Run)
	return nil
}

func (n *Node) isBootstrap() bool { return n.member.Has(config.Bootstrap) }

func (n *Node) reportBootstrap(context.Context) error {
	n.bootstrap = bootstrap.Node{
		Active: n.isBootstrap, Started: time.Now(), Host: n.host, Door: &n.door, Relay: &n.relayMeter,
		Directory: n.directory, Ledger: n.ledger, Gossip: n.gossip, Log: n.Log,
	}
	n.metrics.Bootstrap(n.bootstrap)
	n.background(n.bootstrap.LogSummaries)
	return nil
}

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
	relay, err := p2p.Relay(n.host, n.network.ID.String(), &n.relayMeter)
	if err == nil {
		n.relay = relay
	}
	return err
}
