package link

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"hanse/dht/manifest"
	"hanse/internal/memory"
	"hanse/internal/money"
	"hanse/node/call/inference"
)

// openAI reaches a server that speaks OpenAI's API, and works out what each call cost.
type openAI struct {
	caller
	// base is the URL that the API's paths follow, such as http://127.0.0.1:8080/v1.
	base     string
	manifest *manifest.Manifest
}

func newOpenAI(c caller, spec Spec, m *manifest.Manifest) (openAI, error) {
	target, err := parseURL("--openai", spec.OpenAI)
	if err != nil {
		return openAI{}, err
	}
	if target.Path = strings.TrimSuffix(target.Path, "/"); target.Path == "" {
		target.Path = "/v1"
	}
	for _, capability := range m.Capabilities {
		if capability.ID != manifest.ModelList && (capability.Model == nil || capability.Tool == "") {
			return openAI{}, fmt.Errorf(`%s needs a "model", and the server's name for it as "tool"`, capability.ID)
		}
	}
	return openAI{c, target.String(), m}, nil
}

// ServedModel is an item of a server's list of models.
type ServedModel struct {
	ID string `json:"id"`
	// Servers give the context length under different names, or not at all.
	MaxModelLen   int64 `json:"max_model_len"`
	ContextLength int64 `json:"context_length"`
	Meta          struct {
		Context int64 `json:"n_ctx"`
		Trained int64 `json:"n_ctx_train"`
	} `json:"meta"`
}

// ServedModels asks an OpenAI-compatible server what it has.
func ServedModels(ctx context.Context, spec Spec) ([]ServedModel, error) {
	c, err := newCaller(spec)
	if err != nil {
		return nil, err
	}
	server, err := newOpenAI(c, spec, &manifest.Manifest{})
	if err != nil {
		return nil, err
	}
	return server.models(ctx)
}

func (o openAI) models(ctx context.Context) ([]ServedModel, error) {
	response, err := o.send(ctx, http.MethodGet, o.base+"/models", nil, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("its list of models answered HTTP %d", response.StatusCode)
	}
	var list struct {
		Data []ServedModel `json:"data"`
	}
	if err := json.UnmarshalRead(io.LimitReader(response.Body, MaxResultBytes), &list); err != nil {
		return nil, errors.New("its list of models is not in OpenAI's form")
	}
	return list.Data, nil
}

func (o openAI) Probe(ctx context.Context) error {
	_, err := o.models(ctx)
	return err
}

func (o openAI) Run(ctx context.Context, job Job) (Reply, error) {
	capability, _ := o.manifest.Capability(job.Capability)
	if capability.Model == nil {
		return o.listSold(ctx)
	}
	request, err := inference.ReadRequest(capability.Model.Kind, job.Input)
	if err != nil {
		return Reply{}, o.reject(err.Error())
	}
	ceiling, err := money.ParseUSD(string(job.PriceUSD))
	if err != nil {
		return Reply{}, err
	}
	body, err := forServer(capability, request, job.Input, ceiling)
	if err != nil {
		return Reply{}, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	if job.Wanted != nil {
		context.AfterFunc(job.Wanted, func() { stop(errHungUp) })
	}
	call := &modelCall{ctx: ctx, stop: stop, capability: capability, request: request, ceiling: ceiling}
	if request.Stream {
		call.deadline = time.AfterFunc(job.Timeout*99/100, func() { stop(errCutOff) })
	}
	path := map[string]string{manifest.Chat: "/chat/completions", manifest.Embeddings: "/embeddings"}[request.Kind]
	reply, err := o.call(ctx, http.MethodPost, o.base+path, http.Header{}, job, bytesPayload(jsonType, body))
	if err == nil {
		reply, err = call.answer(reply)
	}
	if err != nil {
		err = call.explain(err)
		call.release()
	}
	return reply, err
}

// Quote is the most that a request can cost.
func (o openAI) Quote(_ context.Context, job Job) (money.Amount, error) {
	capability, _ := o.manifest.Capability(job.Capability)
	if capability.Model == nil {
		return capability.Price, nil
	}
	request, err := inference.ReadRequest(capability.Model.Kind, job.Input)
	return request.Ceiling(capability), err
}

// listSold answers manifest.ModelList.
func (o openAI) listSold(ctx context.Context) (Reply, error) {
	if err := o.Probe(ctx); err != nil {
		return Reply{}, err
	}
	sold := map[string]*manifest.Model{}
	for _, capability := range o.manifest.Capabilities {
		if capability.Model != nil {
			sold[capability.ID] = capability.Model
		}
	}
	list, err := json.Marshal(sold, json.Deterministic(true))
	return JSON(list), err
}

// forServer names the model as the server does, asks for the usage, and keeps the reply within what was paid.
func forServer(capability *manifest.Capability, request inference.Request, input jsontext.Value, ceiling money.Amount) ([]byte, error) {
	var asked struct {
		Options       map[string]jsontext.Value `json:"stream_options"`
		MaxCompletion jsontext.Value            `json:"max_completion_tokens"`
	}
	_ = json.Unmarshal(input, &asked) // Options of another type are replaced.
	// llama.cpp would take n_predict over the limit that was paid for.
	members := map[string]any{"model": capability.Tool, "n_predict": nil}
	if request.Stream {
		options := map[string]any{}
		for name, value := range asked.Options {
			options[name] = value
		}
		options["include_usage"] = true
		members["stream_options"] = options
	}
	limit := request.OutputWithin(capability.Model, ceiling)
	switch {
	case limit > 0 && asked.MaxCompletion != nil:
		members["max_completion_tokens"] = limit
		fallthrough
	case limit > 0:
		members["max_tokens"] = limit
	case asked.MaxCompletion != nil && request.MaxOutput > 0:
		// Some servers know only the older name.
		members["max_tokens"] = request.MaxOutput
	}
	return inference.WithMembers(input, members)
}

// modelCall is one request to a model.
type modelCall struct {
	ctx           context.Context
	stop          context.CancelCauseFunc
	capability    *manifest.Capability
	request       inference.Request
	tally         inference.Tally
	ceiling, cost money.Amount
	// deadline ends a stream just before its time is up, so that what was sent is paid for.
	deadline *time.Timer
}

func (c *modelCall) release() {
	if c.deadline != nil {
		c.deadline.Stop()
	}
	c.stop(nil)
}

// errHungUp ends a call whose caller left before any output. As a rejection it costs nothing and blames nobody.
var errHungUp = &Failure{Code: Rejected, Message: "the caller hung up"}

// errCutOff ends a stream that has used up its time or its ceiling.
var errCutOff = &Failure{Code: "service_timeout", Message: "the model gave no output in time"}

// cutShort is nil unless this node has stopped the model.
func (c *modelCall) cutShort() *Failure {
	why, _ := errors.AsType[*Failure](context.Cause(c.ctx))
	return why
}

func (c *modelCall) explain(err error) error {
	failure, told := errors.AsType[*Failure](err)
	switch {
	case c.cutShort() != nil:
		return c.cutShort()
	case told && failure.Code != Rejected:
		// A server's words can quote the prompt, which no log may hold.
		return &Failure{Code: failure.Code, Message: failure.Message}
	}
	return err
}

// answer waits for the first output, so that a failure before it can go to another seller unseen.
func (c *modelCall) answer(reply Reply) (Reply, error) {
	if c.request.Stream {
		return c.stream(reply)
	}
	defer c.release()
	defer reply.Body.Close()
	body, err := ReadJSON(memory.Results.Reader(c.ctx, reply.Body))
	if err != nil {
		return Reply{}, err
	}
	if _, err := c.count(body); err != nil {
		return Reply{}, err
	}
	usage, err := c.bill()
	if err != nil {
		return Reply{}, err
	}
	if c.ceiling > 0 && c.cost > 2*c.ceiling {
		return Reply{}, &Failure{Code: Rejected, Message: "the reply is far longer than the request's limit"}
	}
	// The server's name for a model can be a path on the seller's disk.
	body, err = inference.WithMembers(body, map[string]any{"usage": usage, "model": c.capability.ModelName()})
	return JSON(body).Counted(c.cost.Atomic()), err
}

func (c *modelCall) count(reply []byte) (inference.Part, error) {
	part, err := c.tally.Add(reply)
	if err != nil {
		return part, &Failure{Code: "bad_output", Message: err.Error()}
	}
	if part.Error != nil {
		return part, &Failure{Code: "service_failed", Message: "the model's server reported an error"}
	}
	return part, nil
}

func (c *modelCall) bill() (inference.Usage, error) {
	if c.tally.Empty() && !c.tally.Finished {
		return inference.Usage{}, &Failure{Code: "bad_output", Message: "the model gave no output"}
	}
	usage, err := inference.Billed(c.request, &c.tally)
	if err != nil {
		return usage, &Failure{Code: "bad_usage", Message: err.Error()}
	}
	c.cost = inference.Due(c.capability.Model, &c.tally, usage)
	return usage, nil
}
