package call

import (
	"context"
	"encoding/json/v2"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/internal/store"
)

// refundDuePrefix lists the failed purchases whose refund this node has not seen on the chain.
const refundDuePrefix = "purchase-refund-due/"

// RefundUnpaid is a buyer's verdict on a refund that did not come within Config.RefundWithin.
const RefundUnpaid RefundStatus = "unpaid"

func (b *Buyer) resumeAudits() error {
	return b.cfg.Store.Scan(refundDuePrefix, "", func(key string, _ []byte) error {
		b.audit(strings.TrimPrefix(key, refundDuePrefix))
		return nil
	})
}

// audit watches for a failed call's refund, and holds its absence against the seller.
func (b *Buyer) audit(id string) {
	b.audits.start(id, func(ctx context.Context) {
		if err := b.awaitRefund(ctx, id); err != nil && ctx.Err() == nil {
			b.cfg.Log.Error("cannot follow a refund; a restart takes it up again", "call", id, "error", err)
		}
	})
}

func (b *Buyer) awaitRefund(ctx context.Context, id string) error {
	record, payment, err := b.purchase(id)
	if err == nil {
		payment, err = b.cfg.Book.Wait(ctx, record.Payment)
	}
	if err != nil {
		return err
	}
	const slowest = 10 * time.Minute
	for started := time.Now(); payment.Outcome.State == escrow.Settled && record.Refund == RefundOwed; {
		if b.refunded(ctx, &record, payment) {
			record.Refund = Refunded
		} else if time.Since(started) > min(b.cfg.RefundWithin, time.Hour) && time.Since(payment.Created) > b.cfg.RefundWithin && b.chainAnswers(ctx) {
			record.Refund = RefundUnpaid
		} else if err := pause(ctx, min(max(time.Since(started)/4, quickestResend), slowest)); err != nil {
			return err
		}
	}
	if payment.Outcome.State != escrow.Settled {
		record.Refund = ""
	}
	err = b.cfg.Store.Insist(ctx, func(tx *store.Tx) error {
		tx.Delete(refundDuePrefix + id)
		// An id whose payment never landed may have been used again.
		if now, err := store.Load[purchase](tx, purchasePrefix+id); err != nil || now.Payment != record.Payment {
			return err
		}
		return tx.Save(purchasePrefix+id, record)
	})
	if err == nil && record.Refund == RefundUnpaid && b.cfg.Observe != nil {
		b.cfg.Observe(Outcome{ID: id, Agent: record.Agent, Amount: payment.Transfer.Amount, Failure: Unrefunded})
	}
	return err
}

// chainAnswers keeps this node's own outage from being blamed on a seller.
func (b *Buyer) chainAnswers(ctx context.Context) bool {
	if b.cfg.Rail == nil {
		return false
	}
	_, err := b.cfg.Rail.Head(ctx)
	return err == nil
}

// refunded takes the chain's word, and the seller's only for which wallet to look at.
func (b *Buyer) refunded(ctx context.Context, record *purchase, paid escrow.Payment) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	back := paid.Transfer
	back.From, back.To, back.Nonce = paid.Transfer.To, paid.Transfer.From, b.cfg.nonce(refundOf(paid))
	var receipt Receipt
	latest, err := b.homes.Receipt(ctx, b.cfg.Network, paid.Request)
	claimed := err == nil && json.Unmarshal(latest, &receipt) == nil && receipt.Refund != nil && receipt.Refund.Status == Refunded
	switch {
	case b.cfg.Rail == nil, err == nil && !claimed:
		return false
	case claimed:
		back.From = common.HexToAddress(receipt.Refund.From)
	}
	back.ValidBefore = time.Now().Add(24 * time.Hour).Unix()
	outcome, err := b.cfg.Rail.Await(ctx, back, paid.Outcome.Block)
	if err != nil || outcome.State != escrow.Settled {
		return false
	}
	if claimed {
		record.Answer.Receipt = latest
	}
	return true
}
