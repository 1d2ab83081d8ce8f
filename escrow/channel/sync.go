package channel

import (
	"context"
	"time"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/work"
)

const (
	// askTimeout leaves a seller the time to get a transaction into a block.
	askTimeout = 90 * time.Second
	// syncTimeout is how long a sync waits for calls in flight to end.
	syncTimeout = 2 * time.Minute
)

// ask sends a message with this node's view of the channel, and returns the seller's.
func (b *buyer) ask(ctx context.Context, s *supplier, m Message) (standing Standing, err error) {
	m.Terms, m.PassHash, m.Owed = s.Terms, hashWords(s.pass), money.Amount(s.owed.Load())
	if m.Voucher, err = b.voucher(s); err != nil {
		return standing, err
	}
	if m.Credits, err = b.credits(s.id); err != nil {
		return standing, err
	}
	if m.PassSignature, err = sign(b.GasKey, b.digests.pass(s.id, m.PassHash)); err != nil {
		return standing, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if standing, err = b.Sellers.Ask(ctx, s.home(), m); err != nil {
		return standing, err
	}
	return standing, b.checkOwn(s, standing.Voucher)
}

func (b *buyer) checkOwn(s *supplier, v Voucher) error {
	if v.Ceiling > 0 && !signedBy(s.Terms.PayerAuthorizer, b.digests.voucher(s.id, v.Ceiling), v.Signature) {
		return fault.New("bad_answer", "the seller shows a voucher that this node never signed")
	}
	return nil
}

// sync brings both sides to one total. It runs before a channel's first call in each run, since either side may
// have been restored from a backup, and after a refusal. No call begins meanwhile.
func (b *buyer) sync(ctx context.Context, s *supplier) error {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	unlock, err := b.syncing.Lock(ctx, s.id)
	if err != nil {
		return err
	}
	defer unlock()
	record, err := b.load(s)
	if err != nil || s.synced.Load() && !record.Restored {
		return err
	}
	// The standard has no question to ask an outside seller, which corrects a wrong total instead.
	if _, _, err := b.refresh(ctx, s); err != nil || record.outside() {
		return err
	}
	pause := work.Backoff{First: 5 * time.Millisecond, Max: time.Second}
	for {
		agreed, err := b.compare(ctx, s)
		if err != nil || agreed {
			s.synced.Store(agreed)
			return err
		}
		if pause.Wait(ctx) != nil {
			return fault.New("channel_stuck", "the channel's totals cannot be compared until its calls in flight have ended")
		}
	}
}

// resync is sync for a call that is open, and that the seller has refused. It also funds the call.
func (b *buyer) resync(ctx context.Context, s *supplier, ceiling money.Amount) error {
	s.refused.Add(int64(ceiling))
	s.synced.Store(false)
	err := b.sync(ctx, s)
	if err == nil {
		err = b.fund(ctx, s, 0)
	}
	if err == nil {
		// Another sync may be counting on this call's staying away from the seller.
		var unlock func()
		if unlock, err = b.syncing.Lock(ctx, s.id); err == nil {
			defer unlock()
		}
	}
	s.refused.Add(-int64(ceiling))
	return err
}

func (b *buyer) compare(ctx context.Context, s *supplier) (agreed bool, err error) {
	// Reading on the writer comes after every call that had already begun.
	var inFlight money.Amount
	err = b.Store.Update(func(tx *store.Tx) error {
		record, err := store.OrZero(store.Load[bought](tx, b.boughtKey(s.id)))
		inFlight = record.Open.Minus(money.Amount(s.refused.Load()))
		return err
	})
	if err != nil {
		return false, err
	}
	standing, err := b.ask(ctx, s, Message{})
	if err != nil {
		return false, err
	}
	record, err := b.update(s, func(_ *store.Tx, record *bought) error {
		agreed = record.reconcile(standing, inFlight)
		return nil
	})
	if err == nil && record.active() {
		b.watch(s)
	}
	if err == nil && record.Disputed {
		return false, errDisputed
	}
	return agreed && err == nil, err
}
