package hub

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"hanse/internal/fault"
)

// Client talks to one hub.
type Client struct {
	// Progress hears how many bytes of a file have arrived.
	Progress func(file File, done int64)

	endpoint, token string
	offline         bool
	// silence is the longest wait for the next byte; pause is the first wait before a retry.
	silence, pause time.Duration
}

const (
	maxAttempts = 4
	maxListing  = 16 << 20
)

var web = &http.Client{CheckRedirect: func(next *http.Request, via []*http.Request) error {
	if first := via[0].URL; next.URL.Host != first.Host || next.URL.Scheme != first.Scheme {
		next.Header.Del("Authorization")
	}
	if len(via) >= 10 {
		return errors.New("too many redirects")
	}
	return nil
}}

func unavailable(format string, args ...any) error {
	return fault.New("hub_unavailable", format, args...)
}

// get asks for a path from a byte offset, and hands over the body with the offset that it starts at.
func (c *Client) get(ctx context.Context, path string, offset int64, use func(body io.Reader, offset int64) error) error {
	if c.offline {
		return fault.New("offline", "the model is not all on disk, and HF_HUB_OFFLINE forbids a download")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(c.silence, func() { cancel(fmt.Errorf("nothing arrived for %v", c.silence)) })
	defer watchdog.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.endpoint+path, nil)
	if err != nil {
		return err
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := web.Do(request)
	if err != nil {
		return unavailable("cannot reach the hub: %v", err)
	}
	defer response.Body.Close()
	switch status := response.StatusCode; {
	case status == http.StatusOK:
		offset = 0
	case status == http.StatusTooManyRequests || status >= http.StatusInternalServerError:
		return unavailable("the hub answered %s", response.Status)
	case status != http.StatusPartialContent:
		return fault.New("model_unavailable",
			"the hub answered %s for %s; check the name and revision, and set HF_TOKEN for a private or gated model", response.Status, path)
	}
	return use(watchedBody{response.Body, func() { watchdog.Reset(c.silence) }}, offset)
}

// watchedBody reports signs of life, and marks its errors as worth a retry.
type watchedBody struct {
	body  io.Reader
	alive func()
}

func (w watchedBody) Read(p []byte) (int, error) {
	w.alive()
	n, err := w.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = unavailable("the download broke off: %v", err)
	}
	return n, err
}

// retry repeats an attempt that may yet succeed. One that made headway does not count.
func (c *Client) retry(ctx context.Context, attempt func() (headway bool, err error)) error {
	for failures := 0; ; {
		headway, err := attempt()
		failures++
		if headway {
			failures = 1
		}
		if err == nil || !fault.From(err).Retryable || failures == maxAttempts {
			return err
		}
		select {
		case <-time.After(c.pause << (failures - 1)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *Client) getJSON(ctx context.Context, path string, value any) error {
	var text bytes.Buffer
	err := c.retry(ctx, func() (bool, error) {
		text.Reset()
		return false, c.get(ctx, path, 0, func(body io.Reader, _ int64) error {
			_, err := text.ReadFrom(io.LimitReader(body, maxListing))
			return err
		})
	})
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text.Bytes(), value); err != nil {
		return fmt.Errorf("the hub's answer for %s: %w", path, err)
	}
	return nil
}

// Resolve pins a branch or tag to its commit. With no revision, that is Default's or else main's.
func (c *Client) Resolve(ctx context.Context, model, revision string) (Ref, error) {
	if model == Default.Model && revision == "" {
		return Default, nil
	}
	if err := checkName(model); err != nil || commitID.MatchString(revision) {
		return Ref{model, revision}, err
	}
	var info struct {
		Commit string `json:"sha"`
	}
	err := c.getJSON(ctx, "/api/models/"+model+"/revision/"+url.PathEscape(cmp.Or(revision, "main")), &info)
	ref := Ref{model, info.Commit}
	return ref, cmp.Or(err, ref.Check())
}

func (c *Client) list(ctx context.Context, ref Ref) (files []File, err error) {
	var entries []struct {
		Path string `json:"path"`
		Size int64  `json:"size"`
		Blob string `json:"oid"`
		LFS  struct {
			SHA256 string `json:"oid"`
		} `json:"lfs"`
	}
	if err := c.getJSON(ctx, "/api/models/"+ref.Model+"/tree/"+ref.Revision, &entries); err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if file := (File{entry.Path, entry.Size, cmp.Or(entry.LFS.SHA256, entry.Blob)}); wanted.MatchString(file.Name) {
			if !fileHash.MatchString(file.Hash) {
				return nil, fmt.Errorf("the hub gives no hash for %s; a gated model needs HF_TOKEN", file.Name)
			}
			files = append(files, file)
		}
	}
	return files, nil
}
