package hook

import (
	"context"
	"encoding/binary"
	"encoding/json/v2"
	"errors"

	"hanse/escrow/xahau"
)

// Statuses, as a receipt shows them.
const (
	Released  = "released"
	Returned  = "returned"
	Blocked   = "blocked_by_cap"
	Withdrawn = "withdrawn"
)

var (
	statusNames = map[uint8]string{StatusReleased: Released, StatusReturned: Returned, StatusBlocked: Blocked, StatusWithdrawn: Withdrawn}
	reasonNames = map[uint8]string{
		ReasonNone: "none", ReasonTimeout: "timeout", ReasonBadProofs: "bad_proofs",
		ReasonJobCap: "per_job_cap", ReasonDayCap: "per_day_cap", ReasonPayoutFailed: "payout_failed_timeout",
	}
)

// ProofNames spells out Proof bits.
func ProofNames(bits uint8) (names []string) {
	if bits&ProofToploc != 0 {
		names = append(names, "toploc")
	}
	if bits&ProofTee != 0 {
		names = append(names, "tee")
	}
	return names
}

// Receipt is a payout's memo, with the spec's member names.
type Receipt struct {
	Status     string        `json:"status"`
	Reason     string        `json:"reason"`
	ProofTypes []string      `json:"proofTypes"`
	JobHash    xahau.Hash    `json:"jobHash"`
	Cref       xahau.Hash    `json:"challengeRef"`
	Amount     xahau.Drops   `json:"amountDrops"`
	Timestamp  xahau.Time    `json:"timestamp"`
	Desk       xahau.Account `json:"deskAccount"`
	PaidTo     xahau.Account `json:"paidTo"`
	Yellow     struct {
		Room    string `json:"room"`
		Channel string `json:"channel"`
	} `json:"yellow"`
}

// Payment is a payout that reached a ledger. It moved money only if Result is xahau.Success.
type Payment struct {
	Hash      xahau.Hash  `json:"payoutTx"`
	Receipt   Receipt     `json:"receipt"`
	Paid      xahau.Drops `json:"amountPaidDrops"`
	Result    string      `json:"result"`
	Validated bool        `json:"validated"`
}

// PaymentOf reads one of the desk's payouts. Anyone can attach such a memo, so it also checks the sender.
func (d Desk) PaymentOf(tx *xahau.Transaction) (p Payment, ok bool) {
	if tx.TransactionType != "Payment" || tx.Account != d.Account() || tx.EmitDetails == nil || tx.EmitDetails.EmitHookHash != Hash ||
		len(tx.Memos) != 1 || string(tx.Memos[0].Memo.MemoType) != ReceiptType {
		return p, false
	}
	var memo struct {
		Status, Reason, Proofs uint8
		JobHash, Cref          xahau.Hash
		Amount                 xahau.Drops
		Time                   xahau.Time
		Desk, PaidTo           xahau.Account
	}
	if _, err := binary.Decode(tx.Memos[0].Memo.MemoData, binary.BigEndian, &memo); err != nil {
		return p, false
	}
	p = Payment{Hash: tx.Hash, Result: tx.Meta.TransactionResult, Validated: tx.Validated, Receipt: Receipt{
		Status: statusNames[memo.Status], Reason: reasonNames[memo.Reason], ProofTypes: ProofNames(memo.Proofs),
		JobHash: memo.JobHash, Cref: memo.Cref, Amount: memo.Amount, Timestamp: memo.Time, Desk: memo.Desk, PaidTo: memo.PaidTo,
	}}
	// XAH for XAH arrives whole or not at all.
	return p, p.Result != xahau.Success || json.Unmarshal(tx.Amount, &p.Paid) == nil
}

// ErrLapsed means that a payout expired without reaching a ledger. Its money is still with the desk.
var ErrLapsed = errors.New("the payout expired before it reached a ledger")

// AwaitPayout follows the payout that an accepted transaction emitted.
func (d Desk) AwaitPayout(ctx context.Context, c *xahau.Client, cause *xahau.Transaction) (p Payment, err error) {
	hash, ok := cause.Meta.Emission(d.Account())
	if !ok {
		return p, errors.New("the desk emitted no payout")
	}
	err = c.EachLedger(ctx, func() (bool, error) {
		tx, err := c.Outcome(ctx, d.Account(), hash, cause.Ledger, cause.Ledger+PayoutWindow)
		if errors.Is(err, xahau.ErrExpired) {
			return true, ErrLapsed
		}
		if tx == nil {
			return false, err
		}
		if p, ok = d.PaymentOf(tx); !ok {
			return true, errors.New("the desk's payout has no receipt")
		}
		return true, nil
	})
	return p, err
}

// LastPayout finds a job's last payout in the ledgers first to last, or nil.
func (d Desk) LastPayout(ctx context.Context, c *xahau.Client, cref xahau.Hash, first, last uint32) (found *Payment, err error) {
	err = c.History(ctx, d.Account(), first, last, func(tx *xahau.Transaction) {
		if p, ok := d.PaymentOf(tx); ok && p.Receipt.Cref == cref {
			found = &p
		}
	})
	return found, err
}
