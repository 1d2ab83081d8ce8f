package buy

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/work"
	"hanse/node/call"
)

const (
	// grace is how long after its deadline a call fails. A seller that is still on the line also gets
	// queueGrace, for the call may have waited for a place.
	grace, queueGrace = 5 * time.Second, call.LongestWait
	// catchUp is the least that a seller gets after this node has been paused or restarted.
	catchUp = 30 * time.Second
	// checkWait is how long a home has to show that it is still there. A killed one's connection can stay open for half a minute.
	checkWait = 3 * time.Second
	// lateForPartial is how long a late answer is sought while its ceiling stays reserved in the budget.
	lateForPartial = time.Hour
)

var errDeadline = fault.New("deadline_missed", "the seller did not answer in time; the node keeps asking, and records a late one")

// watch ends the sending of a request when its payment can no longer land, or when its deadline has passed.
type watch struct {
	request string
	sending context.Context
	cancel  context.CancelCauseFunc
	// asking is true while a request is on its way or being answered.
	asking  atomic.Bool
	start   *time.Timer
	running sync.WaitGroup
	// secured is when the payment was seen to land. Read it after stop.
	secured time.Time
}

func (p *paidCall) watch(ctx context.Context) *watch {
	w, charge := &watch{request: p.record.Answer.RequestID, secured: p.record.Created}, p.record.Payment
	w.sending, w.cancel = context.WithCancelCause(ctx)
	allowed := p.capability.Timeout + grace
	if p.resumed && charge.State == escrow.Settled {
		allowed = max(time.Until(p.record.Created.Add(allowed)), catchUp)
	}
	// A call that is paid for has nothing to watch before its deadline, and so mostly needs no goroutine.
	var idleFor time.Duration
	if charge.State == escrow.Settled && !p.impatient {
		idleFor = allowed
	}
	due := time.Now().Add(allowed)
	w.running.Add(1)
	w.start = time.AfterFunc(idleFor, func() {
		defer w.running.Done()
		if charge.State == escrow.Pending {
			decided, err := p.scheme.Secure(w.sending, charge)
			if err != nil {
				return
			}
			if decided.State != escrow.Settled {
				w.cancel(nil)
				return
			}
			if time.Since(w.secured) > catchUp {
				allowed = max(allowed, catchUp) // This process may have been paused.
			}
			w.secured = time.Now()
			due = w.secured.Add(allowed)
		}
		if p.late {
			return
		}
		if p.impatient {
			w.running.Go(func() { p.watchHome(w) })
		}
		if p.outlasts(w, due) {
			w.cancel(errDeadline)
		}
	})
	return w
}

// outlasts waits for the deadline, and reports false if the sending ends first.
func (p *paidCall) outlasts(w *watch, due time.Time) bool {
	for queued, received := false, int64(0); ; {
		if work.Sleep(w.sending, time.Until(due)) != nil {
			return false
		}
		before := received
		received = p.open.progress().Received
		var more time.Duration
		switch {
		case time.Since(due) > grace:
			more = catchUp // This process was paused.
		case w.asking.Load() && !queued && p.homeIsThere(w):
			more, queued = queueGrace, true
		case w.asking.Load() && received >= before+downloadStep:
			more = grace // A large stream is still arriving.
		default:
			return true
		}
		due = time.Now().Add(more)
	}
}

// watchHome ends the sending early if the home has died without closing its connection.
func (p *paidCall) watchHome(w *watch) {
	for received := int64(0); work.Sleep(w.sending, checkWait) == nil; {
		before := received
		received = p.open.progress().Received
		if received == before && w.asking.Load() && !p.homeIsThere(w) {
			w.cancel(errDeadline)
		}
	}
}

// homeIsThere asks for the call's receipt. Any answer will do.
func (p *paidCall) homeIsThere(w *watch) bool {
	ctx, cancel := context.WithTimeout(w.sending, checkWait)
	defer cancel()
	_, err := p.cfg.Homes.Receipt(ctx, p.cfg.Network, w.request)
	return !fault.Is(err, "home_unreachable")
}

func (w *watch) stop() {
	w.cancel(nil)
	if w.start.Stop() {
		w.running.Done()
	}
	w.running.Wait()
}

// miss records a call as failed, and leaves its request to be sent on in the background.
func (p *paidCall) miss(ctx context.Context, answer call.Answer) error {
	p.record.Answer, p.record.Payment.Overdue = answer, true
	err := p.scheme.Miss(ctx, p.record.Payment, p.save)
	if err == nil {
		p.lateAnswers.Start(p.id)
	}
	return err
}

// movedOn reports whether a call that missed its deadline has since gone to another seller.
func (p *paidCall) movedOn() bool {
	if !p.late {
		return false
	}
	record, err := p.purchase(p.id)
	return err == nil && record.Next != ""
}

// collectLate asks for the answer of a call that has failed for want of one.
func (b *Buyer) collectLate(ctx context.Context, id string) error {
	p := &paidCall{Buyer: b, open: newOpenCall(id, nil, false), id: id, late: true}
	return p.takeUp(ctx)
}
