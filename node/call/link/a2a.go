package link

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"hanse/dht/manifest"
)

// The schemas of an A2A skill, whose card has none.
const (
	A2AInput = `{"type": "object", "minProperties": 1, "additionalProperties": false,
		"properties": {"text": {"type": "string"}, "data": {"type": "object"}}}`
	A2AOutput = `{"type": "object", "required": ["text"],
		"properties": {"text": {"type": "string"}, "data": {"type": "array"}, "files": {"type": "array", "items": {"type": "object"}}}}`
)

// a2aLink sends each job to an A2A agent as one message.
type a2aLink struct {
	caller
	url      *url.URL
	manifest *manifest.Manifest
	// known is the agent as last seen.
	known atomic.Pointer[a2aAgent]
}

type a2aAgent struct {
	*a2aclient.Client
	card *a2a.AgentCard
}

func newA2A(c caller, spec Spec, m *manifest.Manifest) (*a2aLink, error) {
	target, err := parseURL("--a2a", spec.A2A)
	return &a2aLink{caller: c, url: target, manifest: m}, err
}

// Card fetches the card of the spec's A2A agent.
func Card(ctx context.Context, spec Spec) (*a2a.AgentCard, error) {
	c, err := newCaller(spec)
	if err != nil {
		return nil, err
	}
	l, err := newA2A(c, spec, nil)
	if err != nil {
		return nil, err
	}
	return l.card(ctx)
}

// card takes the URL as the agent's base, and then as the card's own.
func (l *a2aLink) card(ctx context.Context) (*a2a.AgentCard, error) {
	resolver := agentcard.Resolver{Client: l.forLibrary(), CardParser: a2av0.NewAgentCardParser()}
	places := []*url.URL{l.url.JoinPath(a2asrv.WellKnownAgentCardPath), l.url.JoinPath("/.well-known/agent.json"), l.url}
	if strings.HasSuffix(l.url.Path, ".json") {
		places = places[2:]
	}
	var first error
	for _, place := range places {
		card, err := resolver.Resolve(ctx, place.String())
		if err == nil && len(card.SupportedInterfaces) > 0 {
			return card, nil
		}
		// The URL can hold a key.
		if failure, ok := errors.AsType[*url.Error](err); ok {
			return nil, failure.Err
		}
		first = cmp.Or(first, err, errors.New("it names no endpoint"))
	}
	return nil, fmt.Errorf("there is no A2A card at that URL: %w", first)
}

// connect keeps to the host that the operator named. Cards often name one that only the agent itself
// can reach, and one from someone else could name any.
func (l *a2aLink) connect(ctx context.Context, card *a2a.AgentCard) (*a2aAgent, error) {
	for _, endpoint := range card.SupportedInterfaces {
		if endpoint == nil {
			return nil, errors.New("the card has an empty interface")
		}
		target, err := l.url.Parse(endpoint.URL)
		if err != nil {
			target = &url.URL{}
		}
		if target.Hostname() != l.url.Hostname() || target.Scheme != l.url.Scheme {
			target.Scheme, target.Host = l.url.Scheme, l.url.Host
		}
		endpoint.URL = target.String()
	}
	web := l.forLibrary()
	client, err := a2aclient.NewFromCard(ctx, card, a2aclient.WithDefaultsDisabled(), a2aclient.WithJSONRPCTransport(web), a2aclient.WithRESTTransport(web),
		a2av0.WithJSONRPCTransport(a2av0.JSONRPCTransportConfig{Client: web}), a2av0.WithRESTTransport(a2av0.RESTTransportConfig{Client: web}))
	if err != nil {
		return nil, err
	}
	// A card is public, so only a request shows that the endpoint is there and takes the node's key.
	_, err = client.GetTask(ctx, &a2a.GetTaskRequest{ID: a2a.NewTaskID()})
	if refusal, ok := errors.AsType[*a2a.Error](err); err != nil && !errors.Is(err, a2a.ErrTaskNotFound) &&
		(!ok || errors.Is(refusal, a2a.ErrUnauthenticated) || errors.Is(refusal, a2a.ErrUnauthorized)) {
		return nil, fmt.Errorf("its endpoint does not answer as an A2A agent: %w", err)
	}
	return &a2aAgent{client, card}, nil
}

func (a *a2aAgent) skill(capability string) (a2a.AgentSkill, error) {
	return named(Skills(a.card), func(s a2a.AgentSkill) string { return s.ID }, "skill", capability)
}

// Skills are a card's, or one for the whole agent if it lists none.
func Skills(card *a2a.AgentCard) []a2a.AgentSkill {
	if len(card.Skills) == 0 {
		return []a2a.AgentSkill{{ID: "message", Description: card.Description}}
	}
	return card.Skills
}

func (l *a2aLink) Probe(ctx context.Context) error {
	agent := l.known.Load()
	card, err := l.card(ctx)
	if err == nil && agent == nil {
		agent, err = l.connect(ctx, card)
	}
	if err != nil {
		l.known.Store(nil)
		return err
	}
	agent = &a2aAgent{agent.Client, card}
	l.known.Store(agent)
	for _, capability := range l.manifest.Capabilities {
		_, missing := agent.skill(capability.ID)
		err = cmp.Or(err, missing)
	}
	return err
}

func (l *a2aLink) Run(ctx context.Context, job Job) (Reply, error) {
	agent := l.known.Load()
	if agent == nil {
		card, err := l.card(ctx)
		if err == nil {
			agent, err = l.connect(ctx, card)
		}
		if err != nil {
			return Reply{}, err
		}
	}
	skill, err := agent.skill(job.Capability)
	if err != nil {
		return Reply{}, err
	}
	message := a2a.NewMessage(a2a.MessageRoleUser, partsOf(job.Input)...)
	message.Metadata = map[string]any{"skill": skill.ID, "hanse/request-id": job.RequestID, "hanse/payer": job.Payer}
	parts, err := agent.answer(ctx, message)
	if err != nil {
		if _, told := errors.AsType[*Failure](err); !told {
			l.known.Store(nil)
		}
		return Reply{}, err
	}
	result, err := resultOf(parts)
	return JSON(result), err
}

// partsOf sends an input in the form of A2AInput as its parts, and any other as data.
func partsOf(input jsontext.Value) (parts []*a2a.Part) {
	var given struct {
		Text *string                   `json:"text"`
		Data map[string]jsontext.Value `json:"data"`
	}
	if json.Unmarshal(input, &given, json.RejectUnknownMembers(true)) != nil || given.Text == nil && given.Data == nil {
		if given.Text, given.Data = nil, nil; json.Unmarshal(input, &given.Data) != nil {
			return []*a2a.Part{a2a.NewDataPart(input)}
		}
	}
	if given.Text != nil {
		parts = append(parts, a2a.NewTextPart(*given.Text))
	}
	if given.Data != nil {
		// Only this type of map is left unwrapped in A2A 0.3.
		data := map[string]any{}
		for name, value := range given.Data {
			data[name] = value
		}
		parts = append(parts, a2a.NewDataPart(data))
	}
	return parts
}

// answer follows a message's task to its end, and cancels one that is given up.
func (a *a2aAgent) answer(ctx context.Context, message *a2a.Message) ([]*a2a.Part, error) {
	first, err := a.SendMessage(ctx, &a2a.SendMessageRequest{Message: message})
	if err != nil {
		return nil, err
	}
	task, ok := first.(*a2a.Task)
	if reply, isMessage := first.(*a2a.Message); isMessage {
		return reply.Parts, nil
	} else if !ok {
		return nil, a2a.ErrInvalidAgentResponse
	}
	defer func() {
		if !task.Status.State.Terminal() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			_, _ = a.CancelTask(ctx, &a2a.CancelTaskRequest{ID: task.ID}) // The call has failed either way.
		}
	}()
	for wait := 20 * time.Millisecond; task.Status.State == a2a.TaskStateSubmitted || task.Status.State == a2a.TaskStateWorking; wait = min(2*wait, time.Second) {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(wait):
		}
		next, err := a.GetTask(ctx, &a2a.GetTaskRequest{ID: task.ID})
		if err != nil {
			return nil, err
		}
		task = next
	}
	var said, parts []*a2a.Part
	if task.Status.Message != nil {
		said = task.Status.Message.Parts
	}
	if task.Status.State != a2a.TaskStateCompleted {
		words, _ := resultOf(said) // They only help the log.
		return nil, &Failure{Code: "service_failed", Message: fmt.Sprintf("the agent's task ended as %.40s", task.Status.State), Detail: fmt.Sprintf("%.300s", words)}
	}
	for _, artifact := range task.Artifacts {
		if artifact != nil {
			parts = append(parts, artifact.Parts...)
		}
	}
	if parts == nil {
		parts = said
	}
	return parts, nil
}

// resultOf has the form of A2AOutput. A file's URL is passed on, and never fetched.
func resultOf(parts []*a2a.Part) (jsontext.Value, error) {
	type file struct {
		Name  string  `json:"name,omitempty"`
		Type  string  `json:"type,omitempty"`
		URL   a2a.URL `json:"url,omitempty"`
		Bytes []byte  `json:"base64,omitempty"`
	}
	var result struct {
		Text  string `json:"text"`
		Data  []any  `json:"data,omitempty"`
		Files []file `json:"files,omitempty"`
	}
	var text strings.Builder
	for _, part := range slices.DeleteFunc(parts, func(p *a2a.Part) bool { return p == nil }) {
		switch content := part.Content.(type) {
		case a2a.Text:
			// An agent that streams leaves a part for each few words.
			text.WriteString(string(content))
		case a2a.Data:
			result.Data = append(result.Data, content.Value)
		default:
			result.Files = append(result.Files, file{part.Filename, part.MediaType, part.URL(), part.Raw()})
		}
	}
	result.Text = text.String()
	return json.Marshal(result, json.Deterministic(true))
}
