package inbox

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"hanse/internal/fault"
	"hanse/internal/outbox"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/registry"
)

const (
	webhookTimeout  = 5 * time.Second
	webhookLifetime = 24 * time.Hour
	// webhookTurn is how long one agent keeps a worker before the others have their turn.
	webhookTurn = 2 * time.Second
)

// RetryWebhooks ends the pause of an agent's webhooks, as after a change of their address.
func (in *Inbox) RetryWebhooks(agent identity.AgentID) { in.webhooks.Lanes.Wake(agent) }

// sendWebhooks posts events in order, to the address that the agent has now.
func (in *Inbox) sendWebhooks(ctx context.Context, to identity.AgentID, items []outbox.Item) ([]outbox.Item, error) {
	private, err := registry.ReadPrivate(in.store, to)
	if err != nil {
		return nil, err
	}
	if private.WebhookURL == "" {
		return items, nil
	}
	started := time.Now()
	for i, waiting := range items {
		if time.Since(started) > webhookTurn {
			return items[:i], nil
		}
		event, err := loadEvent(in.store, to, sequenceOf(waiting.Key))
		if err == nil {
			err = in.callWebhook(ctx, private, event)
		}
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return items[:i], err
		}
	}
	return items, nil
}

func webhookRequest(ctx context.Context, to registry.Private, event Stored) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.WebhookURL, bytes.NewReader(event.Payload))
	if err != nil {
		return nil, err
	}
	mac := hmac.New(sha256.New, []byte(to.WebhookSecret))
	mac.Write(event.Payload)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "BasedAgents-Webhook/1.0")
	request.Header.Set("X-BasedAgents-Event", event.Type)
	request.Header.Set("X-BasedAgents-Signature", "sha256="+hex.EncodeToString(mac.Sum(nil)))
	return request, nil
}

func (in *Inbox) callWebhook(ctx context.Context, to registry.Private, event Stored) error {
	request, err := webhookRequest(ctx, to, event)
	if err != nil {
		return err
	}
	response, err := in.Registry.Guard.Client(webhookTimeout).Do(request)
	if err != nil {
		return fault.WithoutURL(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 4<<10) // So that the connection can be used again.
	switch status := response.StatusCode; {
	case response.Request.Method != http.MethodPost:
		return errors.New("the webhook redirected in a way that drops the body")
	case status/100 == 2:
		return nil
	case status == http.StatusBadRequest, status == http.StatusGone, status == http.StatusRequestEntityTooLarge, status == http.StatusUnprocessableEntity:
		return nil // It will never take this event, which must not hold up the rest.
	default:
		return fmt.Errorf("the webhook answered %d", status)
	}
}
