package a2a

import (
	"bytes"
	"encoding/base64"
	jsonv1 "encoding/json"
	"encoding/json/v2"
	"errors"
	"net/http"
	"strconv"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"hanse/internal/fault"
	"hanse/node/api"
	"hanse/node/call"
	"hanse/node/call/link"
)

// The x402 extension's members of a message's metadata.
const (
	statusKey   = "x402.payment.status"
	requiredKey = "x402.payment.required"
	receiptsKey = "x402.payment.receipts"
	errorKey    = "x402.payment.error"
)

// run sends a task's request to the agent's home, and turns the reply into the task's state.
func (x *exchange) run(t task) (*a2a.Task, error) {
	reply, err := x.node.Relay(x.r, t.agent, t.envelope, t.payment)
	if err != nil {
		return x.refused(t, err)
	}
	defer reply.Close()
	switch reply.Status {
	case http.StatusPaymentRequired:
		return x.askPayment(t, reply)
	case http.StatusOK, http.StatusAccepted:
	default:
		return x.refused(t, reply.Refusal())
	}
	t.paid = t.payment != "" && (reply.Settled != "" || reply.Status == http.StatusAccepted)
	if !t.paid {
		t.payment = ""
	}
	x.w.set(reply)
	if reply.Stream != nil {
		// A client that loses the stream can then follow the task again.
		if t.paid {
			t.state = newState(t, a2a.TaskStateWorking, "The service is answering.", nil)
			x.tasks.put(t)
		}
		reply.Body, err = call.ReadEvents(x.stream.eventsOf(t.TaskInfo), reply.Stream)
	}
	var answer call.Answer
	switch err = errors.Join(err, json.Unmarshal(reply.Body, &answer)); {
	case err != nil && t.paid:
		answer = call.Answer{Status: call.Pending}
	case err != nil:
		return nil, a2a.NewError(a2a.ErrInvalidAgentResponse, "the agent's node sent no answer that can be read")
	}
	t.state, t.stateSize = x.stateOf(t, answer, reply.Settled), len(reply.Body)
	x.tasks.put(t)
	return t.state, nil
}

// refused frees a task for another payment only if this one surely bought nothing.
func (x *exchange) refused(t task, err error) (*a2a.Task, error) {
	f, known := errors.AsType[*fault.Error](err)
	switch {
	case !known || t.payment == "":
	case f.Code == "payment_expired" || f.Code == "payment_diverted":
		return x.end(t, a2a.TaskStateFailed, f.Message, map[string]any{statusKey: "payment-failed", errorKey: f.Code}), nil
	case t.paid || f.Charged || f.Code == "outcome_unknown" || f.Code == "result_expired" || x.r.Context().Err() != nil:
		charged := *f
		charged.Charged, err = true, &charged
	case t.state != nil:
		t.payment = ""
		x.tasks.put(t)
	}
	return nil, refusal(err)
}

func (x *exchange) stateOf(t task, answer call.Answer, settled string) *a2a.Task {
	var payment map[string]any
	if settled != "" {
		payment = map[string]any{statusKey: "payment-completed", receiptsKey: []any{fromHeader(settled)}}
	}
	var state *a2a.Task
	switch answer.Status {
	case call.Completed:
		state = newState(t, a2a.TaskStateCompleted, "Done.", payment)
		state.Artifacts = []*a2a.Artifact{{ID: "result", Name: "result", Parts: a2a.ContentParts{x.part(answer)}}}
	case call.Pending:
		return newState(t, a2a.TaskStateWorking, "The call is not decided yet. Do not pay again, but get this task.", map[string]any{statusKey: "payment-submitted"})
	default:
		state = newState(t, a2a.TaskStateFailed, "The service failed.", payment)
		if answer.Error != nil && answer.Error.Code == link.Rejected {
			state.Status.State = a2a.TaskStateRejected
		}
		if answer.Error != nil {
			state.Status.Message.Parts = a2a.ContentParts{a2a.NewTextPart(answer.Error.Code + ": " + answer.Error.Message)}
		}
	}
	state.Metadata = map[string]any{"request_id": answer.RequestID, "receipt": decoded(answer.Receipt), "salt": answer.Salt}
	return state
}

func (x *exchange) part(answer call.Answer) *a2a.Part {
	var file call.File
	if answer.FileURL != "" && answer.FileURL[0] == '/' && json.Unmarshal(answer.Result, &file) == nil {
		part := a2a.NewFileURLPart(a2a.URL(api.OwnBase(x.r)+answer.FileURL), file.Type)
		part.Metadata = map[string]any{"size": file.Size, "sha256": file.SHA256}
		return part
	}
	switch result := decoded(answer.Result).(type) {
	case string:
		return a2a.NewTextPart(result)
	case nil:
		// A data part that is null reads as no part at all.
		return &a2a.Part{Content: a2a.Text("null"), MediaType: jsonType}
	default:
		return &a2a.Part{Content: a2a.Data{Value: result}, MediaType: jsonType}
	}
}

// askPayment is an HTTP 402, unless the client speaks the extension.
func (x *exchange) askPayment(t task, reply call.Reply) (*a2a.Task, error) {
	refused := t.payment != ""
	t.payment, t.paid = "", false
	if !x.inBand {
		if t.state != nil {
			x.tasks.put(t)
		}
		x.w.set(reply)
		return nil, a2a.NewError(a2a.ErrServerError, "payment required: pay by x402, with the PAYMENT-REQUIRED header or the extension on the agent's card")
	}
	terms := fromHeader(reply.Challenge)
	metadata := map[string]any{statusKey: "payment-required", requiredKey: terms}
	if refused {
		why, _ := terms.(map[string]any)
		metadata[statusKey], metadata[errorKey] = "payment-failed", why["error"]
	}
	t.state, t.stateSize = newState(t, a2a.TaskStateInputRequired, "Payment is required.", metadata), len(reply.Challenge)
	x.tasks.put(t)
	return t.state, nil
}

func (x *exchange) end(t task, state a2a.TaskState, text string, metadata map[string]any) *a2a.Task {
	t.state, t.envelope, t.stateSize, t.payment, t.paid = newState(t, state, text, metadata), nil, 0, "", false
	x.tasks.put(t)
	return t.state
}

func newState(t task, state a2a.TaskState, text string, metadata map[string]any) *a2a.Task {
	message := a2a.NewMessageForTask(a2a.MessageRoleAgent, t.TaskInfo, a2a.NewTextPart(text))
	message.Metadata = metadata
	return &a2a.Task{ID: t.TaskID, ContextID: t.ContextID, Status: a2a.TaskStatus{State: state, Message: message}}
}

// decoded keeps each number's digits. What is no JSON is nil.
func decoded(text []byte) (value any) {
	decoder := jsonv1.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

func fromHeader(header string) any {
	text, _ := base64.StdEncoding.DecodeString(header) // What is no base64 is no JSON either.
	return decoded(text)
}

// refusal tells a stranger nothing of an internal error, which can name files and addresses.
func refusal(err error) error {
	f, known := errors.AsType[*fault.Error](err)
	if !known {
		return a2a.ErrInternalError
	}
	kind := a2a.ErrServerError
	if f.Status == http.StatusBadRequest || f.Status == http.StatusUnprocessableEntity || f.Status == http.StatusRequestEntityTooLarge {
		kind = a2a.ErrInvalidParams
	}
	return a2a.NewError(kind, f.Message).WithErrorInfoMeta(map[string]string{
		"code": f.Code, "charged": strconv.FormatBool(f.Charged), "retryable": strconv.FormatBool(f.Retryable),
	})
}
