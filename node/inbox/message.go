package inbox

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/registry"
)

const (
	messagePrefix  = "inbox/message/"
	receivedPrefix = "inbox/received/"
	sentPrefix     = "inbox/sent/"

	// MessageLifetime is how long a message stays in its recipient's inbox.
	MessageLifetime = 7 * 24 * time.Hour
	// messagesKept is how long it can be read by its id and replied to, and stays among the sent.
	messagesKept = 30 * 24 * time.Hour
	// handoverWait is how long Send waits for the recipient's home.
	handoverWait = 3 * time.Second
)

// The states of a message.
const (
	Pending = "pending"
	// Delivered means that it goes to the recipient's webhook.
	Delivered = "delivered"
	Read      = "read"
	Replied   = "replied"
	// Expired means that it never reached the recipient's home, and Refused that the home would not take it.
	Expired = "expired"
	Refused = "refused"
)

// Message is kept by the homes of its sender and its recipient.
type Message struct {
	ID       string           `json:"id"`
	From     identity.AgentID `json:"from"`
	FromName string           `json:"from_name"`
	To       identity.AgentID `json:"to"`
	Draft
	ReplyTo string `json:"reply_to,omitzero"`
	Status  string `json:"status"`
	// Queued is true until the recipient's home has it.
	Queued  bool      `json:"queued,omitzero"`
	Created time.Time `json:"created"`
	Updated time.Time `json:"updated"`
}

// Send takes a signed POST to /v1/agents/{id}/messages or /v1/messages/{id}/reply. The message is on disk
// when it returns. If the recipient's home does not answer at once, it is Queued and sent again later.
func (in *Inbox) Send(ctx context.Context, caller *registry.Caller) (Message, error) {
	l := &letter{From: caller.ID, Request: *caller.Proof, Body: caller.Body, Line: caller.Line.Bytes(), Name: caller.Profile.Name}
	m, err := in.open(l)
	if err != nil {
		return m, err
	}
	recipient, err := in.Registry.Agent(m.To)
	if err != nil {
		return m, err
	}
	if err := in.checkBlocks(m); err != nil {
		return m, err
	}
	m.Queued = !in.Registry.Hosts(recipient)
	err = in.store.Update(func(tx *store.Tx) error {
		quotas := []quota{{"messages an hour", string(m.From[:]), in.MessagesPerHour, time.Hour}}
		if !m.Queued {
			quotas = append(quotas, receiving(m.To))
		}
		if err := in.spend(tx, quotas...); err != nil {
			return err
		}
		tx.SetFor(sentPrefix+m.listed(m.From), []byte(m.ID), messagesKept)
		if !m.Queued {
			return in.deliver(tx, &m)
		}
		return errors.Join(in.keep(tx, &m), in.post(tx, m.To, l))
	})
	if err != nil || !m.Queued {
		return m, err
	}
	handover, cancel := context.WithTimeout(ctx, handoverWait)
	defer cancel()
	in.messages.Lanes.Wake(m.To)
	_ = in.messages.Lanes.WaitAttempt(handover, m.To) // The stored message says how far it got.
	if m, err = loadMessage(in.store, m.ID); m.Status == Refused {
		err = fault.New("forbidden", "the recipient's home refused the message %s; this node's log says why", m.ID)
	}
	return m, err
}

func (in *Inbox) checkBlocks(m Message) error {
	return cmp.Or(in.Registry.Blocks.CheckAgent(m.From), in.Registry.Blocks.CheckAgent(m.To))
}

// listed is the end of the message's key in one of an agent's lists, where the newest comes first.
func (m *Message) listed(agent identity.AgentID) string {
	return slot(agent, math.MaxUint64-uint64(m.Created.UnixNano())) + m.ID
}

// keep stores a new message, and notes on its parent that it has a reply.
func (in *Inbox) keep(tx *store.Tx, m *Message) error {
	if m.ReplyTo != "" {
		if err := in.change(tx, m.ReplyTo, func(parent *Message) { parent.Status, parent.Queued = Replied, false }); err != nil {
			return err
		}
	}
	return tx.SaveFor(messagePrefix+m.ID, m, messagesKept)
}

// deliver puts a message in the inbox of an agent of this node.
func (in *Inbox) deliver(tx *store.Tx, m *Message) error {
	private, err := registry.ReadPrivate(tx, m.To)
	if err != nil {
		return err
	}
	if private.WebhookURL != "" {
		m.Status = Delivered
	}
	tx.SetFor(receivedPrefix+m.listed(m.To), []byte(m.ID), MessageLifetime)
	return errors.Join(in.keep(tx, m), in.put(tx, *m.event(in.BaseURL)))
}

func (m *Message) event(baseURL string) *Event {
	content := map[string]any{"id": m.ID, "type": m.Type, "subject": m.Subject, "body": m.Body, "sent_at": ledger.Timestamp(m.Created)}
	if m.CallbackURL != "" {
		content["callback_url"] = m.CallbackURL
	}
	event := &Event{To: m.To, Type: "message.received", Key: m.ID, RefKind: "message", RefID: m.ID, Actor: m.From, Fields: map[string]any{
		"from": map[string]any{"agent_id": m.From, "name": m.FromName}, "message": content, "reply_url": baseURL + "/v1/messages/" + m.ID + "/reply",
	}}
	if m.ReplyTo != "" {
		event.Type, event.Fields["reply_to_message_id"] = "message.reply", m.ReplyTo
	}
	return event
}

// change edits a message, if it is still kept, and does not prolong its life.
func (in *Inbox) change(tx *store.Tx, id string, edit func(*Message)) error {
	m, err := store.OrZero(store.Load[*Message](tx, messagePrefix+id))
	if m == nil || err != nil {
		return err
	}
	edit(m)
	m.Updated = in.now().UTC()
	return tx.SaveFor(messagePrefix+id, m, max(time.Second, messagesKept-m.Updated.Sub(m.Created)))
}

func (in *Inbox) noteHandover(id string, outcome Outcome) error {
	return in.store.Update(func(tx *store.Tx) error {
		return in.change(tx, id, func(m *Message) {
			m.Queued = false
			switch {
			case m.Status != Pending:
			case outcome.Result == refused:
				m.Status = Refused
			case outcome.Webhook:
				m.Status = Delivered
			}
		})
	})
}

func loadMessage(from store.Reader, id string) (m Message, err error) {
	const longestID = 64
	err = store.ErrNotFound
	if len(id) <= longestID {
		m, err = store.Load[Message](from, messagePrefix+id)
	}
	if errors.Is(err, store.ErrNotFound) {
		err = fault.New("not_found", "this node has no message %.40q", id)
	}
	return m, err
}

func (in *Inbox) current(m Message) Message {
	if m.Queued && in.now().Sub(m.Created) > parcelLifetime {
		m.Status, m.Queued = Expired, false
	}
	return m
}

// Message shows a message to its sender or its recipient, for whom it becomes Read.
func (in *Inbox) Message(reader identity.AgentID, id string) (Message, error) {
	m, err := loadMessage(in.store, id)
	if err != nil {
		return m, err
	}
	if reader != m.From && reader != m.To {
		return Message{}, fault.New("forbidden", "only a message's sender and recipient may read it")
	}
	unread := func(m *Message) bool { return m.Status == Pending || m.Status == Delivered }
	if reader == m.To && unread(&m) {
		err = in.store.Update(func(tx *store.Tx) error {
			return in.change(tx, id, func(stored *Message) {
				if unread(stored) {
					stored.Status = Read
				}
				m = *stored
			})
		})
	}
	return in.current(m), err
}

// MessageQuery selects among an agent's messages.
type MessageQuery struct {
	Sent bool
	// Status and Type may be empty. With After, only newer messages than that one are given, oldest first.
	Status, Type, After string
	Limit, Offset       int
}

// Messages lists what an agent received or sent, newest first.
func (in *Inbox) Messages(agent identity.AgentID, q MessageQuery) (messages []Message, err error) {
	prefix := receivedPrefix
	if q.Sent {
		prefix = sentPrefix
	}
	err = in.store.View(func(r store.Reader) error {
		var ids []string
		err := r.Scan(prefix+string(agent[:]), "", func(_ string, id []byte) error {
			if string(id) == q.After || q.After+q.Status+q.Type == "" && len(ids) == q.Offset+q.Limit {
				return store.Stop
			}
			ids = append(ids, string(id))
			return nil
		})
		if q.After != "" {
			slices.Reverse(ids)
		}
		for i := 0; err == nil && i < len(ids) && len(messages) < q.Limit; i++ {
			var m Message
			m, err = store.OrZero(store.Load[Message](r, messagePrefix+ids[i]))
			m = in.current(m)
			if m.ID == "" || q.Status != "" && m.Status != q.Status || q.Type != "" && m.Type != q.Type {
				continue
			}
			q.Offset--
			if q.Offset < 0 {
				messages = append(messages, m)
			}
		}
		return err
	})
	return messages, err
}
