package wire

import (
	"time"

	"hanse/internal/fault"
	"hanse/node/market/task"
)

func ErrReused(taskID string) error {
	e := fault.New("authorization_reused", "that authorization's nonce was already used; it buys nothing more")
	if _, err := task.ParseID(taskID); err == nil {
		e.Details = map[string]any{"task_id": taskID}
	}
	return e
}

func ErrInvalidPayment(reason, expected, got string) error {
	return fault.New("payment_invalid", "the payment does not fit: %s (expected %s, got %s)", reason, expected, got).
		With(map[string]any{"reason": reason, "expected": expected, "got": got})
}

const CodeNoEscrow = "escrow_unavailable"

func NoEscrow(format string, args ...any) error {
	return fault.New(CodeNoEscrow, format, args...)
}

// OfferLifetime is the longest that a poster may sign for.
const OfferLifetime = time.Hour

var (
	ErrPaymentRequired = fault.New("payment_required", "payment required")
	ErrNotExpected     = fault.New("payment_not_expected", "this request takes no payment, and none was used; send it without the payment header")
	ErrNoPayments      = fault.New("payments_unavailable",
		"this node cannot settle bounties: it needs a payment chain, and gas or a facilitator")
)

const CodeMalformed = "payment_malformed"
