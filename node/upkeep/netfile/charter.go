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

// Config is what a Charter works with.
type Config struct {
	Host   host.Host
	Door   *p2p.Door
	Folder config.Folder
	// Operator signs this node's changes, if it is an admin.
	Operator ed25519.PrivateKey
	Log      *slog.Logger
}

// Charter is safe for concurrent use.
type Charter struct {
	cfg      Config
	current  atomic.Pointer[network.Network]
	bulk     *rate.Limiter
	warnings rate.Sometimes
	arrivals *libp2p.NotifyBundle

	// changing is held from reading the current file until the next is on disk and followed.
	changing sync.Mutex
	follow   func(*network.Network)

	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	// mu guards again, which holds the peers being compared with: true for those to be asked once more.
	mu    sync.Mutex
	again map[peer.ID]bool
}

// Start takes the folder's signed file. It must come before the host serves any other protocol.
func Start(cfg Config, file *network.Network) *Charter {
	c := &Charter{cfg: cfg, bulk: newBulkLimiter(), warnings: rate.Sometimes{Interval: time.Minute}, again: map[peer.ID]bool{}}
	c.life, c.end = context.WithCancel(context.Background())
	c.hold(file)
	cfg.Host.SetStreamHandler(protocolOf(file.ID), c.serve)
	c.arrivals = &libp2p.NotifyBundle{ConnectedF: func(_ libp2p.Network, conn libp2p.Conn) { c.compareSoon(conn.RemotePeer()) }}
	cfg.Host.Network().Notify(c.arrivals)
	c.running.Go(func() {
		for ticks := time.Tick(compareEvery); c.life.Err() == nil; {
			c.compareSoon(cfg.Host.Network().Peers()...)
			select {
			case <-c.life.Done():
			case <-ticks:
			}
		}
	})
	return c
}

// Close leaves the door as it is.
func (c *Charter) Close() {
	c.cfg.Host.RemoveStreamHandler(protocolOf(c.Current().ID))
	c.cfg.Host.Network().StopNotify(c.arrivals)
	c.changing.Lock()
	c.mu.Lock()
	c.end()
	c.mu.Unlock()
	c.changing.Unlock()
	c.running.Wait()
}

// Current is the latest file. Its chain and desk may be ones that the operator has not agreed to.
func (c *Charter) Current() *network.Network { return c.current.Load() }

// Follow calls follow with the current file and with each later one, until it is called again. nil ends that.
func (c *Charter) Follow(follow func(*network.Network)) {
	c.changing.Lock()
	defer c.changing.Unlock()
	if c.follow = follow; follow != nil {
		follow(c.Current())
	}
}

// Hold calls use with the current file, which does not change meanwhile.
func (c *Charter) Hold(use func(*network.Network) error) error {
	c.changing.Lock()
	defer c.changing.Unlock()
	return use(c.Current())
}

func (c *Charter) hold(file *network.Network) {
	c.current.Store(file)
	c.cfg.Door.Restrict(c.cfg.Host, file.Admits)
}

// change replaces the file with what next makes of it, and reports whether that is another.
func (c *Charter) change(next func(held *network.Network) (*network.Network, error)) (changed bool, err error) {
	err = c.Hold(func(held *network.Network) error {
		file, err := next(held)
		if err != nil {
			return fault.New("update_refused", "%v", err)
		}
		if file == held || c.life.Err() != nil {
			return c.life.Err()
		}
		if err := c.cfg.Folder.ReplaceNetwork(held, file); err != nil {
			return err
		}
		c.hold(file)
		c.cfg.Log.Info("the network file has changed", "version", file.Version)
		if changed = true; c.follow != nil {
			c.follow(file)
		}
		return nil
	})
	return changed, err
}

func (c *Charter) merge(raw []byte) (changed bool, err error) {
	return c.change(func(held *network.Network) (*network.Network, error) {
		return merge(held, raw, c.cfg.Operator, c.cfg.Log)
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
func (c *Charter) Amend(ctx context.Context, change network.Change) (Spread, error) {
	changed, err := c.change(func(held *network.Network) (*network.Network, error) {
		if self, _ := identity.NodeOfPeer(c.cfg.Host.ID()); slices.Contains(change.Remove.Members, self) {
			return nil, errors.New("a node cannot remove itself, for it could then tell nobody; have an admin at another node do it")
		}
		return held.Amend(change, c.cfg.Operator, time.Now())
	})
	if err != nil {
		return Spread{}, err
	}
	return c.spread(ctx, changed), nil
}

// Import takes a file that came by hand, and hands it to the connected peers.
func (c *Charter) Import(ctx context.Context, raw []byte) (Spread, error) {
	changed, err := c.merge(raw)
	if err != nil {
		return Spread{}, err
	}
	return c.spread(ctx, changed), nil
}

func (c *Charter) spread(ctx context.Context, changed bool) Spread {
	ctx, cancel := context.WithTimeout(ctx, spreadWait)
	defer cancel()
	peers := c.cfg.Host.Network().Peers()
	var reached atomic.Int64
	var telling sync.WaitGroup
	for _, id := range peers {
		telling.Go(func() {
			if c.compare(ctx, id) {
				reached.Add(1)
			} else {
				c.compareSoon(id)
			}
		})
	}
	telling.Wait()
	return Spread{c.Current().Version, changed, int(reached.Load()), len(peers)}
}

// compareSoon does not block, and keeps one exchange going with each peer.
func (c *Charter) compareSoon(peers ...peer.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range peers {
		_, busy := c.again[id]
		if c.again[id] = true; !busy && c.life.Err() == nil {
			c.running.Go(func() {
				for c.due(id) {
					c.compare(c.life, id)
				}
			})
		}
	}
}

func (c *Charter) due(id peer.ID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	due := c.again[id]
	if c.again[id] = false; !due {
		delete(c.again, id)
	}
	return due
}

// compare reports whether the peer holds this node's version afterwards.
func (c *Charter) compare(ctx context.Context, id peer.ID) bool {
	held := c.Current()
	holds, err := c.exchangeWith(id).open(libp2p.WithNoDial(ctx, "to compare network files"), c.cfg.Host, id, held.ID)
	if err != nil {
		c.cfg.Log.Debug("cannot compare network files", "peer", id, "error", err)
	}
	return holds
}

func (c *Charter) serve(stream libp2p.Stream) {
	if err := c.exchangeWith(stream.Conn().RemotePeer()).answer(c.life, stream); err != nil {
		c.cfg.Log.Debug("cannot compare network files", "peer", stream.Conn().RemotePeer(), "error", err)
	}
}

func (c *Charter) exchangeWith(id peer.ID) exchange {
	return exchange{held: c.Current(), bulk: c.bulk, take: func(raw []byte) *network.Network {
		changed, err := c.merge(raw)
		if changed {
			c.compareSoon(c.cfg.Host.Network().Peers()...)
		} else if err != nil && c.life.Err() == nil {
			c.warnings.Do(func() { c.cfg.Log.Warn("did not take a peer's network file", "peer", id, "why", err) })
		}
		return c.Current()
	}}
}
