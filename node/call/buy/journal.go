package buy

import (
	"time"

	"hanse/escrow"
	"hanse/escrow/journal"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/call"
)

// LineOf describes money that a request moved. A purchase that cannot be read gives a line with only its id.
func LineOf(r store.Reader, request string, kind journal.Kind, amount journal.Amount) journal.Line {
	var record purchase
	if id, err := r.Get(byRequestPrefix + request); err == nil {
		record, _ = store.Load[purchase](r, purchasePrefix+string(id))
	}
	record.Answer.RequestID = request
	return record.line(kind, amount)
}

func (p purchase) line(kind journal.Kind, amount journal.Amount) journal.Line {
	line := journal.Line{Kind: kind, Amount: amount, Service: p.Capability, ID: p.Answer.RequestID}
	if p.Agent != (identity.AgentID{}) {
		line.Party = p.Agent.String()
	}
	return line
}

// journalize books a purchase that its scheme has settled without a transfer.
func (p purchase) journalize(tx *store.Tx) error {
	paid := p.Payment
	if !paid.Partial {
		return nil
	}
	line := p.line(journal.Purchase, journal.Out(paid.Amount))
	line.Time, line.Account = time.Now(), journal.Channel
	return journal.Of(paid.Chain, paid.Token).Add(tx, purchasePrefix+line.ID, line)
}

// RefundedPayments lists the payments of the direct calls whose money has come back.
func RefundedPayments(r store.Reader) (refs []escrow.Ref, err error) {
	err = store.Each(r, purchasePrefix, func(record purchase) error {
		if record.Refund == call.Refunded && record.Job == nil {
			refs = append(refs, record.Payment.Ref)
		}
		return nil
	})
	return refs, err
}
