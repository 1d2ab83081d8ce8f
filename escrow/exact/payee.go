package exact

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/store"
)

var errTooSmall = &escrow.Refusal{Reason: "unsupported_scheme", Detail: "a transfer would cost more gas than this price; pay by batch-settlement"}

// Require implements escrow.Payee.
func (s *Scheme) Require(ctx context.Context, offer escrow.Offer) (escrow.Requirements, error) {
	if err := s.wallet.CanSettle(ctx); err != nil {
		return escrow.Requirements{}, err
	}
	rail := s.wallet.Rail
	if err := cmp.Or(rail.CheckMinimum(offer.Amount, offer.Share), rail.CheckPayee(ctx, offer.PayTo)); err != nil {
		return escrow.Requirements{}, err
	}
	if offer.Amount < s.least(ctx) {
		return escrow.Requirements{}, errTooSmall
	}
	return x402.Requirements(*s.wallet.Chain, offer), nil
}

// Read implements escrow.Payee. As the last scheme, it says what is wrong with any header.
func (s *Scheme) Read(header string) (escrow.Proof, error) {
	transfer, extra, err := x402.ReadPayment(header)
	payment := escrow.Payment{Kind: escrow.Income, Transfer: transfer, Outcome: escrow.Outcome{State: escrow.Pending}}
	return escrow.Proof{Charge: payment.Charge(), Extra: extra, Signed: transfer}, err
}

// Claimed implements escrow.Payee.
func (s *Scheme) Claimed(p escrow.Proof) (bool, error) {
	_, err := s.wallet.Book.Get(p.Ref)
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Accept implements escrow.Payee. The transfer is broadcast only once it is on record.
func (s *Scheme) Accept(ctx context.Context, p escrow.Proof, record func(*store.Tx, escrow.Charge) error) error {
	if err := s.wallet.CanSettle(ctx); err != nil {
		return refusalFor(err)
	}
	if p.Ceiling < s.least(ctx) {
		return errTooSmall
	}
	transfer := p.Signed.(escrow.Transfer)
	promise := &promise{Transfer: transfer}
	s.begin(promise)
	defer s.end(promise)
	since, err := s.verify(ctx, promise)
	if err != nil {
		return refusalFor(err)
	}
	// An authorization names a wallet and no node, so the payer may have sent it to another node too.
	if !s.claim(ctx, transfer.To, string(transfer.Name())) {
		return escrow.ErrClaimed
	}
	payment := escrow.Payment{Kind: escrow.Income, Transfer: transfer, Request: p.Request, Since: since}
	return s.wallet.Book.Record(payment, func(tx *store.Tx) error { return record(tx, p.Charge) })
}

// promise is a transfer that is being accepted, and so may not be in the Book yet. The Scheme's mu guards its flags.
type promise struct {
	escrow.Transfer
	// overtaken says that another of the payer's has been accepted meanwhile, which may have landed after
	// the balance was read.
	verified, overtaken bool
}

func (s *Scheme) begin(p *promise) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.promises[p.From] = append(s.promises[p.From], p)
}

// noteVerified returns the payer's verified transfers, with this one.
func (s *Scheme) noteVerified(p *promise) (verified []escrow.Transfer, overtaken bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.verified = true
	for _, other := range s.promises[p.From] {
		if other.verified {
			verified = append(verified, other.Transfer)
		}
	}
	return verified, p.overtaken
}

func (s *Scheme) end(p *promise) {
	s.mu.Lock()
	defer s.mu.Unlock()
	others := slices.DeleteFunc(s.promises[p.From], func(other *promise) bool { return other == p })
	for _, other := range others {
		other.overtaken = true
	}
	s.promises[p.From] = others
	if len(others) == 0 {
		delete(s.promises, p.From)
	}
}

// verify also makes sure that one balance is not promised to several calls.
func (s *Scheme) verify(ctx context.Context, p *promise) (since uint64, err error) {
	// These may land after Verify has read the balance.
	hadOthers := len(s.wallet.Book.Incoming(p.From)) > 0
	since, err = s.wallet.Rail.Verify(ctx, p.Transfer)
	if err != nil {
		return 0, err
	}
	verified, overtaken := s.noteVerified(p)
	promised := s.wallet.Book.Incoming(p.From)
	for _, transfer := range verified {
		promised[transfer.Nonce] = transfer
	}
	if len(promised) == 1 && !hadOthers && !overtaken {
		return since, nil
	}
	covered, err := s.wallet.Rail.Covers(ctx, p.From, slices.Collect(maps.Values(promised)))
	if err == nil && !covered {
		err = &escrow.Refusal{Reason: escrow.ReasonInsufficientBalance, Detail: "the payer's balance is promised to its other calls"}
	}
	return since, err
}

func refusalFor(err error) error {
	if errors.Is(err, escrow.ErrUsed) {
		return escrow.ErrClaimed
	}
	if refusal, ok := errors.AsType[*escrow.Refusal](err); ok {
		return refusal
	}
	return errors.Join(escrow.ErrUnavailable, err)
}

// Capture implements escrow.Payee. The ceiling has been paid already.
func (s *Scheme) Capture(ctx context.Context, c escrow.Charge, _ escrow.Share, record func(*store.Tx, escrow.Charge) error) error {
	return s.wallet.Store.UpdateWhenRoom(ctx, func(tx *store.Tx) error { return record(tx, c) })
}
