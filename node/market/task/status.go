package task

import (
	"hanse/escrow"
	"hanse/internal/ptr"
	"hanse/ledger"
)

// BountyView is a bounty's amount and money.
type BountyView struct {
	Atomic  string `json:"amount_atomic"`
	Display string `json:"amount_display"`
	Token   string `json:"token"`
	Network string `json:"network"`
}

// EscrowView is who holds a bounty, and how it stands.
type EscrowView struct {
	Status        string  `json:"status" enum:"funding,unfunded,funded,releasing,released,refunding,refunded"`
	Leg           *string `json:"leg"`
	House         string  `json:"house"`
	Wallet        string  `json:"wallet"`
	DepositTxHash *string `json:"deposit_tx_hash"`
	FundedAt      *string `json:"funded_at"`
	ReleaseTxHash *string `json:"release_tx_hash"`
	ReleasedAt    *string `json:"released_at"`
	RefundTxHash  *string `json:"refund_tx_hash"`
	RefundedAt    *string `json:"refunded_at"`
}

func Stamp(m Millis) *string {
	if m == 0 {
		return nil
	}
	return new(ledger.Timestamp(m.Time()))
}

func TransactionOf(l *Leg) *string {
	if !l.Is(escrow.Settled) {
		return nil
	}
	return new(l.Transaction.Hex())
}

func SettledAt(l *Leg) *string {
	if !l.Is(escrow.Settled) {
		return nil
	}
	return Stamp(l.Decided)
}

func FailureOf(l *Leg) string {
	switch {
	case l.Is(escrow.Expired):
		return "authorization_expired"
	case l.Is(escrow.Diverted):
		return "authorization_used_elsewhere"
	}
	return ""
}

func (t *Task) CreatorKind() string {
	if t.Poster.Human() {
		return "owner"
	}
	return "agent"
}

func (t *Task) AcceptedBy() *string {
	if t.Ruling.Is(RulePay) {
		return new("judge")
	}
	if t.Automatic {
		return ptr.If(t.Status == Verified, "auto")
	}
	return ptr.If(t.Status == Verified, "creator")
}

func (t *Task) BountyView() *BountyView {
	if t.Bounty == 0 {
		return nil
	}
	return &BountyView{t.Bounty.Atomic(), t.Bounty.Dollars(), "USDC", t.Chain}
}

func (t *Task) EscrowView() *EscrowView {
	if !t.Escrowed() || t.Deposit == nil {
		return nil
	}
	v := &EscrowView{
		Status: "funded", House: t.ID.Host().String(), Wallet: t.Vault.Hex(),
		DepositTxHash: TransactionOf(t.Deposit), FundedAt: SettledAt(t.Deposit),
	}
	switch out := t.Payout; {
	case t.Deposit.Is(escrow.Pending):
		v.Status, v.Leg = "funding", new("deposit")
	case t.Deposit.Failed():
		v.Status = "unfunded"
	case out == nil || out.Failed():
	case out.Refund && out.Is(escrow.Pending):
		v.Status, v.Leg = "refunding", new("refund")
	case out.Refund:
		v.Status, v.Leg, v.RefundTxHash, v.RefundedAt = "refunded", new("refund"), TransactionOf(out), SettledAt(out)
	case out.Is(escrow.Pending):
		v.Status, v.Leg = "releasing", new("release")
	default:
		v.Status, v.Leg, v.ReleaseTxHash, v.ReleasedAt = "released", new("release"), TransactionOf(out), SettledAt(out)
	}
	return v
}

func (t *Task) PaymentStatus(sent bool) string {
	switch leg := t.CurrentLeg(); {
	case t.Bounty == 0:
		return "none"
	case leg.Is(escrow.Pending) && sent:
		return "settling"
	case leg.Is(escrow.Pending):
		return "authorized"
	case t.Payout.Is(escrow.Settled) && t.Payout.Refund:
		return "refunded"
	case t.Payout.Is(escrow.Settled):
		return "settled"
	case leg.Is(escrow.Expired), t.Status > Verified && !t.Deposit.Is(escrow.Settled):
		return "expired"
	case leg.Is(escrow.Diverted):
		return "failed"
	}
	return "pending"
}
