package call

import (
	"context"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/internal/store"
)

// unsharedPrefix lists the completed sales whose seller has not had its share.
const unsharedPrefix = "sale-unshared/"

// Share is what became of the seller's part of a call that a gateway collected.
type Share struct {
	Status      ShareStatus    `json:"status"`
	To          common.Address `json:"to"`
	Transaction string         `json:"transaction,omitempty"`
}

// ShareStatus is how a Share stands.
type ShareStatus string

const (
	// SharePending means that the gateway is sending it.
	SharePending ShareStatus = "pending"
	// SharePaid means that the seller has it.
	SharePaid ShareStatus = "paid"
	// ShareVoid means that the payment had been refunded, which a node restored from a backup can forget.
	ShareVoid ShareStatus = "void"
)

// payShare uses the refund's nonce, so the token lets a payment leave the wallet once, either way.
func (s *Seller) payShare(record sale, paid escrow.Payment) {
	id, share := record.Receipt.RequestID, *record.Receipt.Share
	if s.cfg.keyOf(paid.Transfer.To) == nil || !s.onChain(paid) {
		s.cfg.Log.Error("a seller's share waits until the node has the wallet and chain that collected it", "request", id, "wallet", paid.Transfer.To)
		return
	}
	payout := refundOf(paid)
	payout.From, payout.To, payout.Amount = paid.Transfer.To, share.To, paid.Transfer.Amount-record.Receipt.Fee
	s.cfg.Custody.hold(id, payout.Amount)
	s.refunds.start(id, func(ctx context.Context) {
		outcome, err := s.cfg.PayOut(ctx, payout)
		if err == nil {
			s.cfg.Custody.hold(id, 0)
			if share.Status = ShareVoid; outcome.State == escrow.Settled {
				share.Status, share.Transaction = SharePaid, outcome.Transaction.Hex()
			}
			record.Receipt.Share = &share
			err = s.cfg.Store.Insist(ctx, func(tx *store.Tx) error {
				tx.Delete(unsharedPrefix + id)
				return tx.Save(salePrefix+id, record)
			})
		}
		if err != nil && ctx.Err() == nil {
			s.cfg.Log.Error("a seller's share is stuck; a restart takes it up again", "request", id, "error", err)
		}
	})
}
