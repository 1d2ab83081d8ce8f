package link

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"strings"
	"time"

	"hanse/internal/money"
)

// Frame is one message of the websocket and webhook transports, in either direction.
type Frame struct {
	Type      string `json:"type"`
	RequestID string `json:"request_id,omitempty"`
	Agent     string `json:"agent_id,omitempty"`

	// A job or a quote, from the node. Repeat marks one that may have arrived before.
	TraceID    string         `json:"trace_id,omitempty"`
	Capability string         `json:"capability,omitempty"`
	Input      jsontext.Value `json:"input,omitzero"`
	Payer      string         `json:"payer,omitempty"`
	PaidUSD    string         `json:"paid,omitempty"`
	MaxPrice   string         `json:"max_price,omitempty"`
	DeliverBy  time.Time      `json:"deliver_by,omitzero"`
	Repeat     bool           `json:"repeat,omitzero"`

	// A result, a price or a failure, from the service.
	Result jsontext.Value `json:"result,omitzero"`
	Units  jsontext.Value `json:"units,omitzero"`
	Price  string         `json:"price,omitempty"`
	Error  *FrameError    `json:"error,omitzero"`
}

// FrameError says why a job, a quote or a frame was refused.
type FrameError struct {
	Code    string `json:"code,omitempty"`
	Message string `json:"message"`
}

// The types of frame that ask, and those that answer.
const (
	jobFrame, quoteFrame                  = "job", "quote"
	resultFrame, priceFrame, failureFrame = "result", "price", "failure"
)

// frameOverhead is the room that a frame has beside its result.
const frameOverhead = 16 << 10

// Answers reports whether a service could send the frame in reply to a job or a quote.
func (f Frame) Answers() bool {
	return f.RequestID != "" && (f.Type == resultFrame || f.Type == priceFrame || f.Type == failureFrame)
}

func (job Job) frame(kind string) Frame {
	f := Frame{Type: kind, RequestID: job.RequestID, Agent: job.Agent, Capability: job.Capability, Input: job.Input}
	if kind == quoteFrame {
		f.MaxPrice = string(job.PriceUSD)
		return f
	}
	f.TraceID, f.Payer, f.PaidUSD = job.TraceID, job.Payer, string(job.PriceUSD)
	f.DeliverBy = time.Now().Add(job.Timeout).UTC().Truncate(time.Millisecond)
	return f
}

// expect turns any answer but the wanted one into a failure.
func (s secrets) expect(f Frame, kind string) error {
	switch f.Type {
	case kind:
		return nil
	case failureFrame:
		return s.failure(*cmp.Or(f.Error, &FrameError{Message: "it gave no reason"}))
	}
	return &Failure{Code: "bad_output", Message: fmt.Sprintf("the service answered with a %.40q frame where a %q was due", f.Type, kind)}
}

// failure passes on an error that the service wrote for the buyer.
func (s secrets) failure(said FrameError) *Failure {
	switch strings.ToLower(said.Code) {
	case Rejected, "missing_input", "invalid_input", "bad_input", "invalid_request", "bad_request":
		return s.reject(said.Message)
	case "":
		return &Failure{Code: "service_failed", Message: "the service said: " + s.hide(said.Message, 300)}
	}
	return &Failure{Code: "service_failed", Message: "the service said: " + s.hide(said.Code, 64) + ": " + s.hide(said.Message, 300)}
}

func (s secrets) replyOf(f Frame, err error) (Reply, error) {
	if err = cmp.Or(err, s.expect(f, resultFrame)); err != nil {
		return Reply{}, err
	}
	return JSON(f.Result).Counted(string(f.Units)), nil
}

func (s secrets) priceOf(f Frame, err error) (money.Amount, error) {
	if err = cmp.Or(err, s.expect(f, priceFrame)); err != nil {
		return 0, err
	}
	return parsePrice(f.Price)
}
