package escrow

import (
	"errors"
	"time"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
)

const (
	budgetKey     = "budget/current"
	configuredKey = "budget/configured"
)

// Limits caps what a node spends.
type Limits struct {
	PerCall money.Amount `json:"per_call_atomic"`
	PerDay  money.Amount `json:"per_day_atomic"`
}

// Budget is the limits and how much of them is used.
type Budget struct {
	Limits
	// Day is the UTC date that Spent counts.
	Day   string       `json:"day"`
	Spent money.Amount `json:"spent_atomic"`
	// Reserved is signed for and undecided. It carries over midnight.
	Reserved money.Amount `json:"reserved_atomic"`
}

// Remaining is what can still be signed for today.
func (b Budget) Remaining() money.Amount { return b.PerDay.Minus(b.Spent + b.Reserved) }

// Allows says why the amount cannot be spent now, if it cannot.
func (b Budget) Allows(amount money.Amount) error {
	switch {
	case amount > b.PerCall:
		return fault.New("over_budget",
			"%s is over the limit of %s a call; raise it with `hanse budget set --per-call`", amount, b.PerCall)
	case amount > b.Remaining():
		return fault.New("over_budget",
			"%s is more than the %s left of today's %s; wait for midnight UTC or raise it with `hanse budget set --per-day`",
			amount, b.Remaining(), b.PerDay)
	}
	return nil
}

// on starts a new day's count. A clock that steps back does not.
func (b Budget) on(now time.Time) Budget {
	if today := now.UTC().Format(time.DateOnly); today > b.Day {
		b.Day, b.Spent = today, 0
	}
	return b
}

func (b *Budget) release(amount money.Amount, state State) {
	b.Reserved = b.Reserved.Minus(amount)
	if state == Settled {
		b.Spent += amount
	}
}

func loadBudget(r store.Reader) (Budget, error) { return loadBudgetAt(r, budgetKey) }

func loadBudgetAt(r store.Reader, key string) (Budget, error) {
	budget, err := store.Load[Budget](r, key)
	if errors.Is(err, store.ErrNotFound) {
		err = nil
	}
	return budget.on(time.Now()), err
}

func changeBudget(tx *store.Tx, change func(*Budget) error) error {
	return changeBudgetAt(tx, budgetKey, change)
}

func changeBudgetAt(tx *store.Tx, key string, change func(*Budget) error) error {
	budget, err := loadBudgetAt(tx, key)
	if err != nil {
		return err
	}
	if err := change(&budget); err != nil {
		return err
	}
	return tx.Save(key, budget)
}

// adoptLimits takes a limit from the settings when it has changed there since the last start, so
// the later of a settings edit and SetLimits wins.
func (b *Book) adoptLimits(tx *store.Tx) error {
	before, err := store.Load[Limits](tx, configuredKey)
	first := errors.Is(err, store.ErrNotFound)
	if err != nil && !first {
		return err
	}
	now := b.cfg.Limits
	return errors.Join(tx.Save(configuredKey, now), changeBudget(tx, func(budget *Budget) error {
		if first || now.PerCall != before.PerCall {
			budget.PerCall = now.PerCall
		}
		if first || now.PerDay != before.PerDay {
			budget.PerDay = now.PerDay
		}
		return nil
	}))
}

// Budget returns today's budget.
func (b *Book) Budget() (Budget, error) { return loadBudget(b.cfg.Store) }

// SetLimits changes the limits that are not nil.
func (b *Book) SetLimits(perCall, perDay *money.Amount) error {
	return b.cfg.Store.Update(func(tx *store.Tx) error { return changeBudget(tx, setLimits(perCall, perDay)) })
}

func setLimits(perCall, perDay *money.Amount) func(*Budget) error {
	return func(budget *Budget) error {
		if perCall != nil {
			budget.PerCall = *perCall
		}
		if perDay != nil {
			budget.PerDay = *perDay
		}
		return nil
	}
}
