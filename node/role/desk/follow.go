package desk

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"time"

	"hanse/escrow"
	"hanse/escrow/toploc"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/store"
	"hanse/internal/work"
)

// resultWait is how long the node tries for an answer before it says that it has none.
const resultWait = 20 * time.Second

// follow takes an ask to its end, from whatever is stored.
func (a *Agent) follow(ctx context.Context, id string) error {
	k, err := a.load(id)
	if err == nil && k.Status == Opening {
		err = a.open(ctx, &k)
	}
	if err == nil && k.Status == Open {
		err = a.watch(ctx, &k)
	}
	timedOut := k.Payout != nil && k.Payout.Receipt.Reason == "timeout"
	if err != nil || k.Status == NotOpened || k.Output != nil || timedOut {
		return err
	}
	return a.fetch(ctx, &k)
}

// write keeps a job that has ended for a while, and one that has not for good.
func (a *Agent) write(tx *store.Tx, k *Ask) error {
	if k.ended() {
		return tx.SaveFor(a.key("ask")+k.ID, k, keep)
	}
	return tx.Save(a.key("ask")+k.ID, k)
}

func (a *Agent) save(k *Ask) error {
	return a.Store.Update(func(tx *store.Tx) error { return a.write(tx, k) })
}

// end settles the budget in the commit that ends the job.
func (a *Agent) end(k *Ask, status string) error {
	k.Status = status
	spent := k.Budgeted
	if status != hook.Released && status != Closed {
		spent = 0
	}
	return a.Store.Update(func(tx *store.Tx) error {
		tx.Delete(a.key("asking") + k.ID)
		return errors.Join(escrow.Release(tx, "", k.Budgeted, spent), a.write(tx, k))
	})
}

func (a *Agent) open(ctx context.Context, k *Ask) error {
	name := fmt.Sprint("open/", k.ID, "/", k.Asked.UnixNano())
	// An opening that left before a crash comes first, so that no later failure can hide it.
	tx, err := a.send(ctx, a.Sender, name, nil)
	if xahau.NotSent(err) {
		if err := a.name(ctx, k.Order.Provider); err != nil {
			return a.giveUp(ctx, k, err)
		}
		tx, err = a.send(ctx, a.Sender, name, a.Desk.Open(k.Order))
	}
	switch {
	case err == nil:
		k.Status, k.Cref, k.Ledger = Open, tx.Hash, tx.Ledger
		return a.save(k)
	case tx != nil || xahau.NotSent(err):
		return a.giveUp(ctx, k, err)
	}
	return err
}

func (a *Agent) giveUp(ctx context.Context, k *Ask, why error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	k.Why = why.Error()
	return a.end(k, NotOpened)
}

// watch hands the job off, reclaims it once it has expired, and ends when its money has left the desk.
func (a *Agent) watch(ctx context.Context, k *Ask) error {
	var nextTry time.Time
	backoff := work.Backoff{First: time.Second, Max: time.Hour}
	return a.Ledger.EachLedger(ctx, func() (bool, error) {
		job, latest, err := a.job(ctx, k.Cref)
		if latest.Index < k.Ledger {
			return false, err
		}
		if errors.Is(err, errNoJob) {
			err = a.findPayout(ctx, k, latest.Index)
			return err == nil || k.ended(), err
		}
		if err != nil {
			return false, err
		}
		if !k.HandedOff && k.Why == "" && latest.Closed <= job.Deadline {
			return false, a.handOff(ctx, k)
		}
		// Each try costs a fee, so one that does not help is repeated ever more slowly.
		if act, due := a.recovery(job, latest); due && time.Now().After(nextTry) {
			if _, err = a.sendOnce(ctx, a.Desk.End(act, k.Cref)); !xahau.NotSent(err) {
				nextTry = time.Now().Add(backoff.Next())
			}
		}
		return false, err
	})
}

func (a *Agent) handOff(ctx context.Context, k *Ask) error {
	spec, err := json.Marshal(k.Spec)
	if err != nil {
		return err
	}
	// A 404 may pass too: the desk's node can be a ledger behind ours.
	switch _, err := a.API.HandOff(ctx, HandOff{k.Cref, spec, k.Card}); {
	case passing(err) || status(err) == http.StatusNotFound:
		return err
	// A job that is no longer open was handed off by a try whose reply was lost.
	case err == nil || status(err) == http.StatusConflict:
		k.HandedOff = true
	default:
		k.Why = err.Error()
		// The caller can be told now, before the money is back.
		defer work.Report(ctx, nil)
	}
	return a.save(k)
}

func (a *Agent) findPayout(ctx context.Context, k *Ask, ledger uint32) error {
	payout, err := a.Desk.LastPayout(ctx, a.Ledger, k.Cref, k.Ledger, ledger)
	switch {
	case errors.Is(err, xahau.ErrGap), err == nil && payout == nil:
		return a.end(k, Closed)
	case err != nil:
		return err
	}
	k.Payout = payout
	return a.end(k, payout.Receipt.Status)
}

// fetch gets the desk's ruling, and takes an answer only with the provider's signature on it.
func (a *Agent) fetch(ctx context.Context, k *Ask) error {
	waiting, cancel := context.WithTimeout(ctx, resultWait)
	defer cancel()
	result, err := a.API.Result(waiting, a.Sender.Key, k.Cref)
	for backoff := retryUpTo(2 * time.Second); (passing(err) || status(err) == http.StatusConflict) && backoff.Wait(waiting) == nil; {
		result, err = a.API.Result(waiting, a.Sender.Key, k.Cref)
	}
	k.Why = result.Why
	if err != nil {
		k.Why = err.Error()
	}
	if result.Evidence == nil {
		return a.save(k)
	}
	evidence := Evidence{result.Evidence.Proof, k.Spec}
	payload, err := toploc.ParsePayload([]byte(evidence.Payload))
	if err != nil || evidence.Cref != k.Cref || !evidence.SignedBy(k.Order.Provider) {
		k.Why = "the desk gave an answer that the provider did not sign"
		return a.save(k)
	}
	k.Output = &payload.Output
	return a.Store.Update(func(tx *store.Tx) error {
		return errors.Join(tx.SaveFor(a.key("proof")+k.Cref.String(), evidence, keep), a.write(tx, k))
	})
}
