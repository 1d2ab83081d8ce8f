package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/dht"
	"hanse/gossip"
	"hanse/internal/p2p"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/blocklist"
	"hanse/node/config"
	"hanse/node/role/bootstrap"
	"hanse/node/upkeep/netfile"
)

// loadNetwork comes before the host serves any protocol, so that an outsider never meets one.
func (n *Node) loadNetwork(ctx context.Context) error {
	own, err := network.ParsePeers(n.Settings.P2P.Bootstrap)
	if err != nil {
		return err
	}
	cfg := netfile.Config{Host: n.host, Door: &n.door, Folder: n.Folder, Operator: n.keys.Agent, Changed: n.applyNetwork, Log: n.Log}
	file, err := netfile.Load(ctx, cfg, n.Ticket, own)
	if err != nil {
		return err
	}
	if n.network, err = n.Folder.Following(file); err != nil {
		return err
	}
	n.member = netfile.Member{Keeper: netfile.Start(cfg, file), Settings: n.Settings, Started: n.network}
	n.finally(n.member.Close)
	return nil
}

// followNetwork comes after the parts that a new version of the file changes, and the file stops changing before they close.
func (n *Node) followNetwork(context.Context) error {
	n.finally(n.member.Close)
	return n.member.Hold(func(file *network.Network) error {
		n.following = true
		n.applyNetwork(file)
		return nil
	})
}

func (n *Node) applyNetwork(file *network.Network) {
	if !n.following {
		return
	}
	n.blocks.Follow(file)
	n.market.SetHouses(n.member.Houses(), n.member.Has(config.HouseRole))
	n.market.UseShortEntries(file.ShortEntries)
	n.reputation.SetAnchors(file.Anchors)
	if err := n.ledger.Anchor(append(slices.Clone(file.Anchors), identity.AgentOf(n.keys.Agent)), n.member.Houses()); err != nil {
		n.Log.Error("cannot tell the ledger of the network's anchors", "error", err)
	}
	if err := n.offerRelay(); err != nil {
		n.Log.Error("cannot relay for the network", "error", err)
	}
	n.meetBootstrap()
	for _, notice := range n.member.Notices() {
		n.Log.Warn(notice)
	}
}

// meetBootstrap dials even from a node with peers enough, which may need a new relay.
func (n *Node) meetBootstrap() {
	peers := n.member.BootstrapPeers()
	n.directory.Remember(peers)
	for _, info := range peers {
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
			defer cancel()
			_ = p2p.Connect(ctx, n.host, info) // The keeper goes on trying.
		}()
	}
}

func (n *Node) openBlocks(context.Context) (err error) {
	own := []network.Party{network.Node(n.ledger.Self()), network.Agent(identity.AgentOf(n.keys.Agent)), network.Wallet(n.keys.WalletAddress())}
	n.blocks, err = blocklist.Open(blocklist.Config{Store: n.store, Ledger: n.ledger, Own: own, IgnoreNetwork: n.Settings.IgnoreNetworkBlocks}, n.member.Current())
	return err
}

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
	if n.member.IsBootstrap() {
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
	n.background(p2p.Pruner{Host: n.host, Needs: n.directory.Needs, Lasting: gossip.Lasting, Bootstrap: n.member.BootstrapPeers}.Run)

	n.bootstrap = bootstrap.Node{
		Active: n.member.IsBootstrap, Started: time.Now(), Host: n.host, Door: &n.door, Relay: &n.relayMeter,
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
	if n.relay != nil || !n.member.IsBootstrap() || n.Settings.P2P.NoRelay {
		return nil
	}
	relay, err := p2p.Relay(n.host, n.network.ID.String(), &n.relayMeter)
	if err == nil {
		n.relay = relay
	}
	return err
}
