package host

import (
	"context"
	"iter"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"hanse/internal/fault"
	"hanse/internal/keylock"
	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/market/wire"
)

// peersAsked is how many peers are asked at once to hold a house's chain.
const peersAsked = 3

var errNotReplicated = fault.New("no_witness", "no other node holds this house's latest block yet")

// replication knows how much of this node's chain some other node holds.
type replication struct {
	asking keylock.Locks[struct{}]
	held   atomic.Uint64
}

// replicate returns once all that this house has decided is on a second node's disk, so that the house
// can learn of it again after losing its own. Concurrent payments share one question.
func (h *Host) replicate(ctx context.Context) error {
	if h.env.Ledger.Chain(h.env.Self).Fork != 0 {
		return nil
	}
	if err := h.env.Ledger.Flush(ctx); err != nil {
		return err
	}
	needed := h.env.Ledger.Chain(h.env.Self).Last().Position
	unlock, err := h.replication.asking.Lock(ctx, struct{}{})
	if err != nil {
		return err
	}
	defer unlock()
	if ledger.Position(h.replication.held.Load()) >= needed {
		return nil
	}
	head := h.env.Ledger.Chain(h.env.Self).Last().Position
	for heads := range h.askPeers(ctx, peersAsked, head) {
		if slices.ContainsFunc(heads, func(p ledger.Position) bool { return p.Epoch() == head.Epoch() && p >= head }) {
			h.replication.held.Store(uint64(head))
			return nil
		}
	}
	return errNotReplicated
}

// askPeers yields how far some peers hold this node's chain, after each has tried to get to a position.
func (h *Host) askPeers(ctx context.Context, count int, position ledger.Position) iter.Seq[[]ledger.Position] {
	return func(yield func([]ledger.Position) bool) {
		peers := h.env.Peers.Connected()
		rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
		// A peer that this node's trust reaches is likelier to be there after a restore. One place is left to chance.
		var chosen []identity.NodeKey
		for _, anyone := range []bool{false, true} {
			for _, peer := range peers {
				if (len(chosen) < count-1 && h.env.Ledger.Trusted(peer) || len(chosen) < count && anyone) && !slices.Contains(chosen, peer) {
					chosen = append(chosen, peer)
				}
			}
		}
		answers := make(chan *wire.Answer, len(chosen))
		for _, peer := range chosen {
			h.env.Go(func(ctx context.Context) {
				a, err := h.env.Ask(ctx, peer, wire.AskTimeout, wire.Message{Hold: &position})
				answers <- ptr.If(err == nil, a)
			})
		}
		for range chosen {
			select {
			case a := <-answers:
				if a != nil && !yield(a.Heads) {
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}
}
