package call

import (
	"context"
	"encoding/binary"
	"encoding/json/jsontext"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/catalog"
)

// This file lends the buyer's and the seller's parts to bounties and escrowed calls.

// Choose is the buyer's choice of seller, for a call that is paid in another way. Unless try is done,
// the next seller is tried.
func (b *Buyer) Choose(ctx context.Context, o Order, try func(catalog.Offer) (done bool, err error)) error {
	o.ID = AccountOf(ctx).Short(o.ID)
	if err := o.check(); err != nil {
		return err
	}
	return b.eachSeller(ctx, o, func(offer catalog.Offer) (bool, error) {
		// No quote is asked for, so the ceiling is what is paid.
		if price := offer.Capability.Price; o.MaxPrice != nil && price > *o.MaxPrice {
			return false, errAboveMax(offer, *o.MaxPrice)
		}
		return try(offer)
	})
}

// Purpose is equal for two orders that ask the same.
func (o Order) Purpose() string { return "job/" + o.hash() }

// Spent finds the payment under an id that has landed or still can. One for another purpose is an error.
func (b *Buyer) Spent(id, purpose string) (payment escrow.Payment, found bool, err error) {
	if b.cfg.Rail == nil {
		return payment, false, ErrNoChain
	}
	for _, wallet := range b.cfg.wallets() {
		if payment, found, err = b.spentFrom(wallet, id, purpose); found || err != nil {
			break
		}
	}
	return payment, found, err
}

func (b *Buyer) spentFrom(wallet common.Address, id, purpose string) (payment escrow.Payment, found bool, err error) {
	t := b.firstTry(id, wallet)
	for try := uint32(0); ; try++ {
		binary.BigEndian.PutUint32(t.Nonce[nonceTagSize:], try)
		switch payment, err = b.cfg.Book.Get(escrow.RefOf(escrow.Spending, t.Name())); {
		case errors.Is(err, store.ErrNotFound):
			return payment, false, nil
		case err != nil:
			return payment, false, err
		case mayCost(payment) && payment.Request != purpose:
			return payment, false, errIDPaid(id)
		case mayCost(payment):
			return payment, true, nil
		}
	}
}

func errIDPaid(id string) error {
	return fault.New("id_reused", "the id %s has paid for something else", id)
}

// Spend signs a transfer from the wallet within the budget, and stores it, with whatever also writes,
// before it can leave. An id pays once.
func (b *Buyer) Spend(ctx context.Context, id, purpose string, to common.Address, amount money.Amount, also func(*store.Tx, escrow.Transfer) error) (escrow.Transfer, error) {
	defer b.cfg.Custody.takeTurn()()
	head, err := b.cfg.canPay(ctx, amount)
	if err != nil {
		return escrow.Transfer{}, err
	}
	nonce, err := b.nextNonce(id)
	if err != nil {
		return escrow.Transfer{}, err
	}
	transfer, err := b.cfg.Rail.Sign(b.cfg.Wallet, to, amount, nonce, time.Now().Add(b.cfg.SignFor))
	if err != nil {
		return escrow.Transfer{}, err
	}
	payment := escrow.Payment{Kind: escrow.Spending, Transfer: transfer, Request: purpose, Since: head, Allowance: string(AccountOf(ctx))}
	return transfer, b.cfg.Book.Record(payment, func(tx *store.Tx) error {
		if also == nil {
			return nil
		}
		return also(tx, transfer)
	})
}

// Quote makes every refusal that costs a buyer nothing, and returns the terms on which the job would run.
func (s *Seller) Quote(agent identity.AgentID, capability string, input jsontext.Value) (Terms, error) {
	w, err := s.accept(Incoming{Agent: agent, Request: Request{Capability: capability, Input: input}})
	if err != nil {
		return Terms{}, err
	}
	if err := w.service.Terms.Escrowable(); err != nil {
		return Terms{}, err
	}
	return w.service.Terms, s.probe(w)
}
