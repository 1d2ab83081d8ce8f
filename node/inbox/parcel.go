package inbox

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	// ParcelsPath is the peer route that takes a JSON array of parcels and answers with what Receive returns.
	ParcelsPath = "/v1/inbox/parcels"
	// MaxParcelsBytes bounds that array.
	MaxParcelsBytes = 512 << 10

	parcelPatience = 7 * 24 * time.Hour
	parcelTimeout  = 20 * time.Second
	// peerEventsPerDay is what one other node may raise for one agent, so that it cannot flush an inbox.
	peerEventsPerDay = maxEvents / 2
)

// parcel is one thing on its way to another home.
type parcel struct {
	Event  *Event  `json:"event,omitzero"`
	Letter *letter `json:"letter,omitzero"`
}

// Outcome is a home's answer to one parcel.
type Outcome struct {
	// Fate is "taken", "refused" for good, or else a reason to try again, such as "later".
	Fate string `json:"fate"`
	Why  string `json:"why,omitzero"`
	// Webhook is true if the message that was taken goes on to a webhook.
	Webhook bool `json:"webhook,omitzero"`
}

const taken, refused, later = "taken", "refused", "later"

func (in *Inbox) post(tx *store.Tx, box *outbox, to identity.AgentID, p parcel) error {
	value, err := json.Marshal(p)
	if err == nil {
		box.push(tx, to, box.next(), value, parcelPatience)
	}
	return err
}

// sendParcels looks the home up each time, so parcels follow an agent that moves.
func (in *Inbox) sendParcels(ctx context.Context, to identity.AgentID, items []item) (done []item, err error) {
	agent, err := in.Registry.Ledger.Agent(to)
	if err != nil {
		return nil, err
	}
	outcomes, err := in.handOver(ctx, agent.Home(), items)
	if err != nil {
		return nil, err
	}
	for i, outcome := range outcomes {
		if outcome.Fate != taken && outcome.Fate != refused {
			err = fmt.Errorf("its home said: %.200s", outcome.Why)
			continue
		}
		if outcome.Fate == refused {
			in.Log.Warn("an agent's home refused a parcel", "agent", to, "why", fmt.Sprintf("%.200s", outcome.Why))
		}
		var p parcel
		if json.Unmarshal(items[i].value, &p) == nil && p.Letter != nil {
			if err := in.noteHandover(p.Letter.id(), outcome); err != nil {
				return done, err
			}
		}
		done = append(done, items[i])
	}
	return done, err
}

func (in *Inbox) handOver(ctx context.Context, home identity.NodeKey, items []item) (outcomes []Outcome, err error) {
	parcels := make([]jsontext.Value, len(items))
	for i := range items {
		parcels[i] = items[i].value
	}
	body, err := json.Marshal(parcels)
	if err != nil {
		return nil, err
	}
	if home == in.self {
		return in.Receive(in.self, body)
	}
	ctx, cancel := context.WithTimeout(ctx, parcelTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, in.Web.URL(home.Peer(), nil, ParcelsPath), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header["Idempotency-Key"] = nil // Lets the transport replace a stream that closed while idle.
	response, err := in.Web.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if json.UnmarshalRead(io.LimitReader(response.Body, MaxParcelsBytes), &outcomes) != nil || len(outcomes) != len(items) {
		return nil, fmt.Errorf("its home answered %d", response.StatusCode)
	}
	return outcomes, nil
}

// Receive takes parcels from a node that the transport has authenticated. Those taken are on disk.
func (in *Inbox) Receive(from identity.NodeKey, body []byte) ([]Outcome, error) {
	var parcels []parcel
	if err := json.Unmarshal(body, &parcels); err != nil || len(parcels) > batchItems {
		return nil, fault.New("bad_request", "the body must be an array of at most %d parcels", batchItems)
	}
	outcomes := make([]Outcome, len(parcels))
	writes := make([]func(*store.Tx) error, len(parcels))
	for i, p := range parcels {
		var err error
		switch {
		case p.Event != nil:
			writes[i], err = in.checkEvent(from, *p.Event)
		case p.Letter != nil:
			writes[i], outcomes[i].Webhook, err = in.checkLetter(from, p.Letter)
		default:
			err = errors.New("this node does not know that kind of parcel")
		}
		outcomes[i].settle(err)
	}
	return outcomes, in.store.Update(func(tx *store.Tx) error {
		for i, write := range writes {
			if outcomes[i].Fate != taken {
				continue
			}
			err := write(tx)
			if err != nil && !fault.Is(err, "rate_limited") {
				return err
			}
			outcomes[i].settle(err)
		}
		return nil
	})
}

// settle refuses for good only what no later attempt could mend.
func (o *Outcome) settle(err error) {
	known, isFault := errors.AsType[*fault.Error](err)
	switch {
	case err == nil:
		o.Fate = taken
	case !isFault:
		o.Fate, o.Why = later, "the node could not take it"
	case known.Status == http.StatusBadRequest || known.Status == http.StatusForbidden:
		o.Fate, o.Why = refused, known.Message
	default:
		o.Fate, o.Why = later, known.Message
	}
}

func (in *Inbox) hosted(id identity.AgentID) (*ledger.Agent, error) {
	agent, err := in.Registry.Agent(id)
	if err == nil && !in.Registry.Hosts(agent) {
		err = fault.New("wrong_home", "the agent's home is %s", agent.Home())
	}
	return agent, err
}

// eventType also keeps a type fit for a header.
var eventType = regexp.MustCompile(`^[a-z_]{1,30}\.[a-z_]{1,30}$`)

func (in *Inbox) checkEvent(from identity.NodeKey, event Event) (func(*store.Tx) error, error) {
	const longestRef = 128
	id := event.id(from)
	_, tooLarge := event.payload(id)
	if tooLarge != nil || !eventType.MatchString(event.Type) || len(event.RefKind)+len(event.RefID) > longestRef {
		return nil, fault.New("bad_request", "the event is malformed")
	}
	if from != in.self {
		if !in.accepts(from, event) {
			return nil, fault.New("forbidden", "this node may not raise that %s", event.Type)
		}
		// A Source vouches for the event's own members, so the fields may not say otherwise.
		delete(event.Fields, "agent_id")
		delete(event.Fields, "task_id")
	}
	_, err := in.hosted(event.To)
	return func(tx *store.Tx) error {
		if _, err := tx.Get(raisedPrefix + id); !errors.Is(err, store.ErrNotFound) {
			return err
		}
		if err := in.spend(tx, quota{"events from this node to that agent", string(from[:]) + string(event.To[:]), peerEventsPerDay, 24 * time.Hour}); err != nil {
			return err
		}
		return in.put(tx, from, event)
	}, err
}
