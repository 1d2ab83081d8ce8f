package buy

import (
	"context"
	"encoding/json/v2"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/node/call"
)

// watchRefund looks for a failed call's refund, and holds its absence against the seller. It goes on
// looking after that, for as long as results are kept.
func (b *Buyer) watchRefund(ctx context.Context, id string) error {
	record, err := b.purchase(id)
	if err != nil {
		return err
	}
	before := record.Refund
	switch {
	case before != call.RefundOwed && before != call.RefundUnpaid:
	case record.Payment.State == escrow.Pending:
		return work.ErrNotYet
	case record.Payment.State != escrow.Settled:
		record.Refund = ""
	default:
		if err := b.judgeRefund(ctx, id, &record); err != nil {
			return err
		}
	}
	stillSought := record.Refund == call.RefundUnpaid && time.Since(record.Created) < b.cfg.RefundWithin+b.cfg.KeepResults
	if stillSought && before == call.RefundUnpaid {
		return work.ErrNotYet
	}
	var blamed bool
	err = b.cfg.Store.Update(func(tx *store.Tx) error {
		// An id whose payment never landed may have been used again, and a late answer may have come.
		now, err := store.Load[purchase](tx, purchasePrefix+id)
		if err != nil || now.Payment.Ref != record.Payment.Ref {
			return err
		}
		if !stillSought {
			tx.Delete(refundDuePrefix + id)
		}
		if now.Refund != before || before == record.Refund {
			return nil
		}
		now.Refund, blamed = record.Refund, record.Refund == call.RefundUnpaid
		if record.Answer.Receipt != nil {
			now.Answer.Receipt = record.Answer.Receipt
		}
		return tx.Save(purchasePrefix+id, now)
	})
	if err == nil && blamed {
		b.cfg.Observe(call.Outcome{ID: id, Agent: record.Agent, Amount: record.Payment.Amount, Failure: call.Unrefunded, Started: record.Created})
	}
	if err == nil && stillSought {
		return work.ErrNotYet
	}
	return err
}

// judgeRefund takes the chain's word, and the seller's only for where to look. A refund is unpaid only
// if a block from after its deadline shows that.
func (b *Buyer) judgeRefund(ctx context.Context, id string, record *purchase) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	// A node that has just started gives the seller time to be reached.
	watched := time.Since(b.refunds.Status(id).Started)
	due := record.Created.Add(b.cfg.RefundWithin)
	overdue := time.Now().After(due) && watched > min(b.cfg.RefundWithin, time.Hour)

	refund, transaction := wallet.RefundOf(record.Payment), common.Hash{}
	var receipt call.Receipt
	latest, unreachable := b.cfg.Homes.Receipt(ctx, b.cfg.Network, record.Payment.Request)
	claimed := unreachable == nil && json.Unmarshal(latest, &receipt) == nil && receipt.Refund != nil && receipt.Refund.Status == call.Refunded
	if claimed {
		refund.From, transaction = common.HexToAddress(receipt.Refund.From), common.HexToHash(receipt.Refund.Transaction)
	} else if unreachable == nil && !overdue {
		return work.ErrNotYet
	}
	paid, asOf, err := b.cfg.Wallet.FindRefund(ctx, refund, transaction)
	switch {
	case err != nil:
		return err
	case paid && claimed:
		record.Refund, record.Answer.Receipt = call.Refunded, latest
	case paid:
		record.Refund = call.Refunded
	case overdue && asOf.After(due):
		record.Refund = call.RefundUnpaid
	default:
		return work.ErrNotYet
	}
	return nil
}

// refreshRefund shows the seller's latest word on a refund, if the seller gives it quickly.
func (b *Buyer) refreshRefund(ctx context.Context, answer *call.Answer) {
	first, err := call.VerifyReceipt(answer.Receipt, b.cfg.Network)
	if err != nil || first.Refund == nil || first.Refund.Status == call.Refunded {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if latest, err := b.cfg.Homes.Receipt(ctx, b.cfg.Network, answer.RequestID); err == nil {
		answer.Receipt = latest
	}
}
