// Package netfile keeps a node's network file up to date with its peers', and shuts out whoever it does not admit.
package netfile

import (
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	libp2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"hanse/internal/fault"
	"hanse/internal/p2p"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/config"
)

const (
	// compareEvery makes up for an exchange that failed. It takes comparedAtOnce peers at random.
	compareEvery, comparedAtOnce = time.Minute, 4
	// spreadWait is how long an admin's command waits for the connected peers.
	spreadWait = 5 * time.Second
)

// Config is what a Keeper works with.
type Config struct {
	Host   host.Host
	Door   *p2p.Door
	Folder config.Folder
	// Operator signs this node's changes, if it is an admin.
	Operator ed25519.PrivateKey
	// Changed is given each later version of the file. Nothing else changes it meanwhile.
	Changed func(*network.Network)
	Log     *slog.Logger
}

// Keeper is safe for concurrent use.
type Keeper struct {
	cfg      Config
	current  atomic.Pointer[network.Network]
	bulk     *rate.Limiter
	warnings rate.Sometimes
	arrivals *libp2p.NotifyBundle

	// changing is held from reading the current file until the next is on disk and followed.
	changing sync.Mutex

	tasks *work.Group
	// comparisons keeps one exchange going with each peer.
	comparisons *work.Queue[peer.ID]
}

// Start takes the folder's signed file. It must come before the host serves any other protocol.
func Start(cfg Config, file *network.Network) *Keeper {
	k := &Keeper{cfg: cfg, bulk: newBulkLimiter(), warnings: rate.Sometimes{Interval: time.Minute}, tasks: work.NewGroup()}
	k.comparisons = work.New(work.Options{Kind: "network file"}, func(ctx context.Context, id peer.ID) error {
		k.compare(ctx, id) // The next round makes up for a failure.
		return nil
	})
	k.hold(file)
	cfg.Host.SetStreamHandler(protocolOf(file.ID), k.serve)
	k.arrivals = &libp2p.NotifyBundle{ConnectedF: func(_ libp2p.Network, conn libp2p.Conn) { k.comparisons.Start(conn.RemotePeer()) }}
	cfg.Host.Network().Notify(k.arrivals)
	k.tasks.Go(func(ctx context.Context) {
		k.compareWithAll()
		for work.Sleep(ctx, compareEvery) == nil {
			peers := cfg.Host.Network().Peers()
			for _, i := range rand.Perm(len(peers))[:min(len(peers), comparedAtOnce)] {
				k.comparisons.Start(peers[i])
			}
		}
	})
	return k
}

// Close leaves the door as it is.
func (k *Keeper) Close() {
	k.cfg.Host.RemoveStreamHandler(protocolOf(k.Current().ID))
	k.cfg.Host.Network().StopNotify(k.arrivals)
	k.changing.Lock()
	k.tasks.Close()
	k.changing.Unlock()
	k.comparisons.Close()
}

// Current is the latest file. Its chain and desk may be ones that the operator has not agreed to.
func (k *Keeper) Current() *network.Network { return k.current.Load() }

// Hold calls use with the current file, which does not change meanwhile.
func (k *Keeper) Hold(use func(*network.Network) error) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	return use(k.Current())
}

func (k *Keeper) hold(file *network.Network) {
	k.current.Store(file)
	k.cfg.Door.Restrict(k.cfg.Host, file.Admits)
}

// edit returns the file that is to follow the one held.
type edit func(held *network.Network) (*network.Network, error)

// change replaces the file with what next makes of it, and reports whether that is another.
func (k *Keeper) change(next edit) (changed bool, err error) {
	err = k.Hold(func(held *network.Network) error {
		file, err := next(held)
		if err != nil {
			return fault.New("update_refused", "%v", err)
		}
		if file == held || k.tasks.Life.Err() != nil {
			return k.tasks.Life.Err()
		}
		if err := k.cfg.Folder.ReplaceNetwork(held, file); err != nil {
			return err
		}
		k.hold(file)
		k.cfg.Log.Info("the network file has changed", "version", file.Version)
		changed = true
		k.cfg.Changed(file)
		return nil
	})
	return changed, err
}

func (k *Keeper) mergerOf(raw []byte) edit {
	return func(held *network.Network) (*network.Network, error) { return k.cfg.merge(held, raw) }
}

// merge keeps the operator's own changes where another admin's took their place.
func (cfg Config) merge(held *network.Network, raw []byte) (*network.Network, error) {
	next, err := held.Merge(raw)
	if err != nil {
		return nil, err
	}
	next, lost := next.Redo(held, cfg.Operator)
	if lost != nil {
		cfg.Log.Error("a change of the network that was made here lost to another admin's, and no longer applies", "error", lost)
	}
	return next, nil
}

// Spread says how far a change got before its command returned.
type Spread struct {
	Version int  `json:"version"`
	Changed bool `json:"changed"`
	// Reached counts those of the connected Peers that hold the version. They pass it on.
	Reached int `json:"reached"`
	Peers   int `json:"peers"`
}

// Amend signs a change as the operator, and hands it to the connected peers.
func (k *Keeper) Amend(ctx context.Context, change network.Change) (Spread, error) {
	return k.spread(ctx, func(held *network.Network) (*network.Network, error) {
		if self, _ := identity.NodeOfPeer(k.cfg.Host.ID()); slices.Contains(change.Remove.Members, self) {
			return nil, errors.New("a node cannot remove itself, for it could then tell nobody; have an admin at another node do it")
		}
		return held.Amend(change, k.cfg.Operator, time.Now())
	})
}

// Import takes a file that came by hand, and hands it to the connected peers.
func (k *Keeper) Import(ctx context.Context, raw []byte) (Spread, error) {
	return k.spread(ctx, k.mergerOf(raw))
}

func (k *Keeper) spread(ctx context.Context, next edit) (Spread, error) {
	changed, err := k.change(next)
	if err != nil {
		return Spread{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, spreadWait)
	defer cancel()
	peers := k.cfg.Host.Network().Peers()
	var reached atomic.Int64
	work.Each(peers, func(_ int, id peer.ID) {
		if k.compare(ctx, id) {
			reached.Add(1)
		} else {
			k.comparisons.Start(id)
		}
	})
	return Spread{k.Current().Version, changed, int(reached.Load()), len(peers)}, nil
}

// compareWithAll does not block.
func (k *Keeper) compareWithAll() {
	for _, id := range k.cfg.Host.Network().Peers() {
		k.comparisons.Start(id)
	}
}

// compare reports whether the peer holds this node's version afterwards.
func (k *Keeper) compare(ctx context.Context, id peer.ID) bool {
	held := k.Current()
	holds, err := k.exchangeWith(id).open(libp2p.WithNoDial(ctx, "to compare network files"), k.cfg.Host, id, held.ID)
	if err != nil {
		k.cfg.Log.Debug("cannot compare network files", "peer", id, "error", err)
	}
	return holds
}

func (k *Keeper) serve(stream libp2p.Stream) {
	if err := k.exchangeWith(stream.Conn().RemotePeer()).answer(k.tasks.Life, stream); err != nil {
		k.cfg.Log.Debug("cannot compare network files", "peer", stream.Conn().RemotePeer(), "error", err)
	}
}

func (k *Keeper) exchangeWith(id peer.ID) exchange {
	// A peer hears of a version only once it is in force here, since an admin's command returns on that word.
	k.changing.Lock()
	defer k.changing.Unlock()
	return exchange{held: k.Current(), bulk: k.bulk, take: func(raw []byte) *network.Network {
		changed, err := k.change(k.mergerOf(raw))
		if changed {
			k.compareWithAll()
		} else if err != nil && k.tasks.Life.Err() == nil {
			k.warnings.Do(func() { k.cfg.Log.Warn("did not take a peer's network file", "peer", id, "why", err) })
		}
		return k.Current()
	}}
}
