package buy

import (
	"context"
	"errors"
	"slices"
	"time"

	"hanse/escrow"
	"hanse/escrow/journal"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/call"
)

func (p purchase) summary(id string) call.Summary {
	return call.Summary{
		ID: id, RequestID: p.Answer.RequestID, Created: p.Created, Agent: p.Agent, Capability: p.Capability, Status: p.Answer.Status,
		Amount: p.Payment.Amount, Settlement: p.Payment.State, Refund: p.Refund, Transaction: p.Payment.Transaction,
		Scheme: p.Payment.Scheme, Escrowed: p.Job != nil,
	}
}

// Purchase describes a call's latest try. It gives store.ErrNotFound for a call that has signed no payment.
func (b *Buyer) Purchase(id string) (call.Summary, error) {
	_, record, _, err := b.lastTry(id)
	return record.summary(id), err
}

// Purchases visits the calls made since a time, newest first. visit may return store.Stop.
func (b *Buyer) Purchases(since time.Time, visit func(call.Summary) error) error {
	return b.history("", func(s call.Summary) error {
		if s.Created.Before(since) {
			return store.Stop
		}
		return visit(s)
	})
}

func (b *Buyer) history(account call.Account, visit func(call.Summary) error) error {
	// An id whose payment never landed is listed again when it is used again.
	seen := map[string]bool{}
	return b.cfg.Store.Scan(historyPrefix(account), "", func(_ string, value []byte) error {
		id := string(value)
		record, err := b.purchase(id)
		if seen[id] || errors.Is(err, store.ErrNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		seen[id] = true
		return visit(record.summary(id))
	})
}

// Recent lists the latest calls that the account which buys under ctx may see, newest first.
func (b *Buyer) Recent(ctx context.Context, limit int) (summaries []call.Summary, err error) {
	account, unrecorded := call.AccountOf(ctx), map[string]bool{}
	b.mu.Lock()
	for id, open := range b.open {
		if !open.isPaid() && account.Sees(id) {
			summaries = append(summaries, open.summary())
			unrecorded[id] = true
		}
	}
	b.mu.Unlock()
	err = b.history(account, func(s call.Summary) error {
		if len(summaries) >= limit+len(unrecorded) {
			return store.Stop
		}
		if !unrecorded[s.ID] {
			summaries = append(summaries, s)
		}
		return nil
	})
	for i := range summaries {
		summaries[i].ID = account.Short(summaries[i].ID)
	}
	slices.SortStableFunc(summaries, func(a, b call.Summary) int { return b.Created.Compare(a.Created) })
	return summaries[:min(limit, len(summaries))], err
}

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
