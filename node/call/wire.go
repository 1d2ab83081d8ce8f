// Package call is both sides of a call: quote, pay, execute and receipt.
package call

import (
	"crypto/sha256"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"

	"github.com/mr-tron/base58"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/internal/money"
	"hanse/ledger/identity"
)

const (
	// MaxRequestBytes bounds a request: the largest input and its envelope.
	MaxRequestBytes = manifest.MaxInputBytes + 64<<10
	maxTraceID      = 128
	// canonicalCopies is about how much memory sorting a JSON value takes, in multiples of its size.
	canonicalCopies = 4
)

// Request is the part of DexL's request envelope that a home reads.
type Request struct {
	Capability string         `json:"capability,omitempty"`
	Action     string         `json:"action,omitempty"`
	TraceID    string         `json:"trace_id,omitempty"`
	Input      jsontext.Value `json:"input"`
	Budget     struct {
		MaxPriceUSD *float64 `json:"max_price_usd"`
	} `json:"budget,omitzero"`
}

func (r Request) check() error {
	switch {
	case len(r.Input) == 0 && r.executes():
		return fault.New("bad_request", `the body needs an "input" member, as in {"input": {…}}`)
	case !r.executes() && r.Action != QuoteAction && r.Action != describeAction:
		return fault.New("bad_request", "the action is execute, quote or describe")
	case len(r.TraceID) > maxTraceID:
		return fault.New("bad_request", "trace_id is over %d bytes", maxTraceID)
	}
	return nil
}

// Status is how a call stands.
type Status string

// A failed call is answered with HTTP 200, as DexL does: x402 clients take a 4xx to mean "not paid".
const (
	Completed Status = "completed"
	Failed    Status = "failed"
	Pending   Status = "pending"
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

const protocolVersion = "1"

// The members that a home adds to its 402, and that x402 clients send back with the payment.
const (
	// secretMember never reaches the chain, so it tells the payer from someone who copied the authorization.
	secretMember = "callSecret"
	// homeMember lets any node route a repeated request after the listing is gone.
	homeMember = "home"
)

const (
	requestPrefix = "req_"
	requestTail   = 16
)

// requestID starts with the home's key, so that any node can route it. Both sides of a paid call can
// work it out, and nobody else.
func requestID(home identity.NodeKey, payment, secret string) string {
	tail := digest("request", payment, secret)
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
	return home, errNoReceipt
}

var errNoReceipt = fault.New("not_found", "there is no receipt with that request id")

// digest hashes parts so that no two lists of them collide.
func digest(parts ...string) identity.Hash {
	h := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	return identity.Hash(h.Sum(nil))
}

func saltOf(secret string) string { return digest("salt", secret).String()[:32] }

// contentHash is SHA-256 over the salt and the value's canonical JSON. Integers keep their digits,
// so that two large ones never hash alike.
func contentHash(salt string, value jsontext.Value) string {
	if len(value) == 0 {
		return ""
	}
	defer memory.Work(canonicalCopies * len(value))()
	canonical := value.Clone()
	_ = canonical.Canonicalize(jsontext.CanonicalizeRawInts(false)) // Invalid JSON is hashed as it is.
	h := sha256.New()
	h.Write([]byte(salt))
	h.Write(canonical)
	return identity.Hash(h.Sum(nil)).String()
}

// USD writes an amount as the JSON number that DexL clients expect.
func USD(amount money.Amount) jsontext.Value { return jsontext.Value(amount.Dollars()) }
