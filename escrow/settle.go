package escrow

import (
	"context"
	"sync"
	"time"

	"hanse/internal/store"
)

const (
	firstResubmit   = 250 * time.Millisecond
	slowestResubmit = 30 * time.Second
	// A facilitator that accepted a transfer may still lose it, so it is asked again after this long.
	resubmitAccepted = 15 * time.Second
)

// follower is the worker of one payment.
type follower struct {
	// done closes when the outcome is on disk, and released when a held payment may be submitted.
	done, released chan struct{}
	release        sync.Once
}

// follow makes sure that one worker is settling the payment.
func (b *Book) follow(p Payment) *follower {
	ref := p.Ref()
	b.mu.Lock()
	defer b.mu.Unlock()
	if f, ok := b.following[ref]; ok {
		return f
	}
	f := &follower{done: make(chan struct{}), released: make(chan struct{})}
	b.following[ref] = f
	if b.ctx.Err() != nil || !b.onRail(p.Transfer) {
		return f
	}
	b.workers.Go(func() {
		if err := b.settle(ref, f); err != nil {
			if b.ctx.Err() == nil {
				b.cfg.Log.Error("cannot record a payment's outcome; a restart takes it up again", "payment", ref, "error", err)
			}
			return
		}
		b.mu.Lock()
		delete(b.following, ref)
		b.mu.Unlock()
		close(f.done)
	})
	return f
}

// settle starts from the stored record, so the first attempt and recovery are one path.
func (b *Book) settle(ref Ref, f *follower) error {
	p, err := b.Get(ref)
	if err != nil || p.Outcome.State != Pending {
		return err
	}
	if p.Since, err = b.unusedAt(p); err != nil {
		return err
	}
	submitting, stopSubmitting := context.WithCancel(b.ctx)
	var submitter sync.WaitGroup
	if p.Kind != Spending {
		submitter.Go(func() {
			if p.Held {
				select {
				case <-f.released:
				case <-submitting.Done():
					return
				}
			}
			b.keepSubmitting(submitting, p)
		})
	}
	outcome, err := b.cfg.Rail.Await(b.ctx, p.Transfer, p.Since)
	stopSubmitting()
	submitter.Wait()
	if err != nil {
		return err
	}
	p.Outcome = outcome
	b.cfg.Log.Info("payment decided", "kind", p.Kind, "state", outcome.State, "amount", p.Transfer.Amount.String(), "request", p.Request)
	return b.cfg.Store.Insist(b.ctx, func(tx *store.Tx) error {
		if p.Kind == Spending {
			err := changeBudgetsOf(tx, p, func(budget *Budget) error {
				budget.release(p.Transfer.Amount, outcome.State)
				return nil
			})
			if err != nil {
				return err
			}
		}
		return b.savePayment(tx, p)
	})
}

// keepSubmitting never gives up on an error: only the chain can say that a transfer failed.
func (b *Book) keepSubmitting(ctx context.Context, p Payment) {
	for backoff := firstResubmit; ; {
		pause := resubmitAccepted
		if err := b.cfg.Rail.Submit(ctx, p.Transfer); err != nil && ctx.Err() == nil {
			b.cfg.Log.Warn("cannot submit a payment yet", "request", p.Request, "error", err)
			pause, backoff = backoff, min(2*backoff, slowestResubmit)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}
