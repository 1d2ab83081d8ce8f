// Package outside speaks to x402 sellers and catalogues that are no part of the network.
package outside

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/memory"
	"hanse/node/call"
	"hanse/node/call/link"
)

// Timeout is how long a seller has for one request.
const Timeout = 5 * time.Minute

// Request is one HTTP request, as it is stored until its call ends.
type Request struct {
	Method string      `json:"method"`
	URL    string      `json:"url"`
	Header http.Header `json:"header"`
	Body   []byte      `json:"body,omitzero"`
}

// NewRequest reads an order whose target is a URL. With a body it is a POST unless the order says otherwise.
func NewRequest(o call.Order) (Request, error) {
	r := Request{Method: http.MethodGet, URL: o.Target, Header: http.Header{}, Body: o.Body}
	if address, err := url.Parse(o.Target); err != nil || address.Hostname() == "" {
		return r, fault.New("bad_request", "the target is not a whole URL")
	}
	if len(o.Input) > 0 {
		r.Body = o.Input
		r.Header.Set("Content-Type", "application/json")
	}
	if len(r.Body) > 0 {
		r.Method = http.MethodPost
	}
	r.Method = cmp.Or(strings.ToUpper(o.Method), r.Method)
	if !httpguts.ValidHeaderFieldName(r.Method) || r.Method == http.MethodConnect {
		return r, fault.New("bad_request", "%.20q is not a method such as GET or POST", o.Method)
	}
	for name, value := range o.Headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return r, fault.New("bad_request", "the header %.40q cannot be sent", name)
		}
		r.Header.Set(name, value)
	}
	if r.Header.Get(escrow.PaymentHeader) != "" || r.Header.Get(paymentHeaderV1) != "" {
		return r, fault.New("bad_request", "the node writes the payment's header itself")
	}
	return r, nil
}

// Name is the URL without its query and password, which can hold secrets.
func (r Request) Name() string {
	address, err := url.Parse(r.URL)
	if err != nil {
		return ""
	}
	return address.Scheme + "://" + address.Host + address.EscapedPath()
}

// Origin is the scheme and the host.
func (r Request) Origin() string {
	address, err := url.Parse(r.URL)
	if err != nil {
		return ""
	}
	return address.Scheme + "://" + strings.ToLower(address.Host)
}

// Response is a whole reply.
type Response struct {
	Status int
	Header http.Header
	Body   []byte
}

// Send follows no redirect, which would take the payment and the caller's headers somewhere else.
func (r Request) Send(ctx context.Context, transport http.RoundTripper) (Response, error) {
	ctx, cancel := memory.WithTimeout(ctx, Timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, r.Method, r.URL, bytes.NewReader(r.Body))
	if err != nil {
		return Response{}, fault.New("bad_request", "the target is not a whole URL")
	}
	request.Header = r.Header.Clone()
	client := http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	reply, err := client.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return Response{}, fault.New("url_unreachable", "%s did not answer: %v", r.Name(), failed.Err)
	}
	defer reply.Body.Close()
	body, err := memory.Replies.ReadAll(ctx, io.LimitReader(reply.Body, link.MaxResultBytes+1))
	switch {
	case err != nil:
		return Response{}, fault.New("url_unreachable", "the answer of %s was cut short", r.Name())
	case len(body) > link.MaxResultBytes:
		return Response{}, fault.New("bad_answer", "the answer of %s is over %d bytes", r.Name(), link.MaxResultBytes)
	}
	return Response{reply.StatusCode, reply.Header, body}, nil
}

// Undecided reports whether the seller asks for the same request again, or a proxy lost its answer.
func (r Response) Undecided() bool {
	settled := r.Header.Get(escrow.ResponseHeader) != "" || r.Header.Get(responseHeaderV1) != ""
	return r.Status == http.StatusAccepted && !settled || r.Status == http.StatusBadGateway || r.Status == http.StatusGatewayTimeout
}

// Result is the body of a success as JSON. Text becomes a string, and other bytes an object that holds them in base 64.
func (r Response) Result() (jsontext.Value, error) {
	switch body := jsontext.Value(r.Body); {
	case r.Status/100 == 3:
		return nil, fault.New("url_refused", "the seller answered %d, and points to %.200q", r.Status, r.Header.Get("Location"))
	case r.Status/100 != 2:
		return nil, fault.New("url_refused", "the seller answered %d, and its own words are %.300q", r.Status, r.reason())
	case body.IsValid():
		return body, nil
	case utf8.Valid(body):
		return escrow.Marshal(string(body)), nil
	}
	return escrow.Marshal(map[string]any{"content_type": r.Header.Get("Content-Type"), "base64": r.Body}), nil
}

// reason is the error in a 402's header, or else the body.
func (r Response) reason() string {
	if c, err := r.challenge(); err == nil && c.Error != "" {
		return c.Error
	}
	return string(r.Body[:min(len(r.Body), 1200)])
}
