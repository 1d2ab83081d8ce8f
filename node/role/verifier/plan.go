package verifier

import (
	"errors"
	"math/rand/v2"
	"time"

	"hanse/dht/manifest"
	"hanse/dht/manifest/sample"
	"hanse/internal/money"
	"hanse/internal/store"
)

// The reasons for which a visit runs nothing.
const (
	notListed    = "it has no live listing"
	blocked      = "it is blocked"
	notPublic    = "it is not public"
	notSafe      = "its seller has not marked it safe to probe"
	noInput      = "it has no example, and no made-up input fits its schema"
	returnsFile  = "it returns a file"
	overBudget   = "the verifier's budget does not cover its price, or it was paid today"
	allConfirmed = "its capabilities are confirmed already"
)

// pick chooses a capability at random, and a safe one if there is any.
func pick(m *manifest.Manifest) *manifest.Capability {
	var safe []*manifest.Capability
	for i := range m.Capabilities {
		if m.Capabilities[i].Safe {
			safe = append(safe, &m.Capabilities[i])
		}
	}
	if len(safe) == 0 {
		return &m.Capabilities[rand.IntN(len(m.Capabilities))]
	}
	return safe[rand.IntN(len(safe))]
}

// plan decides how far the probe may go, and why no further. A capability that is not safe is sent no input at all.
func (p *probe) plan() (_ Check, notRun string) {
	if !p.capability.Safe {
		return Health, notSafe
	}
	p.input = sample.For(p.capability)
	if p.input == nil || len(p.input) > p.listing.Manifest.Limits.MaxInputBytes {
		return Health, noInput
	}
	switch {
	case p.capability.Files.Declared:
		return Health, returnsFile
	case p.capability.Price == 0:
		return Ran, ""
	case p.Catalog.Reputation.View().Score(p.listing.Agent).Breakdown.Confirmation == 1:
		return AskedPrice, allConfirmed
	case !p.reserve():
		return AskedPrice, overBudget
	}
	return Ran, ""
}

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
