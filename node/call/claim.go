package call

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	reasons "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/facilitator"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/internal/store"
)

// A stock client echoes the secret as it was given; a longer one is not ours.
const shortestSecret, longestSecret = 16, 128

var errPaymentUsed = fault.New("payment_used", "this payment was already used, for another request or by someone else; it buys nothing more")

// executePaid ties a payment to its first request. That request, sent again, gets the same answer
// whatever has been published since.
func (s *Seller) executePaid(ctx context.Context, in Incoming) (Reply, error) {
	transfer, extra, err := x402.ReadPayment(in.Payment)
	if err != nil {
		return Reply{}, fault.New("invalid_payment", "%v", err)
	}
	secret := extra[secretMember]
	id := requestID(s.node, string(transfer.Name()), secret)

	// Copies of one payment take turns, so that only the first takes a place or asks the chain.
	unlock, err := s.claims.Lock(ctx, transfer.Name())
	if err != nil {
		return Reply{}, err
	}
	unlock = sync.OnceFunc(unlock)
	defer unlock()

	switch known, err := s.cfg.Book.Get(escrow.RefOf(escrow.Income, transfer.Name())); {
	case errors.Is(err, store.ErrNotFound):
		w, err := s.accept(in)
		if err = cmp.Or(err, s.cfg.Blocks.CheckPayer(transfer.From)); err != nil {
			return Reply{}, err
		}
		if w.capability.Price == 0 {
			unlock()
			return s.executeFree(ctx, w)
		}
		err = s.claim(ctx, w, transfer, id, extra)
		if invalid, ok := errors.AsType[*x402.InvalidError](err); ok {
			unlock()
			return s.challenge(ctx, w, invalid.Reason+": "+invalid.Detail)
		}
		if err != nil {
			return Reply{}, err
		}
	case err != nil:
		return Reply{}, errUnknown(id, err)
	case known.Request != id || known.Transfer.To != transfer.To || known.Transfer.Amount != transfer.Amount:
		return Reply{}, errPaymentUsed
	}
	unlock()
	return s.answer(ctx, id, requestHash(in, secret), saltOf(secret))
}

// requestHash is equal for two requests that ask the same, however their JSON is spaced.
func requestHash(in Incoming, secret string) string {
	return digest(in.Agent.String(), in.Request.Capability, contentHash(saltOf(secret), in.Request.Input)).String()
}

// claim checks a new payment and records it with its request. Only then can it be broadcast.
func (s *Seller) claim(ctx context.Context, w wanted, transfer escrow.Transfer, id string, extra map[string]string) error {
	if s.cfg.Rail == nil {
		return s.cannotSettle(ErrNoChain)
	}
	secret, price := extra[secretMember], w.capability.OwnPrice()
	if w.quoted() {
		price = transfer.Amount
	}
	split := w.service.Terms.Fee.Split(w.service.Manifest.Dialect, price)
	switch {
	case transfer.To != w.service.Terms.Payout:
		return &x402.InvalidError{Reason: reasons.ErrRecipientMismatch, Detail: "pay to " + w.service.Terms.Payout.Hex()}
	case w.quoted() && !s.honours(w, price, extra[quoteMember]):
		return &x402.InvalidError{Reason: reasons.ErrAuthorizationValueMismatch, Detail: "that amount is not an open quote for this input"}
	case transfer.Amount != split.Total:
		return &x402.InvalidError{Reason: reasons.ErrAuthorizationValueMismatch, Detail: "pay exactly " + w.capability.Price.String()}
	}
	balanceOutdated, unwatch := s.holds.watch(transfer.From)
	defer unwatch()
	since, err := s.cfg.Rail.Verify(ctx, transfer)
	if err != nil {
		return s.refusalFor(err)
	}
	if len(secret) < shortestSecret || len(secret) > longestSecret {
		return &x402.InvalidError{Reason: reasons.ErrInvalidPayload, Detail: "accepted.extra must repeat the 402's " + secretMember}
	}
	if err := s.ready(ctx, w); err != nil {
		return err
	}

	ahead, release := s.holds.add(transfer)
	leave := func() {}
	started := false
	defer func() {
		if !started {
			release()
			leave()
		}
	}()
	if len(ahead) > 0 || balanceOutdated() {
		covered, err := s.cfg.Rail.Covers(ctx, transfer.From, append(ahead, transfer))
		if err != nil {
			return s.cannotSettle(err)
		}
		if !covered {
			return &x402.InvalidError{Reason: x402.ReasonInsufficientBalance, Detail: "the payer's balance is promised to its other calls"}
		}
	}
	dropInput, err := memory.Inputs.Reserve(ctx, len(w.Request.Input))
	if err != nil {
		return err
	}
	admitted, err := s.admit(w)
	if err != nil {
		dropInput()
		return err
	}
	leave = func() {
		admitted()
		dropInput()
	}

	payment := escrow.Payment{Kind: escrow.Income, Transfer: transfer, Request: id, Since: since}
	record := sale{Created: time.Now().UTC(), Payment: payment.Ref(), RequestHash: requestHash(w.Incoming, secret), Receipt: w.receipt(id, saltOf(secret))}
	record.Receipt.paidBy(payment)
	record.Receipt.Fee = split.Fee
	record.Direct = w.service.Terms.Link.Guest && s.cfg.keyOf(transfer.To) == nil
	record.Receipt.Settlement = string(escrow.Pending)
	work := order{RequestID: id, Terms: w.service.Terms, Input: w.Request.Input, Salt: saltOf(secret)}
	err = s.cfg.Book.Record(payment, func(tx *store.Tx) error {
		tx.Set(saleByTimePrefix+newestFirst(record.Created)+id, []byte(id))
		return errors.Join(tx.Save(salePrefix+id, record), tx.Save(orderPrefix+id, work))
	})
	if errors.Is(err, store.ErrDiskFull) {
		return s.cannotSettle(err)
	}
	if err != nil {
		// A failed commit may still have reached the disk.
		return errUnknown(id, err)
	}
	started = true
	s.fulfil(fulfilment{sale: record, order: work, service: w.service, leave: leave, release: release})
	return nil
}

func (s *Seller) refusalFor(err error) error {
	if errors.Is(err, x402.ErrUsed) {
		return errPaymentUsed
	}
	if _, invalid := errors.AsType[*x402.InvalidError](err); invalid {
		return err
	}
	return s.cannotSettle(err)
}

// errUnknown is for a failure of the node itself once a payment may be on record.
func errUnknown(id string, cause error) error {
	unknown := fault.New("outcome_unknown",
		"the seller's node cannot tell how this call stands; do not pay again, but send the same request later")
	unknown.Charged, unknown.RequestID = true, id
	return errors.Join(unknown, cause)
}
