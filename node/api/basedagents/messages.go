package basedagents

import (
	"cmp"
	"context"
	"net/http"

	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/ledger/identity"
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
