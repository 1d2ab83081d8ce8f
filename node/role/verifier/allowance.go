package verifier

import (
	"errors"
	"time"

	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
)

const spentPrefix = "verifier-spent/"

func dayKey(now time.Time) string { return spentPrefix + now.UTC().Format(time.DateOnly) }

func spentOn(r store.Reader, now time.Time) (money.Amount, error) {
	return store.OrZero(store.Load[money.Amount](r, dayKey(now)))
}

// allow counts a price against the day's budget before anything is signed, and never gives it back.
// It pays each agent once a day at most.
func allow(s *store.Store, budget money.Amount, agent identity.AgentID, price money.Amount, now time.Time) (allowed bool, err error) {
	const kept = 7 * 24 * time.Hour
	day := dayKey(now)
	paid := day + "/" + agent.String()
	err = s.Update(func(tx *store.Tx) error {
		if _, err := tx.Get(paid); !errors.Is(err, store.ErrNotFound) {
			return err
		}
		spent, err := spentOn(tx, now)
		if err != nil {
			return err
		}
		allowed = price <= budget.Minus(spent)
		if !allowed {
			return nil
		}
		tx.SetFor(paid, []byte{}, kept)
		return tx.SaveFor(day, spent+price, kept)
	})
	return allowed, err
}
