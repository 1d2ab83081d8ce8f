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

// follower takes one Ask to its end.
type follower struct {
	*Agent
	Ask Ask
}

// follow continues an ask from whatever is stored.
func (a *Agent) follow(ctx context.Context, id string) error {
	ask, err := a.load(id)
	if err != nil {
		return err
	}
	f := &follower{a, ask}
	if f.Ask.Status == Opening {
		if err := f.open(ctx); err != nil {
			return err
		}
	}
	if f.Ask.Status == Open {
		if err := f.watch(ctx); err != nil {
			return err
		}
	}
	if k := f.Ask; k.Status != NotOpened && k.Output == nil && (k.Payout == nil || k.Payout.Receipt.Reason != "timeout") {
		return f.fetch(ctx)
	}
	return nil
}

// write keeps a job that has ended for a while, and one that has not for good.
func (f *follower) write(tx *store.Tx) error {
	if f.Ask.ended() {
		return tx.SaveFor(f.key("ask")+f.Ask.ID, f.Ask, keep)
	}
	return tx.Save(f.key("ask")+f.Ask.ID, f.Ask)
}

// end settles the budget in the commit that ends the job.
func (f *follower) end(status string) error {
	f.Ask.Status = status
	spent := f.Ask.Budgeted
	if status != hook.Released && status != Closed {
		spent = 0
	}
	return f.Store.Update(func(tx *store.Tx) error {
		tx.Delete(f.key("asking") + f.Ask.ID)
		return errors.Join(escrow.Release(tx, "", f.Ask.Budgeted, spent), f.write(tx))
	})
}

func (f *follower) open(ctx context.Context) error {
	k := &f.Ask
	name := fmt.Sprint("open/", k.ID, "/", k.Asked.UnixNano())
	// An opening that left before a crash comes first, so that no later failure can hide it.
	tx, err := f.send(ctx, f.Sender, name, nil)
	if xahau.NotSent(err) {
		if err := f.name(ctx, k.Order.Provider); err != nil {
			return f.giveUp(ctx, err)
		}
		tx, err = f.send(ctx, f.Sender, name, f.Desk.Open(k.Order))
	}
	switch {
	case err == nil:
		k.Status, k.Cref, k.Ledger = Open, tx.Hash, tx.Ledger
		return f.Store.Update(f.write)
	case tx != nil || xahau.NotSent(err):
		return f.giveUp(ctx, err)
	}
	return err
}

func (f *follower) giveUp(ctx context.Context, why error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	f.Ask.Why = why.Error()
	return f.end(NotOpened)
}

// watch hands the job off, reclaims it once it has expired, and ends when its money has left the desk.
func (f *follower) watch(ctx context.Context) error {
	k := &f.Ask
	var nextTry time.Time
	backoff := work.Backoff{First: time.Second, Max: time.Hour}
	return f.Ledger.EachLedger(ctx, func() (bool, error) {
		job, latest, err := f.job(ctx, k.Cref)
		if latest.Index < k.Ledger {
			return false, err
		}
		if errors.Is(err, errNoJob) {
			err = f.close(ctx, latest.Index)
			return err == nil || k.ended(), err
		}
		if err != nil {
			return false, err
		}
		if !k.HandedOff && k.Why == "" && latest.Closed <= job.Deadline {
			return false, f.handOff(ctx)
		}
		// Each try costs a fee, so one that does not help is repeated ever more slowly.
		if act, due := f.recovery(job, latest); due && time.Now().After(nextTry) {
			if _, err = f.sendOnce(ctx, f.Desk.End(act, k.Cref)); !xahau.NotSent(err) {
				nextTry = time.Now().Add(backoff.Next())
			}
		}
		return false, err
	})
}

func (f *follower) handOff(ctx context.Context) error {
	spec, err := json.Marshal(f.Ask.Spec)
	if err != nil {
		return err
	}
	// A 404 may pass too: the desk's node can be a ledger behind ours.
	switch _, err := f.API.HandOff(ctx, HandOff{f.Ask.Cref, spec, f.Ask.Card}); {
	case passing(err) || status(err) == http.StatusNotFound:
		return err
	// A job that is no longer open was handed off by a try whose reply was lost.
	case err == nil || status(err) == http.StatusConflict:
		f.Ask.HandedOff = true
	default:
		f.Ask.Why = err.Error()
		// The caller can be told now, before the money is back.
		defer work.Report(ctx, nil)
	}
	return f.Store.Update(f.write)
}

func (f *follower) close(ctx context.Context, ledger uint32) error {
	payout, err := f.Desk.LastPayout(ctx, f.Ledger, f.Ask.Cref, f.Ask.Ledger, ledger)
	switch {
	case errors.Is(err, xahau.ErrGap), err == nil && payout == nil:
		return f.end(Closed)
	case err != nil:
		return err
	}
	f.Ask.Payout = payout
	return f.end(payout.Receipt.Status)
}

// fetch gets the desk's ruling, and takes an answer only with the provider's signature on it.
func (f *follower) fetch(ctx context.Context) error {
	k := &f.Ask
	waiting, cancel := context.WithTimeout(ctx, resultWait)
	defer cancel()
	result, err := f.API.Result(waiting, f.Sender.Key, k.Cref)
	for backoff := retryUpTo(2 * time.Second); (passing(err) || status(err) == http.StatusConflict) && backoff.Wait(waiting) == nil; {
		result, err = f.API.Result(waiting, f.Sender.Key, k.Cref)
	}
	k.Why = result.Why
	if err != nil {
		k.Why = err.Error()
	}
	if result.Evidence == nil {
		return f.Store.Update(f.write)
	}
	evidence := Evidence{result.Evidence.Proof, k.Spec}
	payload, err := toploc.ParsePayload([]byte(evidence.Payload))
	if err != nil || evidence.Cref != k.Cref || !evidence.SignedBy(k.Order.Provider) {
		k.Why = "the desk gave an answer that the provider did not sign"
		return f.Store.Update(f.write)
	}
	k.Output = &payload.Output
	return f.Store.Update(func(tx *store.Tx) error {
		return errors.Join(tx.SaveFor(f.key("proof")+k.Cref.String(), evidence, keep), f.write(tx))
	})
}
