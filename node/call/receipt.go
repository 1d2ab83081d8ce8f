package call

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"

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
	Payee      identity.AgentID `json:"payee,omitzero"`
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
	// Units is what a metered service says that the call used.
	Units *uint64 `json:"units,omitzero"`
	// Scheme is empty for exact.
	Scheme string `json:"scheme,omitempty"`
	// Channel is the one that paid, if one did.
	Channel string `json:"channel_id,omitempty"`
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
	Status RefundStatus `json:"status"`
	// From is the wallet that sends it. Without one, the refund waits for the seller's operator.
	From        string `json:"from,omitempty"`
	Transaction string `json:"transaction,omitempty"`
}

// UnderWay reports whether the seller's node is sending the money back by itself.
func (r *Refund) UnderWay() bool { return r != nil && r.Status != Refunded && r.From != "" }

// NeedsOperator reports whether the refund waits for `hanse refund`.
func (r *Refund) NeedsOperator() bool { return r != nil && r.Status != Refunded && r.From == "" }

// RefundStatus is how a refund stands.
type RefundStatus string

const (
	// RefundOwed means that the payer does not have the money back yet.
	RefundOwed RefundStatus = "owed"
	// Refunded means that the payer has it.
	Refunded RefundStatus = "refunded"
)

// RefundUnpaid is a buyer's verdict on a refund that did not come in time.
const RefundUnpaid RefundStatus = "unpaid"

// Share is what became of the seller's part of a call that a gateway collected.
type Share struct {
	Status      ShareStatus    `json:"status"`
	To          common.Address `json:"to"`
	Transaction string         `json:"transaction,omitempty"`
}

// ShareStatus is how a Share stands.
type ShareStatus string

const (
	// SharePending means that the gateway is sending it.
	SharePending ShareStatus = "pending"
	// SharePaid means that the seller has it.
	SharePaid ShareStatus = "paid"
	// ShareVoid means that the payment had been refunded, which a node restored from a backup can forget.
	ShareVoid ShareStatus = "void"
)

// PaidBy fills in the members that come from the call's payment.
func (r *Receipt) PaidBy(c escrow.Charge) {
	r.Amount, r.Settlement = c.Amount, string(c.State)
	r.PaymentID = "pay_" + identity.Digest(string(c.Name)).String()[:32]
	r.Chain, r.Token, r.Payer, r.PayTo = c.Chain, c.Token.Hex(), c.From.Hex(), c.To.Hex()
	if c.Scheme != escrow.Exact {
		r.Scheme, r.Channel = c.Scheme, string(c.Ref)
	}
	if c.Nonce != (common.Hash{}) || c.Scheme == escrow.Exact {
		r.Nonce = c.Nonce.Hex()
	}
	if c.State == escrow.Settled && !c.Partial && c.Transaction != (common.Hash{}) {
		r.Transaction, r.SettledAt = new(c.Transaction.Hex()), c.Time.UTC()
	}
}

// WithoutPayment clears what PaidBy fills in for a Partial charge, and the ids that repeat the charge's request.
func (r Receipt) WithoutPayment() Receipt {
	if r.TraceID == r.RequestID {
		r.TraceID = ""
	}
	r.RequestID, r.Amount, r.Settlement, r.PaymentID = "", 0, "", ""
	r.Chain, r.Token, r.Payer, r.PayTo, r.Scheme, r.Channel = "", "", "", "", "", ""
	return r
}

// WithDollars fills in the members that follow from Amount and Fee.
func (r Receipt) WithDollars() Receipt {
	r.Revenue = r.Amount.Minus(r.Fee)
	r.AmountUSD, r.RevenueUSD, r.FeeUSD = USD(r.Amount), USD(r.Revenue), USD(r.Fee)
	return r
}

// namesChecked is for JSON that has just been encoded or decoded, and so is known to repeat no name.
var namesChecked = jsontext.AllowDuplicateNames(true)

// Sign covers the canonical JSON of every member but the signature.
func (r Receipt) Sign(key ed25519.PrivateKey, network identity.NetworkID) (jsontext.Value, error) {
	r = r.WithDollars()
	r.Version, r.Node = "1", identity.NodeOf(key)
	r.Signature = nil
	text, err := json.Marshal(&r)
	if err != nil {
		return nil, err
	}
	content := jsontext.Value(text).Clone()
	if err := content.Canonicalize(namesChecked); err != nil {
		return nil, err
	}
	// Adding the last member by hand spares a second encoding of all the others.
	signature := base64.StdEncoding.EncodeToString(receiptPurpose.Sign(key, network, content))
	return append(text[:len(text)-1], `,"signature":"`+signature+`"}`...), nil
}

// VerifyReceipt checks that the node that made the request id signed the receipt on this network.
func VerifyReceipt(signed jsontext.Value, network identity.NetworkID) (r Receipt, err error) {
	if len(signed) > maxReceiptBytes {
		return Receipt{}, fmt.Errorf("the receipt is over %d bytes", maxReceiptBytes)
	}
	if err := json.Unmarshal(signed, &r); err != nil {
		return Receipt{}, errors.New("the receipt is missing or malformed")
	}
	content, err := signedContent(signed)
	home, unroutable := HomeOf(r.RequestID)
	if err != nil || unroutable != nil || home != r.Node || !receiptPurpose.Verify(home, network, content, r.Signature) {
		return Receipt{}, errors.New("the receipt is not signed by the node that made it")
	}
	return r, nil
}

// signedContent is a receipt's canonical JSON, less its signature and the comma before that.
func signedContent(receipt jsontext.Value) (jsontext.Value, error) {
	content := receipt.Clone()
	if err := content.Canonicalize(namesChecked); err != nil {
		return nil, err
	}
	members := jsontext.NewDecoder(bytes.NewBuffer(content), namesChecked)
	if _, err := members.ReadToken(); err != nil {
		return nil, err
	}
	for {
		start := members.InputOffset()
		name, err := members.ReadValue()
		isSignature := string(name) == `"signature"`
		if err == nil {
			err = members.SkipValue()
		}
		if err != nil {
			return nil, err
		}
		if isSignature {
			return append(content[:start], content[members.InputOffset():]...), nil
		}
	}
}
