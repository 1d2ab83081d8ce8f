// Package endpoint reaches a server that the operator chose, whose URL may hold an API key.
// Its errors and its name never show more of the URL than the host.
package endpoint

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"hanse/internal/fault"
)

const (
	connectionLimit = 32
	replyLimit      = 32 << 20
	// shortestSecret spares path words such as "v2" when a URL is hidden.
	shortestSecret = 8
)

// Endpoint is one server, with connections of its own.
type Endpoint struct {
	URL      *url.URL
	HTTP     *http.Client
	Loopback bool

	role      string
	transport *http.Transport
	secrets   *strings.Replacer
}

// New touches no network. The role, such as "RPC", names the server in errors.
func New(role, rawURL string, timeout time.Duration) (*Endpoint, error) {
	address, err := url.Parse(strings.TrimSpace(rawURL))
	if err != nil || address.Hostname() == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, fmt.Errorf("the %s URL must start with https:// or http:// and name a host", role)
	}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, IdleConnTimeout: time.Minute,
		MaxConnsPerHost: connectionLimit, MaxIdleConnsPerHost: connectionLimit,
	}
	client := &http.Client{
		Transport: boundedTransport{transport}, Timeout: timeout,
		// A redirect would hand the URL to another server as the referrer.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	ip, _ := netip.ParseAddr(address.Hostname())
	return &Endpoint{
		URL: address, HTTP: client, Loopback: ip.IsLoopback() || address.Hostname() == "localhost",
		role: role, transport: transport, secrets: secretsOf(address),
	}, nil
}

// Close drops the idle connections.
func (e *Endpoint) Close() { e.transport.CloseIdleConnections() }

func secretsOf(address *url.URL) *strings.Replacer {
	password, _ := address.User.Password()
	parts := append(strings.Split(address.Path, "/"), address.User.Username(), password, address.RawQuery)
	for _, values := range address.Query() {
		parts = append(parts, values...)
	}
	var pairs []string
	for _, part := range parts {
		if len(part) >= shortestSecret {
			pairs = append(pairs, part, "…")
		}
	}
	return strings.NewReplacer(pairs...)
}

func (e *Endpoint) String() string { return fmt.Sprintf("the %s at %s", e.role, e.URL.Host) }

// Redact makes a server's words fit for a log or a terminal.
func (e *Endpoint) Redact(text string) string {
	quoted := fmt.Sprintf("%.300q", e.secrets.Replace(text))
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

// Failure rewrites err without the URL. Of the causes it keeps only the end of a context.
func (e *Endpoint) Failure(err error) error {
	for _, ended := range []error{context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, ended) {
			return fmt.Errorf("%s did not answer: %w", e, ended)
		}
	}
	return fmt.Errorf("%s failed: %s", e, e.Redact(fault.WithoutURL(err).Error()))
}

type boundedTransport struct{ http.RoundTripper }

func (t boundedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.RoundTripper.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, replyLimit)
	}
	return response, err
}
