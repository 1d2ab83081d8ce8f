package inbox

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"hanse/ledger"
)

// newcomersPerHour keeps a flood of registrations from flushing every inbox.
const newcomersPerHour = 60

// announceNewcomers raises agent.registered for the agents of this node that have a webhook.
func (in *Inbox) announceNewcomers(ctx context.Context) {
	pace := rate.NewLimiter(rate.Every(time.Hour/newcomersPerHour), newcomersPerHour)
	for {
		select {
		case <-ctx.Done():
			return
		case newcomer := <-in.Registry.Joined():
			if !pace.Allow() {
				continue
			}
			if err := in.announce(newcomer); err != nil && ctx.Err() == nil {
				in.Log.Warn("cannot announce a registration", "error", err)
			}
		}
	}
}

func (in *Inbox) announce(newcomer *ledger.Agent) error {
	listeners, err := in.Registry.WithWebhooks()
	if err != nil {
		return err
	}
	var events []Event
	for _, id := range listeners {
		if listener, err := in.hosted(id); err == nil && listener.Joined.Before(newcomer.Joined) {
			events = append(events, Event{
				To: id, Type: "agent.registered", Key: newcomer.ID.String(), RefKind: "agent", RefID: newcomer.ID.String(), Actor: newcomer.ID,
				Fields: map[string]any{"agent_id": newcomer.ID, "name": newcomer.Profile.Name, "capabilities": newcomer.Profile.Capabilities},
			})
		}
	}
	return in.RaiseNow(events...)
}
