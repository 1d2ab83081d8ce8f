package buy

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"reflect"
	"strings"
	"time"

	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/files"
	"hanse/node/call/outside"
)

const (
	quickestResend, slowestResend = 100 * time.Millisecond, time.Minute
	// mostCorrections bounds how often a scheme may mend a refused payment of one call.
	mostCorrections = 3
	// A result of up to smallResult bytes goes to a waiting caller without being read back from the disk.
	smallResult = 4 << 10
	// longestSettleWait is the most that any home keeps a request waiting for its payment.
	longestSettleWait = 90 * time.Second
)

func resendAfter(since time.Time) time.Duration {
	return min(max(time.Since(since)/10, quickestResend), slowestResend)
}

// paidCall is a purchase in progress.
type paidCall struct {
	receiver
	// follows is the id of the call's previous try, if there was one.
	follows  string
	record   purchase
	recorded bool
	scheme   escrow.Scheme
	// urlTerms are what a URL was paid on. They are not kept over a restart.
	urlTerms outside.Terms
	// mayHaveArrived means that the seller may have taken an earlier copy of the request, whatever it says of this one.
	mayHaveArrived bool
	// resumed means that it was taken up from the disk, where the order is not kept.
	resumed bool
	// impatient gives up on a home that cannot be dialled again. late means that the call has failed already.
	impatient, late bool
}

// newPurchase takes how long the call may last once its payment has landed.
func (p *paidCall) newPurchase(charge escrow.Charge, longest time.Duration) purchase {
	seller := p.open.summary()
	return purchase{
		Created: time.Now().UTC(), OrderHash: p.open.hash(), Agent: seller.Agent, Capability: seller.Capability, Payment: charge,
		WaitSeconds: int64((p.cfg.Wallet.SignFor + longest).Seconds()),
		Answer:      call.Answer{ProtocolVersion: call.ProtocolVersion, RequestID: charge.Request, TraceID: charge.Request, Status: call.Pending},
	}
}

func (p *paidCall) create(tx *store.Tx) error {
	return errors.Join(p.unread.save(tx, unreadKey(p.id)), p.record.create(tx, p.id, p.lifetime()), p.saveDelivery(tx), setNext(tx, p.follows, p.id))
}

// lifetime is how long the purchase is kept once it has ended, where zero is for good.
func (p *paidCall) lifetime() time.Duration { return p.record.Payment.KeptFor(p.cfg.KeepResults) }

func (p *paidCall) setRecorded(recorded bool) {
	p.recorded = recorded
	p.open.setPaid(recorded || p.follows != "")
}

// takeUp goes on with a purchase from the disk, unless it has ended.
func (p *paidCall) takeUp(ctx context.Context) (err error) {
	ctx, done := memory.Open(ctx)
	defer done()
	p.recorded, p.mayHaveArrived, p.resumed = true, true, true
	p.delivery, err = loadDelivery(p.cfg.Store, p.id)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	p.record, err = p.purchase(p.id)
	switch {
	case err != nil:
		return err
	case p.record.Job != nil:
		return p.followJob(ctx)
	case p.record.Outside:
		return p.collectURL(ctx)
	}
	if p.manifest, err = manifest.Parse(p.Manifest); err != nil {
		return err
	}
	if p.capability, err = call.Choose(p.manifest, p.Request.Capability); err != nil {
		return err
	}
	return p.collect(ctx)
}

// ending is the seller's answer, or why there will be none.
type ending struct {
	answer  call.Answer
	failure error
	// givenUp means that the seller refused the payment, and that its scheme has let it go.
	givenUp bool
	// missed means that an answer may yet come.
	missed bool
}

// collect gets a paid call's answer, and records it with the final charge. If the payment is given up
// instead, the purchase is gone, and the error is the seller's refusal.
func (p *paidCall) collect(ctx context.Context) (err error) {
	charge := &p.record.Payment
	if p.scheme, err = p.cfg.Schemes.Named(charge.Scheme); err != nil {
		return err
	}
	p.charge = charge
	defer p.close()
	w := p.watch(ctx)
	end, err := p.await(ctx, w)
	w.stop()
	took := time.Since(w.secured)
	switch {
	case err != nil:
		return err
	case end.givenUp && !p.resumed:
		return p.giveUp(ctx, end.failure)
	case end.failure != nil:
		end.answer = p.record.Answer
		// A wrong answer is owed nothing, so a seller that claims for it is caught.
		p.checked = charge.Partial && errors.Is(end.failure, errUntrusted) && p.judgedFairly(ctx)
	default:
		end.failure = p.download(ctx, end.answer, p.cfg.KeepResults)
		if end.failure != nil && ctx.Err() != nil {
			return ctx.Err()
		}
	}
	answer := p.end(end.answer, end.failure)
	// Neither this node's lack of room nor its own earlier copy is the seller's fault. A seller can name any code, so none is asked.
	counts := charge.State.MayCost() && !errors.Is(end.failure, files.ErrFull) && !charge.Repeated
	p.record.Refund = ""
	if counts && answer.Status != call.Completed && !charge.Partial {
		p.record.Refund = call.RefundOwed
	}
	if end.missed {
		err = p.miss(ctx, answer)
	} else {
		err = p.finish(ctx, answer)
	}
	if err != nil || !counts || p.late {
		return err
	}
	p.observe(p.outcome(p.record.Created, took), answer)
	if p.record.Refund != "" {
		p.refunds.Start(p.id)
	}
	return nil
}

// await sends one signed request until it is answered, its payment can no longer land, or its time is up.
func (p *paidCall) await(ctx context.Context, w *watch) (end ending, err error) {
	charge := &p.record.Payment
	end.failure = fault.New("home_unreachable", "the seller did not answer")
	for started, corrections := time.Now(), 0; charge.State.MayCost(); {
		secured := charge.State == escrow.Settled
		w.asking.Store(true)
		answer, refusal, err := p.ask(w.sending)
		w.asking.Store(false)
		switch {
		case err == nil && answer.Status != call.Pending:
			return ending{answer: answer}, nil
		case errors.Is(err, errUntrusted):
			return ending{failure: err}, nil
		case err != nil && w.sending.Err() == nil:
			end.failure = err
		}
		if refusal != nil && (refusal.Status == http.StatusPaymentRequired || !p.mayHaveArrived) {
			p.Payment, err = p.scheme.Retry(ctx, *charge, p.Payment, refusal.Challenge)
			corrections++
			end.givenUp = p.Payment == "" || charge.Partial && corrections > mostCorrections
			if err != nil || end.givenUp {
				return end, err
			}
			if charge.Partial {
				continue
			}
		}
		p.mayHaveArrived = p.mayHaveArrived || refusal == nil
		switch {
		case !secured:
		case p.impatient && errors.Is(end.failure, call.ErrNotSent):
			return ending{failure: end.failure, missed: true}, nil
		// A refusal is final only if the money had already moved when it was asked for.
		case refusal != nil && !fault.From(end.failure).Retryable, p.isHopeless(started):
			return end, nil
		}
		memory.Replies.Release(ctx)
		_ = work.Sleep(w.sending, resendAfter(started)) // Why it ended is read next.
		if *charge, err = p.scheme.Refresh(*charge); err != nil || ctx.Err() != nil {
			return end, errors.Join(err, ctx.Err())
		}
		if errors.Is(context.Cause(w.sending), errDeadline) {
			return ending{failure: errDeadline, missed: true}, nil
		}
	}
	end.failure = fault.New("payment_"+string(charge.State),
		"the seller never collected the payment, which is now %s: %s", charge.State, fault.From(end.failure).Message)
	return end, nil
}

// isHopeless ends the search for a late answer.
func (p *paidCall) isHopeless(askingSince time.Time) bool {
	sought := p.cfg.KeepResults
	if p.record.Payment.Partial {
		sought = lateForPartial
	}
	return p.late && time.Since(p.record.Created) > sought+p.capability.Timeout && time.Since(askingSince) > lateForPartial
}

// errUntrusted marks an answer that arrived whole and is wrong, so that asking again is no use.
var errUntrusted = errors.New("the answer is wrong")

// ask sends the request once. refusal is set, with an error, if the home surely did not take this copy.
func (p *paidCall) ask(ctx context.Context) (answer call.Answer, refusal *call.Reply, err error) {
	ctx, cancel := memory.WithTimeout(ctx, longestSettleWait+queueGrace+p.capability.Timeout+askTimeout)
	defer cancel()
	d := p.delivery
	if p.mayHaveArrived || !p.record.Payment.Partial {
		d.Request.Listed = identity.Hash{} // A refusal could no longer take the payment back.
	}
	// Breaking the connection stops a model. The request is then sent again, for the receipt.
	d.Request.HungUp = p.open.HungUp() || p.record.Payment.Partial && p.movedOn()
	if !d.Request.HungUp {
		defer context.AfterFunc(p.open.Wanted, cancel)()
	}
	if d.Payment, err = p.scheme.Present(p.record.Payment, d.Payment); err != nil {
		return answer, nil, err
	}
	reply, err := p.send(ctx, d)
	switch {
	case errors.Is(err, call.ErrNotSent):
		return answer, &call.Reply{}, err
	case err != nil:
		return answer, nil, err
	case reply.Status == http.StatusAccepted:
		return call.Answer{Status: call.Pending}, nil, nil
	case reply.Status != http.StatusOK:
		said := reply.Refusal()
		if said.Code == "outcome_unknown" {
			return answer, nil, said
		}
		return answer, &reply, said
	}
	p.record.Payment.Response = reply.Settled
	answer, err = p.read(reply)
	if fault.Is(err, "bad_answer") {
		err = errors.Join(err, errUntrusted)
	}
	return answer, nil, err
}

// finish stores the answer and the final charge in one commit.
func (p *paidCall) finish(ctx context.Context, answer call.Answer) error {
	p.record.Answer = answer
	p.record.Answer.Result = nil
	if p.record.Payment.Partial {
		p.record.Payment.Amount = p.charged
		if !p.checked {
			p.record.Payment.State = escrow.Pending
		}
	}
	err := p.scheme.Settle(ctx, p.record.Payment, func(tx *store.Tx) error {
		tx.Delete(deliveryPrefix + p.id)
		if answer.Status == call.Completed {
			tx.Archive(resultPrefix+p.id, answer.Result, p.cfg.KeepResults)
		}
		return errors.Join(p.save(tx), p.record.journalize(tx))
	})
	if err == nil && answer.Status == call.Completed && !p.record.Outside && len(answer.Result) <= smallResult {
		p.open.result = &call.Result{ID: p.open.id, Agent: p.record.Agent, Answer: answer}
	}
	return err
}

// save writes how the call ended. A late answer keeps what has been recorded since the call failed.
func (p *paidCall) save(tx *store.Tx) error {
	record := p.record
	if p.late {
		stored, err := store.Load[purchase](tx, purchasePrefix+p.id)
		if err != nil {
			return err
		}
		record.Next = stored.Next
		if record.Refund != "" || stored.Refund == call.Refunded {
			record.Refund = stored.Refund
		}
	} else if record.Refund != "" {
		tx.Set(refundDuePrefix+p.id, nil)
	}
	if _, err := tx.Get(deliveryPrefix + p.id); err == nil {
		// Its answer is still sought.
		return tx.Save(purchasePrefix+p.id, record)
	}
	callID, _, _ := strings.Cut(p.id, " ")
	return record.expire(tx, p.id, callID, p.lifetime())
}

// giveUp takes back a purchase whose seller refused it, and returns that refusal.
func (p *paidCall) giveUp(ctx context.Context, refusal error) error {
	charge := p.record.Payment
	charge.Amount = 0
	err := p.scheme.Settle(ctx, charge, func(tx *store.Tx) error {
		for _, key := range append(p.record.indexKeys(p.id), purchasePrefix+p.id, deliveryPrefix+p.id) {
			tx.Delete(key)
		}
		return setNext(tx, p.follows, "")
	})
	if err != nil {
		return err
	}
	p.setRecorded(false)
	return refusal
}

// judgedFairly reports whether the listing by which an answer was found wrong is still the seller's own. If it
// has changed, an honest seller may have charged by its new prices, and must not be taken for a thief.
func (p *paidCall) judgedFairly(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	p.cfg.Catalog.Forget(p.Agent)
	listing, err := p.cfg.Catalog.Resolve(ctx, p.Agent.String())
	return err == nil && bytes.Equal(listing.Manifest.Raw, p.Manifest) && reflect.DeepEqual(listing.Fee, p.Fee)
}
