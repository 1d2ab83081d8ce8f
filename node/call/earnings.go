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
	Net      money.Amount `json:"net_atomic"`
}

// Sale is one paid call.
type Sale struct {
	Created time.Time `json:"created"`
	Receipt
}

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
			return visit(Sale{record.Created, record.Receipt.withDollars()})
		})
	})
}

// Earnings sums the sales made since a time, and lists up to limit of them.
func (s *Seller) Earnings(since time.Time, limit int) (e Earnings, err error) {
	err = s.Sales(since, func(sold Sale) error {
		if e.Count++; len(e.Sales) < limit {
			e.Sales = append(e.Sales, sold)
		}
		if sold.Settlement == string(escrow.Settled) {
			e.Taken += sold.Amount
		}
		if sold.Refund != nil && sold.Refund.Status == Refunded {
			e.Refunded += sold.Amount
		} else if sold.Refund != nil {
			e.Owed += sold.Amount
		}
		return nil
	})
	e.Net = e.Taken - e.Refunded - e.Owed
	return e, err
}
