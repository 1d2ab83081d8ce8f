package desk

import (
	"context"
	"errors"
	"fmt"
	"time"

	"hanse/escrow/xahau"
	"hanse/internal/store"
)

const (
	latestJobs    = 25
	healthTimeout = 4 * time.Second
)

// Docket is what a desk's operator sees of its work. It holds no prompt and no answer.
type Docket struct {
	Health Health `json:"health"`
	// Jobs are the latest, newest first.
	Jobs []Case `json:"jobs"`
}

// Case is one job that was handed to the desk.
type Case struct {
	Cref     xahau.Hash    `json:"cref"`
	Received time.Time     `json:"received"`
	Provider xahau.Account `json:"provider"`
	Model    string        `json:"model"`
	// State is no_proof, checking, or the ruling's decision.
	State string `json:"state"`
	Why   string `json:"why,omitempty"`
}

func (w *Worker) noteArrival(tx *store.Tx, cref xahau.Hash) error {
	now := time.Now().UTC()
	return tx.SaveFor(w.key("arrival")+store.Descending(now.UnixNano())+cref.String(), Case{Cref: cref, Received: now}, keep)
}

// Docket lists the latest jobs, even while the Xahau ledger is out of reach.
func (w *Worker) Docket(ctx context.Context) (d Docket, err error) {
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	if d.Health, err = w.Health(ctx); err != nil {
		d.Health.Problem = fmt.Sprintf("the Xahau ledger cannot be read: %v", err)
	}
	err = w.Store.View(func(r store.Reader) error {
		return store.Each(r, w.key("arrival"), func(c Case) error {
			filed, err := w.docket(r, c.Cref)
			if len(d.Jobs) == latestJobs || errors.Is(err, store.ErrNotFound) {
				return store.Stop
			}
			c.Provider, c.Model = filed.Provider, filed.Spec.Model
			switch {
			case filed.Ruling != nil:
				c.State, c.Why = string(filed.Ruling.Decision), filed.Ruling.Why
			case filed.Proof != nil:
				c.State = "checking"
			default:
				c.State = "no_proof"
			}
			d.Jobs = append(d.Jobs, c)
			return err
		})
	})
	return d, err
}
