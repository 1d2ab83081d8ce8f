package buy

import (
	"context"
	"errors"
	"net/http"
	"time"

	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/node/call"
	"hanse/node/call/files"
	"hanse/node/catalog"
)

// callFree returns an error only if the seller did not start on the call.
func (b *Buyer) callFree(ctx context.Context, o call.Order, offer catalog.Offer, c *openCall) (*call.Result, error) {
	in, started := b.newReceiver(c, o, offer), time.Now()
	asking, cancel := memory.WithTimeout(ctx, askTimeout+offer.Capability.Timeout)
	defer cancel()
	defer context.AfterFunc(c.Wanted, cancel)()
	reply, err := b.send(asking, in.delivery)
	switch {
	case err != nil:
		return nil, err
	case reply.Status == http.StatusPaymentRequired:
		return nil, errChanged(offer)
	case reply.Status != http.StatusOK:
		return nil, reply.Refusal()
	}
	answer, err := in.read(reply)
	if err == nil {
		err = in.download(ctx, answer, time.Minute)
	}
	answer = in.end(answer, err)
	if ctx.Err() == nil && !c.HungUp() && !errors.Is(err, files.ErrFull) {
		b.observe(in.outcome(started, time.Since(started)), answer)
	}
	if fault.Is(err, "bad_answer") && reply.Stream == nil {
		return nil, err
	}
	return &call.Result{ID: c.id, Agent: offer.Agent, Answer: answer}, nil
}

func (b *Buyer) observe(outcome call.Outcome, answer call.Answer) {
	if answer.Error != nil {
		outcome.Failure = answer.Error.Code
	}
	outcome.Rejected = answer.Status == call.Rejected
	b.cfg.Observe(outcome)
}
