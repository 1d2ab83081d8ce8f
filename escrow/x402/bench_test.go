package x402

import (
	"context"
	"crypto/ecdsa"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/escrow"
	"hanse/internal/devchain"
	"hanse/internal/money"
	"hanse/internal/store"
)

// pay takes one payment through every step, with no retry.
func pay(ctx context.Context, r *Rail, payer *ecdsa.PrivateKey) error {
	transfer, err := r.Sign(payer, payee, price, randomNonce(), time.Now().Add(time.Minute))
	if err != nil {
		return err
	}
	since, err := r.Verify(ctx, transfer)
	if err != nil {
		return err
	}
	if err := r.Submit(ctx, transfer); err != nil {
		return err
	}
	outcome, err := r.Await(ctx, transfer, since)
	if err == nil && outcome.State != escrow.Settled {
		err = fmt.Errorf("the payment ended as %s", outcome.State)
	}
	return err
}

// BenchmarkPayment counts the payers, the rail with its synced store, and the chain, in one process.
func BenchmarkPayment(b *testing.B) {
	for _, payers := range []int{1, 512} {
		b.Run(fmt.Sprint("payers=", payers), func(b *testing.B) {
			w := newWorld(b)
			disk, err := store.Open(b.TempDir(), slog.Default())
			require.NoError(b, err)
			b.Cleanup(func() { require.NoError(b, disk.Close()) })
			r := w.open(Config{Chain: w.terms, GasKey: w.gas, Store: disk}, usualPatience)
			keys, grants := make([]*ecdsa.PrivateKey, payers), make([]devchain.Grant, payers)
			for i := range keys {
				keys[i] = newKey(b)
				grants[i] = devchain.Grant{Address: addressOf(keys[i]), USDC: 1000 * money.USD}
			}
			w.fund(grants...)

			b.ResetTimer()
			var started atomic.Int64
			var group errgroup.Group
			for _, key := range keys {
				group.Go(func() (err error) {
					for err == nil && started.Add(1) <= int64(b.N) {
						err = pay(w.ctx, r, key)
					}
					return err
				})
			}
			require.NoError(b, group.Wait())
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "payments/s")
		})
	}
}
