package inbox

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"time"

	"hanse/internal/fault"
	"hanse/internal/outbox"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	// ParcelsPath is the peer route that takes a JSON array of parcels and answers with what Receive returns.
	ParcelsPath = "/v1/inbox/parcels"
	// MaxParcelsBytes bounds that array.
	MaxParcelsBytes = 512 << 10

	parcelLifetime = 7 * 24 * time.Hour
	parcelTimeout  = 20 * time.Second
)

// parcel is one thing on its way to another home.
type parcel struct {
	Letter *letter `json:"letter,omitzero"`
}

// Outcome is a home's answer to one parcel.
type Outcome struct {
	// Result is "taken", "refused" for good, or else a reason to try again, such as "later".
	Result string `json:"fate"`
	Why    string `json:"why,omitzero"`
	// Webhook is true if the message that was taken goes on to a webhook.
	Webhook bool `json:"webhook,omitzero"`
}

const taken, refused, later = "taken", "refused", "later"

// post queues a letter under a number that grows across restarts too.
func (in *Inbox) post(tx *store.Tx, to identity.AgentID, l *letter) error {
	value, err := json.Marshal(parcel{Letter: l})
	in.lastPosted = max(in.lastPosted+1, uint64(in.now().UnixNano()))
	in.messages.Push(tx, to, outbox.Item{Key: ordered(in.lastPosted), Value: value}, parcelLifetime)
	return err
}

func (in *Inbox) sendParcels(ctx context.Context, to identity.AgentID, items []outbox.Item) (done []outbox.Item, err error) {
	outcomes, err := in.handOver(ctx, to, items)
	if err != nil {
		return nil, err
	}
	for i, outcome := range outcomes {
		if outcome.Result != taken && outcome.Result != refused {
			err = fmt.Errorf("its home said: %.200s", outcome.Why)
			continue
		}
		if outcome.Result == refused {
			in.Log.Warn("an agent's home refused a parcel", "agent", to, "why", fmt.Sprintf("%.200s", outcome.Why))
		}
		var p parcel
		if json.Unmarshal(items[i].Value, &p) == nil && p.Letter != nil {
			if err := in.noteHandover(p.Letter.id(), outcome); err != nil {
				return done, err
			}
		}
		done = append(done, items[i])
	}
	return done, err
}

// handOver looks the home up each time, so parcels follow an agent that moves.
func (in *Inbox) handOver(ctx context.Context, to identity.AgentID, items []outbox.Item) (outcomes []Outcome, err error) {
	agent, err := in.Registry.Ledger.Agent(to)
	if err != nil {
		return nil, err
	}
	parcels := make([]jsontext.Value, len(items))
	for i := range items {
		parcels[i] = items[i].Value
	}
	body, err := json.Marshal(parcels)
	if err != nil {
		return nil, err
	}
	if agent.Home() == in.self {
		return in.Receive(in.self, body)
	}
	ctx, cancel := context.WithTimeout(ctx, parcelTimeout)
	defer cancel()
	answer, err := in.Web.Post(ctx, agent.Home().Peer(), ParcelsPath, body, MaxParcelsBytes)
	if err != nil {
		return nil, err
	}
	if json.Unmarshal(answer, &outcomes) != nil || len(outcomes) != len(items) {
		return nil, errors.New("its home sent a malformed answer")
	}
	return outcomes, nil
}

// Receive takes parcels from a node that the transport has authenticated. Those taken are on disk.
func (in *Inbox) Receive(from identity.NodeKey, body []byte) ([]Outcome, error) {
	var parcels []parcel
	if err := json.Unmarshal(body, &parcels); err != nil || len(parcels) > outbox.BatchItems {
		return nil, fault.New("bad_request", "the body must be an array of at most %d parcels", outbox.BatchItems)
	}
	outcomes := make([]Outcome, len(parcels))
	writes := make([]func(*store.Tx) error, len(parcels))
	for i, p := range parcels {
		var err error = fault.New("forbidden", "this node takes only messages from other homes")
		if p.Letter != nil {
			writes[i], outcomes[i].Webhook, err = in.checkLetter(from, p.Letter)
		}
		outcomes[i].settle(err)
	}
	return outcomes, in.store.Update(func(tx *store.Tx) error {
		for i, write := range writes {
			if outcomes[i].Result != taken {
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
		o.Result = taken
	case !isFault:
		o.Result, o.Why = later, "the node could not take it"
	case known.Status == http.StatusBadRequest || known.Status == http.StatusForbidden:
		o.Result, o.Why = refused, known.Message
	default:
		o.Result, o.Why = later, known.Message
	}
}

func (in *Inbox) hosted(id identity.AgentID) (*ledger.Agent, error) {
	agent, err := in.Registry.Agent(id)
	if err == nil && !in.Registry.Hosts(agent) {
		err = fault.New("wrong_home", "the agent's home is %s", agent.Home())
	}
	return agent, err
}
