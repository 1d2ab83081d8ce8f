package link

import (
	"bufio"
	"cmp"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"hanse/dht/manifest"
	"hanse/internal/fault"
)

const errorBodyBytes = 8 << 10

// client uses no proxy.
var client = &http.Client{
	CheckRedirect: followToSameRoute,
	// A request that meets a connection as the service closes it cannot be sent again, so connections
	// are dropped before common servers' shortest idle limit, two seconds.
	Transport: &http.Transport{MaxIdleConnsPerHost: 256, IdleConnTimeout: time.Second, ForceAttemptHTTP2: true},
}

// caller makes one service's HTTP requests.
type caller struct {
	client *http.Client
	header http.Header
	// query holds the operator's own parameters, escaped.
	query []manifest.Field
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
	for _, parameter := range spec.Query {
		value, err := parameter.value()
		if err != nil {
			return c, err
		}
		c.query = append(c.query, manifest.Field{Name: url.QueryEscape(parameter.Name), Value: url.QueryEscape(value)})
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

// send leaves the URL out of its errors: it can hold a key, or a buyer's input. body may be nil.
func (c caller) send(ctx context.Context, method, target string, header http.Header, body *payload) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, target, nil)
	if err != nil {
		return nil, errors.New("the service's URL is malformed")
	}
	if header != nil {
		request.Header = header
	}
	if body != nil {
		body.attach(request)
	}
	c.addHeaders(request)
	if c.secret != "" && body != nil {
		request.Header.Set(SignatureHeader, Sign(c.secret, time.Now(), body.bytes))
	}
	response, err := c.client.Do(request)
	if err != nil {
		return nil, fault.WithoutURL(err)
	}
	return response, decompress(response)
}

// addHeaders lets the operator's headers win, so that an input cannot replace a key.
func (c caller) addHeaders(request *http.Request) {
	for name, values := range c.header {
		switch {
		case name == "Cookie":
			request.Header.Set(name, strings.Join(append(values[:len(values):len(values)], request.Header[name]...), "; "))
		case UniqueHeader(name) && request.Header.Get(requestIDHeader) != "":
			// One value for all calls would give each buyer the first one's answer.
			request.Header.Set(name, uniqueValue(request.Header.Get(requestIDHeader)))
		default:
			request.Header[name] = values
		}
	}
	request.Host = cmp.Or(c.header.Get("Host"), request.Host)
	if len(c.query) > 0 {
		request.URL.RawQuery = strings.TrimSuffix(manifest.JoinFields(c.query, "&")+"&"+request.URL.RawQuery, "&")
	}
}

// decompress undoes an encoding that the service chose unasked. The transport has undone gzip.
func decompress(response *http.Response) (err error) {
	body := readCloser{Closer: response.Body}
	switch strings.ToLower(response.Header.Get("Content-Encoding")) {
	case "deflate":
		body.Reader, err = zlib.NewReader(response.Body)
	case "zstd":
		body.Reader, err = zstd.NewReader(response.Body, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
	case "br":
		body.Reader = brotli.NewReader(response.Body)
	default:
		return nil
	}
	if err != nil {
		return errors.Join(err, response.Body.Close())
	}
	response.Body = body
	return nil
}

const requestIDHeader = "Hanse-Request-Id"

// call sends a job's request, and takes any status but 2xx for a failure or a rejection.
func (c caller) call(ctx context.Context, method, target string, header http.Header, job Job, body *payload) (Reply, error) {
	header.Set(requestIDHeader, job.RequestID)
	header.Set("Hanse-Capability", job.Capability)
	if job.Payer != "" {
		header.Set("Hanse-Payer", job.Payer)
	}
	response, err := c.send(ctx, method, target, header, body)
	if err != nil {
		return Reply{}, err
	}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		page, _ := io.ReadAll(io.LimitReader(response.Body, errorBodyBytes)) // The status is the news.
		return Reply{}, c.refusal(response, page)
	}
	// A trailer is there only once the body has been read.
	units := func() string { return cmp.Or(response.Trailer.Get(UnitsHeader), response.Header.Get(UnitsHeader)) }
	reply := Reply{Type: response.Header.Get("Content-Type"), Body: response.Body, units: units}
	empty := response.ContentLength == 0 || method == http.MethodHead
	if response.ContentLength < 0 && manifest.BaseType(reply.Type) != "text/event-stream" {
		start := bufio.NewReaderSize(response.Body, 16)
		_, err := start.Peek(1)
		if err != nil && !errors.Is(err, io.EOF) {
			return Reply{}, errors.Join(err, response.Body.Close())
		}
		empty, reply.Body = err != nil, readCloser{start, response.Body}
	}
	if empty {
		return JSON([]byte("null")).Counted(units()), response.Body.Close()
	}
	return reply, nil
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

// Get fetches a document of at most limit bytes from the operator's own service.
func Get(ctx context.Context, target string, headers []Header, limit int64) ([]byte, error) {
	c, err := newCaller(Spec{Headers: headers})
	if err != nil {
		return nil, err
	}
	c.client = &http.Client{Transport: client.Transport, CheckRedirect: followWithinOrigin}
	response, err := c.send(ctx, http.MethodGet, target, nil, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return nil, fmt.Errorf("the service answered HTTP %d", response.StatusCode)
	}
	return readUpTo(response.Body, limit)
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
