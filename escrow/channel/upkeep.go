package channel

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
)

// forceAfter is how long a seller has to return a deposit before the buyer withdraws it alone.
const forceAfter = time.Hour

// recoveryKey stands, among the channels of the queue, for the search after a restore.
var recoveryKey ID

func (b *buyer) start() {
	options := work.Options{Kind: "channel", Backoff: work.Backoff{First: 5 * time.Second, Max: time.Minute}, Limit: 16, Monitor: b.Monitor, Log: b.Log}
	b.upkeep = work.New(options, func(ctx context.Context, id ID) error {
		if id == recoveryKey {
			return b.recoverLost(ctx)
		}
		return b.tend(ctx, b.supplier(id))
	})
	b.watchAll()
}

func (b *buyer) watchAll() {
	if b.upkeep == nil {
		return
	}
	b.upkeep.Start(recoveryKey)
	for _, s := range b.all() {
		b.watch(s)
	}
}

func (b *buyer) stop() {
	if b.upkeep != nil {
		b.upkeep.Close()
	}
}

func (b *buyer) all() []*supplier {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Values(b.suppliers))
}

func (b *buyer) watch(s *supplier) {
	if b.upkeep != nil {
		b.upkeep.Start(s.id)
	}
}

// askForTopUp wakes the channel's upkeep, but not for each call while a top-up is failing.
func (b *buyer) askForTopUp(s *supplier) {
	const every = time.Second
	now, last := time.Now().UnixMilli(), s.askedForTopUp.Load()
	if b.upkeep != nil && now-last >= every.Milliseconds() && s.askedForTopUp.CompareAndSwap(last, now) {
		b.upkeep.Wake(s.id)
	}
}

// tend does what is due on a channel, and asks to be run again while money is in it.
func (b *buyer) tend(ctx context.Context, s *supplier) error {
	if err := b.AwaitRecovery(); err != nil {
		return err
	}
	record, _, err := b.refresh(ctx, s)
	if err != nil {
		return err
	}
	if err := b.report(s, record); err != nil {
		return err
	}
	retired := s.Terms.Payer != b.Wallet.Address()
	idle := time.Since(time.Unix(record.Used, 0)) >= b.IdleAfter
	switch {
	case record.Deposit != nil:
		// Whoever signed it sends it, and so does the next call that needs it. Otherwise it expires.
	case !record.active():
		return nil
	case record.Closing != 0:
		err = b.close(ctx, s)
	case record.Open == 0 && (idle || retired || record.Disputed):
		if err = b.beginClosing(s, false); err == nil {
			err = b.close(ctx, s)
		}
	case record.runningLow(time.Now()):
		err = b.deposit(ctx, s, 0, func(record bought) bool { return record.runningLow(time.Now()) })
		if errors.Is(err, errLockedLimit) || fault.Is(err, "insufficient_funds") {
			// There may be room by the time that a call needs it, and that call will say so if there is not.
			err = nil
		}
	}
	if err != nil {
		return err
	}
	return work.ErrNotYet
}

// report blames a seller once for each theft.
func (b *buyer) report(s *supplier, record bought) error {
	if record.Stolen == record.Blamed {
		return nil
	}
	b.Log.Warn("a seller claimed more than its receipts add up to", "channel", s.id, "agent", s.Agent, "amount", record.Stolen.String())
	if b.Blame != nil {
		b.Blame(s.Agent, s.id, record.Stolen-record.Blamed)
	}
	_, err := b.update(s, func(_ *store.Tx, now *bought) error {
		now.Blamed = record.Stolen
		return nil
	})
	return err
}

func (b *buyer) beginClosing(s *supplier, force bool) error {
	_, err := b.update(s, func(_ *store.Tx, record *bought) error {
		if record.Closing == 0 {
			record.Closing = time.Now().Unix()
		}
		record.Forced = record.Forced || force
		return nil
	})
	b.watch(s)
	return err
}

// close takes one step towards getting a deposit back, and returns nil once the channel is no longer closing.
// It asks the seller first, even during a withdrawal: a refund ends that at once.
func (b *buyer) close(ctx context.Context, s *supplier) error {
	record, err := b.load(s)
	if err != nil || record.Closing == 0 {
		return err
	}
	s.synced.Store(false)
	unsynced := b.sync(ctx, s)
	if unsynced == nil && !record.outside() {
		// A reorganisation may have undone a deposit that calls were already made on.
		unsynced = b.deposit(ctx, s, 0, func(record bought) bool { return record.Charged > record.Balance })
	}
	unlock, err := b.transacting.Lock(ctx, s.id)
	if err != nil {
		return err
	}
	defer unlock()
	record, chainTime, err := b.refresh(ctx, s)
	if err != nil || record.Closing == 0 {
		return err
	}

	var problem error
	switch {
	case unsynced != nil && !errors.Is(unsynced, errDisputed):
		problem = unsynced
	case record.Open > 0:
		problem = fault.New("channel_stuck", "the channel closes when its calls in flight have ended")
	case record.outside():
		problem = b.askForRefund(ctx, s, record)
	default:
		problem = b.closeTogether(ctx, s)
	}
	mayForce := record.Forced || time.Since(time.Unix(record.Closing, 0)) >= forceAfter
	if problem != nil && ctx.Err() == nil && record.Open == 0 && mayForce {
		problem = b.withdraw(ctx, s, chainTime)
	}
	if problem != nil {
		return problem
	}
	_, err = b.update(s, func(_ *store.Tx, record *bought) error {
		record.closed()
		return nil
	})
	return err
}

func (b *buyer) closeTogether(ctx context.Context, s *supplier) error {
	if _, err := b.ask(ctx, s, Message{Close: true}); err != nil {
		return err
	}
	return b.awaitChain(ctx, s, func(record bought) bool { return record.unspent() == 0 })
}

// withdraw takes a deposit back without the seller. It leaves what the receipts add up to.
func (b *buyer) withdraw(ctx context.Context, s *supplier, chainTime time.Time) error {
	record, err := b.load(s)
	if err != nil || record.unspent() == 0 && record.Withdrawing == 0 {
		return err
	}
	call := finishWithdrawalCall(s.Terms)
	if record.Withdrawing == 0 {
		call = startWithdrawalCall(s.Terms, record.unspent())
	} else if chainTime.Before(record.withdrawalEnds(s.Terms)) {
		return errWithdrawing(s, record)
	}
	if _, err := b.Chain.Transact(ctx, call); err != nil {
		return fault.New("channel_stuck", "the seller does not return %s, and withdrawing it takes two transactions from %s on %s: %v",
			record.unspent(), b.authorizer, b.Payment.Network, err)
	}
	record, _, err = b.refresh(ctx, s)
	if err != nil || record.unspent() == 0 && record.Withdrawing == 0 {
		return err
	}
	return errWithdrawing(s, record)
}

func errWithdrawing(s *supplier, record bought) error {
	return fault.New("channel_withdrawing", "%s is being withdrawn without the seller; this node collects it by itself after %s",
		record.Withdrawing, record.withdrawalEnds(s.Terms).Format(time.RFC3339))
}
