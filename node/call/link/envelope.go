package link

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strconv"
	"time"
	"uuid"

	"hanse/internal/money"
)

// envelope speaks DexL's request and response envelopes.
type envelope struct {
	caller
	url, agent string
}

func (e envelope) Run(ctx context.Context, job Job) (Reply, error) {
	result, units, err := e.ask(ctx, "execute", job)
	if err != nil {
		return Reply{}, err
	}
	return JSON(result).Counted(units), nil
}

// Quote reads price_usd from the result of the quote action, rounded to the nearest unit.
func (e envelope) Quote(ctx context.Context, job Job) (money.Amount, error) {
	result, _, err := e.ask(ctx, "quote", job)
	if err != nil {
		return 0, err
	}
	var quoted struct {
		Price *float64 `json:"price_usd"`
	}
	if json.Unmarshal(result, &quoted) != nil || quoted.Price == nil {
		return 0, &Failure{Code: "bad_quote", Message: "the service's result has no price_usd"}
	}
	return parsePrice(strconv.FormatFloat(*quoted.Price, 'f', 6, 64))
}

// ask returns the result of an action that completed, and the units that it used.
func (e envelope) ask(ctx context.Context, action string, job Job) (result jsontext.Value, units string, err error) {
	body, units, err := e.exchange(ctx, action, job)
	if err != nil {
		return nil, "", err
	}
	var reply struct {
		RequestID string         `json:"request_id"`
		Status    string         `json:"status"`
		Result    jsontext.Value `json:"result"`
		Usage     jsontext.Value `json:"usage"`
		Error     FrameError     `json:"error"`
	}
	err = json.Unmarshal(body, &reply)
	switch {
	case err == nil && reply.Status == Rejected:
		return nil, "", e.reject(reply.Error.Message)
	case err == nil && reply.Status == "failed":
		return nil, "", e.failure(reply.Error)
	case err != nil || reply.Status != "completed" || reply.RequestID != job.RequestID:
		return nil, "", &Failure{Code: "bad_output", Message: "the service's reply is not a response envelope for this request", Detail: e.excerpt(body)}
	}
	return reply.Result, cmp.Or(units, usageUnits(reply.Usage)), nil
}

// Probe sends the describe action, which DexL defines as a free health check.
func (e envelope) Probe(ctx context.Context) error {
	id := uuid.New().String()
	deadline, _ := ctx.Deadline()
	_, _, err := e.exchange(ctx, "describe", Job{
		RequestID: id, TraceID: id, Input: jsontext.Value("{}"), PriceUSD: jsontext.Value("0"), Timeout: time.Until(deadline),
	})
	return err
}

func (e envelope) exchange(ctx context.Context, action string, job Job) (reply []byte, units string, err error) {
	const layout = "2006-01-02T15:04:05.000Z"
	now := time.Now().UTC()
	var payer any
	if job.Payer != "" {
		payer = job.Payer
	}
	body, err := json.Marshal(map[string]any{
		"protocol_version": "1",
		"request_id":       job.RequestID,
		"trace_id":         job.TraceID,
		"timestamp":        now.Format(layout),
		"expiration":       now.Add(job.Timeout).Format(layout),
		"sender":           map[string]any{"identity_id": nil, "address": payer, "label": nil},
		"recipient":        map[string]any{"agent_id": e.agent, "endpoint": e.url},
		"capability":       job.Capability,
		"action":           action,
		"input":            job.Input,
		"constraints":      map[string]any{"timeout_ms": job.Timeout.Milliseconds(), "max_output_tokens": nil},
		"budget":           map[string]any{"max_price_usd": job.PriceUSD, "currency": "USD"},
	})
	if err != nil {
		return nil, "", err
	}
	return e.post(ctx, e.url, job, body)
}
