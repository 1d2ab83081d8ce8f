package desk

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/fault"
)

// Client is the URL of a desk's API. An error carries the API's status, or 502 if there was no answer.
type Client string

const (
	requestTimeout = 30 * time.Second
	// maxSignedFor is the furthest expiry that a request for a result may name.
	maxSignedFor = 10 * time.Minute
)

var web = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func request[T any](ctx context.Context, c Client, timeout time.Duration, path string, body any, header http.Header) (result T, err error) {
	method, encoded := http.MethodGet, []byte(nil)
	if body != nil {
		if encoded, err = json.Marshal(body); err != nil {
			return result, err
		}
		method, header = http.MethodPost, http.Header{"Content-Type": {"application/json"}}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(string(c), "/")+path, bytes.NewReader(encoded))
	if err != nil {
		return result, err
	}
	maps.Copy(r.Header, header)
	var reply []byte
	response, err := web.Do(r)
	if err == nil {
		defer response.Body.Close()
		reply, err = io.ReadAll(io.LimitReader(response.Body, 4*MaxBodyBytes))
	}
	if err == nil && response.StatusCode != http.StatusOK {
		var refusal struct {
			Error string `json:"error"`
		}
		_ = json.Unmarshal(reply, &refusal) // A proxy's error page says no more than its status.
		return result, fault.WithStatus(max(response.StatusCode, http.StatusBadRequest), "desk_api", "the desk's API answered %d: %.300s", response.StatusCode, refusal.Error)
	}
	if err == nil {
		err = json.Unmarshal(reply, &result)
	}
	if err != nil {
		return result, fault.New("desk_unreachable", "no answer from the desk's API: %.300v", err)
	}
	return result, nil
}

// HandOff gives the desk a job's description.
func (c Client) HandOff(ctx context.Context, h HandOff) (JobView, error) {
	return request[JobView](ctx, c, requestTimeout, "/job", h, nil)
}

// Job reads a job.
func (c Client) Job(ctx context.Context, cref xahau.Hash) (JobView, error) {
	return request[JobView](ctx, c, requestTimeout, "/job/"+cref.String(), nil, nil)
}

// Submit hands in a proof and waits for the ruling.
func (c Client) Submit(ctx context.Context, p Proof) (Ruling, error) {
	return request[Ruling](ctx, c, proofWait+requestTimeout, "/proof", p, nil)
}

// Result reads a job's answer as its agent.
func (c Client) Result(ctx context.Context, agent *xahau.Key, cref xahau.Hash) (Result, error) {
	expires := time.Now().Add(maxSignedFor / 2).Unix()
	return request[Result](ctx, c, requestTimeout, "/result/"+cref.String(), nil, http.Header{
		KeyHeader: {agent.Public.String()}, ExpiresHeader: {strconv.FormatInt(expires, 10)},
		SignatureHeader: {agent.Sign(hook.ResultMessage(cref, expires)).String()},
	})
}

// info reads the desk's rules, and checks that the API is that of the site's desk.
func (s Site) info(ctx context.Context) (Info, error) {
	info, err := request[Info](ctx, s.API, requestTimeout, "/info", nil, nil)
	if err == nil && (info.Desk != s.Desk.Account() || info.Network != s.Ledger.NetworkID()) {
		err = fault.New("wrong_desk", "the API at xahau.desk_api serves the desk %s on network %d, not %s", info.Desk, info.Network, s.Desk)
	}
	return info, err
}
