package houses

import (
	"cmp"
	"context"
	"time"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/node/market/wire"
)

// surplusKey holds the Ref of the last transfer out of this house's surplus.
const surplusKey = "market/house/surplus"

// Surplus is money that was sent to a house's wallet and is no deposit, on its way to the node's wallet.
type Surplus struct {
	Amount money.Amount `json:"amount_atomic"`
	escrow.Outcome
}

// Withdraw moves this house's surplus to the node's wallet. It leaves all that the house may owe, both by its own
// audit and by mayOwe, which sums its records and is asked before and after the audit.
func (hs *Houses) Withdraw(ctx context.Context, mayOwe func(context.Context) (money.Amount, error)) (Surplus, error) {
	unlock, err := hs.env.Keys.Lock(ctx, surplusKey)
	if err != nil {
		return Surplus{}, err
	}
	defer unlock()
	var last escrow.Payment
	ref, err := store.OrZero(store.Load[escrow.Ref](hs.env.Store, surplusKey))
	if ref != "" {
		last, err = hs.env.Book.Get(ref)
	}
	if err != nil {
		return Surplus{}, err
	}
	if last.Outcome.State != escrow.Pending {
		if last, err = hs.sendSurplus(ctx, last.Outcome.Block, mayOwe); err != nil {
			return Surplus{}, err
		}
	}
	waiting, stop := hs.env.Waiting(ctx, hs.env.SettleWait)
	defer stop()
	if now, _ := hs.env.Book.Wait(waiting, last.Ref()); now.Outcome.State != "" { // One that is undecided is shown as pending.
		last = now
	}
	return Surplus{last.Transfer.Amount, last.Outcome}, nil
}

// sendSurplus takes the block of the last withdrawal, since a balance from before it would count that twice.
func (hs *Houses) sendSurplus(ctx context.Context, after uint64, mayOwe func(context.Context) (money.Amount, error)) (p escrow.Payment, err error) {
	if err := hs.env.CanSettle(ctx); err != nil {
		return p, err
	}
	owedBefore, errBefore := mayOwe(ctx)
	audit, errAudit := hs.Audit(ctx, hs.env.Self)
	owedAfter, errAfter := mayOwe(ctx)
	amount := audit.Balance.Minus(max(owedBefore, audit.Owed, owedAfter))
	switch err := cmp.Or(errBefore, errAudit, errAfter); {
	case err != nil:
		return p, err
	case !audit.OK:
		return p, wire.NoEscrow("this house fails its audit, so nothing is taken out: %s", audit.Findings[0].Message)
	case audit.Block < after:
		return p, fault.New("chain_unreachable", "the RPC does not show the last withdrawal yet; try again")
	case amount == 0:
		return p, fault.New("no_surplus", "the house's wallet holds %s, and none of it is free of deposits", audit.Balance)
	}
	transfer, err := hs.env.Vault.SignSurplus(hs.env.Token, hs.env.Wallet, amount, time.Now().Add(hs.env.PayoutLifetime))
	if err != nil {
		return p, err
	}
	p = escrow.Payment{Kind: escrow.Payout, Transfer: transfer, Request: wallet.SendPrefix + "house-surplus", Since: audit.Block}
	p.Outcome.State = escrow.Pending
	return p, hs.env.Book.Record(p, func(tx *store.Tx) error { return tx.Save(surplusKey, p.Ref()) })
}
