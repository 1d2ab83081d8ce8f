package openai

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/call"
	"hanse/node/call/buy"
	"hanse/node/call/inference"
)

// bill is the member "hanse" of a reply, or of a stream's last chunk.
type bill struct {
	// ID names the call at this node, and RequestID its receipt at any.
	ID        string           `json:"id"`
	RequestID string           `json:"request_id"`
	Agent     identity.AgentID `json:"agent_id"`
	Cost      money.Amount     `json:"cost_atomic"`
}

func (s *Server) buying(kind string) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		body, err := api.ReadBody(r, call.MaxRequestBytes)
		if err != nil {
			return err
		}
		asked, order, err := readOrder(kind, r.Header, body)
		if err != nil {
			return err
		}
		handle, err := s.Buyer.Start(r.Context(), order)
		if err != nil {
			return err
		}
		defer handle.HangUp()
		if events := handle.Events(r.Context(), r.Context()); events != nil {
			defer events.Close()
			s.stream(w, r, handle, events, asked)
			return nil
		}
		result, err := outcome(r.Context(), handle)
		if fault.Is(err, "not_found") && order.Capability == "" {
			return errNoModel(asked.Model)
		}
		if err != nil {
			return err
		}
		paid := billOf(result)
		reply, err := inference.WithMembers(result.Result, map[string]any{"hanse": paid})
		if err != nil {
			return err
		}
		w.Header().Set("X-Request-Id", paid.RequestID)
		w.Header().Set("Hanse-Cost-Atomic", paid.Cost.Atomic())
		api.Write(w, http.StatusOK, reply)
		return nil
	}
}

func billOf(result *call.Result) bill {
	return bill{result.ID, result.RequestID, result.Agent, result.Signed().Amount}
}

// outcome waits for the call, and makes an error of any end but an answer.
func outcome(ctx context.Context, handle buy.Handle) (*call.Result, error) {
	result, err := handle.Result(ctx)
	switch {
	case err != nil:
		return nil, err
	case result.Error == nil:
		return result, ctx.Err()
	}
	failure := *result.Error
	failure.Status, failure.Retryable = http.StatusBadGateway, result.Status == call.Failed
	if result.Status == call.Rejected {
		failure.Status = http.StatusBadRequest
	}
	return nil, &failure
}

// stream passes each chunk on as it comes, but for the last, which waits for the bill.
func (s *Server) stream(w http.ResponseWriter, r *http.Request, handle buy.Handle, events io.Reader, asked request) {
	api.Private(w, call.EventStream)
	w.Header().Set("X-Accel-Buffering", "no")
	out := bufio.NewWriter(api.Paced{ResponseWriter: w, Flush: true})
	defer out.Flush()
	last, err := relay(out, bufio.NewReader(events), asked.StreamOptions.IncludeUsage)
	if err != nil {
		return
	}
	result, err := outcome(r.Context(), handle)
	if err == nil && last != nil {
		last, err = inference.WithMembers(last, map[string]any{"hanse": billOf(result)})
	}
	if err != nil {
		_, last = errorOf(api.Refusal(s.Log, r, err, false))
	}
	send(out, last)
	if err == nil {
		send(out, []byte("[DONE]"))
	}
}

// The seller's node writes chunks without spaces here, and a quotation mark within a string is escaped.
var usageChunk = []byte(`"choices":[]`)

// relay copies chunks, and returns the last one unsent if it ended a choice or gave the usage.
func relay(out *bufio.Writer, events *bufio.Reader, withUsage bool) (held []byte, err error) {
	for {
		if events.Buffered() == 0 {
			if err := out.Flush(); err != nil {
				return nil, err
			}
		}
		line, err := events.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return held, nil
		}
		if err != nil {
			return nil, err
		}
		chunk, ok := inference.ChunkIn(line)
		isUsage := bytes.Contains(chunk, usageChunk)
		if !ok || isUsage && !withUsage {
			continue
		}
		send(out, held)
		held = chunk
		if !isUsage && !finishes(chunk) {
			send(out, chunk)
			held = nil
		}
	}
}

func finishes(chunk []byte) bool {
	return bytes.Contains(chunk, []byte(`"finish_reason":"`)) || bytes.Contains(chunk, []byte(`"finish_reason": "`))
}

// send leaves a failure to the next Flush.
func send(out *bufio.Writer, data []byte) {
	if data != nil {
		_, _ = out.WriteString("data: ")
		_, _ = out.Write(bytes.TrimSpace(data))
		_, _ = out.WriteString("\n\n")
	}
}
