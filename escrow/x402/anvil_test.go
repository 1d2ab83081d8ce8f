//go:build interop

package x402

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/escrow"
	"hanse/internal/dev/devchain"
	"hanse/internal/dev/devchain/anviltest"
	"hanse/internal/money"
)

func TestInteropSettlementOnAnvil(t *testing.T) {
	terms := anviltest.Start(t)
	w := worldOn(t, terms)
	r := w.open(w.config(), usualWaits)
	_, err := r.Ready(w.ctx)
	require.NoError(t, err)

	const payers = 20
	var group errgroup.Group
	for range payers {
		key := newKey(t)
		group.Go(func() error {
			if err := devchain.Fund(w.ctx, terms, devchain.Grant{Address: addressOf(key), USDC: price}); err != nil {
				return err
			}
			return pay(w.ctx, r, key)
		})
	}
	require.NoError(t, group.Wait())
	require.Equal(t, payers*price, w.balance(r, payee))
	require.Len(t, w.slots(), int(w.mined(w.gas)))
	require.Equal(t, 1000*money.USD, w.balance(r, addressOf(w.payer)), "a grant counts once")

	require.ErrorAs(t, r.Submit(w.ctx, w.signAs(r, w.payer, payee, 1001*money.USD, randomNonce())), new(*escrow.Refusal))
	diverted, since := w.offer(r, price)
	w.batch(w.signAs(r, w.payer, addressOf(w.stranger), price, diverted.Nonce))
	require.Equal(t, escrow.Diverted, w.await(r, diverted, since).State)

	unsent, since := w.offer(r, price)
	require.NoError(t, w.eth.Client().CallContext(w.ctx, nil, "evm_mine", time.Now().Add(time.Hour).Unix()))
	require.Equal(t, escrow.Expired, w.await(r, unsent, since).State)
}
