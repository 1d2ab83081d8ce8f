package x402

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

	"github.com/ethereum/go-ethereum/rpc"
)

const (
	connectionLimit = 32
	replyLimit      = 32 << 20
	// shortestSecret spares path words such as "v2" when a URL is hidden.
	shortestSecret = 8
)

// pace bounds the time between polls.
type pace struct{ fastest, slowest time.Duration }

var (
	loopbackPace = pace{4 * time.Millisecond, 500 * time.Millisecond}
	publicPace   = pace{500 * time.Millisecond, 4 * time.Second}
)

// after slows polling as the wait grows, so that a poll adds little to any payment's time.
func (p pace) after(waited time.Duration) time.Duration {
	return min(max(waited/32, p.fastest), p.slowest)
}

// endpoint is a server whose URL may hold an API key.
type endpoint struct {
	role     string
	url      *url.URL
	loopback bool
	pace     pace
	http     *http.Client
	close    func()
	secrets  *strings.Replacer
}

func newEndpoint(role, rawURL string, timeout time.Duration) (*endpoint, error) {
	address, err := url.Parse(strings.TrimSpace(rawURL))
	if err != nil || address.Hostname() == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, fmt.Errorf("the %s URL must start with https:// or http:// and name a host", role)
	}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, IdleConnTimeout: time.Minute,
		MaxConnsPerHost: connectionLimit, MaxIdleConnsPerHost: connectionLimit,
	}
	e := &endpoint{role: role, url: address, pace: publicPace, close: transport.CloseIdleConnections, secrets: secretsOf(address)}
	e.http = &http.Client{
		Transport: boundedTransport{transport}, Timeout: timeout,
		// A redirect would hand the URL to another server as the referrer.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	if ip, _ := netip.ParseAddr(address.Hostname()); ip.IsLoopback() || address.Hostname() == "localhost" {
		e.loopback, e.pace = true, loopbackPace
	}
	return e, nil
}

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

func (e *endpoint) String() string { return fmt.Sprintf("the %s at %s", e.role, e.url.Host) }

// redact makes a server's words fit for a log or a terminal.
func (e *endpoint) redact(text string) string {
	quoted := fmt.Sprintf("%.300q", e.secrets.Replace(text))
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

// failure rewrites err without the URL. Of the causes it keeps only the end of a context.
func (e *endpoint) failure(err error) error {
	for _, ended := range []error{context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, ended) {
			return fmt.Errorf("%s did not answer: %w", e, ended)
		}
	}
	if reply, ok := errors.AsType[rpc.HTTPError](err); ok {
		err = errors.New(reply.Status)
	}
	return fmt.Errorf("%s failed: %s", e, e.redact(fault.WithoutURL(err).Error()))
}

type boundedTransport struct{ http.RoundTripper }

func (t boundedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.RoundTripper.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, replyLimit)
	}
	return response, err
}
