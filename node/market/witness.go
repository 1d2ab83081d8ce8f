package market

import (
	"context"
	"iter"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"hanse/internal/fault"
	"hanse/internal/keylock"
	"hanse/ledger"
	"hanse/ledger/identity"
)

// witnessesAsked is how many peers are asked at once to hold a house's chain.
const witnessesAsked = 3

var errNoWitness = fault.New("no_witness", "no other node holds this house's latest block yet")

// witness knows how much of this node's chain some other node holds.
type witness struct {
	asking keylock.Locks[struct{}]
	held   atomic.Uint64
}

// secure returns once all that this house has decided is on a second node's disk, so that the house
// can learn of it again after losing its own. Concurrent payments share one question.
func (m *Market) secure(ctx context.Context) error {
	if m.cfg.Ledger.Chain(m.self).Fork != 0 {
		return nil
	}
	if err := m.cfg.Ledger.Flush(ctx); err != nil {
		return err
	}
	needed := m.cfg.Ledger.Chain(m.self).Last().Position
	unlock, err := m.witness.asking.Lock(ctx, struct{}{})
	if err != nil {
		return err
	}
	defer unlock()
	if ledger.Position(m.witness.held.Load()) >= needed {
		return nil
	}
	head := m.cfg.Ledger.Chain(m.self).Last().Position
	for heads := range m.askPeers(ctx, witnessesAsked, head) {
		if slices.ContainsFunc(heads, func(p ledger.Position) bool { return p.Epoch() == head.Epoch() && p >= head }) {
			m.witness.held.Store(uint64(head))
			return nil
		}
	}
	return errNoWitness
}

// askPeers yields how far some peers hold this node's chain, after each has tried to get to a position.
func (m *Market) askPeers(ctx context.Context, count int, position ledger.Position) iter.Seq[[]ledger.Position] {
	return func(yield func([]ledger.Position) bool) {
		peers := m.cfg.Peers.Connected()
		rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
		// A peer that this node's trust reaches is likelier to be there after a restore. One place is left to chance.
		var chosen []identity.NodeKey
		for _, anyone := range []bool{false, true} {
			for _, peer := range peers {
				if (len(chosen) < count-1 && m.cfg.Ledger.Trusted(peer) || len(chosen) < count && anyone) && !slices.Contains(chosen, peer) {
					chosen = append(chosen, peer)
				}
			}
		}
		peers = chosen
		answers := make(chan *answer, len(peers))
		for _, peer := range peers {
			m.spawn(func(ctx context.Context) {
				if a, err := m.ask(ctx, peer, askTimeout, message{Hold: &position}); err == nil {
					answers <- &a
				} else {
					answers <- nil
				}
			})
		}
		for range peers {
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

// hold fetches a peer's chain up to a position, and says how far each of its epochs is held.
func (m *Market) hold(ctx context.Context, from identity.NodeKey, position ledger.Position) (heads []ledger.Position) {
	if position != 0 && !m.cfg.Ledger.Chain(from).Holds(position) {
		m.cfg.Peers.Fetch(ctx, from)
	}
	for _, head := range m.cfg.Ledger.Chain(from).Heads {
		heads = append(heads, head.Position)
	}
	return heads
}
