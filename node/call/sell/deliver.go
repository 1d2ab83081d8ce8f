package sell

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"net/http"
	"sync"
	"time"

	"hanse/dht/fee"
	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/memory"
	"hanse/internal/store"
	"hanse/node/call"
	"hanse/node/call/link"
)

const (
	// slowPayment is how long an undecided payment counts towards its service's queue.
	slowPayment = 30 * time.Second
	// An answer of up to shortAnswer bytes needs no room in memory.
	shortAnswer = 4 << 10
)

// delivery is a sale in progress.
type delivery struct {
	sale
	order
	// service is nil after a restart, until the sale is about to run.
	service *Service
	feed    *saleFeed
	// interrupted means that an earlier attempt may have reached the service.
	interrupted bool
	// unwanted means that the request came only for its receipt, and costs nothing if it is not run.
	unwanted bool
	// leave ends the call's admission, and dropInput frees its memory. Each may be called twice.
	leave, dropInput func()
}

func (s *Seller) newDelivery(r request, p payment, split fee.Split) *delivery {
	terms, receipt := r.service.termsFor(r.capability), r.receipt(p.Request)
	receipt.Fee, receipt.InputHash = split.Fee, call.ContentHash(p.salt, r.Request.Input)
	return &delivery{
		sale: sale{
			Created: time.Now().UTC(), Payment: p.Charge, RequestHash: requestHash(r.Incoming, receipt.InputHash),
			Direct: terms.Link.Guest && !s.cfg.Wallet.Owns(p.To), Hosted: terms.Fee != nil, Receipt: receipt,
		},
		order:   order{Terms: terms, Input: r.Request.Input, Salt: p.salt},
		service: r.service, unwanted: p.hungUp && p.Partial, leave: func() {},
	}
}

// begin stores a new sale. One that is secured already is marked as started, which spares it a write.
func (d *delivery) begin(tx *store.Tx, charge escrow.Charge, lifetime time.Duration) error {
	d.Payment = charge
	d.Receipt.PaidBy(charge)
	if d.Terms.Link.Guest && !charge.Partial {
		if err := countGuestCall(tx, d.Terms.Agent); err != nil {
			return err
		}
	}
	stored := d.order
	if charge.State == escrow.Settled {
		d.Started = true
		stored = order{Salt: d.Salt}
	}
	return errors.Join(d.create(tx, lifetime), tx.Save(orderPrefix+d.id(), stored))
}

// lifetime is how long an ended sale is kept, where zero is for good. Money that goes to another wallet is
// not in this node's journal, so nothing else would record it.
func (s *Seller) lifetime(charge escrow.Charge) time.Duration {
	if !s.cfg.Wallet.Owns(charge.To) {
		return 0
	}
	return charge.KeptFor(s.cfg.KeepResults)
}

func (d *delivery) release() {
	d.leave()
	d.dropInput()
}

// saleFeed lets the callers of a sale follow it.
type saleFeed struct {
	*call.Feed
	// reply is a short answer that is on disk. It is set before the feed ends, and spares callers reading it back.
	reply *call.Reply
}

func (s *Seller) openFeed(id string) *saleFeed {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.feeds[id] = &saleFeed{Feed: call.NewFeed()}
	return s.feeds[id]
}

// feed is nil for a sale that has ended.
func (s *Seller) feed(id string) *saleFeed {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.feeds[id]
}

func (s *Seller) closeFeed(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if feed := s.feeds[id]; feed != nil {
		feed.End()
		delete(s.feeds, id)
	}
}

// resumeSale delivers a sale from the disk.
func (s *Seller) resumeSale(ctx context.Context, id string) error {
	stored, err := store.Load[order](s.cfg.Store, orderPrefix+id)
	if errors.Is(err, store.ErrNotFound) {
		s.closeFeed(id)
		return nil
	}
	if err != nil {
		return err
	}
	record, err := s.sale(id)
	if err != nil {
		return err
	}
	return s.deliver(ctx, &delivery{sale: record, order: stored, feed: s.feed(id), interrupted: record.Started, leave: func() {}, dropInput: func() {}})
}

// deliver takes a sale from wherever it stands to its recorded end.
func (s *Seller) deliver(ctx context.Context, d *delivery) error {
	ctx, done := memory.Open(ctx)
	defer done()
	defer d.release()
	scheme, err := s.cfg.Schemes.Named(d.Payment.Scheme)
	if err != nil {
		return err
	}
	if d.Payment.State == escrow.Pending {
		giveWay := time.AfterFunc(slowPayment, d.leave)
		d.Payment, err = scheme.Secure(s.waiting, d.Payment)
		giveWay.Stop()
		if err != nil && s.waiting.Err() != nil {
			s.closeFeed(d.id())
			return nil // The next start takes it up.
		}
		if err != nil {
			return err
		}
	}
	if !d.Payment.Partial {
		d.Receipt.PaidBy(d.Payment) // It has been decided since the sale began.
	}
	out, err := s.perform(ctx, d)
	d.leave()
	failure, failed := errors.AsType[*link.Failure](err)
	if err != nil && !failed {
		return err
	}
	if err := s.finish(ctx, scheme, d, out, failure); err != nil {
		return err
	}
	s.closeFeed(d.id())
	return nil
}

// perform gives a secured call to the service. A *link.Failure ends the sale, and any other error leaves it open.
func (s *Seller) perform(ctx context.Context, d *delivery) (out output, err error) {
	switch state := string(d.Payment.State); {
	case d.Payment.State != escrow.Settled:
		return out, &link.Failure{Code: "payment_" + state, Message: "the payment did not go through: it is " + state}
	case d.interrupted:
		return out, errInterrupted
	case d.unwanted:
		return out, &link.Failure{Code: link.Rejected, Message: "the caller gave the call up before it had begun"}
	case d.service == nil:
		if d.service, err = s.NewService(d.Terms); err != nil {
			return out, lostService(err)
		}
	}
	capability, err := call.Choose(d.service.Manifest, d.Receipt.Capability)
	if err != nil {
		return out, err
	}
	free, err := s.loadOf(d.Terms.Agent).takePlace(ctx, capability, call.LongestWait)
	if err != nil {
		return out, err
	}
	defer free()
	if !d.Started {
		d.Started = true
		if err := s.cfg.Store.UpdateWhenRoom(ctx, d.save); err != nil {
			return out, err
		}
	}
	out, failure := d.service.run(ctx, capability, jobOf(&d.Receipt, d.Input), s.destination(&d.Receipt, d.Salt, d.feed.Feed))
	if failure != nil {
		return out, failure
	}
	d.meter(capability, out.units)
	return out, nil
}

// meter lowers the charge to what the call used, where its scheme can take less than the ceiling.
func (d *delivery) meter(capability *manifest.Capability, units *uint64) {
	if units == nil || !d.Payment.Partial {
		return
	}
	split, lower := call.PriceOf(*units, capability, d.service.Manifest.Dialect, d.Terms.Fee, d.Payment.Ceiling)
	if lower {
		d.Payment.Amount, d.Receipt.Fee = split.Total, split.Fee
	}
}

// divide decides what becomes of the call's money. It returns a share that the scheme is to pass on.
func (s *Seller) divide(d *delivery, failure *link.Failure) (share escrow.Share) {
	paid, hosted := &d.Payment, d.Terms.Fee != nil
	if failure == nil && !paid.Partial {
		s.rejections.bought(d.Terms.Agent, paid.From)
	}
	switch {
	case failure != nil && paid.Partial:
		paid.Amount, d.Receipt.Fee = 0, 0
	case failure != nil && paid.State == escrow.Settled:
		d.Receipt.Refund = &call.Refund{Status: call.RefundOwed}
		if s.cfg.Wallet.Owns(paid.To) {
			d.Receipt.Refund.From = paid.To.Hex() // So the node sends it by itself.
		}
		if failure.Code == link.Rejected {
			s.rejections.add(d.Terms.Agent, paid.From)
		}
	case failure == nil && paid.Partial && d.Direct:
		share = escrow.Share{Amount: paid.Amount}
	case failure != nil, !hosted, paid.Amount <= d.Receipt.Fee:
	case paid.Partial:
		share = escrow.Share{To: d.Terms.Fee.Seller, Amount: paid.Amount - d.Receipt.Fee}
	default:
		d.Receipt.Share = &call.Share{Status: call.SharePending, To: d.Terms.Fee.Seller}
	}
	d.Receipt.Amount = paid.Amount
	return share
}

// finish captures the charge and stores the answer, in one commit, before anyone hears of either.
func (s *Seller) finish(ctx context.Context, scheme escrow.Scheme, d *delivery, out output, failure *link.Failure) (err error) {
	share := s.divide(d, failure)
	answer := s.conclude(&d.Receipt, d.Salt, out, failure)
	receipt := d.Receipt
	sign := sync.OnceValues(func() (jsontext.Value, error) { return receipt.Sign(s.cfg.Key, s.cfg.Network) })
	encode := call.EncodeAnswer
	if d.Payment.Partial {
		// Such answers come by the million, so they are stored without their receipts. This one is signed during the commit.
		encode = call.OpenAnswer
		go sign() //nolint:errcheck // The call below returns the same.
	} else if answer.Receipt, err = sign(); err != nil {
		return err
	}
	body, err := encode(answer)
	if err != nil {
		return err
	}
	id, keep := d.id(), s.cfg.KeepResults
	// A model server's reason for a rejection can quote the prompt, so the disk gets none.
	if failure != nil && failure.Code == link.Rejected && d.Terms.Link.OpenAI != "" {
		s.unstored.Add(id, body)
		answer.Error.Message = "the model's server rejected the request; its reason is not kept"
		if body, err = encode(answer); err != nil {
			return err
		}
	}
	err = scheme.Capture(ctx, d.Payment, share, func(tx *store.Tx, captured escrow.Charge) error {
		d.Payment = captured
		tx.Delete(orderPrefix + id)
		tx.Archive(answerPrefix+id, body, keep)
		if captured.Partial {
			tx.Archive(responsePrefix+id, []byte(captured.Response), keep)
		}
		if out.file != nil && call.IsEventStream(out.file.Type) {
			tx.SetFor(streamedPrefix+id, nil, keep)
		}
		if d.Receipt.Refund != nil && !d.Direct {
			tx.Set(unrefundedPrefix+id, nil)
		}
		if d.Receipt.Share != nil {
			tx.Set(unsharedPrefix+id, nil)
		}
		err := d.saveEnded(tx, s.lifetime(captured))
		if err != nil || !s.cfg.Wallet.Owns(captured.To) {
			return err
		}
		return d.journalize(tx)
	})
	if err != nil {
		return err
	}
	if signed, err := sign(); err == nil && failure == nil && d.Payment.Partial && len(body) <= shortAnswer {
		d.feed.reply = &call.Reply{Status: http.StatusOK, Body: call.WithReceipt(body, signed), Settled: d.Payment.Response}
	}
	s.startPayout(d.sale)
	return nil
}
