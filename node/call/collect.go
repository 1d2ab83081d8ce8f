package call

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/internal/store"
	"hanse/node/call/files"
)

const (
	quickestResend, slowestResend = 100 * time.Millisecond, time.Minute
	// longestSettleWait is the most that any home keeps a request waiting for its payment.
	longestSettleWait = 90 * time.Second
)

func resendAfter(since time.Time) time.Duration {
	return min(max(time.Since(since)/10, quickestResend), slowestResend)
}

func (b *Buyer) resumePurchases() error {
	open, err := store.LoadAll[delivery](b.cfg.Store, deliveryPrefix)
	for _, d := range open {
		record, _, unreadable := b.purchase(d.ID)
		_, refused := b.begin(d.ID, record.OrderHash, func(ctx context.Context, a *attempt) { b.collect(ctx, d, a) })
		err = cmp.Or(err, unreadable, refused)
	}
	return err
}

// collect sends one signed request until it is answered or its payment can no longer land.
func (b *Buyer) collect(ctx context.Context, d delivery, a *attempt) {
	defer close(a.ended)
	a.describe(func(s *Summary) { s.Settlement = escrow.Pending })
	a.place()
	if err := b.settleUp(ctx, d, a); err != nil && ctx.Err() == nil {
		b.cfg.Log.Error("a paid call is stuck; a restart takes it up again", "call", d.ID, "error", err)
	}
}

func (b *Buyer) settleUp(ctx context.Context, d delivery, a *attempt) error {
	record, payment, err := b.purchase(d.ID)
	if err != nil {
		return err
	}
	m, err := manifest.Parse(d.Manifest)
	if err != nil {
		return err
	}
	capability, err := Choose(m, d.Request.Capability)
	if err != nil {
		return err
	}
	in := b.intake(d, capability, a, &payment)
	defer in.close()
	answer, failure, err := in.await(ctx)
	if err != nil {
		return err
	}
	took := time.Since(payment.Created)
	if failure != nil {
		answer = record.Answer
	} else if failure = in.download(ctx, answer, b.cfg.KeepResults); ctx.Err() != nil {
		return ctx.Err()
	}
	answer = in.end(answer, failure)
	// This node's own lack of room is no fault of the seller's. A seller can name any code, so none is asked.
	counts := mayCost(payment) && !errors.Is(failure, files.ErrFull)
	if counts && answer.Status == Failed {
		record.Refund = RefundOwed
	}
	result := answer.Result
	record.Answer, record.Answer.Result = answer, nil
	err = b.cfg.Store.Insist(ctx, func(tx *store.Tx) error {
		tx.Delete(deliveryPrefix + d.ID)
		if answer.Status == Completed {
			tx.SetFor(resultPrefix+d.ID, result, b.cfg.KeepResults)
		}
		if record.Refund != "" {
			tx.Set(refundDuePrefix+d.ID, nil)
		}
		return tx.Save(purchasePrefix+d.ID, record)
	})
	if err == nil && counts {
		b.observe(d, m, answer, payment.Transfer.Amount, took)
		if record.Refund != "" {
			b.audit(d.ID)
		}
	}
	return err
}

// await returns the seller's answer, or why there will be none. It keeps the payment up to date.
func (in *intake) await(ctx context.Context) (answer Answer, failure, err error) {
	ref := in.payment.Ref()
	// A seller that hangs must not keep the call open once its payment is void.
	payable, void := context.WithCancel(ctx)
	defer void()
	go func() {
		if decided, err := in.cfg.Book.Wait(payable, ref); err == nil && !mayCost(decided) {
			void()
		}
	}()

	failure = fault.New("home_unreachable", "the seller did not answer")
	for started := time.Now(); mayCost(*in.payment); {
		settled := in.payment.Outcome.State == escrow.Settled
		answer, err := in.ask(payable)
		switch {
		case err == nil && answer.Status != Pending:
			return answer, nil, nil
		case errors.Is(err, errUntrusted):
			return answer, err, nil
		case err != nil && payable.Err() == nil:
			// A refusal is final only if the money had already moved when it was asked for.
			if failure = err; settled && !fault.From(err).Retryable {
				return answer, failure, nil
			}
		}
		if settled && time.Since(in.payment.Created) > in.cfg.KeepResults+in.capability.Timeout && time.Since(started) > time.Hour {
			return answer, failure, nil
		}
		memory.Replies.Release(ctx)
		_ = pause(payable, resendAfter(started)) // Why it ended is read next.
		if *in.payment, err = in.cfg.Book.Get(ref); err != nil || ctx.Err() != nil {
			return answer, nil, errors.Join(err, ctx.Err())
		}
	}
	state := in.payment.Outcome.State
	return answer, fault.New("payment_"+string(state),
		"the seller never collected the payment, which is now %s: %s", state, fault.From(failure).Message), nil
}

// errUntrusted marks an answer that arrived whole and is wrong, so that asking again is no use.
var errUntrusted = errors.New("the answer is wrong")

func (in *intake) ask(ctx context.Context) (Answer, error) {
	ctx, cancel := memory.WithTimeout(ctx, longestSettleWait+in.capability.Timeout+askTimeout)
	defer cancel()
	reply, err := in.send(ctx, in.delivery)
	switch {
	case err != nil:
		return Answer{}, err
	case reply.Status == http.StatusAccepted:
		return Answer{Status: Pending}, nil
	case reply.Status != http.StatusOK:
		return Answer{}, reply.Refusal()
	}
	answer, err := in.read(reply)
	if fault.Is(err, "bad_answer") {
		err = errors.Join(err, errUntrusted)
	}
	return answer, err
}
