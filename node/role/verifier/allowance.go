package verifier

import (
	"errors"
	"time"

	"hanse/internal/money"
	"hanse/internal/store"
)

const spentPrefix = "verifier-spent/"

func dayKey(now time.Time) string { return spentPrefix + now.UTC().Format(time.DateOnly) }

func spentOn(r store.Reader, now time.Time) (money.Amount, error) {
	return store.OrZero(store.Load[money.Amount](r, dayKey(now)))
}

// reserve counts the price against the day's budget before anything is signed, and never gives it back.
// It pays each agent once a day at most.
func (p *probe) reserve() (allowed bool) {
	const kept = 7 * 24 * time.Hour
	now, price := time.Now(), p.capability.Price
	if price > p.Budget {
		return false
	}
	paid := dayKey(now) + "/" + p.listing.Agent.String()
	err := p.Store.Update(func(tx *store.Tx) error {
		if _, err := tx.Get(paid); !errors.Is(err, store.ErrNotFound) {
			return err
		}
		spent, err := spentOn(tx, now)
		if err != nil || price > p.Budget.Minus(spent) {
			return err
		}
		allowed = true
		tx.SetFor(paid, []byte{}, kept)
		return tx.SaveFor(dayKey(now), spent+price, kept)
	})
	if err != nil {
		p.Log.Warn("cannot count the verifier's spending", "error", err)
	}
	return allowed && err == nil
}
