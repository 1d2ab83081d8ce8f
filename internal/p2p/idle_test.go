package p2p

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	kbucket "github.com/libp2p/go-libp2p-kbucket"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/simnet"
)

func TestOnlyIdleConnectionsThatANodeDialledAreClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wires := simnet.New(t, 100*time.Millisecond)
		h, caller := wires.Add(), wires.Add()
		others := map[peer.ID]*simnet.Node{}
		var ids []peer.ID
		for range 2 * keptDialled {
			other := wires.Add()
			other.SetStreamHandler("/call", func(network.Stream) {})
			other.SetStreamHandler("/news", func(network.Stream) {})
			others[other.ID()], ids = other, append(ids, other.ID())
		}
		// The farthest are dialled first. So all that must stay are newer than those that may.
		ids = kbucket.SortClosestPeers(ids, kbucket.ConvertPeerID(h.ID()))
		nearest, needed, calling, bootstrap, relay := ids[0], ids[keptNearest], ids[keptNearest+1], ids[keptNearest+2], ids[keptNearest+3]
		others[relay].SetStreamHandler(proto.ProtoIDv2Hop, func(network.Stream) {})
		for _, id := range slices.Backward(ids) {
			h.Dial(others[id])
			_, err := h.NewStream(t.Context(), id, "/news")
			require.NoError(t, err)
		}
		caller.Dial(h)
		_, err := h.NewStream(t.Context(), calling, "/call")
		require.NoError(t, err)

		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go Pruner{
			Host:      h,
			Needs:     func(id peer.ID) bool { return id == needed },
			Lasting:   func(name protocol.ID) bool { return name == "/news" },
			Bootstrap: func() []peer.AddrInfo { return []peer.AddrInfo{{ID: bootstrap}} },
		}.Run(ctx)

		time.Sleep(idleTime - time.Second)
		require.Len(t, h.Network().Peers(), len(ids)+1)
		time.Sleep(idleTime)
		require.Len(t, h.Network().Peers(), keptDialled+1)
		require.Subset(t, h.Network().Peers(), []peer.ID{nearest, needed, calling, bootstrap, relay, caller.ID(), ids[len(ids)-1]})
	})
}
