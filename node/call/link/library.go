package link

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"hanse/dht/manifest"
	"hanse/internal/memory"
)

// forLibrary is the client that the MCP and A2A libraries use. It adds the service's headers, keeps to
// the service's host, and shows the library each reply in the strict form that it insists on.
func (c caller) forLibrary(service *url.URL) *http.Client {
	return &http.Client{Transport: adapter{c, service}, CheckRedirect: followWithinOrigin}
}

type adapter struct {
	caller
	service *url.URL
}

func (a adapter) RoundTrip(request *http.Request) (*http.Response, error) {
	if !strings.EqualFold(request.URL.Hostname(), a.service.Hostname()) || request.URL.Scheme != a.service.Scheme {
		return nil, errors.New("the service points to another host; publish that host's URL if it is yours")
	}
	request = request.Clone(request.Context())
	a.addHeaders(request)
	if request.Body != nil {
		body, err := io.ReadAll(request.Body)
		if err = errors.Join(err, request.Body.Close()); err != nil {
			return nil, err
		}
		bytesPayload("", restoreIntegers(body)).attach(request)
	}
	response, err := a.client.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if err := decompress(response); err != nil {
		return nil, err
	}
	if manifest.BaseType(response.Header.Get("Content-Type")) == "text/event-stream" {
		response.Body = readCloser{newLineFilter(response.Body, tidyEventLine), response.Body}
		return response, nil
	}
	return response, a.tidyReply(request.Context(), response)
}

func (a adapter) tidyReply(ctx context.Context, response *http.Response) error {
	defer response.Body.Close()
	text, err := readUpTo(memory.Results.Reader(ctx, response.Body), a.maxResult)
	if err != nil {
		return err
	}
	body, isJSON := Tidy(text)
	if seen, asked := ctx.Value(lastReplyKey{}).(*lastReply); asked {
		*seen = lastReply{response.StatusCode, isJSON, a.refusal(response, body[:min(len(body), errorBodyBytes)])}
	}
	if isJSON {
		body = markIntegers(body)
		response.Header.Set("Content-Type", jsonType)
	}
	// Some servers answer a JSON-RPC error with a 4xx of their choice.
	status := response.StatusCode
	if isJSON && (status/100 == 2 || rejects(status) && bytes.Contains(body, []byte(`"jsonrpc"`)) && response.Request.Header.Get("Mcp-Session-Id") == "") {
		response.StatusCode = http.StatusOK
	}
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return nil
}

// lastReply is what a library's error leaves out of the last HTTP reply under a context.
type lastReply struct {
	status  int
	isJSON  bool
	refusal *Failure
}

type lastReplyKey struct{}

// watchReplies is for requests that are made one at a time.
func watchReplies(ctx context.Context) (context.Context, *lastReply) {
	seen := new(lastReply)
	return context.WithValue(ctx, lastReplyKey{}, seen), seen
}

type readCloser struct {
	io.Reader
	io.Closer
}

// pieceReader reads what next returns, one piece after another, until that fails.
type pieceReader struct {
	next    func() ([]byte, error)
	pending []byte
}

func (r *pieceReader) Read(p []byte) (n int, err error) {
	for len(r.pending) == 0 {
		if r.pending, err = r.next(); err != nil {
			return 0, err
		}
	}
	n = copy(p, r.pending)
	r.pending = r.pending[n:]
	return n, nil
}

// newLineFilter passes each line through edit, which returns nil to drop it.
func newLineFilter(r io.Reader, edit func([]byte) []byte) io.Reader {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, MaxResultBytes)
	return &pieceReader{next: func() ([]byte, error) {
		if !lines.Scan() {
			return nil, cmp.Or(lines.Err(), io.EOF)
		}
		return edit(lines.Bytes()), nil
	}}
}

func tidyEventLine(line []byte) []byte {
	data, isData := bytes.CutPrefix(line, []byte("data:"))
	if isData {
		value, _ := Tidy(data) // A value may go on in the next line.
		line = append([]byte("data:"), markIntegers(value)...)
	}
	return withNewline(line)
}

func withNewline(line []byte) []byte { return append(line[:len(line):len(line)], '\n') }
