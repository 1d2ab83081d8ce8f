// Package call is what both sides of a call share: its messages, its receipt, and the way to an agent's
// home. The sides themselves are in buy and sell.
package call

import (
	"cmp"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/mr-tron/base58"

	"hanse/dht/manifest"
	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/call/link"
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

// Reply is a home's HTTP answer.
type Reply struct {
	Status int
	// Body is JSON. Where Stream is set instead, it holds server-sent events that end with the answer.
	Body   []byte
	Stream io.ReadCloser
	// Challenge and Settled are the x402 headers of a 402 and of a paid answer.
	Challenge, Settled string
}

// Close lets go of the stream, if there is one.
func (r Reply) Close() {
	if r.Stream != nil {
		_ = r.Stream.Close()
	}
}

// SetHeaders writes the reply's x402 headers.
func (r Reply) SetHeaders(header http.Header) {
	if r.Challenge != "" {
		header.Set(escrow.ChallengeHeader, r.Challenge)
	}
	if r.Settled != "" {
		header.Set(escrow.ResponseHeader, r.Settled)
	}
}

// Refusal reads a home's error. Whether money moved is never taken from it.
func (r Reply) Refusal() *fault.Error {
	var body struct {
		Error jsontext.Value `json:"error"`
	}
	_ = json.Unmarshal(r.Body, &body) // What cannot be read is reported by its status.
	var said fault.Error
	status := max(r.Status, http.StatusBadRequest)
	switch {
	case r.Status == http.StatusPaymentRequired:
		return fault.New("payment_refused", "the seller refused the payment: %.200s", string(body.Error))
	case json.Unmarshal(body.Error, &said) != nil || said.Code == "":
		return fault.New("bad_answer", "the seller's node answered HTTP %d with no reason", r.Status)
	}
	return SellerSaid(status, said)
}

// SellerSaid keeps a bounded code and message of a seller's error. An empty code would pass for a success.
func SellerSaid(status int, said fault.Error) *fault.Error {
	if said.Code == link.Rejected {
		rejection := fault.WithStatus(status, link.Rejected, "%.*s", link.MaxReason, said.Message)
		rejection.Details = map[string]bool{"untrusted": true}
		return rejection
	}
	return fault.WithStatus(status, fmt.Sprintf("%.64s", cmp.Or(said.Code, "service_failed")), "%.500s", said.Message)
}

// PendingReply is a 202 and not an error, because a client that retries an error signs a second payment.
func PendingReply(id, traceID string) (Reply, error) {
	body, err := json.Marshal(Answer{
		ProtocolVersion: ProtocolVersion, RequestID: id, TraceID: traceID, Status: Pending,
		Error: &fault.Error{
			Code: "outcome_unknown", Charged: true, Retryable: true, RequestID: id,
			Message: "this call is not decided yet; do not pay again, but send the same request with the same payment header",
		},
	})
	return Reply{Status: http.StatusAccepted, Body: body}, err
}

// Unknown is for a failure of the node itself once a payment may be on record.
func Unknown(id string, cause error) error {
	unknown := fault.New("outcome_unknown",
		"the seller's node cannot tell how this call stands; do not pay again, but send the same request later")
	unknown.Charged, unknown.RequestID = true, id
	return errors.Join(unknown, cause)
}
