package p2p

import (
	"context"
	"slices"
	"time"

	kbucket "github.com/libp2p/go-libp2p-kbucket"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"

	"hanse/internal/work"
)

const (
	// idleTime is about when keep-alives have cost as much as a new handshake would.
	idleTime = 10 * time.Minute
	// lookEvery is less than the time for which HTTP keeps an idle stream, so that no request goes unseen.
	lookEvery = 20 * time.Second
	// A node keeps some connections for gossip, and those to its nearest few peers, who are asked where it is.
	keptDialled, keptNearest = 12, 4
	// busyTag makes the connection manager trim other peers first.
	busyTag, busyWeight = "busy", 20
)

// Pruner closes the connections that this node has dialled and no longer uses. Those that others dialled are theirs to close.
type Pruner struct {
	Host host.Host
	// Needs reports whether a peer is in use though no stream is open.
	Needs func(peer.ID) bool
	// Lasting is true of a protocol whose streams stay open with every peer, and so show no use.
	Lasting func(protocol.ID) bool
	// Bootstrap nodes stay connected.
	Bootstrap func() []peer.AddrInfo
}

// Run prunes until ctx ends.
func (p Pruner) Run(ctx context.Context) {
	var used map[peer.ID]time.Time
	for work.Sleep(ctx, lookEvery) == nil {
		used = p.look(used)
		// A relay's peers may wait on any connection, with no stream open.
		if !slices.Contains(p.Host.Mux().Protocols(), proto.ProtoIDv2Hop) {
			p.prune(used)
		}
	}
}

// look returns when each connected peer was last seen to have a stream, or else was first seen.
func (p Pruner) look(before map[peer.ID]time.Time) map[peer.ID]time.Time {
	used := map[peer.ID]time.Time{}
	for _, id := range p.Host.Network().Peers() {
		last, known := before[id]
		if !known || p.hasStream(id) {
			last = time.Now()
		}
		used[id] = last
		if time.Since(last) < idleTime || p.Needs(id) {
			p.Host.ConnManager().TagPeer(id, busyTag, busyWeight)
		} else {
			p.Host.ConnManager().UntagPeer(id, busyTag)
		}
	}
	return used
}

func (p Pruner) hasStream(id peer.ID) bool {
	return slices.ContainsFunc(p.Host.Network().ConnsToPeer(id), func(conn network.Conn) bool {
		return slices.ContainsFunc(conn.GetStreams(), func(s network.Stream) bool { return !p.Lasting(s.Protocol()) })
	})
}

// prune closes the newest first.
func (p Pruner) prune(used map[peer.ID]time.Time) {
	dialled := slices.DeleteFunc(p.Host.Network().Conns(), func(c network.Conn) bool { return c.Stat().Direction != network.DirOutbound })
	if len(dialled) <= keptDialled {
		return
	}
	slices.SortFunc(dialled, func(a, b network.Conn) int { return b.Stat().Opened.Compare(a.Stat().Opened) })
	kept := kbucket.SortClosestPeers(p.Host.Network().Peers(), kbucket.ConvertPeerID(p.Host.ID()))
	kept = slices.Concat(kept[:min(len(kept), keptNearest)], peer.AddrInfosToIDs(p.Bootstrap()), connectedRelays(p.Host, mostConnections))
	spare := len(dialled) - keptDialled
	for _, conn := range dialled {
		id := conn.RemotePeer()
		last, seen := used[id]
		if spare > 0 && seen && time.Since(last) >= idleTime && !p.Needs(id) && !slices.Contains(kept, id) {
			_ = conn.CloseWithError(network.ConnGarbageCollected) // It is closed even if that cannot be said.
			spare--
		}
	}
}
