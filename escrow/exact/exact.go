// Package exact is x402's exact scheme: each call is one transfer of its ceiling, which lands on the
// chain before the work starts.
package exact

import (
	"context"
	"sync"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/escrow/x402"
	"hanse/internal/money"
)

// Scheme suits any call. It keeps each charge as a payment in the Book.
type Scheme struct {
	wallet *wallet.Wallet
	least  func(context.Context) money.Amount
	claim  Claim

	mu sync.Mutex
	// promises are by payer.
	promises map[common.Address][]*promise
}

// Claim reports whether this node is the first of those that sell for a wallet to be given a payment.
type Claim func(ctx context.Context, wallet common.Address, payment string) bool

// New returns the scheme of a wallet. Without a chain, it only reads earlier charges. It takes no payment
// below least, which another scheme can take without loss.
func New(w *wallet.Wallet, least func(context.Context) money.Amount, claim Claim) *Scheme {
	return &Scheme{wallet: w, least: least, claim: claim, promises: map[common.Address][]*promise{}}
}

// Name implements escrow.Scheme.
func (s *Scheme) Name() string { return escrow.Exact }

// Refresh implements escrow.Scheme.
func (s *Scheme) Refresh(c escrow.Charge) (escrow.Charge, error) {
	payment, err := s.wallet.Book.Get(c.Ref)
	if err != nil {
		return c, err
	}
	return chargeOf(payment), nil
}

// Secure implements escrow.Scheme.
func (s *Scheme) Secure(ctx context.Context, c escrow.Charge) (escrow.Charge, error) {
	payment, err := s.wallet.Book.Wait(ctx, c.Ref)
	if err != nil {
		return c, err
	}
	return chargeOf(payment), nil
}

func chargeOf(payment escrow.Payment) escrow.Charge {
	charge := payment.Charge()
	if payment.Kind == escrow.Income {
		charge.Response = x402.SettledHeader(payment.Transfer, payment.Outcome)
	}
	return charge
}
