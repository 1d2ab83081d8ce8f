package node

import (
	"context"
	"slices"
	"time"

	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/call"
)

const (
	// Retired wallets are looked at often while they hold something, and seldom once they are empty.
	sweepSoon, sweepLater = 15 * time.Second, 10 * time.Minute
	// leastSwept keeps a stranger's dust from costing gas.
	leastSwept = money.USD / 10
)

// startSweeping empties the retired wallets into the current one, for as long as their keys are in the folder.
func (n *Node) startSweeping(context.Context) error {
	if len(n.keys.Retired) == 0 {
		return nil
	}
	n.background(func(ctx context.Context) {
		for failing := false; ; {
			wallets, err := n.seller.Sweep(ctx, leastSwept)
			if err != nil && !failing && ctx.Err() == nil {
				n.Log.Warn("cannot empty a retired wallet yet", "error", err)
			}
			wait := sweepLater
			if failing = err != nil; failing || slices.ContainsFunc(wallets, func(w call.RetiredWallet) bool { return w.Held > 0 }) {
				wait = sweepSoon
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(wait):
			}
		}
	})
	return nil
}

func (n *Node) wallet(ctx context.Context) native.Wallet {
	wallet := describeWallet(ctx, n.keys, n.chain, n.rail)
	if wallet.Balance != nil {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		var err error
		if wallet.Retired, err = n.seller.RetiredWallets(ctx); err != nil {
			wallet.Problem = "the retired wallets: " + err.Error()
		}
	}
	return wallet
}
