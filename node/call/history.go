package call

import (
	"errors"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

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
	Settlement  escrow.State `json:"settlement"`
	Refund      RefundStatus `json:"refund,omitempty"`
	Transaction common.Hash  `json:"transaction,omitzero"`
}

// Recent is Calls.Recent for the operator.
func (b *Buyer) Recent(limit int) ([]Summary, error) { return Calls{buyer: b}.Recent(limit) }

// timeKeys are where the operator's history and its own account's list a call.
func timeKeys(id string, created time.Time) []string {
	tail := newestFirst(created) + id
	return slices.Compact([]string{Account("").history() + tail, ownerOf(id).history() + tail})
}

func (a Account) history() string {
	if a == "" {
		return byTimePrefix
	}
	return byAccountPrefix + a.prefix()
}

// Recent lists the latest calls, newest first.
func (c Calls) Recent(limit int) (summaries []Summary, err error) {
	b, seen := c.buyer, map[string]bool{}
	b.mu.Lock()
	for id, a := range b.open {
		if unpaid := a.described(); unpaid.Settlement == "" && c.account.Sees(id) {
			summaries, seen[id] = append(summaries, unpaid), true
		}
	}
	b.mu.Unlock()
	var ids []string
	err = b.cfg.Store.Scan(c.account.history(), "", func(_ string, id []byte) error {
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
			Transaction: payment.Outcome.Transaction,
		})
	}
	for i := range summaries {
		summaries[i].ID = c.account.Short(summaries[i].ID)
	}
	slices.SortStableFunc(summaries, func(a, b Summary) int { return b.Created.Compare(a.Created) })
	return summaries[:min(limit, len(summaries))], err
}
