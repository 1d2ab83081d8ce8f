package house

import (
	"crypto/ecdsa"
	"flag"
	"fmt"
	"math/big"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/escrow/x402"
	"hanse/internal/dev/devchain"
	"hanse/internal/dev/publicrpc"
	"hanse/internal/money"
	"hanse/internal/store"
)

const bounty = money.USD / 10

var worker, thief = common.Address{0xbe, 0xef}, common.Address{0xba, 0xd}

// world is a house on a dev chain, and a newcomer who audits it through a proxy.
type world struct {
	testing.TB
	chain         *devchain.Chain
	poster, vault *ecdsa.PrivateKey
	rail          *x402.Rail
	debts         []Debt

	proxy   *publicrpc.Proxy
	auditor escrow.Token
	memory  *store.Store
}

func must[T any](t testing.TB) func(T, error) T {
	return func(value T, err error) T {
		require.NoError(t, err)
		return value
	}
}

func addressOf(key *ecdsa.PrivateKey) common.Address { return crypto.PubkeyToAddress(key.PublicKey) }

func newWorld(t testing.TB) *world {
	w := &world{TB: t, poster: must[*ecdsa.PrivateKey](t)(crypto.GenerateKey()), vault: must[*ecdsa.PrivateKey](t)(crypto.GenerateKey())}
	w.chain = must[*devchain.Chain](t)(devchain.Start(devchain.Options{}))
	terms := w.chain.Terms()
	require.NoError(t, devchain.Fund(t.Context(), terms, devchain.Grant{Address: addressOf(w.poster), USDC: 100_000 * money.USD, Gas: true}))
	w.memory = must[*store.Store](t)(store.OpenMemory())
	w.rail = must[*x402.Rail](t)(x402.New(x402.Config{Chain: terms, GasKey: w.poster, Store: w.memory}))
	w.proxy = must[*publicrpc.Proxy](t)(publicrpc.Start(terms.RPC, publicrpc.Limits{}))
	terms.RPC = w.proxy.URL
	throughProxy := must[*x402.Rail](t)(x402.New(x402.Config{Chain: terms}))
	w.auditor = throughProxy
	t.Cleanup(func() {
		require.NoError(t, throughProxy.Close())
		require.NoError(t, w.rail.Close())
		w.proxy.Close()
		require.NoError(t, w.memory.Close())
		require.NoError(t, w.chain.Close())
	})
	return w
}

func (w *world) move(key *ecdsa.PrivateKey, to common.Address, nonce common.Hash, since uint64) (escrow.Transfer, escrow.Outcome, error) {
	transfer, err := w.rail.Sign(key, to, bounty, nonce, time.Now().Add(time.Hour))
	if err == nil {
		err = w.rail.Submit(w.Context(), transfer)
	}
	if err != nil {
		return transfer, escrow.Outcome{}, err
	}
	outcome, err := w.rail.Await(w.Context(), transfer, since)
	return transfer, outcome, err
}

// deposit adds debts. With a recipient, each then leaves for it, and the house calls it released to the worker.
func (w *world) deposit(count int, recipient common.Address) {
	first, since := len(w.debts), must[escrow.View](w)(w.rail.View(w.Context())).Height()
	w.debts = append(w.debts, make([]Debt, count)...)
	var all errgroup.Group
	all.SetLimit(256)
	for i := first; i < len(w.debts); i++ {
		all.Go(func() (err error) {
			d := &w.debts[i]
			d.For, d.Since = fmt.Sprint("task ", i), since
			d.Deposit, d.Arrival, err = w.move(w.poster, addressOf(w.vault), common.BigToHash(big.NewInt(int64(i))), since)
			if err == nil && recipient != (common.Address{}) {
				d.Payee = worker
				_, d.Exit, err = w.move(w.vault, recipient, wallet.ExitOf(d.Deposit).Nonce, d.Arrival.Block)
			}
			return err
		})
	}
	require.NoError(w, all.Wait())
}

func (w *world) seal(blocks int) {
	for range blocks {
		require.NoError(w, w.chain.Seal())
	}
}

func (w *world) audit(full bool) Report {
	view := must[escrow.View](w)(w.auditor.View(w.Context()))
	return must[Report](w)(Audit{view, w.memory, full}.Run(w.Context(), addressOf(w.vault), w.debts))
}

func codes(r Report) (codes []string) {
	for _, finding := range r.Findings {
		codes = append(codes, finding.Code)
	}
	return codes
}

func TestFirstAuditIsShortAndLaterOnesGoFurther(t *testing.T) {
	w := newWorld(t)
	w.deposit(30, worker)
	w.deposit(10, common.Address{})
	first := w.audit(false)
	require.LessOrEqual(t, w.proxy.TakeCounts().Calls, 50)
	require.Empty(t, first.Findings)
	require.Equal(t, []int{10, 30, 40 - tracedSample}, []int{first.Held, first.Released, first.Untraced})
	require.Equal(t, 10*bounty, first.Owed)

	w.deposit(20, worker)
	require.Equal(t, first.Untraced-tracedSample, w.audit(false).Untraced, "all that is new, and a sample of the old")
	require.Zero(t, w.audit(true).Untraced)
	w.proxy.TakeCounts()
	require.Equal(t, 50, w.audit(false).Released)
	require.LessOrEqual(t, w.proxy.TakeCounts().Calls, 4)
}

func TestCostOfAnAuditDoesNotGrowWithHistory(t *testing.T) {
	done := escrow.Outcome{State: escrow.Settled, Block: 1}
	finished, open := &Debt{Arrival: done, Exit: done, Payee: worker}, &Debt{Arrival: done}
	var files []*file
	for i := range 100_100 {
		files = append(files, &file{Debt: finished, arrived: true, left: true})
		if i%1001 == 0 {
			files[i] = &file{Debt: open, arrived: true}
		}
	}
	require.Len(t, toRead(files, 2, false), 100+Sample)
	require.Len(t, toTrace(files, 0, false), tracedSample)
}

func TestOldTheftIsFoundAndNeverForgotten(t *testing.T) {
	w := newWorld(t)
	w.deposit(1, thief)
	w.deposit(20, worker)
	require.Equal(t, []string{"wrong_payout", "shortfall"}, codes(w.audit(true)))
	require.Equal(t, []string{"wrong_payout", "shortfall"}, codes(w.audit(false)))
}

func TestPayoutThatTheHouseOnlyClaimsIsStillOwed(t *testing.T) {
	w := newWorld(t)
	w.deposit(1, common.Address{})
	w.debts[0].Payee, w.debts[0].Exit = worker, w.debts[0].Arrival
	report := w.audit(false)
	require.Equal(t, []any{1, 0, bounty}, []any{report.Held, report.Released, report.Owed})
}

func TestPrunedReceiptsAccuseNoHonestHouseAndHideNoThief(t *testing.T) {
	w := newWorld(t)
	w.deposit(3, worker)
	w.deposit(1, common.Address{})
	w.seal(12)
	w.proxy.Set(publicrpc.Limits{History: 5, LogRange: 10})
	report := w.audit(true)
	require.Empty(t, report.Findings)
	require.Equal(t, []int{1, 3, 4}, []int{report.Held, report.Released, report.Untraced})

	_, _, err := w.move(w.vault, thief, wallet.ExitOf(w.debts[3].Deposit).Nonce, report.Block)
	require.NoError(t, err)
	w.seal(12)
	require.Equal(t, []string{"wrong_payout", "shortfall"}, codes(w.audit(false)))
}

func TestLaggingAuditorAccusesNobody(t *testing.T) {
	w := newWorld(t)
	w.seal(5)
	w.deposit(2, worker)
	w.deposit(1, common.Address{})
	for lag := range uint64(6) {
		w.proxy.Set(publicrpc.Limits{Lag: 5 - lag})
		require.Empty(t, w.audit(false).Findings, "lag %d", 5-lag)
	}
}

func TestDepositThatTheHouseDeniesIsSoughtInTheLogs(t *testing.T) {
	w := newWorld(t)
	w.seal(40)
	w.deposit(1, common.Address{})
	w.debts[0].Since, w.debts[0].Arrival = 1, escrow.Outcome{State: escrow.Expired, Block: 2}
	w.proxy.Set(publicrpc.Limits{LogRange: 10})
	report := w.audit(false)
	require.Equal(t, []int{0, 1}, []int{report.Held, report.Untraced})
	for audits := 0; report.Held == 0; audits++ {
		require.Less(t, audits, 10, "each audit goes on where the last one stopped")
		report = w.audit(false)
	}
	require.Equal(t, bounty, report.Owed)
}

func TestDepositThatTheRPCHasNotShownIsNotRefused(t *testing.T) {
	w := newWorld(t)
	w.seal(5)
	w.deposit(1, common.Address{})
	d := w.debts[0]
	w.chain.Pause()
	head := must[escrow.View](t)(w.rail.View(t.Context())).Height()
	w.proxy.Set(publicrpc.Limits{Lag: head - d.Arrival.Block + 4})
	_, err := holdsNow(t.Context(), w.auditor, d.Deposit, d.Arrival.Transaction)
	require.ErrorIs(t, err, escrow.ErrNotShown)
	w.seal(4)
	require.True(t, must[bool](t)(Holds(t.Context(), w.auditor, d.Deposit, d.Arrival.Transaction)))

	never := d.Deposit
	never.Nonce, never.ValidBefore = common.Hash{0xff}, time.Now().Add(-time.Minute).Unix()
	require.False(t, must[bool](t)(Holds(t.Context(), w.auditor, never, d.Arrival.Transaction)))
}

var pastDeposits = flag.Int("deposits", Sample+500, "how many finished deposits BenchmarkFirstAudit makes")

// BenchmarkFirstAudit has more finished deposits than an audit samples, so a longer history costs no more calls.
func BenchmarkFirstAudit(b *testing.B) {
	w := newWorld(b)
	w.deposit(*pastDeposits, worker)
	w.deposit(100, common.Address{})
	for b.Loop() {
		memory := must[*store.Store](b)(store.OpenMemory())
		view := must[escrow.View](b)(w.auditor.View(b.Context()))
		require.Empty(b, must[Report](b)(Audit{View: view, Memory: memory}.Run(b.Context(), addressOf(w.vault), w.debts)).Findings)
		require.NoError(b, memory.Close())
	}
	b.ReportMetric(float64(w.proxy.TakeCounts().Calls)/float64(b.N), "RPC-calls/op")
}
