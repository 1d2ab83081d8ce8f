package x402

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"hanse/escrow/ethrpc"
)

// stuckBlocks is how many blocks must pass a transaction by before its price is blamed.
const stuckBlocks = 3

// nextUpkeep fires soon while a slot is unmined, else when one can be pruned, and never with none.
func (s *sender) nextUpkeep(last time.Time) <-chan time.Time {
	if len(s.slots) == 0 {
		return nil
	}
	wait := s.waits.keep
	for _, slot := range s.slots {
		wait = min(wait, time.Until(slot.mined.Add(s.waits.keep)))
	}
	return time.After(max(wait, time.Until(last.Add(s.waits.upkeep))))
}

// track notes which slots the chain has used, and which a reorganisation has freed.
func (s *sender) track(view gasAccount) {
	for nonce, slot := range s.slots {
		switch mined := nonce < view.mined; {
		case mined && slot.mined.IsZero():
			slot.mined = time.Now()
			s.adopt(slot)
		case !mined && !slot.mined.IsZero() && !slot.final:
			slot.mined, slot.sent = time.Time{}, time.Time{}
			s.adopt(slot)
		}
	}
}

// trackLanded marks the slots whose transactions have decided a payment, and reports whether all have.
func (s *sender) trackLanded() (all bool) {
	s.mu.Lock()
	landed := s.landed
	s.landed = nil
	s.mu.Unlock()
	for _, nonce := range landed {
		if slot := s.slots[nonce]; slot != nil && !slot.final {
			slot.final, slot.mined = true, time.Now()
			s.adopt(slot)
		}
	}
	for _, slot := range s.slots {
		if !slot.final {
			return false
		}
	}
	return true
}

// prune deletes the slots that were mined long enough ago.
func (s *sender) prune() error {
	var old []*slot
	var keys []string
	for _, slot := range s.slots {
		if !slot.mined.IsZero() && time.Since(slot.mined) >= s.waits.keep && len(old) < unminedLimit {
			old = append(old, slot)
			keys = append(keys, s.keyOf(slot))
		}
	}
	if len(old) == 0 {
		return nil
	}
	if err := s.store.Delete(keys...); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, slot := range old {
		delete(s.slots, slot.tx.Nonce())
		for _, name := range slot.Payments {
			if s.places[name].nonce == slot.tx.Nonce() {
				delete(s.places, name)
			}
		}
	}
	return nil
}

// upkeep keeps the key's nonces moving: it fills gaps, sends again what is lost or stuck, and prunes.
func (s *sender) upkeep(ctx context.Context, view gasAccount) error {
	var overdue []*slot
	nonces := slices.Sorted(maps.Keys(s.slots))
	for _, nonce := range nonces {
		slot := s.slots[nonce]
		slot.pricedAt = cmp.Or(slot.pricedAt, view.head.Height())
		if slot.mined.IsZero() && time.Since(slot.sent) >= s.waits.stuck && len(overdue) < groupLimit {
			overdue = append(overdue, slot)
		}
	}
	if err := s.prune(); err != nil || len(overdue) == 0 {
		return err
	}
	return cmp.Or(s.fillGaps(ctx, view, overdue[len(overdue)-1].tx.Nonce()), s.revive(ctx, view, overdue))
}

// fillGaps uses up the nonces below ours that nobody holds, as when another user of the key
// lost a transaction that ours had queued behind.
func (s *sender) fillGaps(ctx context.Context, view gasAccount, below uint64) error {
	var fillers []*slot
	for nonce := view.pooled; nonce < below && len(fillers) < groupLimit; nonce++ {
		if s.slots[nonce] != nil {
			continue
		}
		bid, err := view.market.bid()
		if err != nil {
			return err
		}
		fillers = append(fillers, new(slot))
		if err := s.sign(fillers[len(fillers)-1], nonce, s.emptyCall(), bid, view.head); err != nil {
			return err
		}
	}
	return s.broadcast(ctx, fillers, fillers)
}

// revive sends slots again: at a higher price if blocks have passed them by, and emptied if their
// one call would now revert.
func (s *sender) revive(ctx context.Context, view gasAccount, slots []*slot) error {
	simulations := map[*slot]*ethrpc.Call{}
	for _, slot := range slots {
		if call := slot.call(); len(call.Data) > 0 && call.To != ethrpc.MulticallAddress {
			simulations[slot] = ethrpc.Simulation(s.address, call.To, call.Data, call.Gas)
		}
	}
	s.client.Try(ctx, slices.Collect(maps.Values(simulations))...)

	var replaced []*slot
	for i, old := range slots {
		call := old.call()
		doomed := simulations[old] != nil && ethrpc.Reverted(simulations[old].Err)
		if doomed {
			call = s.emptyCall()
		}
		passedBy := !old.sent.IsZero() && view.head.Height() >= old.pricedAt+stuckBlocks
		if bid, allowed := view.market.outbid(old.fees()); allowed && (doomed || passedBy) {
			slots[i] = &slot{Payments: old.Payments, Carriers: old.Carriers}
			if err := s.sign(slots[i], old.tx.Nonce(), call, bid, view.head); err != nil {
				return err
			}
			replaced = append(replaced, slots[i])
		}
	}
	return s.broadcast(ctx, slots, replaced)
}
