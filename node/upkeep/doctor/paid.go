package doctor

import (
	"context"
	"errors"
	"slices"
	"time"

	"hanse/escrow"
	"hanse/escrow/channel"
	"hanse/escrow/ethrpc"
	"hanse/escrow/x402"
)

// stuckAfter is how long after its end a payment should have an outcome.
const stuckAfter = 5 * time.Minute

func (d Doctor) paid(ctx context.Context, f *findings) {
	// What stops a payment coming in is a failure only on a node that asks for one.
	level := Warn
	if d.Publisher.Sells() {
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
	if err == nil {
		err = rail.CheckPayee(ctx, wallet)
	}
	_, blind := errors.AsType[x402.ChainError](err)
	switch {
	case blind:
		f.add(Fail, "Until then this node takes no payment, and those under way stay pending.", "The chain cannot be followed: %v.", err)
	case err != nil:
		f.add(level, "Until then this node cannot be paid, refund or send.", "Payments to this node cannot be settled: %v.", err)
	case readiness.LowGas:
		f.add(Warn, "Send ETH to the gas address that `hanse wallet` shows.", "The gas key can pay for fewer than %d settlements.", x402.FewSettlements)
	default:
		f.ok("Payments on %s can be settled.", d.Wallet.Chain.Network)
	}
	judgeRPC(rail.Client().Strain(), f)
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
	d.channels(ctx, f)
	for _, answer := range rail.CatalogueAnswers() {
		if answer.Status == "rejected" {
			f.add(Warn, "Check the capability's probe example, and that the URL is public.", "The facilitator's catalogue refused %q: %q.", answer.Resource, answer.Reason)
		} else {
			f.ok("The facilitator's catalogue has %q: %q.", answer.Resource, answer.Status)
		}
	}
}

func judgeRPC(strain ethrpc.Strain, f *findings) {
	// A day of Base is 4,500 queries of 10 blocks.
	const narrowLogs = 100
	const advice = "Put an endpoint with higher limits first in payments.rpc."
	if strain.Fallback {
		f.add(Warn, "Check the first URL of payments.rpc.", "The first RPC has failed, and another is in use.")
	}
	if strain.Pace > 0 {
		f.add(Warn, advice, "The RPC is too weak for this node's load: it has held the node to about %d calls a second, so payments wait.", strain.Pace)
	}
	if strain.LogRange > 0 && strain.LogRange < narrowLogs {
		f.add(Warn, advice, "The RPC serves only %d blocks of logs at a time, so catching up after downtime or a restore is slow.", strain.LogRange)
	}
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

func (d Doctor) channels(ctx context.Context, f *findings) {
	totals, err := d.Channels.Totals()
	if err != nil {
		f.add(Fail, "See the node's log.", "The channels cannot be read: %v.", err)
		return
	}
	const sendGas = "Send ETH to the gas address that `hanse wallet` shows, unless the chain lacks the contract."
	switch cannot := d.Channels.Offered(ctx); {
	case cannot != nil && totals.Unclaimed > 0:
		f.add(Fail, sendGas, "%s earned in channels cannot be claimed, and is lost if its buyers withdraw: %v.", totals.Unclaimed, cannot)
	case cannot != nil && d.Publisher.Sells():
		f.add(Warn, sendGas, "This node sells without channels, so each call costs a transfer and its whole ceiling: %v.", cannot)
	case totals.AtRisk > 0:
		f.add(Warn, "Run `hanse channels close --all` to claim it now.", "%s is unclaimed in channels whose buyers are withdrawing.", totals.AtRisk)
	case totals.Buying+totals.Selling > 0:
		f.ok("Channels hold %s of this node's deposits, and %s that it can claim.", totals.Locked, totals.Unclaimed)
	}
	_ = d.Channels.Channels(func(c channel.Summary) { // It has just been read.
		if c.Problem != "" {
			f.add(Warn, "The node keeps trying.", "Channel %.12s, which holds %s: %s.", c.ID.Hex(), c.Held(), c.Problem)
		}
	})
}
