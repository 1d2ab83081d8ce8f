package escrow

import (
	"hanse/internal/money"
	"hanse/internal/store"
)

// Reserve counts spending on a rail that has no Payment against the budget, or refuses it. The caller
// stores what it is for in the same update, and calls Release exactly once.
func Reserve(tx *store.Tx, amount money.Amount) error {
	return reserve(tx, Payment{Transfer: Transfer{Amount: amount}})
}

// Release ends a reservation, as spent or as returned.
func Release(tx *store.Tx, amount money.Amount, spent bool) error {
	return changeBudget(tx, func(budget *Budget) error {
		if spent {
			budget.release(amount, Settled)
		} else {
			budget.release(amount, Expired)
		}
		return nil
	})
}
