// Package netfile keeps a node's network file up to date with its peers', and shuts out whoever it does not admit.
package netfile

import (
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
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
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/config"
)

const (
	// compareEvery makes up for an exchange that failed.
	compareEvery = time.Minute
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

	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	// mu guards again, which holds the peers being compared with: true for those to be asked once more.
	mu    sync.Mutex
	again map[peer.ID]bool
}

// Start takes the folder's signed file. It must come before the host serves any other protocol.
func Start(cfg Config, file *network.Network) *Keeper {
	k := &Keeper{cfg: cfg, bulk: newBulkLimiter(), warnings: rate.Sometimes{Interval: time.Minute}, again: map[peer.ID]bool{}}
	k.life, k.end = context.WithCancel(context.Background())
	k.hold(file)
	cfg.Host.SetStreamHandler(protocolOf(file.ID), k.serve)
	k.arrivals = &libp2p.NotifyBundle{ConnectedF: func(_ libp2p.Network, conn libp2p.Conn) { k.compareSoon(conn.RemotePeer()) }}
	cfg.Host.Network().Notify(k.arrivals)
	k.running.Go(func() {
		for ticks := time.Tick(compareEvery); k.life.Err() == nil; {
			k.compareSoon(cfg.Host.Network().Peers()...)
			select {
			case <-k.life.Done():
			case <-ticks:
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
	k.mu.Lock()
	k.end()
	k.mu.Unlock()
	k.changing.Unlock()
	k.running.Wait()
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

// change replaces the file with what next makes of it, and reports whether that is another.
func (k *Keeper) change(next func(held *network.Network) (*network.Network, error)) (changed bool, err error) {
	err = k.Hold(func(held *network.Network) error {
		file, err := next(held)
		if err != nil {
			return fault.New("update_refused", "%v", err)
		}
		if file == held || k.life.Err() != nil {
			return k.life.Err()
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

func (k *Keeper) merge(raw []byte) (changed bool, err error) {
	return k.change(func(held *network.Network) (*network.Network, error) {
		return merge(held, raw, k.cfg.Operator, k.cfg.Log)
	})
}

// merge keeps the operator's own changes where another admin's took their place.
func merge(held *network.Network, raw []byte, operator ed25519.PrivateKey, log *slog.Logger) (*network.Network, error) {
	next, err := held.Merge(raw)
	if err != nil {
		return nil, err
	}
	next, lost := next.Redo(held, operator)
	if lost != nil {
		log.Error("a change of the network that was made here lost to another admin's, and no longer applies", "error", lost)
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
	changed, err := k.change(func(held *network.Network) (*network.Network, error) {
		if self, _ := identity.NodeOfPeer(k.cfg.Host.ID()); slices.Contains(change.Remove.Members, self) {
			return nil, errors.New("a node cannot remove itself, for it could then tell nobody; have an admin at another node do it")
		}
		return held.Amend(change, k.cfg.Operator, time.Now())
	})
	if err != nil {
		return Spread{}, err
	}
	return k.spread(ctx, changed), nil
}

// Import takes a file that came by hand, and hands it to the connected peers.
func (k *Keeper) Import(ctx context.Context, raw []byte) (Spread, error) {
	changed, err := k.merge(raw)
	if err != nil {
		return Spread{}, err
	}
	return k.spread(ctx, changed), nil
}

func (k *Keeper) spread(ctx context.Context, changed bool) Spread {
	ctx, cancel := context.WithTimeout(ctx, spreadWait)
	defer cancel()
	peers := k.cfg.Host.Network().Peers()
	var reached atomic.Int64
	var telling sync.WaitGroup
	for _, id := range peers {
		telling.Go(func() {
			if k.compare(ctx, id) {
				reached.Add(1)
			} else {
				k.compareSoon(id)
			}
		})
	}
	telling.Wait()
	return Spread{k.Current().Version, changed, int(reached.Load()), len(peers)}
}

// compareSoon does not block, and keeps one exchange going with each peer.
func (k *Keeper) compareSoon(peers ...peer.ID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, id := range peers {
		_, busy := k.again[id]
		k.again[id] = true
		if !busy && k.life.Err() == nil {
			k.running.Go(func() {
				for k.due(id) {
					k.compare(k.life, id)
				}
			})
		}
	}
}

func (k *Keeper) due(id peer.ID) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	due := k.again[id]
	k.again[id] = false
	if !due {
		delete(k.again, id)
	}
	return due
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
	if err := k.exchangeWith(stream.Conn().RemotePeer()).answer(k.life, stream); err != nil {
		k.cfg.Log.Debug("cannot compare network files", "peer", stream.Conn().RemotePeer(), "error", err)
	}
}

func (k *Keeper) exchangeWith(id peer.ID) exchange {
	// A peer hears of a version only once it is in force here, since an admin's command returns on that word.
	k.changing.Lock()
	defer k.changing.Unlock()
	return exchange{held: k.Current(), bulk: k.bulk, take: func(raw []byte) *network.Network {
		changed, err := k.merge(raw)
		if changed {
			k.compareSoon(k.cfg.Host.Network().Peers()...)
		} else if err != nil && k.life.Err() == nil {
			k.warnings.Do(func() { k.cfg.Log.Warn("did not take a peer's network file", "peer", id, "why", err) })
		}
		return k.Current()
	}}
}
