package escrow

import (
	"errors"
	"time"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
)

// An allowance is a named budget inside the node's own. A payment under one counts against both.
const allowancePrefix = "budget/allowance/"

// LoadAllowance returns an allowance's own limits and use. An unknown one allows nothing.
func LoadAllowance(r store.Reader, name string) (Budget, error) {
	stored, err := loadBudgetAt(r, allowancePrefix+name)
	return stored.Budget, err
}

// SetAllowance changes the limits that are not nil. What is spent and reserved stays.
func SetAllowance(tx *store.Tx, name string, perCall, perDay *money.Amount) error {
	return changeBudgetAt(tx, allowancePrefix+name, setLimits(perCall, perDay))
}

// Affords says why the amount cannot be spent now, if it cannot. The allowance may be empty.
func (b *Book) Affords(allowance string, amount money.Amount) error {
	return affords(b.cfg.Store, allowance, amount)
}

// Room is the most that one call may cost, and what is left today, under both the node's budget and the allowance.
func (b *Book) Room(allowance string) (perCall, left money.Amount, err error) {
	whole, err := b.Budget()
	if err != nil {
		return 0, 0, err
	}
	return whole.within(b.cfg.Store, allowance)
}

func (b Budget) within(r store.Reader, allowance string) (perCall, left money.Amount, err error) {
	own := b
	if allowance != "" {
		own, err = LoadAllowance(r, allowance)
	}
	return min(own.PerCall, b.PerCall), min(own.Remaining(), b.Remaining()), err
}

// affords gives the holder of an allowance no advice on raising a limit, which is not for it to do.
func affords(r store.Reader, allowance string, amount money.Amount) error {
	whole, err := loadBudget(r)
	if err != nil {
		return err
	}
	if allowance == "" {
		return whole.Allows(amount)
	}
	perCall, left, err := whole.within(r, allowance)
	switch {
	case err != nil:
		return err
	case amount > perCall:
		return fault.New("over_budget", "%s is over the %s a call that the node's operator allows the token %s", amount, perCall, allowance)
	case amount > left:
		return fault.New("over_budget", "%s is more than the %s that the token %s has left until midnight UTC", amount, left, allowance)
	}
	return nil
}

// Reserve sets an amount aside in the node's budget and in the allowance, which may be empty, or refuses
// it. The caller stores what it is for in the same update, and calls Release exactly once.
func Reserve(tx *store.Tx, allowance string, amount money.Amount) error {
	if err := affords(tx, allowance, amount); err != nil {
		return err
	}
	return changeBudgets(tx, allowance, func(budget *Budget) error {
		budget.Reserved += amount
		return nil
	})
}

// Release ends a reservation, and counts what was spent of it.
func Release(tx *store.Tx, allowance string, reserved, spent money.Amount) error {
	return changeBudgets(tx, allowance, func(budget *Budget) error {
		budget.Reserved = budget.Reserved.Minus(reserved)
		budget.Spent += spent
		return nil
	})
}

// Resize changes a reservation in the node's budget for money that is signed away already, so it refuses nothing.
func Resize(tx *store.Tx, from, to money.Amount) error {
	return changeBudget(tx, func(budget *Budget) error {
		budget.Reserved = budget.Reserved.Minus(from) + to
		return nil
	})
}

func changeBudgets(tx *store.Tx, allowance string, change func(*Budget) error) error {
	if err := changeBudget(tx, change); err != nil || allowance == "" {
		return err
	}
	return changeBudgetAt(tx, allowancePrefix+allowance, change)
}

// chargeUnknown counts a transfer that a restored node found on the chain. Any allowance may have made it.
func chargeUnknown(tx *store.Tx, allowances []string, amount money.Amount, at time.Time) (err error) {
	charge := func(budget *Budget) error {
		if at.Format(time.DateOnly) >= budget.Day {
			budget.Spent = min(budget.Spent+amount, money.Max)
		}
		return nil
	}
	for _, name := range allowances {
		err = errors.Join(err, changeBudgetAt(tx, allowancePrefix+name, charge))
	}
	return errors.Join(err, changeBudget(tx, charge))
}
