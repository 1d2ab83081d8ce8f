// Package link reaches the service behind an agent: by URL, by command, by MCP or A2A, by the DexL envelope, by
// webhook, or over a websocket that the service opens.
package link

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"hanse/dht/manifest"
	"hanse/internal/memory"
)

const (
	// MaxResultBytes bounds a service's reply in JSON.
	MaxResultBytes = 16 << 20
	// MaxGuestResultBytes bounds the reply of a stranger's service.
	MaxGuestResultBytes = 1 << 20
)

func maxResult(guest bool) int64 {
	if guest {
		return MaxGuestResultBytes
	}
	return MaxResultBytes
}

// Spec says how a service is reached. With no URL and no command, the manifest's endpoint applies.
// It is never published.
type Spec struct {
	// To is the service's URL, and ToEach holds the capabilities that have one of their own.
	To     string            `json:"to,omitempty"`
	ToEach map[string]string `json:"to_each,omitempty"`
	// Backends are further copies of the service at To, which share its calls.
	Backends []string `json:"backends,omitempty"`
	// Headers go with each request to the service.
	Headers []Header `json:"headers,omitempty"`
	// Query holds parameters that go with each request to a URL in To, for a service that takes its key there.
	Query []Header `json:"query,omitempty"`
	// Health is a URL that answers GET with 2xx while the service is well.
	Health string `json:"health,omitempty"`
	// Exec is a shell command that takes the input on standard input. It runs in Dir.
	Exec string `json:"exec,omitempty"`
	Dir  string `json:"dir,omitempty"`
	// MCP is the URL of an MCP server, or a shell command that starts one in Dir, with the variables Env.
	// Specs with one Launch share one running server.
	MCP    string   `json:"mcp,omitempty"`
	Env    []Header `json:"env,omitempty"`
	Launch string   `json:"launch,omitempty"`
	// A2A is the URL of an A2A agent, or of its card.
	A2A string `json:"a2a,omitempty"`
	// OpenAI is the base URL of an OpenAI-compatible server.
	OpenAI string `json:"openai,omitempty"`
	// QuoteTo is a URL that prices an input, for a service that has a URL or a command.
	QuoteTo string `json:"quote_to,omitempty"`
	// Secret signs what the node sends to the manifest's endpoint, and lets the service call the node.
	Secret string `json:"secret,omitempty"`
	// Guest marks a stranger's service. Proof is the token that its endpoint's origin must show.
	Guest bool   `json:"guest,omitzero"`
	Proof string `json:"proof,omitempty"`
}

// UsesEndpoint reports whether the node dials the manifest's own endpoint.
func (s Spec) UsesEndpoint() bool { return s.ways() == 0 }

// ways counts the different ways that the spec gives to reach its service.
func (s Spec) ways() (count int) {
	for _, given := range []bool{s.hasURL(), s.Exec != "", s.MCP != "", s.A2A != "", s.OpenAI != ""} {
		if given {
			count++
		}
	}
	return count
}

func (s Spec) hasURL() bool { return s.To != "" || len(s.ToEach) > 0 }

// urls lists every URL that the headers are sent to.
func (s Spec) urls() []string {
	all := slices.AppendSeq(append([]string{s.To, s.Health, s.QuoteTo, s.A2A, s.MCP, s.OpenAI}, s.Backends...), maps.Values(s.ToEach))
	return slices.DeleteFunc(all, func(text string) bool { return !isURL(text) })
}

func isURL(text string) bool {
	scheme, _, found := strings.Cut(strings.ToLower(text), "://")
	return found && slices.Contains([]string{"http", "https", "ws", "wss"}, scheme)
}

// TakesFiles reports whether a buyer's file can be passed to the service.
func (s Spec) TakesFiles() bool { return s.Exec != "" || s.hasURL() }

// Narrow leaves out what only the manifest's other capabilities need.
func (s Spec) Narrow(m *manifest.Manifest, id string) Spec {
	each := s.ToEach
	s.ToEach = nil
	for name, target := range each {
		if capability, ok := m.Capability(name); ok && capability.ID == id {
			s.ToEach = map[string]string{id: target}
		}
	}
	return s
}

// Job is one call to a service.
type Job struct {
	RequestID, TraceID string
	Agent, Capability  string
	// Payer is empty for a free call.
	Payer string
	// PriceUSD is what was paid, as a JSON number.
	PriceUSD jsontext.Value
	Input    jsontext.Value
	Timeout  time.Duration
	// Wanted, if set, ends when the caller hangs up. Only a link whose work can be paid in part heeds that.
	Wanted context.Context
}

// Reply is a service's answer as it arrives. A failure can also end the reading of Body.
type Reply struct {
	// Type is the media type, if the service gave one.
	Type string
	Body io.ReadCloser

	units func() string
}

const jsonType = "application/json"

// JSON is the Reply of a link that already holds its whole result.
func JSON(result jsontext.Value) Reply {
	return Reply{Type: jsonType, Body: io.NopCloser(bytes.NewReader(result))}
}

// Link is safe for concurrent use.
type Link interface {
	// Run gives the service a job. The work stops when ctx ends. The caller closes the reply's body.
	Run(ctx context.Context, job Job) (Reply, error)
	// Probe checks that the service is there, without giving it work.
	Probe(ctx context.Context) error
}

// Failure is what a buyer may be told. Any other error can name private addresses, and is only logged.
type Failure struct {
	Code, Message string
	// Detail is for the seller's log.
	Detail string
}

func (f *Failure) Error() string { return f.Message + " " + f.Detail }

// Env is what a node lends to its links.
type Env struct {
	Hub     *Hub
	Servers *Servers
	// Guard carries every request to a guest's service, whose proof is fetched again after ProveEvery.
	Guard      http.RoundTripper
	ProveEvery time.Duration
	Files      OpenFile
}

// New returns the link that the spec asks for.
func New(spec Spec, m *manifest.Manifest, agent string, env Env) (link Link, err error) {
	c, err := newCaller(spec)
	switch {
	case err != nil:
	case spec.Exec != "" && spec.hasURL():
		err = errors.New("give --to or --exec, not both")
	case spec.ways() > 1:
		err = errors.New("give only one of --to, --exec, --mcp, --a2a and --openai")
	case spec.OpenAI != "":
		link, err = newOpenAI(c, spec, m)
	case slices.ContainsFunc(m.Capabilities, func(c manifest.Capability) bool { return c.Model != nil }):
		err = errors.New(`a capability with a "model" is sold with --openai`)
	case spec.MCP != "":
		link = mcpLink{spec, env.Servers, m, c.secrets}
	case spec.A2A != "":
		link, err = newA2A(c, spec, m)
	case spec.Exec != "":
		link = command{spec, m, env.Files}
	case spec.hasURL() && len(spec.Backends) > 0:
		link, err = newBackends(spec, func(own Spec) (Link, error) { return New(own, m, agent, env) })
		spec.Health = "" // Each backend has its own.
	case spec.hasURL():
		link, err = newBare(c, spec, m, env.Files)
	default:
		link, err = newEndpoint(c, spec, m, agent, env)
	}
	if err == nil && spec.QuoteTo != "" {
		quotes := withQuotes{Link: link, caller: c}
		quotes.url, err = parseURL("--quote-to", spec.QuoteTo)
		link = quotes
	}
	if err != nil || spec.Health == "" {
		return link, err
	}
	target, err := parseURL("--health", spec.Health)
	return withHealth{link, c, target}, err
}

// newEndpoint speaks the manifest's own transport.
func newEndpoint(c caller, spec Spec, m *manifest.Manifest, agent string, env Env) (Link, error) {
	if m.Endpoint.Transport == manifest.WebSocket {
		return framed{dialIn{env.Hub, agent}, c.secrets}, nil
	}
	c.secret = spec.Secret
	if spec.Guest {
		if env.Guard == nil || spec.Proof == "" {
			return nil, errors.New("a guest's endpoint needs a guard and a token")
		}
		c.client, c.maxResult = &http.Client{Transport: env.Guard, CheckRedirect: followNone}, MaxGuestResultBytes
	}
	var link remote = envelope{c, m.Endpoint.URL, agent}
	if m.Endpoint.Transport == manifest.Webhook {
		link = framed{webhook{c, m.Endpoint.URL, agent, env.Hub}, c.secrets}
	}
	if spec.Guest {
		link = &proven{remote: link, caller: c, url: ProofURL(m.Endpoint.URL), token: spec.Proof, every: env.ProveEvery}
	}
	return link, nil
}

// ReadJSON reads a reply that has to fit in memory, and tidies it.
func ReadJSON(reply io.Reader) ([]byte, error) {
	text, err := ReadResult(reply)
	if err != nil {
		return nil, err
	}
	text, _ = Tidy(text)
	return text, nil
}

// ReadResult is ReadJSON for a caller that checks the text itself.
func ReadResult(reply io.Reader) ([]byte, error) { return readUpTo(reply, MaxResultBytes) }

func readUpTo(reply io.Reader, limit int64) ([]byte, error) {
	result, err := memory.ReadAll(io.LimitReader(reply, limit+1))
	if int64(len(result)) > limit {
		return nil, &Failure{Code: "bad_output", Message: fmt.Sprintf("the service's reply is over the limit of %d bytes", limit)}
	}
	return result, err
}
