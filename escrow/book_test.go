package escrow

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/stretchr/testify/require"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
)

// scriptedRail decides transfers when the test says so, which lets midnight pass on virtual time.
// The tests of node/call run the same Book on a real EVM.
type scriptedRail struct {
	Rail
	submits  atomic.Int32
	outcomes chan State
}

func (r *scriptedRail) Submit(context.Context, Transfer) error {
	r.submits.Add(1)
	return errors.New("the facilitator is down")
}

func (r *scriptedRail) Await(ctx context.Context, _ Transfer, _ uint64) (Outcome, error) {
	select {
	case state := <-r.outcomes:
		if state == Pending {
			return Outcome{}, ErrUntraced
		}
		return Outcome{State: state}, nil
	case <-ctx.Done():
		return Outcome{}, ctx.Err()
	}
}

type fixture struct {
	*Book
	t    *testing.T
	cfg  Config
	rail *scriptedRail
}

func withBook(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		// Virtual time starts at midnight, and is costly to pass once Badger's timers run.
		time.Sleep(24*time.Hour - time.Minute)
		db, err := store.OpenMemory()
		require.NoError(t, err)
		defer db.Close()
		f := &fixture{t: t, rail: &scriptedRail{outcomes: make(chan State)}}
		f.cfg = Config{Store: db, Rail: f.rail, Chain: "eip155:1", Limits: Limits{money.USD, 5 * money.USD}, Log: slog.New(slog.DiscardHandler)}
		f.restart()
		defer func() { f.Close() }()
		test(t, f)
	})
}

func (f *fixture) restart() {
	if f.Book != nil {
		f.Close()
	}
	var err error
	f.Book, err = Open(f.cfg)
	require.NoError(f.t, err)
}

func (f *fixture) decide(state State) {
	f.rail.outcomes <- state
	synctest.Wait()
}

func (f *fixture) budget() Budget {
	budget, err := f.Budget()
	require.NoError(f.t, err)
	return budget
}

func payment(kind Kind, nonce byte, amount money.Amount) Payment {
	return Payment{Kind: kind, Request: "r", Transfer: Transfer{Chain: "eip155:1", Nonce: common.Hash{nonce}, Amount: amount}}
}

func TestBudgetHoldsAcrossConcurrencyRestartsAndMidnight(t *testing.T) {
	withBook(t, func(t *testing.T, f *fixture) {
		require.True(t, fault.Is(f.Record(payment(Spending, 99, money.USD+1), nil), "over_budget"))
		var accepted atomic.Int32
		var buyers sync.WaitGroup
		for i := range 20 {
			buyers.Go(func() {
				if f.Record(payment(Spending, byte(i), money.USD), nil) == nil {
					accepted.Add(1)
				}
			})
		}
		buyers.Wait()
		require.EqualValues(t, 5, accepted.Load())

		f.restart()
		require.Zero(t, f.budget().Remaining())
		f.decide(Settled)
		f.decide(Expired)
		require.Equal(t, money.USD, f.budget().Spent)
		require.Equal(t, money.USD, f.budget().Remaining())

		time.Sleep(time.Minute)
		require.Equal(t, 2*money.USD, f.budget().Remaining(), "three undecided payments stay reserved")
		require.Zero(t, f.rail.submits.Load(), "the payee submits spending")
	})
}

func TestAWrongClockNeitherFreezesNorRenewsTheBudget(t *testing.T) {
	today, day := time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC), 24*time.Hour
	for _, skew := range []time.Duration{30 * day, day, -day, -30 * day} {
		budget := storedBudget{}.on(today)
		budget.Spent = 3
		budget = budget.on(today.Add(skew)).on(today)
		require.EqualValues(t, 3, budget.Spent, "the day's count is back with the clock")
		require.Zero(t, budget.on(today.Add(day)).Spent)
		require.Zero(t, budget.on(today.Add(2*day)).Spent)
	}
}

func TestLaterChangeOfLimitsWins(t *testing.T) {
	withBook(t, func(t *testing.T, f *fixture) {
		require.NoError(t, f.SetLimits(new(2*money.USD), new(9*money.USD)))
		f.restart()
		require.Equal(t, Limits{2 * money.USD, 9 * money.USD}, f.budget().Limits)
		f.cfg.Limits.PerDay = 0
		f.restart()
		require.Equal(t, Limits{2 * money.USD, 0}, f.budget().Limits)
	})
}

func TestFailedSubmissionDecidesNothing(t *testing.T) {
	withBook(t, func(t *testing.T, f *fixture) {
		p := payment(Income, 1, 5)
		require.NoError(t, f.Record(p, nil))
		require.ErrorIs(t, f.Record(p, nil), ErrClaimed)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		got, err := f.Wait(ctx, p.Ref())
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, Pending, got.Outcome.State)
		require.Greater(t, f.rail.submits.Load(), int32(10))

		f.decide(Settled)
		got, err = f.Wait(t.Context(), p.Ref())
		require.NoError(t, err)
		require.Equal(t, Settled, got.Outcome.State)
		unsettled, err := f.Unsettled()
		require.NoError(t, err)
		require.Empty(t, unsettled)
	})
}

func TestOnlyAnExpiredPayoutIsRecordedAgain(t *testing.T) {
	withBook(t, func(t *testing.T, f *fixture) {
		income, payout := payment(Income, 1, 5), payment(Payout, 2, 5)
		for _, p := range []Payment{income, payout} {
			require.NoError(t, f.Record(p, nil))
			f.decide(Expired)
		}
		require.ErrorIs(t, f.Record(income, nil), ErrClaimed)
		require.NoError(t, f.Record(payout, nil))
		f.decide(Settled)
		require.ErrorIs(t, f.Record(payout, nil), ErrClaimed)
	})
}

func TestUntracedSpendingCountsAsPaidAndUntracedIncomeDoesNot(t *testing.T) {
	withBook(t, func(t *testing.T, f *fixture) {
		spending, income := payment(Spending, 1, money.USD), payment(Income, 2, money.USD)
		require.NoError(t, f.Record(spending, nil))
		f.decide(Pending)
		spent, err := f.Get(spending.Ref())
		require.NoError(t, err)
		require.True(t, spent.Charge().Repeated)
		require.Equal(t, []money.Amount{money.USD, 0}, []money.Amount{f.budget().Spent, f.budget().Reserved})

		require.NoError(t, f.Record(income, nil))
		f.decide(Pending)
		unsettled, err := f.Unsettled()
		require.NoError(t, err)
		require.Len(t, unsettled, 1)
		f.decide(Settled) // It is asked about again.
		unsettled, err = f.Unsettled()
		require.NoError(t, err)
		require.Empty(t, unsettled)
	})
}
