package job

import (
	"encoding/json/v2"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/ptr"
	"hanse/ledger/identity"
	"hanse/node/call"
	"hanse/node/call/buy"
	"hanse/node/call/link"
	"hanse/node/market/task"
)

// Receipt is the receipt of an escrowed call.
type Receipt struct {
	// RequestID is the task's id.
	RequestID  string           `json:"request_id"`
	House      identity.NodeKey `json:"house"`
	Payee      identity.AgentID `json:"payee"`
	Capability string           `json:"capability"`
	Status     call.Status      `json:"status"`
	Amount     string           `json:"amount_atomic"`
	PayTo      string           `json:"pay_to"`
	DeliverBy  *string          `json:"deliver_by"`
	// Transaction is the release to the seller.
	Transaction *string          `json:"transaction"`
	Refund      *call.Refund     `json:"refund,omitzero"`
	Escrow      *task.EscrowView `json:"escrow"`
	// Delivery is signed by the seller and the house.
	Delivery *task.Receipt `json:"delivery,omitzero"`
}

func (p *purchase) refund() *call.Refund {
	switch t := &ptr.OrZero(p.File).Task; {
	case t.Payout.Is(escrow.Settled) && t.Payout.Refund:
		return &call.Refund{Status: call.Refunded, Transaction: t.Payout.Transaction.Hex()}
	case t.Status > task.Verified && t.Deposit.Is(escrow.Settled):
		return &call.Refund{Status: call.RefundOwed}
	}
	return nil
}

// job shows the purchase as the buyer's record keeps it.
func (p *purchase) job(network identity.NetworkID, result []byte) (job buy.Job, err error) {
	id, terms := p.Task.String(), p.Terms.Job
	receipt := Receipt{
		RequestID: id, House: p.Task.Host(), Payee: terms.Seller, Capability: p.Capability, Status: p.Status,
		Amount: p.Terms.Bounty.Atomic(), PayTo: terms.PayTo.Hex(), Refund: p.refund(),
	}
	if p.File != nil {
		t := &p.File.Task
		receipt.Escrow = t.EscrowView()
		receipt.Transaction = receipt.Escrow.ReleaseTxHash
		if t.Deposit.Is(escrow.Settled) {
			receipt.DeliverBy = task.Stamp(t.Deposit.Decided + terms.Within)
		}
		if receipts := p.File.ShownReceipts(network); len(receipts) > 0 {
			receipt.Delivery = &receipts[0]
		}
	}
	answer := call.Answer{ProtocolVersion: call.ProtocolVersion, RequestID: id, TraceID: id, Status: p.Status, Result: result}
	if p.Status == call.Failed {
		answer.Error = &fault.Error{Code: p.Failure.Code, Message: p.Failure.Message}
		if p.Failure.Code == link.Rejected {
			answer.Status = call.Rejected
		}
	}
	answer.Receipt, err = json.Marshal(receipt)
	return buy.Job{State: task.Encode(p), Started: p.Started, Answer: answer, Refund: ptr.OrZero(receipt.Refund).Status}, err
}
