package x402

import (
	"context"
	"errors"
	"time"
)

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
