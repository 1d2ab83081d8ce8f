package wallet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/work"
)

// A retired address still pays the refunds and shares of what it collected, since the token allows one
// exit of a payment only from one address. The rest is swept to the current one.
const (
	// Retired addresses are looked at often after a start, and ever more seldom.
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

// KeepSweeping empties the retired addresses until stop. Call it once every Hold is in place.
func (w *Wallet) KeepSweeping(monitor *work.Monitor) (stop func()) {
	options := work.Options{Kind: "sweep", Backoff: work.Backoff{First: sweepSoon, Max: sweepLater}, Log: w.Log, Monitor: monitor}
	sweeps := work.New(options, func(ctx context.Context, _ string) error {
		_, err := w.Sweep(ctx, leastSwept)
		return cmp.Or(err, work.ErrNotYet)
	})
	if len(w.addresses) > 1 {
		sweeps.Start("retired wallets")
	}
	return sweeps.Close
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
	head, err := w.Rail.Client().Head(ctx)
	if err == nil {
		err = w.CanSettle(ctx)
	}
	if err != nil {
		return fault.New("cannot_settle", "%s stays in the retired wallet %s: %v", amount, funds.Address, err)
	}
	ctx, cancel := context.WithTimeout(ctx, w.SettleWait)
	defer cancel()
	outcome, err := w.PayOut(ctx, Payout{For: "sweep/" + rand.Text(), From: funds.Address, To: w.Address(), Amount: amount, Since: head.Height()})
	if outcome.State != escrow.Settled {
		return errors.Join(fault.New("not_moved", "%s has not left the retired wallet %s yet, and the node keeps trying", amount, funds.Address), err)
	}
	funds.Balance -= amount
	funds.Moved = amount
	w.Log.Info("moved money from a retired wallet", "from", funds.Address.Hex(), "amount", amount.String(), "transaction", outcome.Transaction)
	return nil
}
