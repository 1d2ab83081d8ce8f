package mcp

import (
	"context"
	"encoding/json/jsontext"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"hanse/internal/fault"
	"hanse/internal/lazy"
	"hanse/internal/ptr"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/tokens"
	"hanse/reputation"
)

const (
	callsPath              = "/v1/node/calls"
	usualWait, longestWait = 25 * time.Second, 50 * time.Second
)

// OrderInput is what quote and call share.
type OrderInput struct {
	Target     string            `json:"target" jsonschema:"An agent's id, a capability for its best seller, or an x402 URL, which has no receipt or refund"`
	Capability string            `json:"capability,omitempty" jsonschema:"Which of the agent's capabilities, if it has several"`
	Input      jsontext.Value    `json:"input,omitzero" jsonschema:"Must fit the capability's input schema; for a URL, the JSON body if any. The seller reads it, so leave out secrets"`
	MaxPrice   *dollars          `json:"max_price_usd,omitempty"`
	MinScore   float64           `json:"min_score,omitempty" jsonschema:"From 0 to 1. Any minimum leaves out unrated agents"`
	MinSuccess float64           `json:"min_success,omitempty" jsonschema:"The least share of good calls, such as 0.95"`
	MaxLatency uint32            `json:"max_latency_ms,omitempty"`
	Method     string            `json:"method,omitempty" jsonschema:"For a URL"`
	Headers    map[string]string `json:"headers,omitempty" jsonschema:"For a URL"`
}

func (in OrderInput) order(id string) call.Order {
	return call.Order{
		ID: id, Target: strings.TrimSpace(in.Target), Capability: in.Capability, Input: in.Input, MaxPrice: in.MaxPrice.amount(),
		MinScore: in.MinScore, MinSuccess: in.MinSuccess, MaxLatencyMillis: in.MaxLatency, Method: in.Method, Headers: in.Headers,
	}
}

// WaitInput says how long a tool may wait for a call.
type WaitInput struct {
	Seconds *float64 `json:"wait_seconds,omitempty" jsonschema:"How long to wait before returning pending: 25 unless given, and at most 50"`
}

func (in WaitInput) deadline() time.Time {
	if in.Seconds == nil {
		return time.Now().Add(usualWait)
	}
	return time.Now().Add(time.Duration(min(max(*in.Seconds, 0), longestWait.Seconds()) * float64(time.Second)))
}

func quote(ctx context.Context, u *use, in OrderInput) (reply, error) {
	plan, err := post[call.Plan](ctx, u, callsPath, native.Purchase{Order: in.order(""), DryRun: true})
	if err != nil {
		return reply{}, err
	}
	facts := object{"capability": plan.Capability, "score": plan.Score}
	if plan.Agent != (identity.AgentID{}) {
		facts["agent_id"] = plan.Agent
	}
	return reply{facts: withAmount(facts, "price", plan.Price), theirs: object{"name": plan.Name}}, nil
}

type callInput struct {
	OrderInput
	ID     string `json:"id,omitempty" jsonschema:"A unique key for this call. The same key never pays twice, and gets the first result"`
	Escrow bool   `json:"escrow,omitempty" jsonschema:"Have a third party hold the price until a result fits the schema. Not for files or streams"`
	WaitInput
}

func buy(ctx context.Context, u *use, in callInput) (reply, error) {
	deadline := in.deadline()
	// Most calls end within this one request. A client that follows progress should see events at once.
	wait := "?wait=1"
	if u.request.Params.GetProgressToken() != nil || time.Until(deadline) < time.Second {
		wait = "?wait=0"
	}
	order := in.order(in.ID)
	order.Escrow, order.Rejoin = in.Escrow, true
	result, err := post[call.Result](ctx, u, callsPath+wait, native.Purchase{Order: order})
	if fault.Is(err, native.LostNode) {
		return reply{}, lostNode("Repeat this call unchanged, which never pays twice.")
	}
	if err != nil {
		return reply{}, err
	}
	r, err := u.follow(ctx, result, deadline, 0)
	if result.Rejoined {
		r.tell("rejoined", "This is an equal, earlier call, whose outcome you had not been given. For a fresh result, call again with a new id.")
	}
	return r, err
}

func lostNode(next string) error {
	return own{&fault.Error{Code: "outcome_unknown", Charged: true, Retryable: true, Message: "The node did not answer, and money may have moved. " + next}}
}

type getCallInput struct {
	ID string `json:"id"`
	WaitInput
	From int `json:"events_from,omitempty" jsonschema:"For a service that streams: the next_event of the last reply"`
}

func callPath(id string) string { return callsPath + "/" + url.PathEscape(id) }

func getCall(ctx context.Context, u *use, in getCallInput) (reply, error) {
	deadline := in.deadline()
	result, err := u.now(ctx, in.ID)
	if err != nil {
		return reply{}, err
	}
	return u.follow(ctx, result, deadline, in.From)
}

func (u *use) now(ctx context.Context, id string) (call.Result, error) {
	if strings.Trim(id, ".") == "" {
		return call.Result{}, ownError("bad_request", "give a call's id; list_calls shows them")
	}
	return get[call.Result](ctx, u, callPath(id)+"?wait=0")
}

// follow waits for a call until the deadline, and passes on its progress and its events.
func (u *use) follow(ctx context.Context, result call.Result, deadline time.Time, fromEvent int) (reply, error) {
	events := &events{from: fromEvent, each: func(e api.Event) {
		u.progress(ctx, visible(fmt.Sprintf("Untrusted event from the seller: %.1000q", e.Data)))
	}}
	// Even with no time to wait, the events so far are read.
	waiting, cancel := context.WithTimeout(ctx, max(time.Until(deadline), shortestRead))
	defer cancel()
	for stage := ""; result.Status == call.Pending || isStream(result) && !events.read; {
		if now := describe(result.Progress); now != stage {
			u.progress(ctx, now)
			stage = now
		}
		next, streamed, err := u.node.Result(waiting, &api.Events{Limit: longestText, Each: events.take}, http.MethodGet, callPath(result.ID)+"?wait=1", nil)
		events.read = err == nil && (streamed || next.Status != call.Pending)
		switch {
		case err == nil:
			result = next
		case events.full || waiting.Err() != nil:
			return events.addTo(shown(result)), nil
		case fault.Is(err, native.LostNode):
			return reply{facts: object{"id": result.ID}}, lostNode("Use get_call with this id once the node is back, and do not call again.")
		default:
			return reply{facts: object{"id": result.ID}}, err
		}
		// A stream that ended while the call is undecided would start over.
		if streamed || result.Error != nil {
			break
		}
	}
	return events.addTo(shown(result)), nil
}

// shortestRead is long enough for what a node already holds.
const shortestRead = 300 * time.Millisecond

func isStream(result call.Result) bool {
	file, ok := result.File()
	return ok && strings.HasPrefix(file.Type, call.EventStream)
}

func describe(p *call.Progress) string {
	switch {
	case p == nil:
		return ""
	case p.Total > 0:
		return fmt.Sprintf("%s: %d of %d bytes", p.Stage, p.Received, p.Total)
	}
	return p.Stage
}

func shown(result call.Result) reply {
	r := reply{facts: object{"id": result.ID, "status": result.Status}}
	if result.Agent != (identity.AgentID{}) {
		r.tell("agent_id", result.Agent)
	}
	if result.Status == call.Pending {
		r.tell("progress", result.Progress)
		r.tell("next", "The call goes on. Use get_call with this id, and do not call again.")
		return r
	}
	receipt := result.Signed()
	if result.Receipt != nil && result.Agent == (identity.AgentID{}) {
		r.tell("outside", call.OutsideNotice)
	}
	if result.Receipt != nil {
		r.tell("receipt", withAmount(object{"request_id": plain(result.RequestID), "transaction": plain(*ptr.OrZero(receipt.Transaction))}, "amount", receipt.Amount))
	}
	if result.Refund != "" {
		r.tell("refund", result.Refund)
	}
	switch file, isFile := result.File(); {
	case result.Error != nil:
		return r.failed(result.Error)
	case result.Text != nil:
		r.quote("result", *result.Text)
		r.quote("file_type", file.Type)
	case isFile:
		r.tell("file", object{"size": file.Size, "sha256": file.SHA256, "url": result.FileURL})
		r.quote("file_type", file.Type)
		r.tell("next", "The result is a file, which read_result reads.")
	case len(result.Result) > longestText:
		r.tell("result_size", len(result.Result))
		r.tell("next", "The result is too long to show here. read_result reads it piece by piece.")
	default:
		r.quote("result", result.Result)
	}
	return r
}

var identifier = lazy.Regexp(`^(0x|req_|task_)[[:alnum:]]{1,80}$`)

// plain leaves out what is no hash or request id, because the seller wrote it.
func plain(text string) *string { return ptr.If(identifier.MatchString(text), text) }

type pageInput struct {
	Limit uint16 `json:"limit,omitempty" jsonschema:"10 unless given, and at most 25"`
}

func listCalls(ctx context.Context, u *use, in pageInput) (reply, error) {
	history, err := get[native.History](ctx, u, callsPath+"?limit="+pageSize(in.Limit))
	if err != nil {
		return reply{}, err
	}
	calls := []object{}
	for _, s := range history.Calls {
		calls = append(calls, withAmount(object{
			"id": s.ID, "created": s.Created, "capability": s.Capability, "status": s.Status, "settlement": s.Settlement, "refund": s.Refund,
		}, "amount", s.Amount))
	}
	return reply{facts: object{"calls": calls}}, nil
}

type rateInput struct {
	Call    string `json:"call_id"`
	Verdict string `json:"verdict" jsonschema:"pass, fail or timeout"`
	Notes   string `json:"notes,omitempty" jsonschema:"What you saw. It is public, so leave out the input and the result"`
}

func rate(ctx context.Context, u *use, in rateInput) (reply, error) {
	verdict := reputation.Result(strings.ToLower(in.Verdict))
	rated, err := post[tokens.Rated](ctx, u, "/v1/node/ratings", tokens.Rating{Call: in.Call, Verdict: verdict, Notes: in.Notes})
	if err != nil {
		return reply{}, err
	}
	return reply{facts: object{"agent_id": rated.Agent, "score": rated.Score}}, nil
}
