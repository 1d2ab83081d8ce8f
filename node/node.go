// Package node wires a node together from its folder, settings and roles.
package node

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/host"

	"hanse/dht"
	"hanse/escrow/channel"
	"hanse/escrow/wallet"
	"hanse/escrow/x402"
	"hanse/gossip"
	"hanse/internal/guard"
	"hanse/internal/memory"
	"hanse/internal/p2p"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/api"
	"hanse/node/api/native"
	"hanse/node/blocklist"
	"hanse/node/call"
	"hanse/node/call/buy"
	"hanse/node/call/link"
	"hanse/node/call/sell"
	"hanse/node/catalog"
	"hanse/node/config"
	"hanse/node/inbox"
	"hanse/node/market"
	"hanse/node/people"
	"hanse/node/publish"
	"hanse/node/registry"
	"hanse/node/role/bootstrap"
	"hanse/node/role/verifier"
	"hanse/node/statement"
	"hanse/node/trust"
	"hanse/node/upkeep/backup"
	"hanse/node/upkeep/copies"
	"hanse/node/upkeep/metrics"
	"hanse/node/upkeep/netfile"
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
	// Wanted ends with Start's context, or when the operator asks through the API. Whoever started the node then calls Stop.
	Wanted    context.Context
	askToStop func()

	keys config.Keys
	// network is the file at the start, with the chain and desk that this run uses. member has the rest.
	network *network.Network
	member  netfile.Member
	blocks  *blocklist.List
	door    p2p.Door
	// The network file's lock guards these two once the node has started. following says that the parts
	// which a new file changes are there, and relay is nil until the node relays.
	following  bool
	relay      io.Closer
	relayMeter p2p.RelayMeter
	bootstrap  bootstrap.Node
	store      *store.Store
	host       host.Host
	ledger     *ledger.Ledger
	gossip     *gossip.Service
	reputation *reputation.Engine
	directory  *dht.Directory
	catalog    catalog.Catalog
	homes      call.Homes
	// chain and rail are nil on a node that makes no payments.
	chain  *network.Chain
	rail   *x402.Rail
	wallet *wallet.Wallet
	// books is nil on a node that makes no payments.
	books     *statement.Books
	channels  *channel.Scheme
	shelves   call.Shelves
	uploads   *call.Uploads
	links     link.Env
	services  sell.Services
	seller    *sell.Seller
	buyer     *buy.Buyer
	publisher *publish.Publisher
	gate      *api.Gate
	native    *native.Server
	// guard fetches every URL that a stranger supplies.
	guard    *guard.Guard
	registry *registry.Registry
	inbox    *inbox.Inbox
	trust    trust.Trust
	market   *market.Market
	people   *people.People
	desk     deskParts
	metrics  *metrics.Metrics
	// verifier is nil without that role.
	verifier *verifier.Verifier
	backups  *backup.Schedule
	copies   *copies.Watch
	// work lists the stuck work of every part.
	work work.Monitor
	// localRoutes is served on listener, which is at URL.
	listener    net.Listener
	localRoutes *http.ServeMux
	servers     []*http.Server
	proxies     []netip.Prefix

	// closers run last to first.
	closers  []func() error
	stop     sync.Once
	stopping atomic.Bool
}

// Start runs a node until Stop. The end of ctx cuts the start short, and does not stop a node that runs.
func Start(ctx context.Context, options Options) (*Node, error) {
	memory.PaceCollector()
	n := &Node{Options: options, localRoutes: http.NewServeMux(), metrics: metrics.New(Version())}
	n.Wanted, n.askToStop = context.WithCancel(ctx)
	n.guard = guard.New(guard.Options{AllowLoopback: n.Settings.Registry.AllowLoopbackURLs})
	n.finally(n.guard.Close)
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
		n.openListener,
		n.startPayments,
		n.startWriting,
		n.openRegistry,
		n.startSeller,
		n.startTrust,
		n.openPeople,
		n.startMarket,
		n.startBuyer,
		n.startVerifier,
		n.openDesk,
		n.followNetwork,
		n.startBackups,
		n.serve,
		n.listProvider,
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
		// A desk's job outlives a restart, so the servers need not wait for a request that follows one.
		n.desk.close()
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
	running := work.NewGroup()
	running.Go(loop)
	n.finally(running.Close)
}

func (n *Node) close() (err error) {
	for _, closer := range slices.Backward(n.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

func (n *Node) openFolder(ctx context.Context) error {
	if err := backup.CheckWritable(n.Folder); err != nil {
		return err
	}
	unlock, err := n.Folder.Lock(ctx)
	if err != nil {
		return err
	}
	n.finally(unlock)
	n.keys, err = n.Folder.Keys()
	return err
}

func (n *Node) refuseRetired(context.Context) error { return backup.CheckNotRetired(n.Folder) }

func (n *Node) openStore(ctx context.Context) (err error) {
	if n.store, err = backup.OpenStore(ctx, n.Folder, n.Log); err != nil {
		return err
	}
	n.onClose(n.store.Close)
	return nil
}

func (n *Node) startBackups(context.Context) error {
	n.backups = &backup.Schedule{Folder: n.Folder, Settings: n.Settings.Backup, Node: n.ledger.Self(), Store: n.store, Log: n.Log}
	n.background(n.backups.Run)
	return nil
}

// Version is the module version that Go stamped into this build.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
