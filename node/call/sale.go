package call

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"time"

	"hanse/escrow"
	"hanse/internal/memory"
	"hanse/internal/store"
	"hanse/node/call/link"
)

const (
	// A sale is kept for good, an order until the sale ends, and an answer for KeepResults.
	salePrefix   = "sale/"
	orderPrefix  = "sale-order/"
	answerPrefix = "sale-answer/"
	// streamedPrefix marks the answers that go out as events.
	streamedPrefix = "sale-streamed/"

	// A payment that is this slow gives up its place, and queues for another if it lands.
	placeHeld = 30 * time.Second
)

// sale is the seller's record of a paid call.
type sale struct {
	Created     time.Time  `json:"created"`
	Payment     escrow.Ref `json:"payment"`
	RequestHash string     `json:"request_hash"`
	// Started is written before the service is touched, so that it runs at most once.
	Started bool `json:"started"`
	// Direct is true where a guest's own wallet was paid, so that the money was never this node's.
	Direct bool `json:"direct,omitzero"`
	// Receipt is unsigned, and follows the call.
	Receipt Receipt `json:"receipt"`
}

// order is what it takes to run a sale after a restart.
type order struct {
	RequestID string         `json:"request_id"`
	Terms     Terms          `json:"terms"`
	Input     jsontext.Value `json:"input"`
	Salt      string         `json:"salt"`
}

// fulfilment is a sale in progress.
type fulfilment struct {
	sale
	order
	service *Service
	// unreachable is why a restarted node has no service for the call, such as a key that is gone.
	unreachable error
	feed        *feed
	// leave frees the call's place, and is nil while it has none. release frees the payer's balance.
	leave, release func()
}

func (s *Seller) resume() error {
	orders, err := store.LoadAll[order](s.cfg.Store, orderPrefix)
	if err != nil {
		return err
	}
	for _, work := range orders {
		f := fulfilment{order: work}
		if f.sale, err = store.Load[sale](s.cfg.Store, salePrefix+work.RequestID); err != nil {
			return err
		}
		f.service, f.unreachable = s.NewService(work.Terms)
		payment, err := s.cfg.Book.Get(f.Payment)
		if err != nil {
			return err
		}
		_, f.release = s.holds.add(payment.Transfer)
		s.fulfil(f)
	}
	return errors.Join(s.resumePayouts(unrefundedPrefix, s.refundIfPending), s.resumePayouts(unsharedPrefix, s.payShare))
}

func (s *Seller) fulfil(f fulfilment) {
	f.feed = newFeed()
	s.mu.Lock()
	s.feeds[f.RequestID] = f.feed
	s.mu.Unlock()
	end := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.feeds, f.RequestID)
		close(f.feed.ended)
	}
	started := s.sales.start(f.RequestID, func(ctx context.Context) {
		ctx, done := memory.Open(ctx)
		defer done()
		defer end()
		defer f.release()
		defer f.giveUpPlace()
		if err := s.deliver(ctx, &f); err != nil && !errors.Is(err, context.Canceled) {
			s.cfg.Log.Error("a paid call is stuck; a restart takes it up again", "request", f.RequestID, "error", err)
		}
	})
	if !started {
		end()
	}
}

func (f *fulfilment) giveUpPlace() {
	if f.leave != nil {
		f.leave()
		f.leave = nil
	}
}

// deliver takes a sale from wherever it stands to its recorded end.
func (s *Seller) deliver(ctx context.Context, f *fulfilment) error {
	holding, cancel := context.WithTimeout(s.undecided, placeHeld)
	defer cancel()
	payment, err := s.cfg.Book.Wait(holding, f.Payment)
	if errors.Is(err, context.DeadlineExceeded) {
		f.giveUpPlace()
		payment, err = s.cfg.Book.Wait(s.undecided, f.Payment)
	}
	if err != nil {
		return err
	}
	f.release()
	f.Receipt.paidBy(payment)
	if f.Terms.Fee != nil && payment.Outcome.State == escrow.Settled {
		s.cfg.Custody.hold(f.RequestID, payment.Transfer.Amount)
	}
	switch {
	case payment.Outcome.State != escrow.Settled:
		return s.finish(ctx, f, payment, product{}, &link.Failure{
			Code: "payment_" + string(payment.Outcome.State), Message: "the payment did not go through: it is " + string(payment.Outcome.State),
		})
	case f.Started:
		return s.finish(ctx, f, payment, product{}, errInterrupted)
	case f.unreachable != nil:
		return s.finish(ctx, f, payment, product{}, lostService(f.unreachable))
	}

	capability, err := Choose(f.service.Manifest, f.Receipt.Capability)
	if err != nil {
		return err
	}
	if f.leave == nil {
		if f.leave, err = s.loadOf(f.Terms.Agent).queue(ctx, capability); err != nil {
			return err
		}
	}
	f.Started = true
	if err := s.cfg.Store.Insist(ctx, func(tx *store.Tx) error { return tx.Save(salePrefix+f.RequestID, f.sale) }); err != nil {
		return err
	}
	made, failure := f.service.run(ctx, capability, f.Receipt.job(f.Input), s.spool(&f.Receipt, f.Salt, f.feed))
	f.giveUpPlace()
	return s.finish(ctx, f, payment, made, failure)
}

// finish stores the answer before anyone hears it.
func (s *Seller) finish(ctx context.Context, f *fulfilment, payment escrow.Payment, made product, failure *link.Failure) error {
	if failure != nil && payment.Outcome.State == escrow.Settled {
		f.Receipt.Refund = s.firstRefund(payment)
	} else if fee := f.Terms.Fee; failure == nil && fee != nil && f.Receipt.Amount > f.Receipt.Fee {
		f.Receipt.Share = &Share{Status: SharePending, To: fee.Seller}
	}
	answer, err := s.conclude(&f.Receipt, f.Salt, made, failure)
	if err != nil {
		return err
	}
	body, err := json.Marshal(answer)
	if err != nil {
		return err
	}
	err = s.cfg.Store.Insist(ctx, func(tx *store.Tx) error {
		tx.Delete(orderPrefix + f.RequestID)
		tx.SetFor(answerPrefix+f.RequestID, body, s.cfg.KeepResults)
		if made.file != nil && isEventStream(made.file.Type) {
			tx.SetFor(streamedPrefix+f.RequestID, nil, s.cfg.KeepResults)
		}
		if f.Receipt.Refund != nil && !f.Direct {
			tx.Set(unrefundedPrefix+f.RequestID, nil)
		}
		if f.Receipt.Share != nil {
			tx.Set(unsharedPrefix+f.RequestID, nil)
		}
		return tx.Save(salePrefix+f.RequestID, f.sale)
	})
	switch {
	case err != nil:
	case f.Receipt.Refund != nil:
		s.refundIfPending(f.sale, payment)
	case f.Receipt.Share != nil:
		s.payShare(f.sale, payment)
	default:
		s.cfg.Custody.hold(f.RequestID, 0)
	}
	return err
}
