package buy

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/node/call"
	"hanse/node/call/files"
)

const (
	quickestResend, slowestResend = 100 * time.Millisecond, time.Minute
	// longestHomeWait is the most that any home keeps a request waiting, for its payment and then for a place.
	longestHomeWait = 150 * time.Second
)

func resendAfter(since time.Time) time.Duration {
	return min(max(time.Since(since)/10, quickestResend), slowestResend)
}

// paidCall is a purchase in progress.
type paidCall struct {
	*Buyer
	open     *openCall
	record   purchase
	delivery delivery
	manifest *manifest.Manifest
	scheme   escrow.Scheme
	// mayHaveArrived means that the seller may have taken an earlier copy of the request, whatever it says of this one.
	mayHaveArrived bool
}

func (p *paidCall) create(tx *store.Tx) error {
	return errors.Join(p.record.create(tx, p.open.id), tx.Save(deliveryPrefix+p.open.id, p.delivery))
}

// readManifest is for a call that was taken up from the disk.
func (p *paidCall) readManifest() (_ *manifest.Capability, err error) {
	if p.manifest, err = manifest.Parse(p.delivery.Manifest); err != nil {
		return nil, err
	}
	return call.Choose(p.manifest, p.delivery.Request.Capability)
}

// ending is the seller's answer, or why there will be none.
type ending struct {
	answer  call.Answer
	failure error
	// givenUp means that the seller refused the payment, and that its scheme has let it go.
	givenUp bool
}

// collect gets a paid call's answer, and records it with the final charge. If the payment is given up
// instead, the call is unpaid again, and the error is the seller's refusal.
func (p *paidCall) collect(ctx context.Context, capability *manifest.Capability) (err error) {
	charge := &p.record.Payment
	if p.scheme, err = p.cfg.Schemes.Named(charge.Scheme); err != nil {
		return err
	}
	in := &receiver{cfg: &p.cfg, open: p.open, delivery: p.delivery, manifest: p.manifest, capability: capability, charge: charge}
	defer in.close()
	sending, secured := p.watchPayment(ctx)
	end, err := p.await(ctx, sending, in)
	took := time.Since(secured())
	switch {
	case err != nil:
		return err
	case end.givenUp:
		return p.giveUp(ctx, end.failure)
	case end.failure != nil:
		end.answer = p.record.Answer
	default:
		end.failure = in.download(ctx, end.answer, p.cfg.KeepResults)
		if end.failure != nil && ctx.Err() != nil {
			return ctx.Err()
		}
	}
	answer := in.end(end.answer, end.failure)
	if charge.Partial {
		charge.Amount = in.charged
	}
	// This node's own lack of room is no fault of the seller's. A seller can name any code, so none is asked.
	counts := charge.State.MayCost() && !errors.Is(end.failure, files.ErrFull)
	if counts && answer.Status != call.Completed && !charge.Partial {
		p.record.Refund = call.RefundOwed
	}
	if err := p.finish(ctx, answer); err != nil || !counts {
		return err
	}
	p.observe(in.outcome(p.record.Created, took), answer)
	if p.record.Refund != "" {
		p.refunds.Start(p.open.id)
	}
	return nil
}

// watchPayment returns a context that ends if the payment can no longer land, so that a seller that hangs
// cannot keep the call open. stop ends it too, and returns when the payment was seen to be secured.
func (p *paidCall) watchPayment(ctx context.Context) (sending context.Context, stop func() time.Time) {
	charge, secured := p.record.Payment, p.record.Created
	if charge.State != escrow.Pending {
		return ctx, func() time.Time { return secured }
	}
	sending, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		decided, err := p.scheme.Secure(sending, charge)
		switch {
		case err != nil:
		case decided.State == escrow.Settled:
			secured = time.Now()
		default:
			cancel()
		}
	})
	return sending, func() time.Time {
		cancel()
		watching.Wait()
		return secured
	}
}

// await sends one signed request until it is answered or its payment can no longer land.
func (p *paidCall) await(ctx, sending context.Context, in *receiver) (end ending, err error) {
	charge := &p.record.Payment
	end.failure = fault.New("home_unreachable", "the seller did not answer")
	for started := time.Now(); charge.State.MayCost(); {
		secured := charge.State == escrow.Settled
		answer, refusal, err := p.ask(sending, in)
		switch {
		case err == nil && answer.Status != call.Pending:
			return ending{answer: answer}, nil
		case errors.Is(err, errUntrusted):
			return ending{failure: err}, nil
		case err != nil && sending.Err() == nil:
			end.failure = err
		}
		switch {
		case refusal != nil && (refusal.Status == http.StatusPaymentRequired || !p.mayHaveArrived):
			sent := p.delivery.Payment
			p.delivery.Payment, err = p.scheme.Retry(ctx, *charge, sent, refusal.Challenge)
			end.givenUp = p.delivery.Payment == ""
			if err != nil || end.givenUp {
				return end, err
			}
			if p.delivery.Payment != sent {
				continue
			}
		default:
			p.mayHaveArrived = true
		}
		// A refusal is final only if the money had already moved when it was asked for.
		refused := refusal != nil && !fault.From(end.failure).Retryable
		hopeless := time.Since(p.record.Created) > p.cfg.KeepResults+in.capability.Timeout && time.Since(started) > time.Hour
		if secured && (refused || hopeless) {
			return end, nil
		}
		memory.Replies.Release(ctx)
		_ = work.Sleep(sending, resendAfter(started)) // Why it ended is read next.
		if *charge, err = p.scheme.Refresh(*charge); err != nil || ctx.Err() != nil {
			return end, errors.Join(err, ctx.Err())
		}
	}
	end.failure = fault.New("payment_"+string(charge.State),
		"the seller never collected the payment, which is now %s: %s", charge.State, fault.From(end.failure).Message)
	return end, nil
}

// errUntrusted marks an answer that arrived whole and is wrong, so that asking again is no use.
var errUntrusted = errors.New("the answer is wrong")

// ask sends the request once. refusal is set, with an error, if the home surely did not take this copy.
func (p *paidCall) ask(ctx context.Context, in *receiver) (answer call.Answer, refusal *call.Reply, err error) {
	ctx, cancel := memory.WithTimeout(ctx, longestHomeWait+2*in.capability.Timeout+askTimeout)
	defer cancel()
	reply, err := p.send(ctx, p.delivery)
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
	answer, err = in.read(reply)
	if fault.Is(err, "bad_answer") {
		err = errors.Join(err, errUntrusted)
	}
	return answer, nil, err
}

// finish stores the answer and the final charge in one commit.
func (p *paidCall) finish(ctx context.Context, answer call.Answer) error {
	id := p.open.id
	p.record.Answer = answer
	p.record.Answer.Result = nil
	return p.scheme.Settle(ctx, p.record.Payment, func(tx *store.Tx) error {
		tx.Delete(deliveryPrefix + id)
		if answer.Status == call.Completed {
			tx.SetFor(resultPrefix+id, answer.Result, p.cfg.KeepResults)
		}
		if p.record.Refund != "" {
			tx.Set(refundDuePrefix+id, nil)
		}
		return tx.Save(purchasePrefix+id, p.record)
	})
}

// giveUp takes back a purchase whose seller refused it, and returns that refusal.
func (p *paidCall) giveUp(ctx context.Context, refusal error) error {
	id, charge := p.open.id, p.record.Payment
	charge.Amount = 0
	err := p.scheme.Settle(ctx, charge, func(tx *store.Tx) error {
		for _, key := range append(p.record.indexKeys(id), purchasePrefix+id, deliveryPrefix+id) {
			tx.Delete(key)
		}
		return nil
	})
	if err != nil {
		return err
	}
	p.open.setPaid(false)
	return refusal
}
