package doctor

import (
	"context"
	"math/big"
	"slices"
	"time"

	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/node/publish"
)

const (
	// fewSettlements is a gas balance, in settlements, that is worth a warning.
	fewSettlements = 100
	// stuckAfter is how long after its end a payment should have an outcome.
	stuckAfter = 5 * time.Minute
)

func (d Doctor) paid(ctx context.Context, f *findings) {
	// What stops a payment coming in is a failure only on a node that asks for one.
	level := Warn
	if slices.ContainsFunc(d.Publisher.Services(), d.hasPrice) {
		level = Fail
	}
	rail := d.Wallet.Rail
	if rail == nil {
		if level == Fail {
			f.add(Fail, "Set payments.chain in config.toml.", "A service has a price, but this node has no chain.")
		} else {
			f.ok("This node has no chain, so it sells and buys only what is free.")
		}
		return
	}
	wallet := d.Wallet.Address()
	balance, err := rail.Balance(ctx, wallet)
	if err != nil {
		f.add(Fail, "Check payments.rpc. Payments stay pending until it answers.", "The chain cannot be read: %v.", err)
		return
	}
	readiness, err := rail.Ready(ctx)
	_, gas, noGasKey := rail.GasBalance(ctx)
	switch {
	case err != nil:
		f.add(level, "Until then this node can buy, but cannot be paid, refund or send.", "Payments to this node cannot be settled: %v.", err)
	case readiness.GasWei != nil && noGasKey == nil && gas.Cmp(new(big.Int).Mul(readiness.GasWei, big.NewInt(fewSettlements))) < 0:
		f.add(Warn, "Send ETH to the gas address that `hanse wallet` shows.", "The gas key can pay for fewer than %d settlements.", fewSettlements)
	default:
		f.ok("Payments on %s can be settled.", d.Wallet.Chain.Network)
	}
	budget, err := d.Wallet.Book.Budget()
	switch {
	case err != nil:
		f.add(Fail, "See the node's log.", "The budget cannot be read: %v.", err)
	case balance == 0:
		f.add(Warn, "To buy, send USDC to "+wallet.Hex()+".", "The wallet is empty.")
	case budget.Remaining() == 0:
		f.add(Warn, "Wait for midnight UTC, or run `hanse budget set --per-day`.", "Today's budget is used up.")
	default:
		f.ok("The wallet holds %s, and %s of today's budget is left.", balance, budget.Remaining())
	}
	d.debts(f)
}

func (d Doctor) hasPrice(s publish.Service) bool {
	service := d.Seller.Service(s.Agent)
	return service != nil && slices.ContainsFunc(service.Manifest.Capabilities, func(c manifest.Capability) bool { return c.Price > 0 })
}

func (d Doctor) debts(f *findings) {
	unsettled, _ := d.Wallet.Book.Unsettled() // A store that cannot be read has failed a check above.
	stuck := slices.DeleteFunc(unsettled, func(p escrow.Payment) bool { return time.Since(time.Unix(p.Transfer.ValidBefore, 0)) < stuckAfter })
	if len(stuck) > 0 {
		f.add(Warn, "The RPC may lag or lack logs, or the payments are on a chain that the node no longer uses. `hanse status` lists them.",
			"Payments long past their end with no outcome: %d.", len(stuck))
	}
	if owed, _ := d.Seller.Unrefunded(); len(owed) > 0 {
		f.add(Warn, "Run `hanse refund ID` for each id in `hanse status`. Buyers count an unpaid refund against the seller.", "Refunds not yet paid: %d.", len(owed))
	}
}
