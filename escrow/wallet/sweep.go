package wallet

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/work"
)

// A retired address still pays the refunds and shares of what it collected, since the token allows one
// exit of a payment only from one address. The rest is swept to the current one.
const (
	// Retired addresses are looked at often while they hold something, and seldom once they are empty.
	sweepSoon, sweepLater = 15 * time.Second, 10 * time.Minute
	// leastSwept keeps a stranger's dust from costing gas.
	leastSwept = money.USD / 10
)

// Retired reads how each retired address stands.
func (w *Wallet) Retired(ctx context.Context) (all []Funds, err error) {
	if w.Rail == nil {
		return nil, nil
	}
	for _, address := range w.addresses[1:] {
		funds, err := w.Funds(ctx, address)
		if err != nil {
			return nil, err
		}
		all = append(all, funds)
	}
	return all, nil
}

// KeepSweeping empties the retired addresses until ctx ends. Start it once every Hold is in place.
func (w *Wallet) KeepSweeping(ctx context.Context) {
	for failing := false; len(w.addresses) > 1; {
		all, err := w.Sweep(ctx, leastSwept)
		if err != nil && !failing && ctx.Err() == nil {
			w.Log.Warn("cannot empty a retired wallet yet", "error", err)
		}
		failing = err != nil
		wait := sweepLater
		if failing || slices.ContainsFunc(all, func(f Funds) bool { return f.Held > 0 }) {
			wait = sweepSoon
		}
		if work.Sleep(ctx, wait) != nil {
			return
		}
	}
}

// Sweep moves what is free at each retired address to the current one, where that is at least least.
func (w *Wallet) Sweep(ctx context.Context, least money.Amount) ([]Funds, error) {
	unlock, err := w.turns.Lock(ctx, "sweep")
	if err != nil {
		return nil, err
	}
	defer unlock()
	all, err := w.Retired(ctx)
	for i := range all {
		if all[i].Free() >= max(least, 1) {
			err = errors.Join(err, w.sweep(ctx, &all[i]))
		}
	}
	return all, err
}

func (w *Wallet) sweep(ctx context.Context, funds *Funds) error {
	amount := funds.Free()
	head, err := w.Rail.Head(ctx)
	if err == nil {
		err = w.CanSettle(ctx)
	}
	if err != nil {
		return fault.New("cannot_settle", "%s stays in the retired wallet %s: %v", amount, funds.Address, err)
	}
	ctx, cancel := context.WithTimeout(ctx, w.SettleWait)
	defer cancel()
	outcome, err := w.PayOut(ctx, Payout{For: "sweep/" + rand.Text(), From: funds.Address, To: w.Address(), Amount: amount, Since: head})
	if outcome.State != escrow.Settled {
		return errors.Join(fault.New("not_moved", "%s has not left the retired wallet %s yet, and the node keeps trying", amount, funds.Address), err)
	}
	funds.Balance -= amount
	funds.Moved = amount
	w.Log.Info("moved money from a retired wallet", "from", funds.Address.Hex(), "amount", amount.String(), "transaction", outcome.Transaction)
	return nil
}
