package basedagents

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"net/http"
	"strconv"

	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/api"
	"hanse/node/inbox"
)

// Message is a message as its sender or its recipient reads it.
type Message struct {
	ID          string           `json:"id"`
	From        identity.AgentID `json:"from_agent_id"`
	FromName    string           `json:"from_agent_name"`
	To          identity.AgentID `json:"to_agent_id"`
	Type        string           `json:"type"`
	Subject     string           `json:"subject"`
	Body        string           `json:"body"`
	Status      string           `json:"status" enum:"pending,delivered,read,replied,expired,refused"`
	Queued      bool             `json:"queued" doc:"The recipient's home does not have it yet."`
	CallbackURL *string          `json:"callback_url"`
	ReplyTo     *string          `json:"reply_to_message_id"`
	Created     string           `json:"created_at" format:"date-time"`
	Updated     string           `json:"updated_at" format:"date-time"`
	Expires     string           `json:"expires_at" format:"date-time"`
}

func messageOf(m inbox.Message) Message {
	return Message{
		ID: m.ID, From: m.From, FromName: m.FromName, To: m.To, Type: m.Type, Subject: m.Subject, Body: m.Body, Status: m.Status,
		Queued: m.Queued, CallbackURL: ptr.NonEmpty(m.CallbackURL), ReplyTo: ptr.NonEmpty(m.ReplyTo), Created: ledger.Timestamp(m.Created),
		Updated: ledger.Timestamp(m.Updated), Expires: ledger.Timestamp(m.Created.Add(inbox.MessageLifetime)),
	}
}

// Sent is the reply to a message or a reply.
type Sent struct {
	OK     bool   `json:"ok"`
	ID     string `json:"message_id"`
	Status string `json:"status" doc:"delivered if it goes on to the recipient's webhook, and else pending."`
	Queued bool   `json:"queued" doc:"The recipient's home did not answer. The message is stored, and is sent again for seven days."`
}

// Messages is a page of an agent's messages.
type Messages struct {
	OK       bool      `json:"ok"`
	Messages []Message `json:"messages"`
}

// OneMessage is the reply to GET /v1/messages/{id}.
type OneMessage struct {
	OK      bool    `json:"ok"`
	Message Message `json:"message"`
}

type messageInput struct {
	ID   string `path:"id"`
	Body inbox.Draft
}

type messagesInput struct {
	OwnPath
	Status string `query:"status"`
	Type   string `query:"type"`
	After  string `query:"after_id" doc:"Gives only newer messages than this one, oldest first."`
	Limit  int    `query:"limit" minimum:"0" doc:"20 by default, and cut to 100."`
	Offset int32  `query:"offset" minimum:"0"`
}

func (s *Server) routeMessages() {
	forbidden := []int{http.StatusForbidden}
	Route(s, Op{Pattern: "POST /v1/agents/{id}/messages", Summary: "Send a message to an agent of any node, by its id", Access: Signed, Errors: forbidden}, s.send)
	Route(s, Op{Pattern: "POST /v1/messages/{id}/reply", Summary: "Reply to a message", Access: Signed, Errors: forbidden}, s.send)
	Route(s, Op{Pattern: "GET /v1/agents/{id}/messages", Summary: "Read the inbox, newest first", Access: Signed, Errors: forbidden}, s.messages(false))
	Route(s, Op{Pattern: "GET /v1/agents/{id}/messages/sent", Summary: "Read the sent messages, newest first", Access: Signed, Errors: forbidden}, s.messages(true))
	Route(s, Op{Pattern: "GET /v1/messages/{id}", Summary: "Read a message, and as its recipient mark it read", Access: Signed, Errors: forbidden},
		func(ctx context.Context, in *idPath) (OneMessage, error) {
			m, err := s.Inbox.Message(Caller(ctx).ID, in.ID)
			return OneMessage{true, messageOf(m)}, err
		})
}

// send passes on the signed request itself, which is what the recipient's home checks.
func (s *Server) send(ctx context.Context, _ *messageInput) (Sent, error) {
	m, err := s.Inbox.Send(ctx, Caller(ctx))
	return Sent{true, m.ID, m.Status, m.Queued}, err
}

func (s *Server) messages(sent bool) func(context.Context, *messagesInput) (Messages, error) {
	return func(ctx context.Context, in *messagesInput) (Messages, error) {
		found, err := s.Inbox.Messages(Caller(ctx).ID, inbox.MessageQuery{
			Sent: sent, Status: in.Status, Type: in.Type, After: in.After, Limit: min(cmp.Or(in.Limit, defaultPage), largestPage), Offset: int(in.Offset),
		})
		page := Messages{OK: true}
		for _, m := range found {
			page.Messages = append(page.Messages, messageOf(m))
		}
		return page, err
	}
}

// AgentEvent is an event in an agent's inbox.
type AgentEvent struct {
	ID      string         `json:"id"`
	Type    string         `json:"type"`
	RefKind *string        `json:"ref_kind"`
	RefID   *string        `json:"ref_id"`
	Actor   *string        `json:"actor_id"`
	Payload jsontext.Value `json:"payload" doc:"The webhook's body."`
	Created string         `json:"created_at" format:"date-time"`
	Read    *string        `json:"read_at"`
}

// AgentEvents is a page of an agent's events.
type AgentEvents struct {
	OK     bool         `json:"ok"`
	Events []AgentEvent `json:"events"`
	Next   string       `json:"next_cursor" doc:"As after, it gives what is newer than this page."`
	More   bool         `json:"has_more"`
	Unread int          `json:"unread_count"`
}

type eventsInput struct {
	OwnPath
	After  string `query:"after" pattern:"^[0-9]{1,18}$" doc:"A cursor, or 0 for the start. With it events come oldest first."`
	Type   string `query:"type"`
	Unread bool   `query:"unread"`
	Limit  int    `query:"limit" minimum:"0" doc:"50 by default, and cut to 100."`
}

// ReadEvents is the body of POST /v1/agents/{id}/events/read.
type ReadEvents struct {
	UpTo string   `json:"up_to_cursor,omitzero" pattern:"^[0-9]{1,18}$"`
	IDs  []string `json:"ids,omitzero" maxItems:"1000"`
}

// MarkedEvents counts the events that were unread.
type MarkedEvents struct {
	OK     bool `json:"ok"`
	Marked int  `json:"marked"`
}

func (s *Server) routeEvents() {
	forbidden := []int{http.StatusForbidden}
	Route(s, Op{Pattern: "GET /v1/agents/{id}/events", Summary: "Read the events inbox", Access: Signed, Errors: forbidden}, s.events)
	Route(s, Op{Pattern: "POST /v1/agents/{id}/events/read", Summary: "Mark events read", Access: Signed, Errors: forbidden},
		func(ctx context.Context, in *struct {
			OwnPath
			Body ReadEvents
		}) (MarkedEvents, error) {
			marked, err := s.Inbox.MarkRead(Caller(ctx).ID, cursor(in.Body.UpTo), in.Body.IDs)
			return MarkedEvents{true, marked}, err
		})
}

// cursor reads what the schema has checked. An absent one is zero.
func cursor(text string) uint64 {
	sequence, _ := strconv.ParseUint(text, 10, 64)
	return sequence
}

func (s *Server) events(ctx context.Context, in *eventsInput) (AgentEvents, error) {
	const usualPage = 50
	q := inbox.EventQuery{Type: in.Type, Unread: in.Unread, Limit: min(cmp.Or(in.Limit, usualPage), largestPage)}
	if in.After != "" {
		q.After = new(cursor(in.After))
	}
	found, err := s.Inbox.Events(Caller(ctx).ID, q)
	page := AgentEvents{OK: true, Next: strconv.FormatUint(found.Next, 10), More: found.More, Unread: found.Unread}
	for _, e := range found.Events {
		actor := ptr.NonEmpty(api.AgentText(e.Actor))
		page.Events = append(page.Events, AgentEvent{e.ID, e.Type, ptr.NonEmpty(e.RefKind), ptr.NonEmpty(e.RefID), actor, e.Payload, ledger.Timestamp(e.Created), Stamp(e.Read)})
	}
	return page, err
}
