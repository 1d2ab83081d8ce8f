package call

import (
	"fmt"
	"math"
	"time"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/internal/store"
)

// saleByTimePrefix leads to a sale's request id from its time, newest first.
const saleByTimePrefix = "sale-time/"

// newestFirst is a key part that sorts later times earlier.
func newestFirst(t time.Time) string { return fmt.Sprintf("%016x", math.MaxInt64-t.UnixNano()) }

// Earnings is the sales of some period.
type Earnings struct {
	// Sales holds the newest of them, as unsigned receipts.
	Sales []Sale `json:"sales"`
	// Count and the sums cover the whole period. Net is what was taken, less what went or must go back.
	Count    int          `json:"count"`
	Taken    money.Amount `json:"taken_atomic"`
	Refunded money.Amount `json:"refunded_atomic"`
	Owed     money.Amount `json:"owed_atomic"`
	// Hosted is what belongs to other people's agents, and Fees is the part of Net that they brought.
	Hosted money.Amount `json:"hosted_atomic"`
	Fees   money.Amount `json:"fees_atomic"`
	Net    money.Amount `json:"net_atomic"`
}

// Sale is one paid call.
type Sale struct {
	Created time.Time `json:"created"`
	// Direct is true where a hosted agent's own wallet was paid.
	Direct bool `json:"direct,omitzero"`
	Receipt
}

func (s sale) shown() Sale { return Sale{s.Created, s.Direct, s.Receipt.withDollars()} }

// Sales visits the sales made since a time, newest first. visit may return store.Stop.
func (s *Seller) Sales(since time.Time, visit func(Sale) error) error {
	return s.cfg.Store.View(func(r store.Reader) error {
		return r.Scan(saleByTimePrefix, "", func(key string, id []byte) error {
			record, err := store.Load[sale](r, salePrefix+string(id))
			if err != nil {
				return err
			}
			if record.Created.Before(since) {
				return store.Stop
			}
			return visit(record.shown())
		})
	})
}

// Earnings sums the sales made since a time, and lists up to limit of them.
func (s *Seller) Earnings(since time.Time, limit int) (e Earnings, err error) {
	err = s.Sales(since, func(sold Sale) error {
		if e.Add(sold); len(e.Sales) < limit {
			e.Sales = append(e.Sales, sold)
		}
		return nil
	})
	return e, err
}

// Add counts a sale into the sums.
func (e *Earnings) Add(sold Sale) {
	if e.Count++; sold.Settlement != string(escrow.Settled) {
		return
	}
	switch e.Taken += sold.Amount; {
	case sold.Direct:
		e.Hosted += sold.Amount
	case sold.Refund != nil && sold.Refund.Status == Refunded:
		e.Refunded += sold.Amount
	case sold.Refund != nil:
		e.Owed += sold.Amount
	case sold.Fee > 0 || sold.Share != nil:
		e.Hosted, e.Fees = e.Hosted+sold.Revenue, e.Fees+sold.Fee
	}
	e.Net = e.Taken - e.Refunded - e.Owed - e.Hosted
}
