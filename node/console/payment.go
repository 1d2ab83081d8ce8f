package console

import (
	"encoding/json/v2"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/internal/ptr"
	"hanse/node/call"
)

// payment is what became of a call's price.
type payment struct {
	Amount money.Amount
	Words  string
	// Kept means that the seller has the money for good, and Void that the buyer has it.
	Kept, Void bool
}

func paymentOf(amount money.Amount, state escrow.State, refund call.RefundStatus) payment {
	p := payment{Amount: amount}
	switch {
	case amount == 0:
		p.Words = "nothing paid"
	case refund == call.Refunded:
		p.Words, p.Void = "paid, and refunded", true
	case state == escrow.Pending:
		p.Words = "being paid"
	case state != escrow.Settled:
		p.Words, p.Void = "not paid", true
	case refund == call.RefundUnpaid:
		p.Words = "paid, and its refund is unpaid"
	case refund != "":
		p.Words = "paid, and a refund is owed"
	default:
		p.Words, p.Kept = "paid", true
	}
	return p
}

// paymentIn is by the seller's own word.
func paymentIn(r call.Receipt) payment {
	return paymentOf(r.Amount, escrow.State(r.Settlement), ptr.OrZero(r.Refund).Status)
}

// paymentListed is a purchase's, from its line in the history.
func paymentListed(s call.Summary) payment {
	if s.Escrowed && s.Status == call.Pending && s.Settlement == escrow.Settled {
		return payment{Amount: s.Amount, Words: "held in escrow"}
	}
	return paymentOf(s.Amount, s.Settlement, s.Refund)
}

// paymentFor is a purchase's, with its refund as this node has seen it.
func paymentFor(result call.Result) payment {
	var receipt struct {
		Amount     money.Amount `json:"amount_atomic"`
		Settlement escrow.State `json:"settlement"`
		// Escrow is set where a house held the price.
		Escrow *struct {
			Status string `json:"status"`
		} `json:"escrow"`
	}
	_ = json.Unmarshal(result.Receipt, &receipt) // A call with no receipt shows no payment.
	if receipt.Escrow == nil {
		return paymentOf(receipt.Amount, receipt.Settlement, result.Refund)
	}
	switch receipt.Escrow.Status {
	case "funding":
		return paymentOf(receipt.Amount, escrow.Pending, "")
	case "unfunded":
		return paymentOf(receipt.Amount, escrow.Expired, "")
	case "released":
		return paymentOf(receipt.Amount, escrow.Settled, "")
	case "refunding":
		return paymentOf(receipt.Amount, escrow.Settled, call.RefundOwed)
	case "refunded":
		return paymentOf(receipt.Amount, escrow.Settled, call.Refunded)
	}
	return payment{Amount: receipt.Amount, Words: "held in escrow"}
}
