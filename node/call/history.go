package call

import (
	"errors"
	"slices"
	"time"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/ledger/identity"
)

// Summary is one line of the buyer's history.
type Summary struct {
	ID         string           `json:"id"`
	RequestID  string           `json:"request_id"`
	Created    time.Time        `json:"created"`
	Agent      identity.AgentID `json:"agent_id,omitzero"`
	Capability string           `json:"capability"`
	Status     Status           `json:"status"`
	Amount     money.Amount     `json:"amount_atomic"`
	// Settlement is empty where nothing was signed.
	Settlement escrow.State `json:"settlement"`
	Refund     RefundStatus `json:"refund,omitempty"`
}

// Recent lists the latest calls, newest first.
func (b *Buyer) Recent(limit int) (summaries []Summary, err error) {
	seen := map[string]bool{}
	b.mu.Lock()
	for id, a := range b.open {
		if unpaid := a.described(); unpaid.Settlement == "" {
			summaries, seen[id] = append(summaries, unpaid), true
		}
	}
	b.mu.Unlock()
	var ids []string
	err = b.cfg.Store.Scan(byTimePrefix, "", func(_ string, id []byte) error {
		if len(ids) == limit {
			return store.Stop
		}
		if !seen[string(id)] {
			ids, seen[string(id)] = append(ids, string(id)), true
		}
		return nil
	})
	for _, id := range ids {
		record, payment, unreadable := b.purchase(id)
		if errors.Is(unreadable, store.ErrNotFound) {
			continue
		}
		err = errors.Join(err, unreadable)
		summaries = append(summaries, Summary{
			ID: id, RequestID: record.Answer.RequestID, Created: record.Created, Agent: record.Agent, Capability: record.Capability,
			Status: record.Answer.Status, Amount: payment.Transfer.Amount, Settlement: payment.Outcome.State, Refund: record.Refund,
		})
	}
	slices.SortStableFunc(summaries, func(a, b Summary) int { return b.Created.Compare(a.Created) })
	return summaries[:min(limit, len(summaries))], err
}
