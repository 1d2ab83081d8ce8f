package statement

import (
	"errors"
	"slices"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
	"hanse/escrow/journal"
	"hanse/escrow/wallet"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/node/call/buy"
)

// begin opens the books at the first block that the node sees, and brings in what it recorded before it kept them.
func (b *Books) begin(head ethrpc.Block, balance money.Amount) error {
	p, err := b.progress(b.Store)
	if err != nil || p != nil && p.Imported {
		return err
	}
	if p == nil {
		now := position{head.Height(), head.Timestamp(), journal.In(balance)}
		p = &progress{Opening: now, Earliest: now.Time, Read: now}
		if err := b.Store.Save(b.progressKey(), p); err != nil {
			return err
		}
	}
	if err := errors.Join(b.absorbGaps(p.Opening.Block), b.importPayments(), b.importRefunds()); err != nil {
		return err
	}
	return b.Store.Update(func(tx *store.Tx) error { return b.changeProgress(tx, func(p *progress) { p.Imported = true }) })
}

// absorbGaps sets against the opening balance the lines that were added before it was known.
func (b *Books) absorbGaps(opening uint64) error {
	gaps, err := store.LoadAll[gap](b.Store, b.gapPrefix())
	if err != nil {
		return err
	}
	gaps = slices.DeleteFunc(gaps, func(g gap) bool { return g.Block > opening })
	return work.InBatches(b.Store.Update, perUpdate, gaps, func(tx *store.Tx, g gap) error {
		tx.Delete(b.gapKey(g.Transaction, g.Party))
		return b.expect(tx, g)
	})
}

// importPayments can be repeated after a crash, since no transaction is priced before it has ended.
func (b *Books) importPayments() error {
	var batch []escrow.Payment
	flush := func() error {
		some := batch
		batch = nil
		return work.InBatches(b.Store.Update, perUpdate, some, b.importPayment)
	}
	err := b.book.Payments(func(p escrow.Payment) error {
		if p.Outcome.State == escrow.Settled && p.Transfer.Chain == b.Chain.Network {
			batch = append(batch, p)
		}
		if len(batch) < perUpdate {
			return nil
		}
		return flush()
	})
	return errors.Join(err, flush())
}

func (b *Books) importPayment(tx *store.Tx, p escrow.Payment) error {
	if p.Kind != escrow.Spending && b.Chain.Facilitator == "" && p.Outcome.Transaction != (common.Hash{}) {
		if err := b.journal.NoteSent(tx, journal.Sent{Hash: p.Outcome.Transaction, Time: p.Outcome.Time, Sender: b.Gas}); err != nil {
			return err
		}
	}
	return b.Record(tx, p)
}

// importRefunds dates each refund by its purchase. Of the refund itself, only that it came was kept.
func (b *Books) importRefunds() error {
	refs, err := buy.RefundedPayments(b.Store)
	if err != nil {
		return err
	}
	return work.InBatches(b.Store.Update, perUpdate, refs, func(tx *store.Tx, ref escrow.Ref) error {
		paid, err := escrow.Peek(tx, ref)
		if err != nil {
			return err
		}
		refund := escrow.Payment{Kind: escrow.Income, Transfer: paid.Transfer, Request: wallet.RefundOf(paid.Charge()).For, Created: paid.Outcome.Time}
		refund.Transfer.From, refund.Transfer.To = paid.Transfer.To, paid.Transfer.From
		return b.Record(tx, refund)
	})
}
