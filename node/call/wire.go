// Package call is what both sides of a call share: its messages, its receipt, and the way to an agent's
// home. The sides themselves are in buy and sell.
package call

import (
	"crypto/sha256"
	"encoding/json/jsontext"
	"slices"
	"strings"
	"time"

	"github.com/mr-tron/base58"

	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
)

const (
	// MaxRequestBytes bounds a request: the largest input and its envelope.
	MaxRequestBytes = manifest.MaxInputBytes + 64<<10
	// LongestWait is how long a paid call waits for a place at its service, before it fails and is refunded.
	LongestWait = 20 * time.Second
	// MaxTraceID bounds the short members of an envelope.
	MaxTraceID = 128
)

// Request is the part of DexL's request envelope that a home reads.
type Request struct {
	Capability string         `json:"capability,omitempty"`
	Action     string         `json:"action,omitempty"`
	TraceID    string         `json:"trace_id,omitempty"`
	Input      jsontext.Value `json:"input"`
	// HungUp marks a request that is sent again only for its receipt. A model is to stop, and a call on a channel
	// that has not begun is not run.
	HungUp bool `json:"hung_up,omitzero"`
	// Listed is the HashListed of a listing that may be out of date. If it is, the request is refused with ErrListingChanged.
	Listed identity.Hash `json:"listed,omitzero"`
	Budget struct {
		MaxPriceUSD *float64 `json:"max_price_usd"`
	} `json:"budget,omitzero"`
}

// HashListed names a manifest as its listing has it.
func HashListed(raw []byte) identity.Hash { return sha256.Sum256(raw) }

// Check refuses an envelope that no service could take.
func (r Request) Check() error {
	switch {
	case len(r.Input) == 0 && r.Executes():
		return fault.New("bad_request", `the body needs an "input" member, as in {"input": {…}}`)
	case !r.Executes() && r.Action != QuoteAction && r.Action != DescribeAction:
		return fault.New("bad_request", "the action is execute, quote or describe")
	case len(r.TraceID) > MaxTraceID:
		return fault.New("bad_request", "trace_id is over %d bytes", MaxTraceID)
	}
	return nil
}

// Executes is false for the actions that cost nothing and do no work.
func (r Request) Executes() bool { return r.Action == "" || r.Action == "execute" }

// Affords reports whether a price is within the request's budget.
func (r Request) Affords(price money.Amount) bool {
	return r.Budget.MaxPriceUSD == nil || float64(price)/1e6 <= *r.Budget.MaxPriceUSD
}

// Status is how a call stands.
type Status string

// A failed call is answered with HTTP 200, as DexL does: x402 clients take a 4xx to mean "not paid".
const (
	Completed Status = "completed"
	Failed    Status = "failed"
	Pending   Status = "pending"
	// Rejected means that the service found the request itself wrong. Only a Result has it: between nodes
	// it is Failed with the code "rejected", which every client reads.
	Rejected Status = "rejected"
)

// Answer is DexL's response envelope, with a receipt.
type Answer struct {
	ProtocolVersion string         `json:"protocol_version"`
	RequestID       string         `json:"request_id"`
	TraceID         string         `json:"trace_id"`
	Status          Status         `json:"status"`
	Result          jsontext.Value `json:"result,omitzero"`
	Error           *fault.Error   `json:"error,omitzero"`
	// FileURL is where the node that answered serves the file that Result describes, if it is one.
	FileURL string `json:"file_url,omitempty"`
	// Receipt stays as signed, so that members that this version does not know still verify.
	Receipt jsontext.Value `json:"receipt,omitzero"`
	// Salt opens the receipt's hashes. Only the caller gets it.
	Salt string `json:"salt,omitempty"`
}

// ProtocolVersion is that of DexL's envelopes.
const ProtocolVersion = "1"

// The members that a home adds to its 402, and that x402 clients send back with the payment.
const (
	// SecretMember never reaches the chain, so it tells the payer from someone who copied the authorization.
	SecretMember = escrow.SecretMember
	// HomeMember lets any node route a repeated request after the listing is gone.
	HomeMember = "home"
)

const (
	requestPrefix = "req_"
	requestTail   = 16
)

// RequestID starts with the home's key, so that any node can route it. Both sides of a paid call can
// work it out, and nobody else.
func RequestID(home identity.NodeKey, payment escrow.Name, secret string) string {
	tail := identity.Digest("request", string(payment), secret)
	return requestPrefix + base58.Encode(slices.Concat(home[:], tail[:requestTail]))
}

// HomeOf returns the node that made a request id.
func HomeOf(requestID string) (home identity.NodeKey, err error) {
	const longest = 80
	if digits, ok := strings.CutPrefix(requestID, requestPrefix); ok && len(digits) <= longest {
		if raw, err := base58.Decode(digits); err == nil && len(raw) == len(home)+requestTail {
			return identity.NodeKey(raw), nil
		}
	}
	return home, ErrNoReceipt
}

var (
	// ErrNoReceipt answers a request id that no sale has.
	ErrNoReceipt = fault.New("not_found", "there is no receipt with that request id")
	// ErrListingChanged refuses a request that was made by an earlier manifest.
	ErrListingChanged = fault.New("listing_changed", "the service has been published again; search for it again")
	// ErrStopping refuses a new call during a shutdown.
	ErrStopping = fault.New("stopping", "the node is shutting down")
)

// SaltOf derives what salts a receipt's hashes from the call's secret.
func SaltOf(secret string) string { return identity.Digest("salt", secret).String()[:32] }

// USD writes an amount as the JSON number that DexL clients expect.
func USD(amount money.Amount) jsontext.Value { return jsontext.Value(amount.Dollars()) }
