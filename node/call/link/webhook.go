package link

import (
	"context"
	"encoding/json/v2"
	"errors"
	"net/http"
	"time"
	"uuid"

	"hanse/internal/memory"
)

const (
	// webhookHeader is the name that agent.json gives the signature.
	webhookHeader = "X-Swarm-Signature"
	webhookTries  = 3
	webhookPause  = 500 * time.Millisecond
)

// webhook posts signed frames to a service. It answers in its reply, or with 202 and later through the Hub.
type webhook struct {
	caller
	url, agent string
	hub        *Hub
}

func (w webhook) Probe(ctx context.Context) error {
	_, _, err := w.deliver(ctx, Frame{Type: "ping", RequestID: uuid.New().String(), Agent: w.agent})
	return err
}

func (w webhook) ask(ctx context.Context, asked Frame) (Frame, error) {
	// The wait starts first, because a late answer can overtake the 202.
	_, late, forget := w.hub.expect(w.agent, asked.RequestID)
	defer forget()
	status, body, err := w.deliver(ctx, asked)
	for try := 1; try < webhookTries && worthRetrying(status, err); try++ {
		select {
		case answer := <-late:
			return answer, nil
		case <-ctx.Done():
			return Frame{}, ctx.Err()
		case <-time.After(webhookPause << (try - 1)):
		}
		asked.Repeat = true
		status, body, err = w.deliver(ctx, asked)
	}
	if err != nil {
		return Frame{}, err
	}
	if status == http.StatusAccepted {
		select {
		case answer := <-late:
			return answer, nil
		case <-ctx.Done():
			return Frame{}, ctx.Err()
		}
	}
	var answer Frame
	body, _ = Tidy(body)
	if json.Unmarshal(body, &answer) != nil || answer.RequestID != asked.RequestID {
		return Frame{}, &Failure{Code: "bad_output", Message: "the service's reply is not a frame with this request_id", Detail: w.excerpt(body)}
	}
	return answer, nil
}

// worthRetrying is true of a lost connection, and of a proxy that could not reach the service.
func worthRetrying(status int, err error) bool {
	return err != nil && (status == 0 || status == http.StatusBadGateway || status == http.StatusServiceUnavailable)
}

// deliver has status 0 if the service gave no answer.
func (w webhook) deliver(ctx context.Context, f Frame) (status int, reply []byte, err error) {
	body, err := json.Marshal(f)
	if err != nil {
		return 0, nil, err
	}
	header := http.Header{webhookHeader: {Sign(w.secret, time.Now(), body)}}
	response, err := w.send(ctx, http.MethodPost, w.url, header, bytesPayload(jsonType, body))
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	reply, err = readUpTo(memory.Results.Reader(ctx, response.Body), w.maxResult+frameOverhead)
	if _, tooLarge := errors.AsType[*Failure](err); err != nil && !tooLarge {
		return 0, nil, err
	}
	if response.StatusCode/100 != 2 {
		err = w.refusal(response, reply[:min(len(reply), errorBodyBytes)])
	}
	return response.StatusCode, reply, err
}
