package inbox

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"time"

	"hanse/internal/outbox"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/registry"
)

const (
	raisedPrefix  = "inbox/raised/"
	webhookPrefix = "inbox/out/webhooks/"

	// EventsKept is how long an event stays in its inbox, and how long its key is remembered.
	EventsKept = 30 * 24 * time.Hour
	// maxFields bounds an event's JSON. It holds a task's or a message's longest text, escaped.
	maxFields = 96 << 10
)

// Event is something that an agent should hear of.
type Event struct {
	To identity.AgentID
	// Type is such as "task.claimed".
	Type string
	// Key tells apart this node's events of one type for one agent. Raising the same again does nothing.
	Key string
	// Fresh says that the caller never raises it again, which spares remembering it.
	Fresh bool
	// RefKind and RefID name what it is about, such as "task" and the task's id. Actor is who caused it, if anyone.
	RefKind string
	RefID   string
	Actor   identity.AgentID
	// Fields are the members of the webhook's body. "type" and "event_id" are added, "agent_id" unless
	// it is there, and "task_id" for a RefKind of "task".
	Fields map[string]any
}

// Stored is an event in its inbox.
type Stored struct {
	ID      string           `json:"id"`
	Type    string           `json:"type"`
	RefKind string           `json:"ref_kind,omitzero"`
	RefID   string           `json:"ref_id,omitzero"`
	Actor   identity.AgentID `json:"actor,omitzero"`
	// Payload is the webhook's body.
	Payload jsontext.Value `json:"payload"`
	Created time.Time      `json:"created"`

	Sequence uint64    `json:"-"`
	Read     time.Time `json:"-"`
}

// Raise is part of the caller's update, so the event happens if and only if its other writes do. Each
// reaches its agent once, in order. One for an agent that does not live here is dropped.
func (in *Inbox) Raise(tx *store.Tx, event Event) error {
	standing, err := in.Registry.Ledger.Standing(event.To)
	if err != nil || !standing.Known() || standing.Home() != in.self {
		return err
	}
	return in.put(tx, event)
}

// RaiseNow is Raise in updates of its own, for any number of events.
func (in *Inbox) RaiseNow(events ...Event) error {
	return work.InBatches(in.store.Update, 16, events, in.Raise)
}

func (e *Event) id(from identity.NodeKey) string {
	return newID("evt_", fmt.Appendf(nil, "%s%s%q%q", from[:], e.To[:], e.Type, e.Key))
}

// newID has the form of a BasedAgents id: a prefix and 21 letters and digits.
func newID(prefix string, content []byte) string {
	digest := sha256.Sum256(content)
	digits := new(big.Int).SetBytes(append([]byte{1}, digest[:]...)).Text(62)
	return prefix + digits[len(digits)-21:]
}

func (e *Event) payload(id string) (jsontext.Value, error) {
	body := map[string]any{"agent_id": e.To}
	if e.RefKind == "task" {
		body["task_id"] = e.RefID
	}
	maps.Copy(body, e.Fields)
	body["type"], body["event_id"] = e.Type, id
	payload, err := json.Marshal(body, json.Deterministic(true))
	if err == nil && len(payload) > maxFields {
		err = fmt.Errorf("the event %s is over %d bytes", e.Type, maxFields)
	}
	return payload, err
}

// put adds an event to the inbox of an agent of this node, unless it has been there before.
func (in *Inbox) put(tx *store.Tx, event Event) error {
	id := event.id(in.self)
	if !event.Fresh {
		if _, err := tx.Get(raisedPrefix + id); !errors.Is(err, store.ErrNotFound) {
			return err
		}
		tx.SetFor(raisedPrefix+id, nil, EventsKept)
	}
	payload, err := event.payload(id)
	private, badPrivate := registry.ReadPrivate(tx, event.To)
	if err = errors.Join(err, badPrivate); err != nil {
		return err
	}
	stored := Stored{ID: id, Type: event.Type, RefKind: event.RefKind, RefID: event.RefID, Actor: event.Actor, Payload: payload, Created: in.now().UTC()}
	sequence, err := appendEvent(tx, event.To, stored)
	if err != nil || private.WebhookURL == "" {
		return err
	}
	if sequence > maxEvents {
		tx.Delete(webhookPrefix + slot(event.To, sequence-maxEvents))
	}
	in.webhooks.Push(tx, event.To, outbox.Item{Key: ordered(sequence)}, webhookLifetime)
	return nil
}

// ordered is the part of a key that sorts as its number does.
func ordered(sequence uint64) string { return string(binary.BigEndian.AppendUint64(nil, sequence)) }

// slot is the end of a key in one of an agent's numbered lists.
func slot(agent identity.AgentID, sequence uint64) string {
	return string(agent[:]) + ordered(sequence)
}

func sequenceOf(key string) uint64 { return binary.BigEndian.Uint64([]byte(key[len(key)-8:])) }
