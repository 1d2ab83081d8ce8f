package call

import (
	"time"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/ledger/identity"
)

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
	// Bounties were won, and are part of Net. Net leaves out the node's gas, which is in ETH.
	Bounties money.Amount `json:"bounties_atomic"`
	GasWei   string       `json:"gas_wei"`
	Net      money.Amount `json:"net_atomic"`
}

// Sale is one paid call.
type Sale struct {
	Created time.Time `json:"created"`
	// Direct is true where a hosted agent's own wallet was paid.
	Direct bool `json:"direct,omitzero"`
	// House held the price of an escrowed call, whose request id is its task's.
	House identity.NodeKey `json:"house,omitzero"`
	Receipt
}

// Add counts a sale into the sums.
func (e *Earnings) Add(sold Sale) {
	e.Count++
	if sold.Settlement != string(escrow.Settled) {
		return
	}
	e.Taken += sold.Amount
	switch {
	case sold.Direct:
		e.Hosted += sold.Amount
	case sold.Refund != nil && sold.Refund.Status == Refunded:
		e.Refunded += sold.Amount
	case sold.Refund != nil:
		e.Owed += sold.Amount
	case sold.Fee > 0 || sold.Share != nil:
		e.Hosted, e.Fees = e.Hosted+sold.Revenue, e.Fees+sold.Fee
	}
	e.Net = e.Bounties + e.Taken - e.Refunded - e.Owed - e.Hosted
}
