package buy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
	"unicode/utf8"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/internal/store"
	"hanse/node/call"
)

// leastWait is how long a caller waits for an overdue call that shows no progress.
const leastWait = time.Minute

// Handle is one of this node's calls, running or ended.
type Handle struct {
	ID    string
	buyer *Buyer
	// open is nil for a call that had ended when it was looked up.
	open   *openCall
	viewer call.Account
	// rejoined means that an order with no id took up this earlier call.
	rejoined bool
}

// Find returns the call that has an id or a request id, if the account that buys under ctx may see it. The operator
// sees all. If there is no such call, its Result says so.
func (b *Buyer) Find(ctx context.Context, id string) Handle {
	account := call.AccountOf(ctx)
	if own, err := b.cfg.Store.Get(byRequestPrefix + id); err == nil && account.Sees(string(own)) {
		id = string(own)
	}
	id = account.Scope(id)
	return Handle{id, b, b.openCall(id), account, false}
}

// Placed waits until a payment is on disk or a free request is on its way, or the call has ended.
func (h Handle) Placed(ctx context.Context) {
	if h.open != nil {
		select {
		case <-h.open.placed:
		case <-h.open.Ended:
		case <-ctx.Done():
		}
	}
}

// Events returns the call's server-sent events from their start, for as long as ctx lasts. It returns
// nil if the call ends without any, or none has come when waiting ends.
func (h Handle) Events(ctx, waiting context.Context) io.ReadCloser {
	if h.open != nil && !h.open.escrowed && h.wait(waiting, h.open.Streaming) {
		if events := h.open.Follow(ctx); events != nil {
			return events
		}
	}
	result, err := h.Now(ctx)
	if err != nil {
		return nil
	}
	if file, ok := result.File(); !ok || !call.IsEventStream(file.Type) {
		return nil
	}
	events, err := h.File()
	if err != nil {
		return nil
	}
	return events
}

// wait reports whether the call ended, or sooner came. It gives up on a paid call that has outlasted its
// limits, once this caller has seen it receive nothing for leastWait.
func (h Handle) wait(ctx context.Context, sooner <-chan struct{}) bool {
	var stopping <-chan struct{}
	if h.open.escrowed {
		stopping = h.buyer.accepting.Done()
	}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	// Counting ticks leaves out the time for which the process was paused.
	for idle, received := time.Duration(0), int64(0); ; {
		select {
		case <-h.open.Ended:
			return true
		case <-sooner:
			return true
		case <-stopping:
			return false
		case <-ctx.Done():
			return false
		case <-ticker.C:
			idle += time.Second
		}
		if now := h.open.progress().Received; now != received {
			idle, received = 0, now
		}
		if idle > leastWait && h.overdue() {
			return false
		}
	}
}

func (h Handle) overdue() bool {
	_, record, _, err := h.buyer.lastTry(h.ID)
	return err == nil && record.Answer.Status == call.Pending && time.Since(record.Created) > time.Duration(record.WaitSeconds)*time.Second
}

// Result waits for the call to end, and returns how it stands then or when ctx ends.
func (h Handle) Result(ctx context.Context) (*call.Result, error) {
	if h.open != nil {
		h.wait(ctx, nil)
	}
	result, err := h.Now(ctx)
	if err == nil && result.Status == call.Pending && ctx.Err() == nil {
		result.Error = &fault.Error{
			Code: "outcome_unknown", Charged: true, Retryable: true, RequestID: result.RequestID,
			Message: fmt.Sprintf("the seller has not answered yet, and the node keeps asking; do not pay again, but run `hanse calls %s`", h.ID),
		}
	}
	return result, err
}

// Now returns how the call stands, without waiting for it.
func (h Handle) Now(ctx context.Context) (*call.Result, error) {
	result, err := h.now(ctx)
	if err != nil {
		return nil, err
	}
	shown := *result
	shown.ID = h.viewer.Short(h.ID)
	shown.Rejoined = h.rejoined
	shown.Text = h.shortText(result)
	return &shown, nil
}

// shortText is nil unless the result is a file of text that is short enough to show.
func (h Handle) shortText(result *call.Result) *string {
	described, isFile := result.File()
	if !isFile || !described.IsShortText() {
		return nil
	}
	file, err := h.File()
	if err != nil {
		return nil
	}
	defer file.Close()
	text, err := io.ReadAll(file)
	if err != nil || !utf8.Valid(text) {
		return nil
	}
	return new(string(text))
}

func (h Handle) now(ctx context.Context) (*call.Result, error) {
	c := h.open
	if c == nil {
		return h.buyer.stored(ctx, h.ID)
	}
	ended := c.HasEnded()
	if ended && c.refusal != nil {
		return nil, c.refusal
	}
	if ended && c.result != nil {
		return c.result, memory.Stored.Hold(context.WithoutCancel(ctx), len(c.result.Result))
	}
	progress := c.progress()
	if !c.isPaid() {
		pending := call.Answer{ProtocolVersion: call.ProtocolVersion, Status: call.Pending}
		return &call.Result{ID: h.ID, Agent: c.summary().Agent, Answer: pending, Progress: &progress}, nil
	}
	result, err := h.buyer.stored(ctx, h.ID)
	if err == nil && result.Status == call.Failed && !c.escrowed && !ended {
		// It may be moving on to another seller.
		result.Status, result.Error, result.Progress = call.Pending, nil, &call.Progress{Stage: "finding"}
	}
	if err == nil && result.Status == call.Pending && progress.Received > 0 {
		result.Progress = &progress
	}
	return result, err
}

func (b *Buyer) stored(ctx context.Context, id string) (*call.Result, error) {
	last, record, cost, err := b.lastTry(id)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, cmp.Or(b.checkUnpaid(id), error(fault.New("not_found", "this node has no call %.80q, and has signed no payment for one", id)))
	case err != nil:
		return nil, call.Unknown(id, err)
	case record.Refusal != nil:
		record.Refusal.Status = record.RefusalStatus
		return nil, record.Refusal
	}
	result := &call.Result{ID: id, Agent: record.Agent, Answer: record.Answer, Refund: record.Refund}
	switch result.Status {
	case call.Pending:
		result.Progress = &call.Progress{Stage: record.stage()}
	case call.Completed:
		if err := b.loadResult(ctx, last, result); err != nil {
			return nil, call.Unknown(id, err)
		}
	default:
		b.refreshRefund(ctx, &result.Answer)
	}
	if record.Outside {
		result.Receipt = record.urlReceipt()
	}
	if result.Error != nil {
		// A house's refund means that the seller never had the money.
		returned := record.Job != nil && record.Refund == call.Refunded
		result.Error.Charged, result.Error.RequestID = cost && !returned, result.RequestID
	}
	return result, nil
}

func (p purchase) stage() string {
	if p.JobStarted || p.Job == nil && p.Payment.State != escrow.Pending {
		return "running"
	}
	return "paying"
}

func (b *Buyer) loadResult(ctx context.Context, id string, result *call.Result) (err error) {
	if err := memory.Stored.Hold(context.WithoutCancel(ctx), b.cfg.Store.Size(resultPrefix+id)); err != nil {
		return err
	}
	result.Result, err = b.cfg.Store.Get(resultPrefix + id)
	if errors.Is(err, store.ErrNotFound) {
		result.FileURL, result.Error = "", &fault.Error{Code: "result_expired", Message: "the result is no longer kept; its receipt is"}
		return nil
	}
	return err
}

// File opens the file that the call returned.
func (h Handle) File() (*os.File, error) {
	last, _, _, _ := h.buyer.lastTry(h.ID) // A free call may have no record.
	return h.buyer.cfg.Files.Get(boughtName(last))
}
