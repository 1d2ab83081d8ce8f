package buy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/node/call"
	"hanse/node/catalog"
)

// shopping is one order's way from seller to seller.
type shopping struct {
	*Buyer
	order call.Order
	open  *openCall
	// failed holds the ids of the paid tries that have failed, and cost is the most that they can come to.
	failed []string
	cost   money.Amount
	// served are the sellers that have had a payment or the work, which are not tried again.
	served []server
	// result is the last free call's.
	result *call.Result
	// lost is why a free call that may have reached its service has no result.
	lost error
	// stuck is why a paid try could not be recorded.
	stuck error
}

// buy finds a seller and makes the call. Where that ends with nothing paid, it returns a free call's result
// or a refusal. After a payment, the record has the result, and an error leaves the call open.
func (b *Buyer) buy(ctx context.Context, o call.Order, c *openCall) (*call.Result, error) {
	if call.IsURL(o.Target) {
		return b.buyURL(ctx, o, c)
	}
	s := &shopping{Buyer: b, order: o, open: c}
	refusal := b.whileAway(ctx, o, func() error {
		return b.eachSeller(ctx, o, !o.Escrowed(), func(offer catalog.Offer) (bool, error) { return s.try(ctx, offer) })
	})
	switch {
	case c.isPaid():
		return nil, s.stuck
	case s.result != nil:
		return s.result, nil
	}
	return nil, cmp.Or(s.lost, refusal)
}

// mayHaveRun is true of an unpaid request's error that does not show that the service was left alone.
func mayHaveRun(err error) bool {
	return errors.Is(err, errRanUnpaid) || fault.Is(err, "bad_answer") || fault.Is(err, "home_unreachable") && !errors.Is(err, call.ErrNotSent)
}

var (
	errPassedOver = fault.New("conflict", "the call cannot move on to that seller")
	errHungUp     = fault.New("conflict", "the caller hung up before any seller had the call")
)

// try reports whether the order is done with, and otherwise why not.
func (s *shopping) try(ctx context.Context, offer catalog.Offer) (done bool, err error) {
	if s.open.HungUp() {
		return true, errHungUp
	}
	free := offer.Capability.Price == 0
	if slices.Contains(s.served, serverOf(offer.Listing)) || free && len(s.failed) > 0 || s.overTotal(offer) {
		return false, errPassedOver
	}
	s.open.setSeller(offer.Agent, offer.Capability.ID)
	end := s.traffic.begin(s.order, serverOf(offer.Listing), s.open.Feed)
	var answer call.Answer
	defer func() { end(answer.Status == call.Completed) }()
	switch {
	case free:
		s.open.place()
		result, err := s.callFree(ctx, s.order, offer, s.open)
		if mayHaveRun(err) && !s.order.MayRepeat() && !offer.Capability.Safe {
			s.lost = err
			return true, nil
		}
		if err != nil {
			return false, err
		}
		s.result, answer = result, result.Answer
		s.runs.Add(s.order.Target, time.Now())
		return s.endsWith(offer, answer, s.order.MayRepeat())
	case s.order.Escrowed():
		done, err = s.callEscrowed(ctx, s.order, offer, s.open)
		s.stuck = err
		return done, err
	}

	p := s.nextTry(offer)
	done, err = s.callPaid(ctx, s.order, offer, p)
	if !p.recorded {
		return done, err
	}
	if err != nil {
		s.stuck = err
		return true, err
	}
	charge := p.record.Payment
	s.noteRun(s.order.Target, charge)
	answer, s.failed = p.record.Answer, append(s.failed, p.id)
	// A Partial charge with no receipt costs nothing if its seller has died, and up to its ceiling if a late answer comes.
	unsure := charge.Partial && answer.Receipt == nil
	// Without a total, a call leaves only one such try behind, so it pays at most two sellers.
	paid := charge.MayCost() && !unsure || unsure && s.cost > 0
	if unsure || charge.MayCost() {
		s.cost += charge.Ceiling
	}
	// The service is never touched under a payment that did not land.
	untouched := !charge.State.MayCost()
	return s.endsWith(offer, answer, untouched || s.order.MayRepeat() && (!paid || s.order.MaxTotal != nil))
}

func (s *shopping) overTotal(offer catalog.Offer) bool {
	return len(s.served) > 0 && s.order.MaxTotal != nil && s.cost+offer.Capability.Price > *s.order.MaxTotal
}

// endsWith lets only a failure move on, and only before its caller can have seen any event.
func (s *shopping) endsWith(offer catalog.Offer, answer call.Answer, mayMoveOn bool) (done bool, err error) {
	if answer.Status != call.Failed || !mayMoveOn || s.open.IsStreaming() {
		return true, nil
	}
	s.served = append(s.served, serverOf(offer.Listing))
	return false, answer.Error
}

// nextTry gives each further paid try a purchase of its own, since an id pays once. No caller's id has a space.
func (s *shopping) nextTry(offer catalog.Offer) *paidCall {
	p := &paidCall{receiver: s.newReceiver(s.open, s.order, offer), impatient: s.order.MayRepeat()}
	if tries := len(s.failed); tries > 0 {
		p.id, p.follows = fmt.Sprintf("%s %d", s.order.ID, tries+1), s.failed[tries-1]
	}
	return p
}

// lastTry follows a call to the purchase that has its outcome. cost says whether any on the way may have cost money.
func (b *Buyer) lastTry(id string) (last string, record purchase, cost bool, err error) {
	for {
		record, err = b.purchase(id)
		cost = cost || record.Payment.MayCost() || record.Payment.State == escrow.Pending
		if err != nil || record.Next == "" {
			return id, record, cost, err
		}
		id = record.Next
	}
}

func setNext(tx *store.Tx, id, next string) error {
	if id == "" {
		return nil
	}
	record, err := store.Load[purchase](tx, purchasePrefix+id)
	if err != nil {
		return err
	}
	record.Next = next
	return tx.Save(purchasePrefix+id, record)
}
