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

// storedBudget also remembers the day that was counted before this one. So a clock that was wrong for a
// while, either way, neither freezes the budget nor renews it.
type storedBudget struct {
	Budget
	OtherDay   string       `json:"other_day,omitzero"`
	OtherSpent money.Amount `json:"other_spent_atomic,omitzero"`
}

func (b storedBudget) on(now time.Time) storedBudget {
	today := now.UTC().Format(time.DateOnly)
	if today == b.Day {
		return b
	}
	var spent money.Amount
	if today == b.OtherDay {
		spent = b.OtherSpent
	}
	b.OtherDay, b.OtherSpent = b.Day, b.Spent
	b.Day, b.Spent = today, spent
	return b
}

func loadBudget(r store.Reader) (Budget, error) {
	stored, err := loadBudgetAt(r, budgetKey)
	return stored.Budget, err
}

func loadBudgetAt(r store.Reader, key string) (storedBudget, error) {
	budget, err := store.Recall[storedBudget](r, key)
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
	if err := change(&budget.Budget); err != nil {
		return err
	}
	return tx.Remember(key, budget)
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

// ChargeAllowance counts an amount against an allowance alone, which may be empty.
func ChargeAllowance(tx *store.Tx, allowance string, amount money.Amount) error {
	if allowance == "" {
		return nil
	}
	return changeBudgetAt(tx, allowancePrefix+allowance, func(budget *Budget) error {
		budget.Spent += amount
		return nil
	})
}
