package wallet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
)

const payoutLifetime = 5 * time.Minute

// These start the For of a refund or a share, and of the operator's own transfer. Nonces derive from them.
const (
	RefundPrefix = "refund/"
	SendPrefix   = "send/"
)

// Payout is money that the node both signs for and submits.
type Payout struct {
	// For names what is paid. The nonce is derived from it, so the token lets an address pay it once.
	For      string
	From, To common.Address
	Amount   money.Amount
	// Since is a block before which it cannot have been paid.
	Since uint64
}

// Nonce is the same at every node of the network.
func (w *Wallet) Nonce(p Payout) common.Hash {
	return common.Hash(identity.Digest("payout", w.Network.String(), p.For))
}

// PayOut sends money that is held or reserved, or finds it already sent, and waits for the outcome. After
// an expiry, calling it again signs anew.
func (w *Wallet) PayOut(ctx context.Context, p Payout) (escrow.Outcome, error) {
	if w.Rail == nil {
		return escrow.Outcome{}, ErrNoChain
	}
	if !w.Owns(p.From) {
		return escrow.Outcome{}, errNoKey(p.From)
	}
	transfer, err := w.Rail.Sign(w.keys[p.From], p.To, p.Amount, w.Nonce(p), time.Now().Add(payoutLifetime))
	if err != nil {
		return escrow.Outcome{}, err
	}
	payment := escrow.Payment{Kind: escrow.Payout, Transfer: transfer, Request: p.For, Since: p.Since}
	err = w.Book.Record(payment, nil)
	if err != nil && !errors.Is(err, escrow.ErrClaimed) {
		return escrow.Outcome{}, err
	}
	payment, err = w.Book.Wait(ctx, payment.Ref())
	return payment.Outcome, err
}

// PaidSinceBackup returns what was sent under a payout's name between a backup and its restore, if anything.
func (w *Wallet) PaidSinceBackup(p Payout) (money.Amount, error) {
	paid, err := store.OrZero(w.Book.RecoveredPayout(w.transfer(p.From, w.Nonce(p)).Name()))
	return paid.Transfer.Amount, err
}

// Send moves free money out of the wallet for its operator. The same id sends once.
func (w *Wallet) Send(ctx context.Context, id, recipient string, amount money.Amount) (escrow.Outcome, error) {
	if w.Rail == nil {
		return escrow.Outcome{}, ErrNoChain
	}
	to, err := ParseRecipient(recipient, w.Chain)
	if err != nil {
		return escrow.Outcome{}, err
	}
	if amount == 0 {
		return escrow.Outcome{}, fault.New("bad_request", "the amount must be more than zero")
	}
	p := Payout{For: fmt.Sprintf(SendPrefix+"%s/%s/%s", to, amount.Atomic(), id), To: to, Amount: amount}
	unlock, err := w.turns.Lock(ctx, p.For)
	if err != nil {
		return escrow.Outcome{}, err
	}
	defer unlock()

	var sent bool
	p.From, sent = w.senderOf(p)
	if !sent {
		if p.Since, err = w.Reserve(ctx, w.Nonce(p), amount); err != nil {
			return escrow.Outcome{}, err
		}
		defer w.Release(w.Nonce(p))
		if err := w.CanSettle(ctx); err != nil {
			return escrow.Outcome{}, fault.New("cannot_settle", "%v", err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, w.SettleWait)
	defer cancel()
	outcome, err := w.PayOut(ctx, p)
	if outcome.State == escrow.Pending {
		return outcome, nil
	}
	return outcome, err
}

// senderOf finds the address that has paid the payout or still may, or else returns the current one.
func (w *Wallet) senderOf(p Payout) (from common.Address, sent bool) {
	for _, from := range w.addresses {
		earlier, err := w.Book.Get(escrow.RefOf(escrow.Payout, w.transfer(from, w.Nonce(p)).Name()))
		if err == nil && earlier.Outcome.State.MayCost() {
			return from, true
		}
	}
	return w.Address(), false
}

// RefundOf returns a payment to its payer. A hosted agent's share is paid under the same name, so the
// token lets a payment leave an address once, either way.
func RefundOf(paid escrow.Charge) Payout {
	return Payout{For: RefundPrefix + string(paid.Name), From: paid.To, To: paid.From, Amount: paid.Amount, Since: paid.Block}
}

var errShallow = errors.New("the refund's block is not deep enough yet")

// FindRefund reads whether a refund to this node had been paid by the time that it returns. hint may
// name its transaction. After an error, nothing is known.
func (w *Wallet) FindRefund(ctx context.Context, refund Payout, hint common.Hash) (paid bool, asOf time.Time, err error) {
	if w.Rail == nil {
		return false, asOf, ErrNoChain
	}
	transfer := w.transfer(refund.From, w.Nonce(refund))
	transfer.To, transfer.Amount = refund.To, refund.Amount
	view, err := w.Rail.View(ctx)
	if err != nil {
		return false, asOf, err
	}
	used, err := view.Used(ctx, transfer)
	if err != nil || !used[0] {
		return false, view.Timestamp(), err
	}
	use, err := w.Rail.Find(ctx, view, transfer, hint, refund.Since)
	if err == nil && !view.Final(use, refund.Amount) {
		err = errShallow
	}
	if err != nil || !use.Pays(transfer) {
		return false, view.Timestamp(), err
	}
	outcome := escrow.Outcome{State: escrow.Settled, Transaction: use.Transaction, Block: use.Block, Time: use.Time}
	err = w.Book.NoteReceived(escrow.Payment{Kind: escrow.Income, Transfer: transfer, Request: refund.For, Outcome: outcome})
	return err == nil, view.Timestamp(), err
}
