package call

import (
	"context"
	"strings"

	"hanse/escrow"
	"hanse/internal/store"
)

// unrefundedPrefix lists the failed sales whose money has not gone back.
const unrefundedPrefix = "sale-unrefunded/"

func (s *Seller) refundStatus(paid escrow.Payment) RefundStatus {
	t, chain := paid.Transfer, s.cfg.Chain
	if chain != nil && t.Chain == chain.Network && t.Token == chain.Token && t.To == s.cfg.walletAddress() {
		return RefundPending
	}
	return RefundOwed
}

// Unrefunded lists the request ids of failed calls whose payers have not been paid back.
func (s *Seller) Unrefunded() (ids []string, err error) {
	err = s.cfg.Store.Scan(unrefundedPrefix, "", func(key string, _ []byte) error {
		ids = append(ids, strings.TrimPrefix(key, unrefundedPrefix))
		return nil
	})
	return ids, err
}

func (s *Seller) resumeRefunds() error {
	ids, err := s.Unrefunded()
	if err != nil {
		return err
	}
	for _, id := range ids {
		record, err := store.Load[sale](s.cfg.Store, salePrefix+id)
		if err != nil {
			return err
		}
		paid, err := s.cfg.Book.Get(record.Payment)
		if err != nil {
			return err
		}
		s.refund(record, paid)
	}
	return nil
}

// refund sends a failed call's price back, if this node holds the wallet that was paid.
func (s *Seller) refund(record sale, paid escrow.Payment) {
	if s.refundStatus(paid) == RefundOwed {
		return
	}
	id := record.Receipt.RequestID
	s.refunds.start(id, func(ctx context.Context) {
		// The nonce comes from the payment that is refunded, so the token allows one refund of it.
		outcome, err := s.cfg.PayOut(ctx, Payout{
			For: "refund/" + string(paid.Transfer.Name()), To: paid.Transfer.From, Amount: paid.Transfer.Amount,
			Since: paid.Outcome.Block, Insist: true,
		})
		if err == nil {
			err = s.cfg.Store.Update(func(tx *store.Tx) error {
				record.Receipt.Refund = &Refund{Status: RefundOwed}
				if outcome.State == escrow.Settled {
					record.Receipt.Refund = &Refund{Status: Refunded, Transaction: outcome.Transaction.Hex()}
					tx.Delete(unrefundedPrefix + id)
				}
				return tx.Save(salePrefix+id, record)
			})
		}
		if err != nil && ctx.Err() == nil {
			s.cfg.Log.Error("a refund is stuck; a restart takes it up again", "request", id, "error", err)
		}
	})
}
