package statement

import (
	"context"
	"slices"
	"time"

	"hanse/escrow"
	"hanse/escrow/journal"
	"hanse/internal/money"
	"hanse/node/call"
	"hanse/node/call/sell"
	"hanse/node/market/task"
)

// earningsWait is how long earnings wait for the chain, without which they lack only the newest bounties and gas.
const earningsWait = 2 * time.Second

// longestCall is how long before its line in the journal a sale may have begun.
const longestCall = 24 * time.Hour

// Earnings is a view of a node's income: its sales, whichever wallet they paid, and its bounties.
type Earnings struct {
	Seller *sell.Seller
	// Books is nil on a node that makes no payments.
	Books *Books
}

// Sum sums the income since a time, and lists up to limit of the sales, newest first.
func (e Earnings) Sum(ctx context.Context, since time.Time, limit int) (sums call.Earnings, err error) {
	s, err := e.statement(ctx, since)
	if err != nil {
		return sums, err
	}
	sums.Bounties, sums.GasWei = money.Amount(s.Of(journal.BountyWon)), string(s.Gas)
	sums.Net = sums.Bounties
	err = e.visit(s, func(sold call.Sale) error {
		sums.Add(sold)
		if len(sums.Sales) < limit {
			sums.Sales = append(sums.Sales, sold)
		}
		return nil
	})
	return sums, err
}

// Sales visits the sales since a time, newest first.
func (e Earnings) Sales(ctx context.Context, since time.Time, visit func(call.Sale) error) error {
	s, err := e.statement(ctx, since)
	if err != nil {
		return err
	}
	return e.visit(s, visit)
}

func (e Earnings) statement(ctx context.Context, since time.Time) (*Statement, error) {
	if e.Books == nil {
		return &Statement{Period: Period{Since: since}, Gas: "0"}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, earningsWait)
	defer cancel()
	return e.Books.Statement(ctx, Period{Since: since})
}

// visit ends with the escrowed sales from before the seller kept a record of those, which only the journal has.
// So it does with the sales on channels whose records have expired.
func (e Earnings) visit(s *Statement, visit func(call.Sale) error) error {
	kept := map[string]bool{}
	err := e.Seller.Sales(s.Since.Add(-longestCall), func(sold call.Sale) error {
		if sold.Channel != "" {
			kept[sold.RequestID] = true
		}
		if sold.Created.Before(s.Since) {
			return nil
		}
		return visit(sold)
	})
	if err == nil {
		err = e.visitExpired(s, kept, visit)
	}
	if err != nil {
		return err
	}
	for _, line := range slices.Backward(s.Lines) {
		if line.Kind != journal.Sale || line.Service != "" {
			continue
		}
		id, err := task.ParseID(line.ID)
		if err != nil {
			continue
		}
		receipt := call.Receipt{
			RequestID: line.ID, TraceID: line.ID, Node: e.Books.Ledger.Self(), Status: call.Completed, Amount: money.Amount(line.Amount),
			Settlement: string(escrow.Settled), Payer: line.Party, Transaction: &line.Transaction, SettledAt: line.Time,
		}
		if err := visit(call.Sale{Created: line.Time, House: id.Host(), Receipt: receipt.WithDollars()}); err != nil {
			return err
		}
	}
	return nil
}

// visitExpired makes sales of their lines. A hosted agent's has two: its share, and then the fee.
func (e Earnings) visitExpired(s *Statement, kept map[string]bool, visit func(call.Sale) error) error {
	for i, line := range slices.Backward(s.Lines) {
		isSale := line.Kind == journal.Sale || line.Kind == journal.HostedSale
		if !isSale || line.Account != journal.Channel || kept[line.ID] {
			continue
		}
		receipt := call.Receipt{
			RequestID: line.ID, TraceID: line.ID, Node: e.Books.Ledger.Self(), Capability: line.Service, Status: call.Completed,
			Amount: money.Amount(line.Amount), Settlement: string(escrow.Settled), Payer: line.Party,
		}
		if i+1 < len(s.Lines) && s.Lines[i+1].Kind == journal.Fee && s.Lines[i+1].ID == line.ID {
			receipt.Fee = money.Amount(s.Lines[i+1].Amount)
			receipt.Amount += receipt.Fee
		}
		if err := visit(call.Sale{Created: line.Time, Receipt: receipt.WithDollars()}); err != nil {
			return err
		}
	}
	return nil
}
