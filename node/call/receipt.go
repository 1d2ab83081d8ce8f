package call

import (
	"crypto/ed25519"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"time"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/ledger/identity"
)

const (
	receiptPurpose identity.Purpose = "receipt"
	// maxReceiptBytes leaves room for members that this version does not know. A buyer keeps each for good.
	maxReceiptBytes = 16 << 10
)

// Receipt is a home's signed account of a call. It has DexL's members, and holds no input or result.
type Receipt struct {
	Version   string           `json:"receipt_version"`
	RequestID string           `json:"request_id"`
	TraceID   string           `json:"trace_id"`
	Node      identity.NodeKey `json:"node"`
	// Payee is the agent, as in DexL; PayTo is its wallet.
	Payee      identity.AgentID `json:"payee"`
	Capability string           `json:"capability"`
	Status     Status           `json:"status"`
	ErrorCode  string           `json:"error_code,omitempty"`
	InputHash  string           `json:"input_hash"`
	ResultHash string           `json:"result_hash,omitempty"`
	// ResultKind is FileResult, or empty for JSON.
	ResultKind string    `json:"result_kind,omitempty"`
	FinishedAt time.Time `json:"finished_at,omitzero"`

	// Amount is Revenue, the agent's part, and Fee, its gateway's. A refund gives both back.
	Amount     money.Amount   `json:"amount_atomic"`
	Revenue    money.Amount   `json:"creator_revenue_atomic"`
	Fee        money.Amount   `json:"network_fee_atomic"`
	AmountUSD  jsontext.Value `json:"amount_usd"`
	RevenueUSD jsontext.Value `json:"creator_revenue_usd"`
	FeeUSD     jsontext.Value `json:"network_fee_usd"`
	// Settlement is "free", or the payment's state.
	Settlement  string    `json:"settlement"`
	PaymentID   string    `json:"payment_id,omitempty"`
	Chain       string    `json:"chain,omitempty"`
	Token       string    `json:"token,omitempty"`
	Payer       string    `json:"payer,omitempty"`
	PayTo       string    `json:"pay_to,omitempty"`
	Nonce       string    `json:"nonce,omitempty"`
	Transaction *string   `json:"transaction"`
	SettledAt   time.Time `json:"settled_at,omitzero"`
	Refund      *Refund   `json:"refund,omitzero"`
	// Share follows Revenue, where the home collected it for someone else.
	Share *Share `json:"payout,omitzero"`

	Signature []byte `json:"signature,omitempty"`
}

// Refund is what became of the money of a call that failed.
type Refund struct {
	Status      RefundStatus `json:"status"`
	From        string       `json:"from,omitempty"`
	Transaction string       `json:"transaction,omitempty"`
}

// RefundStatus is how a refund stands.
type RefundStatus string

const (
	// RefundPending means that the home is sending the money back.
	RefundPending RefundStatus = "pending"
	// Refunded means that the payer has it.
	Refunded RefundStatus = "refunded"
	// RefundOwed means that the home does not hold the key of the wallet that was paid.
	RefundOwed RefundStatus = "owed"
)

// paidBy fills in the members that come from a payment.
func (r *Receipt) paidBy(p escrow.Payment) {
	t := p.Transfer
	r.Amount, r.Settlement = t.Amount, string(p.Outcome.State)
	r.PaymentID = paymentID(t)
	r.Chain, r.Token, r.Payer, r.PayTo, r.Nonce = t.Chain, t.Token.Hex(), t.From.Hex(), t.To.Hex(), t.Nonce.Hex()
	if p.Outcome.State == escrow.Settled {
		r.Transaction, r.SettledAt = new(p.Outcome.Transaction.Hex()), p.Outcome.Time.UTC()
	}
}

func paymentID(t escrow.Transfer) string { return "pay_" + digest(string(t.Name())).String()[:32] }

func (r Receipt) withDollars() Receipt {
	r.Revenue = r.Amount.Minus(r.Fee)
	r.AmountUSD, r.RevenueUSD, r.FeeUSD = USD(r.Amount), USD(r.Revenue), USD(r.Fee)
	return r
}

// sign covers the canonical JSON of every member but the signature.
func (r Receipt) sign(key ed25519.PrivateKey, network identity.NetworkID) (jsontext.Value, error) {
	r = r.withDollars()
	r.Version, r.Node = "1", identity.NodeOf(key)
	content, err := canonical(r)
	if err != nil {
		return nil, err
	}
	r.Signature = receiptPurpose.Sign(key, network, content)
	return json.Marshal(r)
}

// VerifyReceipt checks that the node that made the request id signed the receipt on this network.
func VerifyReceipt(signed jsontext.Value, network identity.NetworkID) (r Receipt, err error) {
	if len(signed) > maxReceiptBytes {
		return Receipt{}, fmt.Errorf("the receipt is over %d bytes", maxReceiptBytes)
	}
	var members map[string]jsontext.Value
	if err := errors.Join(json.Unmarshal(signed, &r), json.Unmarshal(signed, &members)); err != nil {
		return Receipt{}, errors.New("the receipt is missing or malformed")
	}
	delete(members, "signature")
	content, err := canonical(members)
	home, unroutable := HomeOf(r.RequestID)
	if err != nil || unroutable != nil || home != r.Node || !receiptPurpose.Verify(home, network, content, r.Signature) {
		return Receipt{}, errors.New("the receipt is not signed by the node that made it")
	}
	return r, nil
}

func canonical(value any) (jsontext.Value, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	content := jsontext.Value(text)
	err = content.Canonicalize()
	return content, err
}
