package x402

import (
	"context"
	"fmt"
	"math/big"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	readyFor      = 5 * time.Second
	tokenDecimals = 6
)

// Readiness describes a rail that can settle.
type Readiness struct {
	// GasWei estimates what one settlement costs this node, without a rollup's data fee.
	// It is nil with a remote facilitator.
	GasWei *big.Int
}

type readinessCache struct {
	checks singleflight.Group
	last   atomic.Pointer[pastReadiness]
}

type pastReadiness struct {
	Readiness
	at time.Time
}

// Ready says whether a payment can be settled now, and if not, what to do.
// It remembers a success for a few seconds.
func (r *Rail) Ready(ctx context.Context) (Readiness, error) {
	if last := r.readiness.last.Load(); last != nil && time.Since(last.at) < readyFor {
		return last.Readiness, nil
	}
	check := r.readiness.checks.DoChan("", func() (any, error) {
		readiness, err := r.checkReady(r.life)
		if err == nil {
			r.readiness.last.Store(&pastReadiness{readiness, time.Now()})
		}
		return readiness, err
	})
	select {
	case result := <-check:
		return result.Val.(Readiness), result.Err
	case <-ctx.Done():
		return Readiness{}, ctx.Err()
	}
}

func (r *Rail) checkReady(ctx context.Context) (Readiness, error) {
	if r.facilitator == nil {
		return Readiness{}, ErrNoFacilitator
	}
	if err := r.client.checkChain(ctx); err != nil {
		return Readiness{}, fmt.Errorf("check the RPC URL and that its server is up: %w", err)
	}
	k := r.token
	var domain, places word
	err := r.client.do(ctx, k.view(&domain, latest, domainSeparator), k.view(&places, latest, decimals))
	switch {
	case err != nil:
		return Readiness{}, fmt.Errorf("read token %s on %s: %w", k.Token, k.Network, err)
	case domain != k.domain():
		return Readiness{}, fmt.Errorf("token %s does not sign as %q version %q: correct the network's token name and version",
			k.Token, k.TokenName, k.TokenVersion)
	case places.amount() != tokenDecimals:
		return Readiness{}, fmt.Errorf("token %s does not have six decimals: name a token that has, such as USDC", k.Token)
	}
	return r.facilitator.ready(ctx)
}
