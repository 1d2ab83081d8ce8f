package escrow

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/work"
)

const (
	firstResubmit   = 250 * time.Millisecond
	slowestResubmit = 30 * time.Second
	// A facilitator that accepted a transfer may still lose it, so it is asked again after this long.
	resubmitAccepted = 15 * time.Second
)

// follower is what is kept in memory of an undecided payment.
type follower struct {
	transfer Transfer
	incoming bool
	// done closes when the outcome is on disk, and released when a held payment may be submitted.
	done, released chan struct{}
	release        sync.Once
}

// follow makes sure that the payment is being settled.
func (b *Book) follow(p Payment) *follower {
	ref := p.Ref()
	b.mu.Lock()
	defer b.mu.Unlock()
	if f, ok := b.following[ref]; ok {
		return f
	}
	f := &follower{transfer: p.Transfer, incoming: p.Kind == Income, done: make(chan struct{}), released: make(chan struct{})}
	b.following[ref] = f
	if b.onRail(p.Transfer) {
		b.settling.Start(ref)
	}
	return f
}

// settle sees a followed payment to its end, and then tells those who wait.
func (b *Book) settle(ctx context.Context, ref Ref) error {
	b.mu.Lock()
	f := b.following[ref]
	b.mu.Unlock()
	if f == nil {
		return nil
	}
	if err := b.decide(ctx, ref, f); err != nil {
		return err
	}
	b.mu.Lock()
	delete(b.following, ref)
	b.mu.Unlock()
	close(f.done)
	return nil
}

// decide starts from the stored record, so the first attempt and recovery are one path.
func (b *Book) decide(ctx context.Context, ref Ref, f *follower) error {
	p, err := b.Get(ref)
	if err != nil || p.Outcome.State != Pending {
		return err
	}
	if p.Since, err = b.unusedAt(p); err != nil {
		return err
	}
	submitting, stopSubmitting := context.WithCancel(ctx)
	var submitter sync.WaitGroup
	if p.Kind != Spending {
		submitter.Go(func() { b.keepSubmitting(submitting, p, f.released) })
	}
	outcome, err := b.cfg.Rail.Await(ctx, p.Transfer, p.Since)
	stopSubmitting()
	submitter.Wait()
	if errors.Is(err, ErrUntraced) {
		outcome, err = untracedOutcome(p)
	}
	if err != nil {
		return err
	}
	p.Outcome = outcome
	b.cfg.Log.Info("payment decided", "kind", p.Kind, "state", outcome.State, "amount", p.Transfer.Amount.String(), "request", p.Request)
	return b.cfg.Store.UpdateWhenRoom(ctx, func(tx *store.Tx) error {
		if p.Kind == Spending {
			var spent money.Amount
			if outcome.State == Settled {
				spent = p.Transfer.Amount
			}
			if err := Release(tx, p.Allowance, p.Transfer.Amount, spent); err != nil {
				return err
			}
		}
		return errors.Join(b.savePayment(tx, p), b.tellSettled(tx, p))
	})
}

// untracedOutcome settles a payment of this node's own with no transaction: only its key can have spent
// the nonce, so the money has left. Someone else's may have gone anywhere, and stays pending.
func untracedOutcome(p Payment) (Outcome, error) {
	if p.Kind == Income {
		return Outcome{}, fmt.Errorf("%w: set payments.rpc to one that has the logs from block %d on", ErrUntraced, p.Since)
	}
	return Outcome{State: Settled, Block: p.Since, Time: time.Now().UTC()}, nil
}

// keepSubmitting never gives up on an error: only the chain can say that a transfer failed.
func (b *Book) keepSubmitting(ctx context.Context, p Payment, released <-chan struct{}) {
	if p.Held {
		select {
		case <-released:
		case <-ctx.Done():
			return
		}
	}
	backoff := work.Backoff{First: firstResubmit, Max: slowestResubmit}
	for {
		pause := resubmitAccepted
		err := b.cfg.Rail.Submit(ctx, p.Transfer)
		if ctx.Err() != nil {
			return
		}
		work.Report(ctx, err)
		if err != nil {
			b.cfg.Log.Warn("cannot submit a payment yet", "request", p.Request, "error", err)
			pause = backoff.Next()
		}
		if work.Sleep(ctx, pause) != nil {
			return
		}
	}
}
