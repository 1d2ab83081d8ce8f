package exact

import (
	"context"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/store"
)

// Prepare implements escrow.Payer. It always asks for a 402, so that nothing is signed for a seller that cannot serve.
func (s *Scheme) Prepare(ctx context.Context, in escrow.Intent) (escrow.Offer, error) {
	if s.wallet.Chain == nil {
		return escrow.Offer{}, wallet.ErrNoChain
	}
	challenge, err := in.Challenge(ctx)
	if err != nil {
		return escrow.Offer{}, err
	}
	offer, err := x402.ReadChallenge(challenge, *s.wallet.Chain)
	if err != nil {
		return offer, fault.New("bad_challenge", "the seller cannot be paid from this node: %v", err)
	}
	return offer, nil
}

// CanPay implements escrow.Payer.
func (s *Scheme) CanPay(ctx context.Context, _ escrow.Intent, offer escrow.Offer) error {
	return s.wallet.CanPay(ctx, offer.Amount)
}

// Authorize implements escrow.Payer.
func (s *Scheme) Authorize(ctx context.Context, in escrow.Intent, offer escrow.Offer, record func(*store.Tx, escrow.Charge, string) error) error {
	spending := wallet.Spending{
		ID: in.ID, Allowance: in.Allowance, To: offer.PayTo, Amount: offer.Amount,
		Request: func(name escrow.Name) string { return in.Request(offer, name) },
	}
	_, err := s.wallet.Spend(ctx, spending, func(tx *store.Tx, payment escrow.Payment) error {
		return record(tx, payment.Charge(), x402.PaymentHeader(*s.wallet.Chain, offer, payment.Transfer))
	})
	return err
}

// Present implements escrow.Payer.
func (s *Scheme) Present(_ escrow.Charge, header string) (string, error) { return header, nil }

// Retry implements escrow.Payer. A signature that has left can land whatever the seller says, so it is
// sent until it has landed or expired.
func (s *Scheme) Retry(_ context.Context, _ escrow.Charge, header, _ string) (string, error) {
	return header, nil
}

// Miss implements escrow.Payer.
func (s *Scheme) Miss(ctx context.Context, _ escrow.Charge, record func(*store.Tx) error) error {
	return s.wallet.Store.UpdateWhenRoom(ctx, record)
}

// Settle implements escrow.Payer. The Book frees the budget by itself, when the chain decides.
func (s *Scheme) Settle(ctx context.Context, _ escrow.Charge, record func(*store.Tx) error) error {
	return s.wallet.Store.UpdateWhenRoom(ctx, record)
}
