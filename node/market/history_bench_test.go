package market

import (
	"context"
	"errors"
	"flag"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/dev/publicrpc"
	"hanse/internal/money"
	"hanse/node/market/env"
	"hanse/node/market/markettest"
)

var pastDeposits = flag.Int("deposits", 100_000, "how many finished deposits BenchmarkLongHistory starts from")

// echoing gives an obliging token's answers, and puts each question to a dev chain too, so that its RPC calls can be counted.
type echoing struct {
	*obliging
	token escrow.Token
	view  escrow.View
	// settled has transfers in blocks of their own. Each trace reads the next, so that no cache shortens it.
	settled chan escrow.Payment
}

func newEchoing(b *testing.B, answers *obliging) (*echoing, *publicrpc.Proxy) {
	w := newWorld(b, paid)
	e := &echoing{obliging: answers, settled: make(chan escrow.Payment, 64)}
	for range cap(e.settled) {
		_, transfer := w.sign(escrow.Offer{PayTo: markettest.Vault, Amount: money.USD}, time.Hour)
		e.settled <- escrow.Payment{Transfer: transfer, Outcome: w.move(transfer)}
	}

	proxy, err := publicrpc.Start(w.terms.RPC, publicrpc.Limits{})
	require.NoError(b, err)
	b.Cleanup(proxy.Close)
	terms := *w.terms
	terms.RPC = proxy.URL
	rail, err := x402.New(x402.Config{Chain: terms})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, rail.Close()) })
	e.token = rail
	return e, proxy
}

func (e *echoing) View(ctx context.Context) (_ escrow.View, err error) {
	e.view, err = e.token.View(ctx)
	return e, err
}

func (e *echoing) Frozen(ctx context.Context, wallet common.Address) error {
	return e.view.Frozen(ctx, wallet)
}

func (e *echoing) Balance(ctx context.Context, wallet common.Address) (money.Amount, error) {
	_, echoed := e.view.Balance(ctx, wallet)
	balance, err := e.obliging.Balance(ctx, wallet)
	return balance, errors.Join(echoed, err)
}

func (e *echoing) Used(ctx context.Context, transfers ...escrow.Transfer) ([]bool, error) {
	_, echoed := e.view.Used(ctx, transfers...)
	used, err := e.obliging.Used(ctx, transfers...)
	return used, errors.Join(echoed, err)
}

func (e *echoing) Trace(ctx context.Context, t escrow.Transfer, hint common.Hash, first uint64) (escrow.Use, uint64, error) {
	next := <-e.settled
	e.settled <- next
	_, _, echoed := e.view.Trace(ctx, next.Transfer, next.Outcome.Transaction, first)
	use, from, err := e.obliging.Trace(ctx, t, hint, first)
	return use, from, errors.Join(echoed, err)
}

// BenchmarkLongHistory gives the time and the RPC calls that a house's past costs its readers.
func BenchmarkLongHistory(b *testing.B) {
	p := newPast(b, time.Now().Add(-day))
	token, proxy := newEchoing(b, p.token)
	configure := p.configure
	p.configure = func(s *site, cfg *env.Config) {
		configure(s, cfg)
		cfg.Token = token
	}
	reader := p.nodes[1]
	p.write(*pastDeposits, paidOut)
	p.write(100, funded)
	p.hand(reader)

	measure := func(name string, work func()) {
		began := time.Now()
		work()
		b.ReportMetric(float64(time.Since(began).Milliseconds()), name+"-ms")
		b.ReportMetric(float64(proxy.TakeCounts().Calls), name+"-RPC-calls")
	}
	audit := func() {
		verdict := p.audit(reader)
		require.Empty(b, verdict.Findings)
		require.Equal(b, []int{100, *pastDeposits}, []int{verdict.Held, verdict.Released})
	}
	measure("first-audit", audit)
	measure("next-audit", audit)
	measure("start", func() { p.restart(reader) })
	measure("audit-after-start", audit)
}
