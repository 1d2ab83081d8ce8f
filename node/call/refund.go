package call

import (
	"context"
	"errors"
	"strings"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/store"
)

// unrefundedPrefix lists the failed sales whose money has not gone back.
const unrefundedPrefix = "sale-unrefunded/"

func (s *Seller) onChain(paid escrow.Payment) bool {
	return s.cfg.Chain != nil && paid.Transfer.Chain == s.cfg.Chain.Network && paid.Transfer.Token == s.cfg.Chain.Token
}

// firstRefund is pending where this node holds the wallet that was paid.
func (s *Seller) firstRefund(paid escrow.Payment) *Refund {
	if s.cfg.keyOf(paid.Transfer.To) == nil {
		return &Refund{Status: RefundOwed}
	}
	return &Refund{Status: RefundPending, From: paid.Transfer.To.Hex()}
}

// Unrefunded lists the request ids of failed calls whose payers have not been paid back.
func (s *Seller) Unrefunded() ([]string, error) { return s.listed(unrefundedPrefix) }

func (s *Seller) listed(prefix string) (ids []string, err error) {
	err = s.cfg.Store.Scan(prefix, "", func(key string, _ []byte) error {
		ids = append(ids, strings.TrimPrefix(key, prefix))
		return nil
	})
	return ids, err
}

// resumePayouts starts pay again for each sale that is listed under prefix.
func (s *Seller) resumePayouts(prefix string, pay func(sale, escrow.Payment)) error {
	ids, err := s.listed(prefix)
	if err != nil {
		return err
	}
	for _, id := range ids {
		record, paid, err := s.sale(id)
		if err != nil {
			return err
		}
		pay(record, paid)
	}
	return nil
}

// refundOf takes its nonce from the payment, so the token allows one refund of it from a wallet.
func refundOf(paid escrow.Payment) Payout {
	return Payout{
		For: "refund/" + string(paid.Transfer.Name()), To: paid.Transfer.From, Amount: paid.Transfer.Amount,
		Since: paid.Outcome.Block, Insist: true,
	}
}

// refundIfPending pays only from the wallet that the refund began with, which may already have paid.
func (s *Seller) refundIfPending(record sale, paid escrow.Payment) {
	id, begun := record.Receipt.RequestID, record.Receipt.Refund
	payout := refundOf(paid)
	payout.From = common.HexToAddress(begun.From)
	if begun.Status != RefundPending || s.cfg.keyOf(payout.From) == nil || !s.onChain(paid) {
		return
	}
	if record.Receipt.Fee > 0 {
		s.cfg.Custody.hold(id, paid.Transfer.Amount)
	}
	s.refunds.start(id, func(ctx context.Context) {
		outcome, err := s.cfg.PayOut(ctx, payout)
		if err == nil {
			s.cfg.Custody.hold(id, 0)
			refund := Refund{Status: RefundOwed}
			if outcome.State == escrow.Settled {
				refund = Refund{Status: Refunded, From: begun.From, Transaction: outcome.Transaction.Hex()}
			}
			err = s.setRefund(ctx, id, refund)
		}
		if err != nil && ctx.Err() == nil {
			s.cfg.Log.Error("a refund is stuck; a restart takes it up again", "request", id, "error", err)
		}
	})
}

func (s *Seller) setRefund(ctx context.Context, id string, refund Refund) error {
	return s.cfg.Store.Insist(ctx, func(tx *store.Tx) error {
		record, err := store.Load[sale](tx, salePrefix+id)
		if err != nil || record.Receipt.Refund.Status == Refunded {
			return err
		}
		if record.Receipt.Refund = &refund; refund.Status == Refunded {
			tx.Delete(unrefundedPrefix + id)
		} else {
			tx.Set(unrefundedPrefix+id, nil)
		}
		return tx.Save(salePrefix+id, record)
	})
}

func (s *Seller) sale(id string) (record sale, paid escrow.Payment, err error) {
	if record, err = store.Load[sale](s.cfg.Store, salePrefix+id); errors.Is(err, store.ErrNotFound) {
		return record, paid, errNoReceipt
	} else if err != nil {
		return record, paid, err
	}
	paid, err = s.cfg.Book.Get(record.Payment)
	return record, paid, err
}

// Refund pays what a failed call owes from this node's wallet, once, and returns how that stands.
func (s *Seller) Refund(ctx context.Context, id string) (Sale, error) {
	record, paid, err := s.sale(id)
	switch {
	case err != nil:
		return Sale{}, err
	case record.Receipt.Refund == nil:
		return Sale{}, fault.New("nothing_owed", "that call did not fail after its payment, so nothing is owed; `hanse wallet send` pays anyone")
	case record.Receipt.Refund.Status != RefundOwed:
	case !s.onChain(paid):
		return Sale{}, fault.New("no_chain", "that call was paid on %s, where this node no longer pays", paid.Transfer.Chain)
	default:
		if _, err := s.cfg.canPay(ctx, paid.Transfer.Amount); err != nil {
			return Sale{}, err
		}
		record.Receipt.Refund = &Refund{Status: RefundPending, From: s.cfg.walletAddress().Hex()}
		if err := s.setRefund(ctx, id, *record.Receipt.Refund); err != nil {
			return Sale{}, err
		}
		s.refundIfPending(record, paid)
	}
	ctx, cancel := context.WithTimeout(ctx, s.cfg.SettleWait)
	defer cancel()
	s.refunds.wait(ctx, id)
	record, _, err = s.sale(id)
	return record.shown(), err
}
