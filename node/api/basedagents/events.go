package basedagents

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"net/http"
	"strconv"

	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/node/api"
	"hanse/node/inbox"
)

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
