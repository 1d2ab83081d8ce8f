package escrow

import (
	"cmp"
	"errors"
	"time"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/ptr"
	"hanse/internal/store"
)

const (
	nodeBudgetKey = "budget/current"
	configuredKey = "budget/configured"
	// An allowance is a named budget inside the node's own. A payment under one counts against both.
	allowancePrefix = "budget/allowance/"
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

func (b Budget) allows(amount money.Amount) error {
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

// budgetKey takes the empty allowance for the node's own budget, as all that follows does.
func budgetKey(allowance string) string {
	if allowance == "" {
		return nodeBudgetKey
	}
	return allowancePrefix + allowance
}

// LoadBudget returns an allowance's own limits and use today. An unknown one allows nothing.
func LoadBudget(r store.Reader, allowance string) (Budget, error) {
	stored, err := store.OrZero(store.Recall[storedBudget](r, budgetKey(allowance)))
	return stored.on(time.Now()).Budget, err
}

func changeBudget(tx *store.Tx, allowance string, change func(*Budget)) error {
	stored, err := store.OrZero(store.Recall[storedBudget](tx, budgetKey(allowance)))
	if err != nil {
		return err
	}
	stored = stored.on(time.Now())
	change(&stored.Budget)
	return tx.Remember(budgetKey(allowance), stored)
}

// changeBoth changes the node's budget, and the allowance if there is one.
func changeBoth(tx *store.Tx, allowance string, change func(*Budget)) error {
	if err := changeBudget(tx, "", change); err != nil || allowance == "" {
		return err
	}
	return changeBudget(tx, allowance, change)
}

// SetLimits changes the limits that are not nil. What is spent and reserved stays.
func SetLimits(tx *store.Tx, allowance string, perCall, perDay *money.Amount) error {
	return changeBudget(tx, allowance, func(budget *Budget) {
		budget.PerCall = *cmp.Or(perCall, &budget.PerCall)
		budget.PerDay = *cmp.Or(perDay, &budget.PerDay)
	})
}

// SetLimits changes the node's own.
func (b *Book) SetLimits(perCall, perDay *money.Amount) error {
	return b.cfg.Store.Update(func(tx *store.Tx) error { return SetLimits(tx, "", perCall, perDay) })
}

// adoptLimits takes a limit from the settings when it has changed there since the last start, so
// the later of a settings edit and SetLimits wins.
func (b *Book) adoptLimits(tx *store.Tx) error {
	before, err := store.OrZero(store.Load[Limits](tx, configuredKey))
	now := b.cfg.Limits
	perCall := ptr.If(now.PerCall != before.PerCall, now.PerCall)
	perDay := ptr.If(now.PerDay != before.PerDay, now.PerDay)
	return errors.Join(err, tx.Save(configuredKey, now), SetLimits(tx, "", perCall, perDay))
}

// Budget returns the node's own.
func (b *Book) Budget() (Budget, error) { return LoadBudget(b.cfg.Store, "") }

// Room is the most that one call may cost, and what is left today, under both the node's budget and the allowance.
func (b *Book) Room(allowance string) (perCall, left money.Amount, err error) {
	whole, wholeErr := b.Budget()
	own, ownErr := LoadBudget(b.cfg.Store, allowance)
	perCall, left = own.within(whole)
	return perCall, left, errors.Join(wholeErr, ownErr)
}

func (b Budget) within(whole Budget) (perCall, left money.Amount) {
	return min(b.PerCall, whole.PerCall), min(b.Remaining(), whole.Remaining())
}

// Affords says why the amount cannot be spent now, if it cannot.
func (b *Book) Affords(allowance string, amount money.Amount) error {
	return affords(b.cfg.Store, allowance, amount)
}

// affords gives the holder of an allowance no advice on raising a limit, which is not for it to do.
func affords(r store.Reader, allowance string, amount money.Amount) error {
	whole, err := LoadBudget(r, "")
	if err != nil {
		return err
	}
	if allowance == "" {
		return whole.allows(amount)
	}
	own, err := LoadBudget(r, allowance)
	perCall, left := own.within(whole)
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

// Reserve sets an amount aside in the node's budget and in the allowance, or refuses it. The caller stores
// what it is for in the same update, and calls Release exactly once.
func Reserve(tx *store.Tx, allowance string, amount money.Amount) error {
	if err := affords(tx, allowance, amount); err != nil {
		return err
	}
	return changeBoth(tx, allowance, func(budget *Budget) { budget.Reserved += amount })
}

// Release ends a reservation, and counts what was spent of it.
func Release(tx *store.Tx, allowance string, reserved, spent money.Amount) error {
	return changeBoth(tx, allowance, func(budget *Budget) {
		budget.Reserved = budget.Reserved.Minus(reserved)
		budget.Spent += spent
	})
}

// Resize changes a reservation in the node's budget for money that is signed away already, so it refuses nothing.
func Resize(tx *store.Tx, from, to money.Amount) error {
	return changeBudget(tx, "", func(budget *Budget) { budget.Reserved = budget.Reserved.Minus(from) + to })
}

// ChargeAllowance counts an amount against an allowance alone, and never against the node's budget.
func ChargeAllowance(tx *store.Tx, allowance string, amount money.Amount) error {
	if allowance == "" {
		return nil
	}
	return changeBudget(tx, allowance, func(budget *Budget) { budget.Spent += amount })
}

// chargeUnknown counts a transfer that a restored node found on the chain. Any allowance may have made it.
func chargeUnknown(tx *store.Tx, allowances []string, amount money.Amount, at time.Time) error {
	charge := func(budget *Budget) {
		if at.Format(time.DateOnly) >= budget.Day {
			budget.Spent = min(budget.Spent+amount, money.Max)
		}
	}
	err := changeBudget(tx, "", charge)
	for _, name := range allowances {
		err = errors.Join(err, changeBudget(tx, name, charge))
	}
	return err
}
