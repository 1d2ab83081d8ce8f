package sell

import (
	"context"
	"errors"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/node/call"
)

// A payment of the whole ceiling can leave the wallet again: as a refund, or as a hosted agent's share.

// hold keeps an open sale's money from being spent, where it is someone else's or would be swept away.
func (s *Seller) hold(open sale) {
	paid := open.Payment
	retired := paid.To != s.cfg.Wallet.Address()
	if !paid.Partial && s.cfg.Wallet.Owns(paid.To) && (open.Hosted || open.Receipt.Fee > 0 || retired) {
		s.cfg.Wallet.Hold(paid)
	}
}

// payout is what an ended sale has still to send.
func (s sale) payout() (payout wallet.Payout, due bool) {
	payout = wallet.RefundOf(s.Payment)
	switch refund, share := s.Receipt.Refund, s.Receipt.Share; {
	case refund.UnderWay():
		// Only the wallet that the refund began with may pay, for it may have done so already.
		payout.From = common.HexToAddress(refund.From)
	case share != nil && share.Status == call.SharePending:
		payout.To = share.To
		payout.Amount -= s.Receipt.Fee
	default:
		return payout, false
	}
	return payout, true
}

// startPayout holds what an ended sale has to send, and no more.
func (s *Seller) startPayout(ended sale) {
	if ended.Payment.Partial {
		return
	}
	payout, due := ended.payout()
	if !due {
		s.cfg.Wallet.ReleasePayment(ended.Payment)
		return
	}
	held := ended.Payment
	held.To, held.Amount = payout.From, payout.Amount
	s.cfg.Wallet.Hold(held)
	s.payouts.Start(ended.id())
}

var errPayoutExpired = errors.New("the transfer expired unused; check the facilitator and this machine's clock")

// payOut sends a sale's refund or share, and records how that ended.
func (s *Seller) payOut(ctx context.Context, id string) error {
	record, err := s.sale(id)
	if err != nil {
		return err
	}
	payout, due := record.payout()
	if !due {
		return nil
	}
	if !s.cfg.Wallet.Uses(record.Payment) {
		return errOtherChain(record.Payment)
	}
	outcome, err := s.cfg.Wallet.PayOut(ctx, payout)
	if err != nil {
		return err
	}
	if outcome.State == escrow.Expired {
		return errPayoutExpired
	}
	s.cfg.Wallet.ReleasePayment(record.Payment)
	return s.cfg.Store.Update(func(tx *store.Tx) error { return record.endPayout(tx, outcome) })
}

func (s sale) endPayout(tx *store.Tx, outcome escrow.Outcome) error {
	paid, refund, share := outcome.State == escrow.Settled, s.Receipt.Refund, s.Receipt.Share
	switch {
	case refund != nil && paid:
		refund.Status, refund.Transaction = call.Refunded, outcome.Transaction.Hex()
		tx.Delete(unrefundedPrefix + s.id())
	case refund != nil:
		*refund = call.Refund{Status: call.RefundOwed}
	case paid:
		share.Status, share.Transaction = call.SharePaid, outcome.Transaction.Hex()
	default:
		share.Status = call.ShareVoid
	}
	tx.Delete(unsharedPrefix + s.id())
	return s.save(tx)
}

func errOtherChain(paid escrow.Charge) error {
	return fault.New("no_chain", "that call was paid on %s, where this node no longer pays", paid.Chain)
}

// Unrefunded lists the request ids of failed calls whose payers have not been paid back.
func (s *Seller) Unrefunded() ([]string, error) { return store.Keys(s.cfg.Store, unrefundedPrefix) }

// Refund pays what a failed call owes from this node's wallet, once, and returns how that stands.
func (s *Seller) Refund(ctx context.Context, id string) (call.Sale, error) {
	if err := s.beginRefund(ctx, id); err != nil {
		return call.Sale{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Wallet.SettleWait)
	defer cancel()
	_ = s.payouts.Wait(ctx, id) // The record says how far it came.
	record, err := s.sale(id)
	return record.show(s.node), err
}

func (s *Seller) beginRefund(ctx context.Context, id string) error {
	unlock, err := s.turns.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	record, err := s.sale(id)
	switch {
	case err != nil:
		return err
	case record.Receipt.Refund == nil:
		return fault.New("nothing_owed", "that call did not fail after its payment, so nothing is owed; `hanse wallet send` pays anyone")
	case !record.Receipt.Refund.NeedsOperator():
		return nil
	case !s.cfg.Wallet.Uses(record.Payment):
		return errOtherChain(record.Payment)
	}
	nonce := s.cfg.Wallet.Nonce(wallet.RefundOf(record.Payment))
	if _, err := s.cfg.Wallet.Reserve(ctx, nonce, record.Payment.Amount); err != nil {
		return err
	}
	record.Receipt.Refund = &call.Refund{Status: call.RefundOwed, From: s.cfg.Wallet.Address().Hex()}
	err = s.cfg.Store.Update(func(tx *store.Tx) error {
		tx.Set(unrefundedPrefix+id, nil)
		return record.save(tx)
	})
	if err != nil {
		s.cfg.Wallet.Release(nonce)
		return err
	}
	s.startPayout(record)
	return nil
}
