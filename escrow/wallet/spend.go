package wallet

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
)

const (
	// nonceSecretKey holds what keeps a purchase's id from showing in its nonce. A backup carries it.
	nonceSecretKey = "purchase-secret"
	// A purchase's nonce is this many bytes that name its id, and then a count of the earlier tries.
	nonceTagSize = common.HashLength - 4
)

// Spending is a transfer that the node signs for its payee to submit.
type Spending struct {
	// ID pays once. The nonce is derived from it, so that a node restored from a backup can tell from the
	// token's logs which ids it has paid for since.
	ID string
	// Allowance names the budget, besides the node's, that it counts against.
	Allowance string
	To        common.Address
	Amount    money.Amount
	// Request says what the transfer with that name pays for.
	Request func(escrow.Name) string
}

// Spend signs a transfer within the budget, and stores it before it can leave. record, if set, runs in
// the same update. The caller spends under one id at a time.
func (w *Wallet) Spend(ctx context.Context, s Spending, record func(*store.Tx, escrow.Payment) error) (escrow.Payment, error) {
	nonce, err := w.nextNonce(s.ID)
	if err != nil {
		return escrow.Payment{}, err
	}
	head, err := w.Reserve(ctx, nonce, s.Amount)
	if err != nil {
		return escrow.Payment{}, err
	}
	defer w.Release(nonce)
	transfer, err := w.Rail.Sign(w.keys[w.Address()], s.To, s.Amount, nonce, time.Now().Add(w.SignFor))
	if err != nil {
		return escrow.Payment{}, err
	}
	payment := escrow.Payment{
		Kind: escrow.Spending, Transfer: transfer, Request: s.Request(transfer.Name()), Allowance: s.Allowance,
		Since: head, Outcome: escrow.Outcome{State: escrow.Pending},
	}
	return payment, w.Book.Record(payment, func(tx *store.Tx) error {
		if record == nil {
			return nil
		}
		return record(tx, payment)
	})
}

// Spent finds the payment under an id that has landed or still can. One for another request is an error.
func (w *Wallet) Spent(id, request string) (payment escrow.Payment, found bool, err error) {
	if w.Rail == nil {
		return payment, false, ErrNoChain
	}
	for _, from := range w.addresses {
		payment, found, err = w.lastTry(id, from)
		if found && payment.Request != request {
			return payment, false, errIDPaid(id)
		}
		if found || err != nil {
			break
		}
	}
	return payment, found, err
}

// CheckUnpaid refuses an id that a transfer has paid for, so that no other scheme pays for it again.
func (w *Wallet) CheckUnpaid(id string) error {
	_, err := w.nextNonce(id)
	return err
}

// Keep sets an amount aside as Reserve does, without asking whether it is free. It is for money that is owed.
func (w *Wallet) Keep(nonce common.Hash, from common.Address, amount money.Amount) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.holds[nonce] = hold{from: from, amount: amount}
}

// nextNonce refuses an id that any of the wallet's addresses has paid for.
func (w *Wallet) nextNonce(id string) (nonce common.Hash, err error) {
	if w.Rail == nil {
		return nonce, ErrNoChain
	}
	// The current address comes last, so the nonce is its own.
	for _, from := range slices.Backward(w.addresses) {
		lost, err := w.Book.Recovered(from, w.purchaseNonce(id, 0).Bytes()[:nonceTagSize])
		if err == nil {
			return nonce, errAlreadyPaid(id, lost)
		}
		if !errors.Is(err, store.ErrNotFound) {
			return nonce, err
		}
		next, paid, err := w.lastTry(id, from)
		if err != nil {
			return nonce, err
		}
		if paid {
			return nonce, errIDPaid(id)
		}
		nonce = next.Transfer.Nonce
	}
	return nonce, nil
}

// lastTry finds an address's payment under an id that may cost money. Without one, it returns the next try's nonce.
func (w *Wallet) lastTry(id string, from common.Address) (payment escrow.Payment, found bool, err error) {
	for try := uint32(0); ; try++ {
		transfer := w.transfer(from, w.purchaseNonce(id, try))
		payment, err = w.Book.Get(escrow.RefOf(escrow.Spending, transfer.Name()))
		switch {
		case errors.Is(err, store.ErrNotFound):
			return escrow.Payment{Transfer: transfer}, false, nil
		case err != nil || payment.Outcome.State.MayCost():
			return payment, err == nil, err
		}
	}
}

func (w *Wallet) purchaseNonce(id string, try uint32) common.Hash {
	nonce := common.Hash(identity.Digest("purchase", string(w.nonceSecret), id))
	binary.BigEndian.PutUint32(nonce[nonceTagSize:], try)
	return nonce
}

func loadNonceSecret(s *store.Store) (secret []byte, err error) {
	err = s.Update(func(tx *store.Tx) error {
		secret, err = tx.Get(nonceSecretKey)
		if !errors.Is(err, store.ErrNotFound) {
			return err
		}
		secret = []byte(rand.Text())
		tx.Set(nonceSecretKey, secret)
		return nil
	})
	return secret, err
}

func errIDPaid(id string) error {
	return fault.New("id_reused", "the id %s has paid for something else", id)
}

func errAlreadyPaid(id string, paid escrow.Payment) error {
	refusal := fault.New("already_paid",
		"the call %s paid %s at %s, after the backup that this node was restored from, so its result is lost; nothing more was paid, and another id buys it again",
		id, paid.Transfer.Amount, paid.Outcome.Time.Format(time.RFC3339))
	refusal.Charged = true
	refusal.Details = map[string]any{"transaction": paid.Outcome.Transaction, "pay_to": paid.Transfer.To, "amount_atomic": paid.Transfer.Amount}
	return refusal
}
