package link

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"hanse/internal/fault"
)

const errorBodyBytes = 8 << 10

// client follows no redirect, which would turn a POST into a GET or carry a key away, and uses no proxy.
var client = &http.Client{
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	// A request that meets a connection as the service closes it cannot be sent again, so connections
	// are dropped before common servers' shortest idle limit, two seconds.
	Transport: &http.Transport{MaxIdleConnsPerHost: 256, IdleConnTimeout: time.Second, ForceAttemptHTTP2: true},
}

// caller makes one service's HTTP requests.
type caller struct {
	client *http.Client
	header http.Header
	// secret, if there is one, signs each POST.
	secret    string
	maxResult int64
	secrets
}

func newCaller(spec Spec) (caller, error) {
	c := caller{client: client, header: http.Header{}, maxResult: MaxResultBytes, secrets: secretsOf(spec)}
	for _, h := range spec.Headers {
		value, err := h.resolve()
		if err != nil {
			return c, err
		}
		c.header.Add(h.Name, value)
	}
	return c, nil
}

func parseURL(flag, text string) (*url.URL, error) {
	target, err := url.Parse(text)
	if err != nil || target.Host == "" || (target.Scheme != "http" && target.Scheme != "https") {
		return nil, fmt.Errorf("%s takes a URL such as http://127.0.0.1:8080/", flag)
	}
	return target, nil
}

// send leaves the URL out of its errors: it can hold a key, or a buyer's input.
func (c caller) send(ctx context.Context, method, target string, header http.Header, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("the service's URL is malformed")
	}
	for _, some := range []http.Header{header, c.header} {
		for name, values := range some {
			request.Header[name] = values
		}
	}
	request.Host = cmp.Or(c.header.Get("Host"), request.Host)
	if c.secret != "" && method == http.MethodPost {
		request.Header.Set(SignatureHeader, Sign(c.secret, time.Now(), body))
	}
	response, err := c.client.Do(request)
	return response, fault.WithoutURL(err)
}

// call sends a job's request, and takes any status but 2xx for a failure.
func (c caller) call(ctx context.Context, method, target, accept string, job Job, body []byte) (Reply, error) {
	header := http.Header{"Accept": {accept}, "Hanse-Request-Id": {job.RequestID}, "Hanse-Capability": {job.Capability}}
	if body != nil {
		header.Set("Content-Type", jsonType)
	}
	if job.Payer != "" {
		header.Set("Hanse-Payer", job.Payer)
	}
	response, err := c.send(ctx, method, target, header, body)
	if err != nil {
		return Reply{}, err
	}
	// A trailer is there only once the body has been read.
	units := func() string { return cmp.Or(response.Trailer.Get(UnitsHeader), response.Header.Get(UnitsHeader)) }
	if response.StatusCode/100 == 2 && response.StatusCode != http.StatusNoContent {
		return Reply{Type: response.Header.Get("Content-Type"), Body: response.Body, units: units}, nil
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNoContent {
		return JSON([]byte("null")).Counted(units()), nil
	}
	page, _ := io.ReadAll(io.LimitReader(response.Body, errorBodyBytes)) // The status is the news.
	return Reply{}, c.refusal(response, page)
}

// status sends a request that does no work.
func (c caller) status(ctx context.Context, method string, target *url.URL) (int, error) {
	response, err := c.send(ctx, method, target.String(), nil, nil)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, errorBodyBytes) // Reading it lets the connection be used again.
	return response.StatusCode, nil
}

// Get fetches a document from the operator's own service.
func Get(ctx context.Context, target string, headers []Header) ([]byte, error) {
	c, err := newCaller(Spec{Headers: headers})
	if err != nil {
		return nil, err
	}
	response, err := c.send(ctx, http.MethodGet, target, nil, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the service answered HTTP %d", response.StatusCode)
	}
	return ReadJSON(response.Body)
}

// withHealth probes a URL in place of the link's own check.
type withHealth struct {
	Link
	caller
	url *url.URL
}

func (h withHealth) Probe(ctx context.Context) error {
	status, err := h.status(ctx, http.MethodGet, h.url)
	if err == nil && status/100 != 2 {
		err = fmt.Errorf("its health check answered HTTP %d", status)
	}
	return err
}
