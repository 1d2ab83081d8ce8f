package call

import (
	"context"
	"encoding/json/v2"
	"errors"
	"net/http"
	"time"

	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/store"
)

const (
	quickestResend, slowestResend = 100 * time.Millisecond, time.Minute
	// longestSettleWait is the most that any home keeps a request waiting for its payment.
	longestSettleWait = 90 * time.Second
)

// collect sends one signed request until it is answered or its payment can no longer land.
func (b *Buyer) collect(d delivery) {
	b.purchases.start(d.ID, func(ctx context.Context) {
		if err := b.fetchAnswer(ctx, d); err != nil && ctx.Err() == nil {
			b.cfg.Log.Error("a paid call is stuck; a restart takes it up again", "call", d.ID, "error", err)
		}
	})
}

func (b *Buyer) fetchAnswer(ctx context.Context, d delivery) error {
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

	// A seller that hangs must not keep the call open once its payment is void.
	payable, void := context.WithCancel(ctx)
	defer void()
	go func() {
		if decided, err := b.cfg.Book.Wait(payable, record.Payment); err == nil && !mayCost(decided) {
			void()
		}
	}()

	var refusal error = fault.New(http.StatusServiceUnavailable, "home_unreachable", "the seller did not answer")
	for started := time.Now(); mayCost(payment); {
		attempt, cancel := context.WithTimeout(payable, longestSettleWait+capability.Timeout+askTimeout)
		reply, err := b.send(attempt, d)
		cancel()
		switch {
		case err != nil && payable.Err() != nil:
		case err != nil:
			refusal = err
		case reply.Status == http.StatusOK:
			answer, err := b.check(d, capability, reply.Body, &payment)
			if err != nil {
				answer = failed(record.Answer, fault.From(err))
			}
			return b.finish(d, record, answer)
		case reply.Status != http.StatusAccepted:
			refusal = reply.refusal()
			// The refusal is final only if the money had already moved when it was asked for.
			if payment.Outcome.State == escrow.Settled && !fault.From(refusal).Retryable {
				return b.finish(d, record, failed(record.Answer, fault.From(refusal)))
			}
		}
		if payment.Outcome.State == escrow.Settled && time.Since(payment.Created) > b.cfg.KeepResults && time.Since(started) > time.Hour {
			return b.finish(d, record, failed(record.Answer, fault.From(refusal)))
		}
		_ = pause(payable, min(max(time.Since(started)/10, quickestResend), slowestResend)) // Why it ended is read next.
		if payment, err = b.cfg.Book.Get(record.Payment); err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
	}
	unpaid := fault.New(http.StatusServiceUnavailable, "payment_"+string(payment.Outcome.State),
		"the seller never collected the payment, which is now %s: %s", payment.Outcome.State, fault.From(refusal).Message)
	return b.finish(d, record, failed(record.Answer, unpaid))
}

func failed(answer Answer, why *fault.Error) Answer {
	answer.Status, answer.Error = Failed, why
	return answer
}

func (b *Buyer) finish(d delivery, record purchase, answer Answer) error {
	result := answer.Result
	record.Answer, record.Answer.Result = answer, nil
	return b.cfg.Store.Update(func(tx *store.Tx) error {
		tx.Delete(deliveryPrefix + d.ID)
		if answer.Status == Completed {
			tx.SetFor(resultPrefix+d.ID, result, b.cfg.KeepResults)
		}
		return tx.Save(purchasePrefix+d.ID, record)
	})
}

// check accepts an answer only if the home signed a receipt for this request, this payment and this result.
func (b *Buyer) check(d delivery, capability *manifest.Capability, body []byte, payment *escrow.Payment) (Answer, error) {
	bad := func(why string) (Answer, error) {
		return Answer{}, fault.New(http.StatusBadGateway, "bad_answer", "the seller's answer cannot be trusted: %s", why)
	}
	var answer Answer
	if err := json.Unmarshal(body, &answer); err != nil {
		return bad("it is not a response envelope")
	}
	receipt, err := VerifyReceipt(answer.Receipt, b.cfg.Network)
	switch {
	case err != nil:
		return bad(err.Error())
	case receipt.Node != d.Home.Node || receipt.Payee != d.Agent || receipt.Capability != capability.ID ||
		receipt.RequestID != answer.RequestID || receipt.InputHash != contentHash(answer.Salt, d.Request.Input):
		return bad("the receipt is for another request")
	case receipt.Status != answer.Status || receipt.ResultHash != contentHash(answer.Salt, answer.Result):
		return bad("the receipt is for another result")
	case payment == nil && receipt.Amount != 0,
		payment != nil && (receipt.RequestID != payment.Request || receipt.Amount != payment.Transfer.Amount):
		return bad("the receipt is for another payment")
	case answer.Status == Failed && answer.Error != nil:
		answer.Result = nil
		answer.Error = &fault.Error{Code: answer.Error.Code, Message: answer.Error.Message, RequestID: answer.RequestID}
		return answer, nil
	case answer.Status != Completed:
		return bad("it is neither a result nor a failure")
	}
	if err := capability.Output.Validate(answer.Result); err != nil {
		return bad("the result does not fit the output schema: " + err.Error())
	}
	answer.Error = nil
	return answer, nil
}
