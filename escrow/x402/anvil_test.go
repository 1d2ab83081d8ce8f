//go:build interop

package x402

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/escrow"
	"hanse/internal/devchain"
	"hanse/internal/money"
)

// startAnvil runs the anvil on PATH, on a free port.
func startAnvil(t *testing.T) string {
	anvil := exec.Command("anvil", "--host", "127.0.0.1", "--port", "0", "--chain-id", "84532")
	output, err := anvil.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, anvil.Start())
	t.Cleanup(func() {
		_ = anvil.Process.Signal(os.Interrupt)
		_ = anvil.Wait()
	})
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if address, ok := strings.CutPrefix(lines.Text(), "Listening on "); ok {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			return "http://" + address
		}
	}
	require.FailNow(t, "anvil ended without listening")
	return ""
}

func TestOnAnvil(t *testing.T) {
	terms, err := devchain.InstallOnAnvil(t.Context(), startAnvil(t))
	require.NoError(t, err)
	w := worldOn(t, terms)
	r := w.open(w.config(), usualPatience)
	_, err = r.Ready(w.ctx)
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
	require.EqualValues(t, payers, w.mined(w.gas))
	require.Equal(t, 1000*money.USD, w.balance(r, addressOf(w.payer)), "a grant counts once")

	require.ErrorAs(t, r.Submit(w.ctx, w.signAs(r, w.payer, payee, 1001*money.USD, randomNonce())), new(*InvalidError))
	diverted, since := w.offer(r, price)
	w.batch(w.signAs(r, w.payer, addressOf(w.stranger), price, diverted.Nonce))
	require.Equal(t, escrow.Diverted, w.await(r, diverted, since).State)

	unsent, since := w.offer(r, price)
	require.NoError(t, w.eth.Client().CallContext(w.ctx, nil, "evm_mine", time.Now().Add(time.Hour).Unix()))
	require.Equal(t, escrow.Expired, w.await(r, unsent, since).State)
}
