package link

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"fmt"
	"net/http"
	"time"
)

// client follows no redirect, which would turn a POST into a GET, and uses no proxy.
var client = &http.Client{
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	// A request that meets a connection as the service closes it cannot be sent again, so connections
	// are dropped before common servers' shortest idle limit, two seconds.
	Transport: &http.Transport{MaxIdleConnsPerHost: 256, IdleConnTimeout: time.Second, ForceAttemptHTTP2: true},
}

// bare posts the input as it is to a service that knows nothing of hanse.
type bare struct{ url string }

func (b bare) Run(ctx context.Context, job Job) (jsontext.Value, error) {
	return post(ctx, b.url, job, job.Input)
}

// Probe sends OPTIONS, which does no work. Any answer but a gateway's "down" shows a live server.
func (b bare) Probe(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodOptions, b.url, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadGateway && response.StatusCode <= http.StatusGatewayTimeout {
		return fmt.Errorf("the service answered %s", response.Status)
	}
	return nil
}

func post(ctx context.Context, url string, job Job, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{
		"Content-Type":     {"application/json"},
		"Accept":           {"application/json"},
		"Hanse-Request-Id": {job.RequestID},
		"Hanse-Capability": {job.Capability},
	}
	if job.Payer != "" {
		request.Header.Set("Hanse-Payer", job.Payer)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := readResult(response.Body)
	if err == nil && response.StatusCode/100 != 2 {
		// An error page can hold a stack trace, so it stays with the seller.
		err = &Failure{Code: "service_failed", Message: fmt.Sprintf("the service answered HTTP %d", response.StatusCode), Detail: excerpt(reply)}
	}
	return reply, err
}
