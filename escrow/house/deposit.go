// Package house holds the money rules of a node that keeps other people's bounties: whether it holds
// a deposit, and the audit by which any node checks it against the chain.
package house

import (
	"context"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/work"
)

// catchUp is how long Holds waits for this node's RPC to show what the house's has shown.
const catchUp = 12 * time.Second

var errNotDeep = errors.New("the deposit is not yet deep enough at this node's RPC")

// Holds reports whether the transaction paid the deposit in, at a depth that counts, and it has not left since.
// It says no only on the chain's evidence. What the RPC has not shown yet is an error.
func Holds(ctx context.Context, token escrow.Token, deposit escrow.Transfer, transaction common.Hash) (bool, error) {
	backoff := work.Backoff{First: 250 * time.Millisecond, Max: 2 * time.Second}
	for began := time.Now(); ; {
		held, err := holdsNow(ctx, token, deposit, transaction)
		early := errors.Is(err, escrow.ErrNotShown) || errors.Is(err, errNotDeep)
		if !early || time.Since(began) > catchUp || backoff.Wait(ctx) != nil {
			return held, err
		}
	}
}

func holdsNow(ctx context.Context, token escrow.Token, deposit escrow.Transfer, transaction common.Hash) (bool, error) {
	view, err := token.View(ctx)
	if err != nil {
		return false, err
	}
	used, err := view.Used(ctx, deposit, wallet.ExitOf(deposit))
	if err != nil {
		return false, err
	}
	arrived, left := used[0], used[1]
	switch {
	case left, !arrived && view.Expired(deposit):
		return false, nil
	case !arrived:
		return false, escrow.ErrNotShown
	}
	use, err := token.UseIn(ctx, deposit, transaction)
	switch {
	case err != nil || !use.Pays(deposit):
		return false, err
	case !view.Final(use, deposit.Amount):
		return false, errNotDeep
	}
	return true, nil
}
