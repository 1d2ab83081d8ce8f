package link

import (
	"cmp"
	"context"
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

// framed is the link to a service that answers frames, whichever way they travel.
type framed struct {
	frameTransport
	secrets
}

type frameTransport interface {
	Probe(context.Context) error
	ask(context.Context, Frame) (answer Frame, err error)
}

func (f framed) Run(ctx context.Context, job Job) (Reply, error) {
	answer, err := f.expect(ctx, job.frame(jobFrame), resultFrame)
	if err != nil {
		return Reply{}, err
	}
	return JSON(answer.Result).Counted(string(answer.Units)), nil
}

func (f framed) Quote(ctx context.Context, job Job) (money.Amount, error) {
	answer, err := f.expect(ctx, job.frame(quoteFrame), priceFrame)
	if err != nil {
		return 0, err
	}
	return parsePrice(answer.Price)
}

// expect turns any answer but the wanted kind into a failure.
func (f framed) expect(ctx context.Context, asked Frame, kind string) (Frame, error) {
	answer, err := f.ask(ctx, asked)
	switch {
	case err != nil || answer.Type == kind:
		return answer, err
	case answer.Type == failureFrame:
		return answer, f.failure(*cmp.Or(answer.Error, &FrameError{Message: "it gave no reason"}))
	}
	return answer, &Failure{Code: "bad_output", Message: fmt.Sprintf("the service answered with a %.40q frame where a %q was due", answer.Type, kind)}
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
