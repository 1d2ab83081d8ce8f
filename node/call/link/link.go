// Package link reaches the service behind an agent: by URL, by command or by the DexL envelope.
package link

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"net/url"
	"time"

	"hanse/dht/manifest"
)

// MaxResultBytes bounds a service's reply.
const MaxResultBytes = 16 << 20

// Spec says how a service is reached. With neither To nor Exec, the manifest's endpoint applies.
// It is never published.
type Spec struct {
	// To is a URL that takes the bare input by POST.
	To string `json:"to,omitempty"`
	// Exec is a shell command that takes the input on standard input. It runs in Dir.
	Exec string `json:"exec,omitempty"`
	Dir  string `json:"dir,omitempty"`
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
}

// Link is safe for concurrent use.
type Link interface {
	// Run returns the service's reply, which may not be JSON. It stops the work when ctx ends.
	Run(ctx context.Context, job Job) (jsontext.Value, error)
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

// New returns the link that the spec asks for.
func New(spec Spec, m *manifest.Manifest, agent string) (Link, error) {
	switch {
	case spec.To != "" && spec.Exec != "":
		return nil, errors.New("give --to or --exec, not both")
	case spec.Exec != "":
		return command{spec}, nil
	case spec.To != "":
		target, err := url.Parse(spec.To)
		if err != nil || target.Host == "" || (target.Scheme != "http" && target.Scheme != "https") {
			return nil, errors.New("--to takes a URL such as http://127.0.0.1:8080/")
		}
		return bare{spec.To}, nil
	case m.Endpoint.Transport == manifest.Envelope:
		return envelope{m.Endpoint.URL, agent}, nil
	}
	return nil, fmt.Errorf("this node does not speak the %s transport; say how to reach the service with --to URL or --exec CMD", m.Endpoint.Transport)
}

func readResult(reply io.Reader) ([]byte, error) {
	result, err := io.ReadAll(io.LimitReader(reply, MaxResultBytes+1))
	if len(result) > MaxResultBytes {
		return nil, &Failure{Code: "bad_output", Message: fmt.Sprintf("the service's reply is over the limit of %d bytes", MaxResultBytes)}
	}
	return result, err
}

// excerpt keeps the start of a service's own words.
func excerpt(text []byte) string { return fmt.Sprintf("%.300s", text) }
