package call

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/node/call/link"
)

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
