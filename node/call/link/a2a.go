package link

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"hanse/dht/manifest"
	"hanse/internal/work"
)

// A2AInput is the input schema of an A2A skill, whose card has none.
const A2AInput = `{"type": "object", "minProperties": 1, "additionalProperties": false,
	"properties": {"text": {"type": "string"}, "data": {"type": "object"}}}`

// a2aLink sends each job to an A2A agent as one message.
type a2aLink struct {
	caller
	url      *url.URL
	manifest *manifest.Manifest
	// known is the agent as last seen.
	known atomic.Pointer[a2aAgent]
}

type a2aAgent struct {
	client *a2aClient
	card   *Card
}

func newA2A(c caller, spec Spec, m *manifest.Manifest) (*a2aLink, error) {
	target, err := parseURL("--a2a", spec.A2A)
	return &a2aLink{caller: c, url: target, manifest: m}, err
}

// refresh reads the card again, and connects if the last connection was lost.
func (l *a2aLink) refresh(ctx context.Context) (agent *a2aAgent, err error) {
	agent = new(a2aAgent)
	if known := l.known.Load(); known != nil {
		agent.client = known.client
	}
	agent.card, err = l.card(ctx)
	if err == nil && agent.client == nil {
		agent.client, err = l.connect(ctx, agent.card)
	}
	if err != nil {
		agent = nil
	}
	l.known.Store(agent)
	return agent, err
}

func (l *a2aLink) Probe(ctx context.Context) error {
	agent, err := l.refresh(ctx)
	if err != nil {
		return err
	}
	return allNamed(agent.card.skillIDs(), "skill", l.manifest)
}

func (l *a2aLink) Run(ctx context.Context, job Job) (_ Reply, err error) {
	agent := l.known.Load()
	if agent == nil {
		if agent, err = l.refresh(ctx); err != nil {
			return Reply{}, err
		}
	}
	defer runtime.KeepAlive(agent)
	capability, _ := l.manifest.Capability(job.Capability)
	skill, err := Named(agent.card.skillIDs(), "skill", capability)
	if err != nil {
		return Reply{}, err
	}
	input := markIntegers(job.Input)
	if agent.client.rounds && hasMarks(input) {
		return Reply{}, l.reject("the agent speaks gRPC, which would round an integer of 16 digits or more; send it as a string")
	}
	message := a2a.NewMessage(a2a.MessageRoleUser, partsOf(input)...)
	message.Metadata = map[string]any{"skill": skill, "hanse/request-id": job.RequestID, "hanse/payer": job.Payer}
	result, err := l.answer(ctx, agent, message)
	if _, told := errors.AsType[*Failure](err); err != nil && !told {
		l.known.Store(nil)
	}
	return JSON(result), err
}

// partsOf sends an input in the form of A2AInput as its parts, and any other as data.
func partsOf(input jsontext.Value) (parts []*a2a.Part) {
	var given struct {
		Text *string        `json:"text"`
		Data map[string]any `json:"data"`
	}
	if json.Unmarshal(input, &given, json.RejectUnknownMembers(true)) != nil || given.Text == nil && given.Data == nil {
		var data any
		_ = json.Unmarshal(input, &data) // The input is valid JSON.
		return []*a2a.Part{a2a.NewDataPart(data)}
	}
	if given.Text != nil {
		parts = append(parts, a2a.NewTextPart(*given.Text))
	}
	if given.Data != nil {
		parts = append(parts, a2a.NewDataPart(given.Data))
	}
	return parts
}

func (l *a2aLink) answer(ctx context.Context, agent *a2aAgent, message *a2a.Message) (jsontext.Value, error) {
	sending, seen := watchReplies(ctx)
	first, err := agent.client.SendMessage(sending, &a2a.SendMessageRequest{Message: message})
	if err != nil {
		return nil, l.unsent(err, seen)
	}
	switch first := first.(type) {
	case *a2a.Message:
		return resultOf(contentOf(first.Parts, "\n"))
	case *a2a.Task:
		task, err := agent.client.follow(ctx, first)
		if err != nil {
			return nil, err
		}
		return l.outcome(task, agent.card)
	}
	return nil, a2a.ErrInvalidAgentResponse
}

// unsent tells an agent that refused the message itself from one that failed.
func (l *a2aLink) unsent(err error, seen *lastReply) error {
	refusal, said := errors.AsType[*a2a.Error](err)
	switch {
	case seen.status >= http.StatusBadRequest && !rejects(seen.status):
		return fmt.Errorf("the agent answered HTTP %d", seen.status)
	case said && (errors.Is(err, a2a.ErrInvalidParams) || errors.Is(err, a2a.ErrUnsupportedContentType)):
		return l.reject(refusal.Message)
	case seen.status == http.StatusUnprocessableEntity, seen.status == http.StatusRequestEntityTooLarge, seen.status == http.StatusBadRequest && !said:
		return seen.refusal
	}
	return err
}

// follow waits for a task to end or to ask for something, and cancels one that has not ended.
func (c *a2aClient) follow(ctx context.Context, task *a2a.Task) (*a2a.Task, error) {
	defer func() {
		if !task.Status.State.Terminal() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			_, _ = c.CancelTask(ctx, &a2a.CancelTaskRequest{ID: task.ID}) // The call has ended either way.
		}
	}()
	backoff := work.Backoff{First: 20 * time.Millisecond, Max: time.Second}
	for task.Status.State == a2a.TaskStateSubmitted || task.Status.State == a2a.TaskStateWorking {
		if err := backoff.Wait(ctx); err != nil {
			return nil, err
		}
		next, err := c.GetTask(ctx, &a2a.GetTaskRequest{ID: task.ID})
		if err != nil {
			return nil, err
		}
		task = next
	}
	return task, nil
}

// outcome takes no answer from a task's history, where it cannot be told from a note on progress.
func (l *a2aLink) outcome(task *a2a.Task, card *Card) (jsontext.Value, error) {
	status := cmp.Or(task.Status.Message, &a2a.Message{})
	said := contentOf(status.Parts, "\n")
	// An agent that asks for a payment of its own is no fault of the buyer's.
	asks := task.Status.State == a2a.TaskStateInputRequired && status.Metadata["x402.payment.status"] == nil
	switch {
	case asks || task.Status.State == a2a.TaskStateRejected:
		return nil, l.reject(said.words())
	case task.Status.State != a2a.TaskStateCompleted:
		return nil, &Failure{Code: "service_failed", Message: fmt.Sprintf("the agent's task ended as %.40s", task.Status.State), Detail: l.excerpt([]byte(said.words()))}
	}
	if artifacts := artifactsOf(task, card.streams); len(artifacts) > 0 {
		return resultOf(artifacts...)
	}
	return resultOf(said)
}
