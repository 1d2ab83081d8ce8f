package sell

import (
	"time"

	"hanse/escrow"
	"hanse/escrow/journal"
	"hanse/internal/money"
	"hanse/internal/store"
)

// SaleLines says what the money of a sale is. A sale that cannot be read gives a line with only its id.
func SaleLines(r store.Reader, id string, amount money.Amount) []journal.Line {
	record, _ := store.Load[sale](r, salePrefix+id)
	record.Receipt.RequestID = id
	return record.lines(journal.In(amount))
}

// PayoutLines says what a transfer is by which a sale's money left again: a refund, or a hosted agent's share.
func PayoutLines(r store.Reader, id string, payout escrow.Transfer) []journal.Line {
	record, _ := store.Load[sale](r, salePrefix+id)
	line := journal.Line{Kind: journal.RefundPaid, Amount: journal.Out(payout.Amount), Service: record.Receipt.Capability, ID: id}
	switch {
	case record.Receipt.Share != nil:
		line.Kind = journal.HostedShare
	case record.isHosted():
		// The gateway gives back its fee too.
		return record.lines(line.Amount)
	}
	return []journal.Line{line}
}

func (s sale) isHosted() bool { return s.Hosted || s.Receipt.Fee > 0 || s.Receipt.Share != nil }

// lines parts a hosted agent's money from the gateway's fee. A negative amount undoes the sale.
func (s sale) lines(amount journal.Amount) []journal.Line {
	line := journal.Line{Kind: journal.Sale, Amount: amount, Service: s.Receipt.Capability, ID: s.id()}
	if !s.isHosted() {
		return []journal.Line{line}
	}
	fee := line
	fee.Kind, fee.Amount = journal.Fee, journal.In(s.Receipt.Fee)
	if amount < 0 {
		fee.Amount = -fee.Amount
	}
	line.Kind, line.Amount = journal.HostedSale, amount-fee.Amount
	return []journal.Line{line, fee}
}

// journalize books a sale that its scheme has captured without a transfer.
func (s sale) journalize(tx *store.Tx) error {
	paid := s.Payment
	if !paid.Partial || !paid.MayCost() {
		return nil
	}
	lines, now := s.lines(journal.In(paid.Amount)), time.Now()
	for i := range lines {
		lines[i].Time, lines[i].Account, lines[i].Party = now, journal.Channel, s.Receipt.Payer
	}
	return journal.Of(paid.Chain, paid.Token).Add(tx, salePrefix+s.id(), lines...)
}
