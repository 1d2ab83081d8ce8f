package sell

import (
	"cmp"
	"context"
	"errors"
	"sync"

	reasons "github.com/x402-foundation/x402/go/v2/mechanisms/evm/exact/facilitator"

	"hanse/dht/fee"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/call"
)

// A stock client echoes the secret as it was given; a longer one is not ours.
const shortestSecret, longestSecret = 16, 128

var errPaymentUsed = fault.New("payment_used", "this payment was already used, for another request or by someone else; it buys nothing more")

// payment is a payment header, as its scheme read it.
type payment struct {
	escrow.Proof
	scheme       escrow.Scheme
	secret, salt string
	hungUp       bool
}

// executePaid ties a payment to its first request. That request, sent again, gets the same answer
// whatever has been published since.
func (s *Seller) executePaid(ctx context.Context, in Incoming) (call.Reply, error) {
	scheme, proof, unreadable := s.readPayment(in)
	if unreadable == nil && proof.Serve != nil {
		return s.refundDeposit(ctx, in)
	}
	if err := in.Request.Check(); err != nil {
		return call.Reply{}, err
	}
	if unreadable != nil {
		return call.Reply{}, fault.New("invalid_payment", "%v", unreadable)
	}
	p := payment{Proof: proof, scheme: scheme, secret: proof.Extra[call.SecretMember], hungUp: in.Request.HungUp}
	p.salt = call.SaltOf(p.secret)
	p.Request = call.RequestID(s.node, p.Name, p.secret)

	// Copies of one payment take turns, so that only the first is admitted or asks the chain.
	unlock, err := s.turns.Lock(ctx, string(p.Name))
	if err != nil {
		return call.Reply{}, err
	}
	unlock = sync.OnceFunc(unlock)
	defer unlock()

	earlier, found, err := s.earlier(in, p)
	if err != nil {
		return call.Reply{}, err
	}
	if found {
		unlock()
		return s.answer(ctx, earlier, p)
	}
	if err := s.cfg.Blocks.CheckPayer(p.From); err != nil {
		return call.Reply{}, err
	}
	r, err := s.match(ctx, in)
	if err != nil {
		return call.Reply{}, err
	}
	if r.capability.Price == 0 && p.Partial {
		// Its buyer sent no request for a 402, and expects a receipt for this payment.
		return call.Reply{}, fault.New("bad_challenge", "%s is free now; search for it again", r.service.Manifest.Name)
	}
	if r.capability.Price == 0 {
		unlock()
		return s.executeFree(ctx, r)
	}
	r.partial = p.Partial
	record, err := s.accept(ctx, r, p)
	unlock()
	if refusal, refused := errors.AsType[*escrow.Refusal](err); refused {
		return s.challenge(ctx, r, scheme.Name(), refusal)
	}
	if err != nil {
		return call.Reply{}, err
	}
	return s.answer(ctx, record, p)
}

func (s *Seller) readPayment(in Incoming) (escrow.Scheme, escrow.Proof, error) {
	if in.Proof == nil {
		return s.cfg.Schemes.Read(in.Payment)
	}
	scheme, err := s.cfg.Schemes.Named(in.Proof.Scheme)
	return scheme, *in.Proof, err
}

// earlier finds the sale that a request repeats. Any other use of a known payment is an error.
func (s *Seller) earlier(in Incoming, p payment) (record sale, found bool, err error) {
	record, err = s.sale(p.Request)
	if errors.Is(err, call.ErrNoReceipt) {
		claimed, err := p.scheme.Claimed(p.Proof)
		switch {
		case err != nil:
			return record, false, call.Unknown(p.Request, err)
		case claimed:
			return record, false, errPaymentUsed
		}
		return record, false, nil
	}
	if err != nil {
		return record, false, call.Unknown(p.Request, err)
	}
	hash := requestHash(in, call.ContentHash(p.salt, in.Request.Input))
	if record.RequestHash != hash || record.Payment.To != p.To || record.Payment.Ceiling != p.Ceiling {
		return record, false, errPaymentUsed
	}
	return record, true, nil
}

// requestHash is equal for two requests that ask the same, however their JSON is spaced.
func requestHash(in Incoming, inputHash string) string {
	return identity.Digest(in.Agent.String(), in.Request.Capability, inputHash).String()
}

// accept has a new payment checked and recorded with its sale, and starts on that.
func (s *Seller) accept(ctx context.Context, r request, p payment) (sale, error) {
	split, err := s.price(r, p)
	if err == nil {
		err = s.canServe(r, p)
	}
	if err != nil {
		return sale{}, err
	}
	dropInput, err := memory.Inputs.Reserve(ctx, len(r.Request.Input))
	if err != nil {
		return sale{}, err
	}
	p.Split = s.splitOf(r, split)
	d := s.newDelivery(r, p, split)
	d.dropInput = dropInput
	s.hold(d.sale)

	if r.declared() && !s.cfg.Closed {
		s.cfg.Wallet.Rail.Declare(p.Name, r.declaration)
	}

	var refusal error
	err = p.scheme.Accept(ctx, p.Proof, func(tx *store.Tx, charge escrow.Charge) error {
		// Only a payment that its scheme has verified counts against any limit.
		if len(p.secret) < shortestSecret || len(p.secret) > longestSecret {
			return &escrow.Refusal{Reason: reasons.ErrInvalidPayload, Detail: "accepted.extra must repeat the 402's " + call.SecretMember}
		}
		leave, err := s.admit(r)
		if err != nil {
			refusal = err
			return err
		}
		d.leave = leave
		return d.begin(tx, charge, s.lifetime(charge))
	})
	if err != nil {
		d.release()
		s.cfg.Wallet.ReleasePayment(p.Charge)
		return sale{}, cmp.Or(refusal, s.whyNotAccepted(p.Request, err))
	}
	record := d.sale
	d.feed = s.openFeed(p.Request)
	s.sales.StartWith(p.Request, func(ctx context.Context) error { return s.deliver(ctx, d) })
	return record, nil
}

// price holds a payment to the service's terms, and divides it.
func (s *Seller) price(r request, p payment) (fee.Split, error) {
	terms, price := r.service.Terms, r.capability.OwnPrice()
	if r.quoted() {
		price = p.Ceiling
	}
	split := terms.Fee.Split(r.service.Manifest.Dialect, price)
	switch {
	case p.To != terms.Payout:
		return split, &escrow.Refusal{Reason: reasons.ErrRecipientMismatch, Detail: "pay to " + terms.Payout.Hex()}
	case r.quoted() && !s.honours(r, price, p.Extra[quoteMember]):
		return split, &escrow.Refusal{Reason: reasons.ErrAuthorizationValueMismatch, Detail: "that amount is not an open quote for this input"}
	case p.Ceiling != split.Total:
		return split, &escrow.Refusal{Reason: reasons.ErrAuthorizationValueMismatch, Detail: "pay exactly " + r.capability.Price.String()}
	}
	return split, nil
}

// share is what a hosted agent gets of a payment, and zero for any other.
func (r request) share(paid money.Amount) money.Amount {
	rule := r.service.Terms.Fee
	if rule == nil {
		return 0
	}
	if !r.quoted() {
		paid = r.capability.OwnPrice()
	}
	return rule.Split(r.service.Manifest.Dialect, paid).Share
}

// canServe takes more care where a failure would cost a refund.
func (s *Seller) canServe(r request, p payment) error {
	if !p.Partial {
		if err := s.rejections.allow(r.Agent, p.From); err != nil {
			return err
		}
		if err := s.probe(r); err != nil {
			return err
		}
		if rail := s.cfg.Wallet.Rail; rail != nil {
			if err := rail.CheckMinimum(r.share(p.Ceiling)); err != nil {
				return s.cannotSettle(err)
			}
		}
	}
	return s.hasDisk(r)
}

func (s *Seller) whyNotAccepted(id string, err error) error {
	if _, refused := errors.AsType[*escrow.Refusal](err); refused {
		return err
	}
	switch {
	case errors.Is(err, escrow.ErrClaimed):
		return errPaymentUsed
	case errors.Is(err, escrow.ErrUnavailable), errors.Is(err, store.ErrDiskFull):
		return s.cannotSettle(err)
	}
	// A failed commit may still have reached the disk.
	return call.Unknown(id, err)
}
