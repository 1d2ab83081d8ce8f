package doctor

import (
	"context"

	"hanse/escrow/channel"
)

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
