package call

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/internal/store"
)

// Handle is one of this node's calls, running or ended.
type Handle struct {
	ID    string
	buyer *Buyer
	// attempt is nil for a call that had ended when it was looked up.
	attempt *attempt
	viewer  Account
}

// Find is Calls.Find for the operator.
func (b *Buyer) Find(id string) Handle { return Calls{buyer: b}.Find(id) }

// Find returns the call that has an id or a request id. If there is none, its Result says so.
func (c Calls) Find(id string) Handle {
	if own, err := c.buyer.cfg.Store.Get(byRequestPrefix + id); err == nil && c.account.Sees(string(own)) {
		id = string(own)
	}
	id = c.account.Scope(id)
	return Handle{id, c.buyer, c.buyer.attempt(id), c.account}
}

// Placed waits until a payment is on disk or a free request is on its way, or the call has ended.
func (h Handle) Placed(ctx context.Context) {
	if h.attempt != nil {
		select {
		case <-h.attempt.placed:
		case <-h.attempt.ended:
		case <-ctx.Done():
		}
	}
}

// Events returns the call's server-sent events from their start, for as long as ctx lasts. It returns
// nil if the call ends without any, or none has come when patience ends.
func (h Handle) Events(ctx, patience context.Context) io.ReadCloser {
	if h.attempt != nil {
		if h.settle(patience, h.attempt.streaming) {
			if events := h.attempt.follow(ctx); events != nil {
				return events
			}
		}
	}
	if result, err := h.Now(ctx); err == nil {
		if file, ok := result.File(); ok && isEventStream(file.Type) {
			if events, err := h.buyer.File(h.ID); err == nil {
				return events
			}
		}
	}
	return nil
}

// settle waits for the call to end or for sooner. It gives up on a paid call that has long outlasted
// its limits and is receiving nothing.
func (h Handle) settle(ctx context.Context, sooner <-chan struct{}) bool {
	const look = time.Second
	ticker := time.NewTicker(look)
	defer ticker.Stop()
	for moved, received := h.attempt.described().Created, int64(0); ; {
		select {
		case <-h.attempt.ended:
			return true
		case <-sooner:
			return true
		case <-ctx.Done():
			return false
		case <-ticker.C:
		}
		if now := h.attempt.progress().Received; now != received {
			moved, received = time.Now(), now
		}
		if time.Since(moved) > time.Minute && h.overdue() {
			return false
		}
	}
}

func (h Handle) overdue() bool {
	record, _, err := h.buyer.purchase(h.ID)
	return err == nil && record.Answer.Status == Pending && time.Since(record.Created) > time.Duration(record.Patience)*time.Second
}

// Result waits for the call to end, and returns how it stands then or when ctx ends.
func (h Handle) Result(ctx context.Context) (*Result, error) {
	if h.attempt != nil {
		h.settle(ctx, nil)
	}
	result, err := h.Now(ctx)
	if err == nil && result.Status == Pending && ctx.Err() == nil {
		result.Error = &fault.Error{
			Code: "outcome_unknown", Charged: true, Retryable: true, RequestID: result.RequestID,
			Message: fmt.Sprintf("the seller has not answered yet, and the node keeps asking; do not pay again, but run `hanse calls %s`", h.ID),
		}
	}
	return result, err
}

// Now returns how the call stands, without waiting for it.
func (h Handle) Now(ctx context.Context) (*Result, error) {
	result, err := h.now(ctx)
	if err != nil {
		return nil, err
	}
	shown := *result
	shown.ID = h.viewer.Short(h.ID)
	return &shown, nil
}

func (h Handle) now(ctx context.Context) (*Result, error) {
	a := h.attempt
	if a == nil {
		return h.buyer.stored(ctx, h.ID)
	}
	select {
	case <-a.ended:
		if a.refusal != nil {
			return nil, a.refusal
		}
		if a.result != nil {
			return a.result, memory.Stored.Hold(context.WithoutCancel(ctx), len(a.result.Result))
		}
	default:
	}
	summary, progress := a.described(), a.progress()
	if summary.Settlement == "" {
		return &Result{ID: h.ID, Agent: summary.Agent, Answer: Answer{ProtocolVersion: protocolVersion, Status: Pending}, Progress: &progress}, nil
	}
	result, err := h.buyer.stored(ctx, h.ID)
	if err == nil && result.Status == Pending && progress.Received > 0 {
		result.Progress = &progress
	}
	return result, err
}

func (a *attempt) progress() Progress {
	a.mu.Lock()
	defer a.mu.Unlock()
	select {
	case <-a.placed:
	default:
		return Progress{Stage: "finding"}
	}
	if a.download == nil {
		return Progress{Stage: "running"}
	}
	return Progress{Stage: "receiving", Received: a.download.Size(), Total: a.total}
}

func (b *Buyer) stored(ctx context.Context, id string) (*Result, error) {
	record, payment, err := b.purchase(id)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, fault.New("not_found", "this node has no call %.80q, and has signed no payment for one", id)
	case err != nil:
		return nil, errUnknown(id, err)
	case record.Refusal != nil:
		record.Refusal.Status = record.RefusalStatus
		return nil, record.Refusal
	}
	result := &Result{ID: id, Agent: record.Agent, Answer: record.Answer, Refund: record.Refund}
	switch result.Status {
	case Pending:
		if result.Progress = (&Progress{Stage: "running"}); payment.Outcome.State == escrow.Pending {
			result.Progress.Stage = "paying"
		}
	case Completed:
		if err := memory.Stored.Hold(context.WithoutCancel(ctx), b.cfg.Store.Size(resultPrefix+id)); err != nil {
			return nil, errUnknown(id, err)
		}
		if result.Result, err = b.cfg.Store.Get(resultPrefix + id); errors.Is(err, store.ErrNotFound) {
			result.FileURL, result.Error = "", &fault.Error{Code: "result_expired", Message: "the result is no longer kept; its receipt is"}
		} else if err != nil {
			return nil, errUnknown(id, err)
		}
	case Failed:
		b.refreshRefund(ctx, &result.Answer)
	}
	if result.Error != nil {
		result.Error.Charged, result.Error.RequestID = mayCost(payment), result.RequestID
	}
	return result, nil
}

// refreshRefund shows the seller's latest word on a refund, if the seller gives it quickly.
func (b *Buyer) refreshRefund(ctx context.Context, answer *Answer) {
	if first, err := VerifyReceipt(answer.Receipt, b.cfg.Network); err == nil && first.Refund != nil && first.Refund.Status != Refunded {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		if latest, err := b.homes.Receipt(ctx, b.cfg.Network, answer.RequestID); err == nil {
			answer.Receipt = latest
		}
	}
}
