package sell

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"time"

	"hanse/escrow"
	"hanse/escrow/journal"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/call"
)

const (
	// A sale is kept as long as its charge says, its order until it ends, and its answer for KeepResults.
	salePrefix   = "sale/"
	orderPrefix  = "sale-order/"
	answerPrefix = "sale-answer/"
	// These last as long as an answer: the mark of one that goes out as events, and its PAYMENT-RESPONSE.
	streamedPrefix = "sale-streamed/"
	responsePrefix = "sale-response/"
	// byTimePrefix leads to a sale's request id from its time, newest first.
	byTimePrefix = "sale-time/"
	// These list the failed sales whose money has not gone back, and the hosted ones whose seller is unpaid.
	unrefundedPrefix = "sale-unrefunded/"
	unsharedPrefix   = "sale-unshared/"
)

// sale is the seller's record of a paid call.
type sale struct {
	Created time.Time `json:"created"`
	// Payment is zero where a House holds the price.
	Payment     escrow.Charge    `json:"payment,omitzero"`
	House       identity.NodeKey `json:"house,omitzero"`
	RequestHash string           `json:"request_hash"`
	// Started is written before the service is touched, so that it runs at most once.
	Started bool `json:"started"`
	// Direct is true where a guest's own wallet was paid, so that the money was never this node's.
	Direct bool `json:"direct,omitzero"`
	// Hosted is true where this node collects for someone else, and keeps a fee.
	Hosted bool `json:"hosted,omitzero"`
	// Receipt is unsigned, and follows the call.
	Receipt call.Receipt `json:"receipt"`
}

// order is what it takes to end a sale after a restart. One that starts at once needs only its salt.
type order struct {
	Terms call.Terms     `json:"terms,omitzero"`
	Input jsontext.Value `json:"input,omitzero"`
	Salt  string         `json:"salt"`
}

func (s sale) id() string { return s.Receipt.RequestID }

func (s sale) save(tx *store.Tx) error {
	value, err := s.encode()
	tx.Set(salePrefix+s.id(), value)
	return err
}

// encode leaves out what a receipt repeats of a Partial payment, since those come by the million.
func (s sale) encode() ([]byte, error) {
	if s.Payment.Partial {
		s.Receipt = s.Receipt.WithoutPayment()
	}
	return json.Marshal(&s, json.OmitZeroStructFields(true))
}

// UnmarshalJSONFrom puts back what encode left out.
func (s *sale) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	type members sale
	err := json.UnmarshalDecode(in, (*members)(s))
	if s.Payment.Partial {
		s.Receipt.RequestID = s.Payment.Request
		s.Receipt.TraceID = cmp.Or(s.Receipt.TraceID, s.Payment.Request)
		s.Receipt.PaidBy(s.Payment)
	}
	return err
}

func (s sale) timeKey() string { return byTimePrefix + store.Descending(s.Created.UnixNano()) + s.id() }

// create takes the lifetime that saveEnded will be given.
func (s sale) create(tx *store.Tx, lifetime time.Duration) error {
	tx.SetFor(s.timeKey(), []byte(s.id()), call.IndexLifetime(lifetime))
	return s.save(tx)
}

// saveEnded lets a record expire if it is one that the journal stands in for.
func (s sale) saveEnded(tx *store.Tx, lifetime time.Duration) error {
	if lifetime == 0 {
		return s.save(tx)
	}
	if call.NeedsNewIndex(s.Created) {
		tx.SetFor(s.timeKey(), []byte(s.id()), lifetime)
	}
	value, err := s.encode()
	tx.Archive(salePrefix+s.id(), value, lifetime)
	return err
}

// show fills in what a receipt gets only when its node signs it.
func (s sale) show(node identity.NodeKey) call.Sale {
	receipt := s.Receipt.WithDollars()
	receipt.Version, receipt.Node = "1", node
	return call.Sale{Created: s.Created, Direct: s.Direct, House: s.House, Receipt: receipt}
}

// sale loads a record, with its payment as it stands now.
func (s *Seller) sale(id string) (sale, error) {
	record, err := store.Load[sale](s.cfg.Store, salePrefix+id)
	if errors.Is(err, store.ErrNotFound) {
		return record, call.ErrNoReceipt
	}
	if err == nil {
		record.Payment, err = s.cfg.Schemes.Refresh(record.Payment)
	}
	return record, err
}

// Sales visits the sales made since a time, newest first. visit may return store.Stop.
func (s *Seller) Sales(since time.Time, visit func(call.Sale) error) error {
	return s.cfg.Store.View(func(r store.Reader) error {
		return r.Scan(byTimePrefix, "", func(_ string, id []byte) error {
			record, err := store.Load[sale](r, salePrefix+string(id))
			if errors.Is(err, store.ErrNotFound) {
				return nil // It has just expired.
			}
			if err != nil {
				return err
			}
			if record.Created.Before(since) {
				return store.Stop
			}
			return visit(record.show(s.node))
		})
	})
}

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
