package p2p

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/internal/store"
)

const (
	peersKey = "peers"
	// A node with fewer connections than this keeps dialling the peers that it knows.
	wantedPeers     = 8
	dialsPerRound   = 16
	rememberedPeers = 512
	quickestRedial  = time.Second
	slowestRedial   = 15 * time.Second
	// New peers are saved within a round; changed addresses within this long.
	saveInterval = 5 * time.Minute
)

// Routing is the part of the DHT that knows about peers.
type Routing interface {
	Peers() []peer.AddrInfo
	Remember([]peer.AddrInfo)
	Refresh(context.Context) error
}

// Keeper keeps a node connected. It remembers peers on disk, so that a restart needs no bootstrap node.
type Keeper struct {
	Host      host.Host
	Routing   Routing
	Store     *store.Store
	Bootstrap func() []peer.AddrInfo
	Log       *slog.Logger

	// Only Start, and then Run, touch these.
	known []peer.AddrInfo
	saved time.Time
}

// Start loads the remembered peers and returns at the first connection, when all dials have failed,
// or when ctx ends.
func (k *Keeper) Start(ctx context.Context) (err error) {
	if k.known, err = store.Load[[]peer.AddrInfo](k.Store, peersKey); err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	k.Routing.Remember(slices.Concat(k.Bootstrap(), k.known))
	k.dial(ctx)
	return nil
}

// Run redials and saves until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	defer k.save()
	ticker := time.NewTicker(quickestRedial)
	defer ticker.Stop()
	connected, pause, nextDial := false, quickestRedial, time.Now()
	for {
		count := len(k.Host.Network().Peers())
		switch {
		case count > 0 && !connected:
			k.refresh(ctx)
			pause, nextDial = quickestRedial, time.Now().Add(quickestRedial)
		case count == 0 && connected:
			k.Log.Warn("no peer is connected; redialling")
			pause, nextDial = quickestRedial, time.Now()
		}
		connected = count > 0
		if count < wantedPeers && time.Now().After(nextDial) {
			// Nodes that start together ask before the others have arrived, so the first rounds ask again.
			k.dial(ctx)
			if connected && pause < slowestRedial {
				k.refresh(ctx)
			}
			pause = min(2*pause, slowestRedial)
			nextDial = time.Now().Add(pause)
		}
		if k.hasNews() {
			k.save()
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (k *Keeper) refresh(ctx context.Context) {
	if err := k.Routing.Refresh(ctx); err != nil {
		k.Log.Debug("cannot refresh the routing table", "error", err)
	}
}

// dial tries the bootstrap nodes and some remembered peers. Dials go on after it returns.
func (k *Keeper) dial(ctx context.Context) {
	bootstrap, others := k.Bootstrap(), slices.Clone(k.known)
	rand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	targets := slices.DeleteFunc(slices.Concat(bootstrap, others), func(info peer.AddrInfo) bool {
		return info.ID == k.Host.ID() || k.Host.Network().Connectedness(info.ID) == network.Connected
	})
	targets = targets[:min(len(targets), len(bootstrap)+dialsPerRound)]
	results := make(chan error, len(targets))
	for _, target := range targets {
		go func() {
			dialling, cancel := context.WithTimeout(context.WithoutCancel(ctx), dialTimeout)
			defer cancel()
			results <- Connect(dialling, k.Host, target)
		}()
	}
	timeout := time.After(quickestRedial)
	for range targets {
		select {
		case err := <-results:
			if err == nil {
				return
			}
			k.Log.Debug("cannot dial a peer", "error", err)
		case <-timeout:
			return
		case <-ctx.Done():
			return
		}
	}
}

// hasNews is true for every new peer while few are known: then each may be the only way back in.
func (k *Keeper) hasNews() bool {
	if time.Since(k.saved) > saveInterval {
		return true
	}
	return len(k.known) < 4*wantedPeers && slices.ContainsFunc(k.Routing.Peers(), func(info peer.AddrInfo) bool {
		return !has(k.known, info.ID)
	})
}

// save keeps older peers behind the current ones, so that a spell offline forgets nobody.
func (k *Keeper) save() {
	current := k.Routing.Peers()
	older := slices.DeleteFunc(k.known, func(info peer.AddrInfo) bool { return has(current, info.ID) })
	k.known = slices.Concat(current, older)
	k.known, k.saved = k.known[:min(len(k.known), rememberedPeers)], time.Now()
	if err := k.Store.Save(peersKey, k.known); err != nil {
		k.Log.Error("cannot save the peers", "error", err)
	}
}

func has(peers []peer.AddrInfo, id peer.ID) bool {
	return slices.ContainsFunc(peers, func(info peer.AddrInfo) bool { return info.ID == id })
}
