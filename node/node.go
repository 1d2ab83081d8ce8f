// Package node wires a node together from its folder, settings and roles.
package node

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/host"

	"hanse/dht"
	"hanse/escrow/x402"
	"hanse/gossip"
	"hanse/internal/guard"
	"hanse/internal/p2p"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/api"
	"hanse/node/api/basedagents"
	"hanse/node/api/native"
	"hanse/node/blocklist"
	"hanse/node/call"
	"hanse/node/catalog"
	"hanse/node/config"
	"hanse/node/inbox"
	"hanse/node/market"
	"hanse/node/people"
	"hanse/node/publish"
	"hanse/node/registry"
	"hanse/node/upkeep/backup"
	"hanse/node/upkeep/doctor"
	"hanse/node/upkeep/metrics"
	"hanse/node/upkeep/netfile"
	"hanse/node/upkeep/upgrade"
	"hanse/reputation"
)

// Options is what a node starts from.
type Options struct {
	Folder   config.Folder
	Settings config.Config
	// Ticket is needed on a first run, unless the folder has founded a network.
	Ticket string
	Log    *slog.Logger
}

// Node is a running node. Its fields are set by Start and never change.
type Node struct {
	Options
	// URL is where its HTTP API listens.
	URL string
	// AskedToStop closes when the operator asks through the API. Whoever started the node calls Stop.
	AskedToStop <-chan struct{}

	keys config.Keys
	// network is the file at the start, with the chain and desk that this run uses. latest has the rest.
	network *network.Network
	charter *netfile.Charter
	blocks  *blocklist.List
	door    p2p.Door
	// relay is nil until the node relays. The charter's lock guards it once the node has started.
	relay      io.Closer
	store      *store.Store
	host       host.Host
	ledger     *ledger.Ledger
	gossip     *gossip.Service
	reputation *reputation.Engine
	directory  *dht.Directory
	catalog    catalog.Catalog
	homes      call.Homes
	// chain and rail are nil on a node that makes no payments.
	chain     *network.Chain
	rail      *x402.Rail
	calls     call.Config
	seller    *call.Seller
	buyer     *call.Buyer
	publisher *publish.Publisher
	gate      *api.Gate
	native    *native.Server
	// guard fetches every URL that a stranger supplies.
	guard       *guard.Guard
	registry    *registry.Registry
	inbox       *inbox.Inbox
	basedAgents *basedagents.Server
	market      *market.Market
	people      *people.People
	desk        deskParts
	doctor      doctor.Doctor
	metrics     *metrics.Metrics
	// localRoutes is served on URL, and peerRoutes to other nodes.
	localRoutes, peerRoutes *http.ServeMux
	servers                 []*http.Server

	// closers run last to first.
	closers  []func() error
	stop     sync.Once
	stopping atomic.Bool
}

// Start runs a node until Stop. ctx bounds only the start.
func Start(ctx context.Context, options Options) (*Node, error) {
	n := &Node{Options: options, localRoutes: http.NewServeMux(), peerRoutes: http.NewServeMux()}
	for _, step := range []func(context.Context) error{
		n.openFolder,
		n.refuseRetired,
		n.startHost,
		n.loadNetwork,
		n.openStore,
		n.startLedger,
		n.openBlocks,
		n.openReputation,
		n.startRelay,
		n.startDirectory,
		n.startPayments,
		n.openRegistry,
		n.openLinks,
		n.openMetrics,
		n.startCalls,
		n.startRegistry,
		n.startReputation,
		n.openPeople,
		n.startMarket,
		n.openDesk,
		n.followNetwork,
		n.startSweeping,
		n.serve,
		n.startConsole,
		n.startDeskRoles,
	} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, n.close())
		}
	}
	n.Log.Info("ready", "peer", n.host.ID(), "agent", identity.AgentOf(n.keys.Agent), "network", n.network.Name, "api", n.URL)
	return n, nil
}

// Stop withdraws the listings and lets open calls finish, for at most the settings' ShutdownWait.
func (n *Node) Stop() (err error) {
	n.stop.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), n.Settings.ShutdownWait.Duration)
		defer cancel()
		n.Log.Info("stopping once the open calls have finished")
		n.stopping.Store(true)
		n.buyer.Refuse()
		n.market.StopWaiting()
		var withdrawing sync.WaitGroup
		withdrawing.Go(n.publisher.Close)
		n.seller.Drain(ctx)
		withdrawing.Wait()
		for _, server := range n.servers {
			if server.Shutdown(ctx) != nil {
				n.Log.Warn("cutting open calls short")
			}
		}
		err = n.close()
	})
	return err
}

func (n *Node) onClose(closer func() error) { n.closers = append(n.closers, closer) }

func (n *Node) finally(closer func()) {
	n.onClose(func() error {
		closer()
		return nil
	})
}

// background runs a loop until the node closes.
func (n *Node) background(loop func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { loop(ctx) })
	n.finally(func() {
		cancel()
		running.Wait()
	})
}

func (n *Node) close() (err error) {
	for _, closer := range slices.Backward(n.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

func (n *Node) openFolder(ctx context.Context) error {
	unlock, err := n.Folder.Lock(ctx)
	if err != nil {
		return err
	}
	n.finally(unlock)
	n.keys, err = n.Folder.Keys()
	return err
}

func (n *Node) openStore(ctx context.Context) (err error) {
	if n.store, err = store.Open(n.Folder.DataPath(), n.Log); err != nil {
		return err
	}
	n.onClose(n.store.Close)
	return backup.Upgrade(ctx, n.Folder, n.store, upgrade.Steps, n.Log)
}

func (n *Node) startCalls(context.Context) (err error) {
	n.catalog = catalog.Catalog{Directory: n.directory, Reputation: n.reputation, Registry: n.registry, Blocks: n.blocks}
	web := p2p.NewWeb(n.host, n.network.ID.String(), n.directory.FindPeer)
	n.onClose(web.Close)
	n.homes = call.Homes{Web: web}
	if n.seller, err = call.NewSeller(n.calls); err != nil {
		return err
	}
	n.finally(n.seller.Close)
	if n.buyer, err = call.NewBuyer(n.calls, n.withOwnAgents(n.catalog), n.homes); err != nil {
		return err
	}
	n.finally(n.buyer.Close)
	n.publisher, err = publish.Open(publish.Config{
		Settings: n.Settings, Keys: n.keys, Network: n.network, IsAnchor: n.isAnchor, Store: n.store, Ledger: n.ledger, Directory: n.directory,
		Seller: n.seller, Hub: n.calls.Links.Hub, Chain: n.chain, Rail: n.rail, Log: n.Log,
	})
	if err == nil {
		n.finally(n.publisher.Close)
	}
	return err
}

func (n *Node) serve(context.Context) error {
	n.native = &native.Server{
		Self: identity.NodeOf(n.keys.Node), Network: n.network, Gate: n.gate, Catalog: n.catalog, Homes: n.homes,
		Calls: n.calls, Seller: n.seller, Buyer: n.buyer, Market: n.market, Publisher: n.publisher, Log: n.Log,
		Status: n.status,
		Wallet: n.wallet,
	}
	n.native.Route(n.localRoutes, n.peerRoutes)
	n.routeLedger()
	n.routeMarket()
	n.routeTrust()
	n.routeBackup()
	n.routeNetwork()
	n.routeBlocks()
	n.routeSweep()
	if err := n.routeGateway(); err != nil {
		return err
	}
	n.routeDesk()
	n.routeDoctor()
	n.routeConsole()
	return n.listen()
}
