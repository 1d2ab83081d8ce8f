package openai

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"net/http"
	"strings"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/call"
	"hanse/node/call/buy"
	"hanse/node/call/inference"
)

// request is what this edge reads of a body. The seller gets all of it.
type request struct {
	// Model may end in "@" and the seller's id or name.
	Model         string `json:"model"`
	Stream        bool   `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	Messages []jsontext.Value `json:"messages"`
	CacheKey string           `json:"prompt_cache_key"`
}

func readOrder(kind string, header http.Header, body []byte) (asked request, o call.Order, err error) {
	if asked, err = api.Decode[request](body); err != nil {
		return asked, o, err
	}
	name, pinned, _ := strings.Cut(asked.Model, "@")
	asked.Model, _ = manifest.ModelName(name)
	if asked.Model == "" {
		return asked, o, fault.New("bad_request", `the body needs a "model"; GET /v1/models lists them`)
	}
	// Under any other scheme, a reply would cost its ceiling.
	o = call.Order{ID: header.Get("Idempotency-Key"), Target: manifest.ModelID(kind, name), Input: body, Pay: "channel", Failover: true, Conversation: asked.conversation()}
	if pinned = cmp.Or(pinned, header.Get("Hanse-Seller")); pinned != "" {
		o.Target, o.Capability = pinned, o.Target
	}
	for name, limit := range map[string]**money.Amount{"Hanse-Max-Price": &o.MaxPrice, "Hanse-Max-Price-In": &o.MaxPriceIn, "Hanse-Max-Price-Out": &o.MaxPriceOut} {
		if header.Get(name) == "" {
			continue
		}
		amount, err := money.ParseUSD(header.Get(name))
		if err != nil {
			return asked, o, fault.New("bad_request", "%s: %v", name, err)
		}
		*limit = &amount
	}
	return asked, o, nil
}

// conversation is the same for each turn of a chat: it comes from the messages up to the user's first.
func (r request) conversation() string {
	if r.CacheKey != "" {
		return identity.Digest(r.CacheKey).String()
	}
	var opening []string
	for _, message := range r.Messages {
		opening = append(opening, string(message))
		var from struct {
			Role string `json:"role"`
		}
		if json.Unmarshal(message, &from) == nil && from.Role == "user" {
			return identity.Digest(opening...).String()
		}
	}
	return ""
}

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
