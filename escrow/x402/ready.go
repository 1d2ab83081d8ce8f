package x402

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
)

const (
	// readyFor is how long a check that passed stands for new payments.
	readyFor = 5 * time.Second
	// failedFor is the longest that a check that failed stands for monitoring.
	failedFor = 10 * time.Second

	tokenDecimals = 6
	// FewSettlements is a gas balance, in settlements, that is worth a warning.
	FewSettlements = 100
)

// Readiness describes a rail that can settle.
type Readiness struct {
	// GasWei estimates what one settlement costs this node, with a rollup's data fee.
	// It is nil with a remote facilitator.
	GasWei *big.Int
	// LowGas means that the gas key can pay for fewer than FewSettlements.
	LowGas bool
}

// ChainError means that the RPC is down or stalled, or does not serve what payments need.
type ChainError struct{ error }

func (e ChainError) Unwrap() error { return e.error }

type pastReadiness struct {
	Readiness
	err error
	at  time.Time
}

// Ready says whether a payment can be settled and seen to land now, and if not, what to do.
// It remembers a success for a few seconds.
func (r *Rail) Ready(ctx context.Context) (Readiness, error) {
	last := r.readiness.Load()
	if last == nil || last.err != nil || time.Since(last.at) >= readyFor {
		last = r.recheck(ctx)
	}
	if last == nil {
		return Readiness{}, ctx.Err()
	}
	return last.Readiness, cmp.Or(last.err, r.problem())
}

// CanSettle implements escrow.Token.
func (r *Rail) CanSettle(ctx context.Context) error {
	_, err := r.Ready(ctx)
	return err
}

// Health is Ready for monitoring: a check stands for maxAge, and the last one is the answer if ctx
// ends before a new one does.
func (r *Rail) Health(ctx context.Context, maxAge time.Duration) (Readiness, error) {
	last := cmp.Or(r.readiness.Load(), new(pastReadiness))
	if last.err != nil {
		maxAge = min(maxAge, failedFor)
	}
	if time.Since(last.at) >= maxAge {
		last = cmp.Or(r.recheck(ctx), last)
	}
	return last.Readiness, cmp.Or(last.err, r.problem())
}

// problem is what the rail has learned from real payments, which no check can show.
func (r *Rail) problem() error {
	if err := r.watcher.problem(); err != nil {
		return ChainError{err}
	}
	if r.remote != nil {
		return r.remote.refusalOf(common.Address{})
	}
	return nil
}

// doubt makes the next caller check again.
func (r *Rail) doubt() {
	if last := r.readiness.Load(); last != nil && last.err == nil {
		r.readiness.CompareAndSwap(last, &pastReadiness{Readiness: last.Readiness})
	}
}

// recheck returns nil if ctx ends first. The check goes on for the others.
func (r *Rail) recheck(ctx context.Context) *pastReadiness {
	check := r.checking.DoChan("", func() (any, error) {
		readiness, err := r.checkReady(r.loops.Life)
		result := &pastReadiness{readiness, err, time.Now()}
		r.readiness.Store(result)
		return result, nil
	})
	select {
	case result := <-check:
		return result.Val.(*pastReadiness)
	case <-ctx.Done():
		return nil
	}
}

// checkReady takes one request to the RPC.
func (r *Rail) checkReady(ctx context.Context) (Readiness, error) {
	if r.sender == nil && r.remote == nil {
		return Readiness{}, ErrNoFacilitator
	}
	k := r.token
	var head ethrpc.Block
	var domain, places word
	var isPaused flag
	headCall, logsCall := ethrpc.HeadCall(&head), k.events([]common.Hash{usedTopic}, []common.Hash{{}}).ProbeCall()
	tokenCalls := []*ethrpc.Call{k.view(&domain, ethrpc.Latest, domainSeparator), k.view(&places, ethrpc.Latest, decimals)}
	calls := append([]*ethrpc.Call{headCall, logsCall, k.view(&isPaused, ethrpc.Latest, paused)}, tokenCalls...)
	var gas *survey
	if r.remote == nil {
		gas = r.sender.newSurvey()
		calls = append(calls, gas.calls...)
	}
	r.client.Try(ctx, calls...)

	if err := cmp.Or(headCall.Err, r.client.Stalled(head, 0)); err != nil {
		return Readiness{}, ChainError{fmt.Errorf("check payments.rpc and that its server is up: %w", err)}
	}
	switch err := ethrpc.FirstError(tokenCalls...); {
	case err != nil:
		return Readiness{}, ChainError{fmt.Errorf("read token %s on %s: %w", k.Token, k.Network, err)}
	case logsCall.Err != nil:
		return Readiness{}, ChainError{fmt.Errorf("payments are seen by their events, so set payments.rpc to one that serves logs: %w", logsCall.Err)}
	case domain != k.domain():
		return Readiness{}, fmt.Errorf("token %s does not sign as %q version %q: correct the network's token name and version",
			k.Token, k.TokenName, k.TokenVersion)
	case places.amount() != tokenDecimals:
		return Readiness{}, fmt.Errorf("token %s does not have six decimals: name a token that has, such as USDC", k.Token)
	case bool(isPaused):
		return Readiness{}, escrow.ErrPaused
	case r.remote != nil:
		return Readiness{}, r.remote.checkSupported(ctx)
	}
	return r.sender.readiness(gas)
}

// Status is a rail's health, for an operator.
type Status struct {
	// ChainReadable is false while the RPC is down or stalled, or gives no logs.
	ChainReadable bool `json:"chain_readable"`
	// CanSettle says whether the node can be paid, refund and send. Problem is why not.
	CanSettle bool   `json:"can_settle"`
	Problem   string `json:"problem,omitzero"`
	// LowGas means that the gas key can pay for fewer than FewSettlements.
	LowGas bool `json:"low_gas"`
}

// Status asks the RPC at most once in ten seconds, and waits only briefly for it.
func (r *Rail) Status(ctx context.Context) Status {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	readiness, err := r.Health(ctx, 10*time.Second)
	_, unreadable := errors.AsType[ChainError](err)
	status := Status{ChainReadable: !unreadable, CanSettle: err == nil, LowGas: readiness.LowGas}
	if err != nil {
		status.Problem = err.Error()
	}
	return status
}
