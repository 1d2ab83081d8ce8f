package x402

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"
	reasons "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/facilitator"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
)

// payeeFor is how long a look at the token's blacklist stands for a payee.
const payeeFor = 10 * time.Minute

// payeeCheck is the last look at a payee. A nil err passed.
type payeeCheck struct {
	err error
	at  time.Time
}

// frozen returns ErrPaused, an ErrBlacklisted for the first such wallet, or the RPC's failure.
// A token that has neither feature is never frozen.
func (r *Rail) frozen(ctx context.Context, at ethrpc.At, wallets ...common.Address) error {
	var isPaused flag
	listed := make([]flag, len(wallets))
	calls := []*ethrpc.Call{r.token.view(&isPaused, at, paused)}
	for i, wallet := range wallets {
		calls = append(calls, r.token.view(&listed[i], at, isBlacklisted, addressWord(wallet)))
	}
	r.client.Share(ctx, calls...)
	if err := ethrpc.FirstFailure(calls...); err != nil {
		return err
	}
	if isPaused {
		return escrow.ErrPaused
	}
	for i, wallet := range wallets {
		if listed[i] {
			return fmt.Errorf("wallet %s %w", wallet, escrow.ErrBlacklisted)
		}
	}
	return nil
}

// blame explains a simulation that reverted. It is the payer's fault only if the token and the payee are sound.
func (r *Rail) blame(ctx context.Context, t escrow.Transfer, revert error) error {
	switch err := r.frozen(ctx, ethrpc.Latest, t.To); {
	case errors.Is(err, escrow.ErrBlacklisted):
		r.payees.Add(t.To, payeeCheck{err, time.Now()})
		return err
	case err != nil:
		r.doubt()
		return err
	}
	if err := r.frozen(ctx, ethrpc.Latest, t.From); errors.Is(err, escrow.ErrBlacklisted) {
		return invalid(reasons.ErrEip3009SimulationFailed, "the payer's "+err.Error())
	}
	return invalid(reasons.ErrEip3009SimulationFailed, "the token refuses the transfer: "+revert.Error())
}

// CheckPayee fails if the token or the facilitator is known to refuse payments to a wallet.
// It asks the chain once in ten minutes, and passes when it cannot tell.
func (r *Rail) CheckPayee(ctx context.Context, payee common.Address) error {
	if r.remote != nil {
		if err := r.remote.refusalOf(payee); err != nil {
			return err
		}
	}
	if last, known := r.payees.Get(payee); known && time.Since(last.at) < payeeFor {
		return last.err
	}
	err := r.frozen(ctx, ethrpc.Latest, payee)
	if err != nil && !errors.Is(err, escrow.ErrBlacklisted) {
		return nil
	}
	r.payees.Add(payee, payeeCheck{err, time.Now()})
	return err
}
