package wallet

import (
	"context"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
)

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
		return false, view.Time(), err
	}
	use, err := view.Find(ctx, transfer, hint, refund.Since)
	if err == nil && !view.Final(use, refund.Amount) {
		err = errShallow
	}
	if err != nil || !use.Pays(transfer) {
		return false, view.Time(), err
	}
	outcome := escrow.Outcome{State: escrow.Settled, Transaction: use.Transaction, Block: use.Block, Time: use.Time}
	err = w.Book.NoteReceived(escrow.Payment{Kind: escrow.Income, Transfer: transfer, Request: refund.For, Outcome: outcome})
	return err == nil, view.Time(), err
}
