package desk

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"time"

	"hanse/escrow/toploc"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger"
)

// maxResends is how often the worker repeats a payout that expired.
const maxResends = 3

// maxRetries bounds the tries at a ruling that the ledger does not take: about twenty minutes of them.
const maxRetries = 30

// place is a proof's place in the queue, which it keeps until its payout is known.
type place struct {
	Cref     xahau.Hash    `json:"cref"`
	Provider xahau.Account `json:"provider"`

	// These are the last attempt's. Read them once the proof has left the queue.
	ruling Ruling
	err    error
}

func (p *place) String() string { return p.Cref.String() }

// Submit queues a proof and waits for the ruling.
func (w *Worker) Submit(ctx context.Context, proof Proof) (Ruling, error) {
	if err := w.admit(ctx, proof); err != nil {
		return Ruling{}, err
	}
	p, err := w.enqueue(proof)
	if err != nil {
		return Ruling{}, err
	}
	waiting, cancel := context.WithTimeout(ctx, proofWait)
	defer cancel()
	err = w.proofs.Wait(waiting, p)
	switch {
	case err == nil:
		return p.ruling, p.err
	case errors.Is(err, work.ErrClosed):
		return Ruling{}, errStopping
	}
	return Ruling{}, fault.New("slow", "the proof is still being checked; see GET /job/%s", proof.Cref)
}

// admit makes every refusal that leaves the job open.
func (w *Worker) admit(ctx context.Context, proof Proof) error {
	job, latest, err := w.job(ctx, proof.Cref)
	if err != nil {
		return err
	}
	if !proof.SignedBy(job.Provider) {
		return fault.New("wrong_signer", "the proof is not signed by the master key of the job's provider")
	}
	if err := isOpen(job, latest); err != nil {
		return err
	}
	if job.Deadline.Sub(latest.Closed) < time.Duration(w.Limits.SecondsLeft)*time.Second {
		return conflict("the deadline is too close: a proof must arrive %d seconds before it", w.Limits.SecondsLeft)
	}
	_, err = toploc.ParsePayload([]byte(proof.Payload))
	return err
}

var errStopping = fault.New("stopping", "the worker is stopping; a proof that it has taken is checked when it is back")

func (w *Worker) enqueue(proof Proof) (*place, error) {
	p := &place{Cref: proof.Cref, Provider: xahau.AccountOf(proof.PublicKey)}
	if !proof.Card.Names(w.Chains.Rules().Network, p.Provider) {
		proof.Card = nil
	}
	err := w.Store.Update(func(tx *store.Tx) error {
		if err := w.checkRoom(tx, p); err != nil {
			return err
		}
		d, err := w.docket(tx, p.Cref)
		switch {
		case errors.Is(err, store.ErrNotFound):
			return conflict("the job has not been handed off")
		case err != nil:
			return err
		case d.Ruling != nil:
			return conflict("the job's proof has already been checked")
		}
		d.Card = cmp.Or(d.Card, proof.Card)
		proof.Card, d.Proof = nil, &proof
		return errors.Join(w.file(tx, p.Cref, d), tx.Save(w.key("queue")+p.Cref.String(), p))
	})
	if err == nil && !w.proofs.Start(p) {
		err = errStopping
	}
	return p, err
}

func (w *Worker) checkRoom(tx *store.Tx, p *place) error {
	queue, err := store.LoadAll[place](tx, w.key("queue"))
	share := 0
	for _, other := range queue {
		if other.Cref == p.Cref {
			return conflict("the job's proof is already being checked")
		}
		if other.Provider == p.Provider {
			share++
		}
	}
	switch {
	case len(queue) >= w.Limits.Queue:
		return fault.WithStatus(http.StatusServiceUnavailable, "busy", "the worker's queue of %d proofs is full", w.Limits.Queue)
	case 2*share >= w.Limits.Queue:
		return fault.New("rate_limited", "one provider may fill half of the queue")
	}
	return err
}

// settle takes a proof out of the queue once it is paid or refused. A failure before the ruling leaves the job
// open for the provider's next try. After the ruling it can send no other proof, so the worker tries again.
func (w *Worker) settle(ctx context.Context, p *place) error {
	p.ruling, p.err = w.process(ctx, p.Cref)
	if p.err == nil {
		w.Log.Info("ruled on a proof", "cref", p.Cref, "decision", p.ruling.Decision, "payout", p.ruling.PayoutResult)
	} else {
		_, refused := errors.AsType[*fault.Error](p.err)
		d, _ := w.docket(w.Store, p.Cref) // Unread, it counts as having no ruling.
		if ctx.Err() != nil || d.Ruling != nil && !refused && w.proofs.Status(p).Failures < maxRetries {
			return p.err
		}
		w.Log.Warn("a proof was not settled", "cref", p.Cref, "error", p.err)
	}
	return w.Store.Delete(w.key("queue") + p.Cref.String())
}

// process can be run again from the top after a crash at any point.
func (w *Worker) process(ctx context.Context, cref xahau.Hash) (Ruling, error) {
	d, err := w.docket(w.Store, cref)
	if err == nil && d.Ruling == nil {
		err = w.rule(ctx, cref, &d)
	}
	if err != nil {
		return Ruling{}, err
	}
	act := byte(hook.ActReturn)
	if d.Ruling.Decision == toploc.Match {
		act = hook.ActRelease
	}
	tx, err := w.tell(ctx, cref, "end", act)
	if err != nil {
		return Ruling{}, err
	}
	run, _ := tx.Meta.Execution(w.Desk.Account())
	d.Ruling.Tx, d.Released = tx.Hash, run.Text() == hook.AnswerReleased
	save := func() error { return w.Store.Update(func(tx *store.Tx) error { return w.file(tx, cref, d) }) }
	if err := save(); err != nil {
		return Ruling{}, err
	}
	payment, err := w.payout(ctx, cref, tx)
	if err != nil {
		return Ruling{}, err
	}
	d.Ruling.PayoutTx, d.Ruling.PayoutResult, d.Ruling.Receipt = payment.Hash, payment.Result, &payment.Receipt
	return *d.Ruling, save()
}

// rule decides and stores the ruling, in one commit with its entry on the chain.
func (w *Worker) rule(ctx context.Context, cref xahau.Hash, d *docket) error {
	var entries []ledger.Entry
	d.Ruling = &Ruling{Decision: RejectedPolicy, Why: "the job requires a tee proof, which this desk does not take"}
	if d.Proofs == hook.ProofToploc {
		verdict, err := w.verify(ctx, *d)
		if err != nil {
			return err
		}
		d.Ruling.Decision, d.Ruling.Why, d.Ruling.Checks.Toploc = verdict.Decision, verdict.Why, verdict.Decision == toploc.Match
		body, err := json.Marshal(Verdict{
			Network: w.Ledger.NetworkID(), Desk: w.Desk.Account(), Cref: cref, JobHash: d.JobHash, PayloadHash: d.Proof.PayloadHash(),
			PublicKey: d.Proof.PublicKey, Signature: d.Proof.Signature, Decision: verdict.Decision, Card: d.Card,
		})
		if err != nil {
			return err
		}
		entries = append(entries, ledger.Entry{Type: TypeVerdict, Agent: w.Operator, Body: body})
	}
	d.Ruling.Checks.Job = true
	return w.Store.Update(func(tx *store.Tx) error {
		// A chain that is closed must not keep a provider from its pay.
		if len(entries) > 0 {
			if _, err := w.Chains.Stage(tx, entries...); err != nil {
				w.Log.Error("a verdict could not go on the chain", "cref", cref, "error", err)
			}
		}
		return w.file(tx, cref, *d)
	})
}

// verify fails where the worker is at fault, and then the job stays open for another try.
func (w *Worker) verify(ctx context.Context, d docket) (toploc.Verdict, error) {
	payload, err := toploc.ParsePayload([]byte(d.Proof.Payload))
	if err != nil {
		return toploc.Verdict{}, err
	}
	model, err := w.Shelf.get(ctx, d.Spec.Ref())
	if err != nil {
		w.Log.Error("cannot load a model", "model", d.Spec.Ref(), "error", err)
		return toploc.Verdict{}, fault.New("no_model", "the worker cannot load the model just now")
	}
	if err := w.verifying.Acquire(ctx, 1); err != nil {
		return toploc.Verdict{}, err
	}
	defer w.verifying.Release(1)
	return model.Verify(ctx, d.Spec, payload, toploc.Strict)
}

// tell sends the hook one action, and keeps trying for as long as the job is there to act on.
func (w *Worker) tell(ctx context.Context, cref xahau.Hash, name string, act byte) (*xahau.Transaction, error) {
	for backoff := retryUpTo(10 * time.Second); ; {
		tx, err := w.send(ctx, w.Sender, fmt.Sprint(cref, "/", name), w.Desk.End(act, cref))
		if !xahau.NotSent(err) {
			return tx, err
		}
		w.Log.Warn("cannot reach the hook", "cref", cref, "error", err)
		if job, latest, jobErr := w.job(ctx, cref); errors.Is(jobErr, errNoJob) || jobErr == nil && latest.Closed > job.Deadline {
			return nil, conflict("the deadline passed before the worker could reach the ledger")
		}
		if backoff.Wait(ctx) != nil {
			return nil, ctx.Err()
		}
	}
}

// payout follows the payout that tx emitted, and sends it again if it expires.
func (w *Worker) payout(ctx context.Context, cref xahau.Hash, tx *xahau.Transaction) (hook.Payment, error) {
	for resends := 0; ; resends++ {
		payment, err := w.Desk.AwaitPayout(ctx, w.Ledger, tx)
		if !errors.Is(err, hook.ErrLapsed) {
			return payment, err
		}
		if resends == maxResends {
			return payment, fault.New("payout_lapsed", "the payout keeps expiring; the provider can send it again with ACT=06")
		}
		err = w.Ledger.EachLedger(ctx, func() (bool, error) {
			job, latest, err := w.job(ctx, cref)
			return errors.Is(err, errNoJob) || err == nil && !job.Payout.InFlight(latest.Index), err
		})
		if err == nil {
			tx, err = w.tell(ctx, cref, fmt.Sprint("resend", resends), hook.ActResend)
		}
		if err != nil {
			return payment, err
		}
	}
}
