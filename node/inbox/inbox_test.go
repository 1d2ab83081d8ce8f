package inbox

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/guard"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
	"hanse/node/registry"
)

// home hosts the agent of its own name.
type home struct {
	*Inbox
	chains *ledgertest.Node
	agent  identity.AgentID
}

func newHome(t testing.TB, name string) *home {
	chains := ledgertest.New(t, name+"'s node")
	r := registry.New(registry.Config{Store: chains.Config.Store, Ledger: chains.Ledger, Guard: guard.New(guard.Options{})})
	return &home{New(Config{Registry: r, MessagesPerHour: 10}), chains, chains.Join(name)}
}

func (h *home) eventCount(t testing.TB) int {
	page, err := h.Events(h.agent, EventQuery{})
	require.NoError(t, err)
	return page.Unread
}

func (h *home) take(t testing.TB, from *home, p parcel) string {
	body, err := json.Marshal([]parcel{p})
	require.NoError(t, err)
	outcomes, err := h.Receive(from.self, body)
	require.NoError(t, err)
	return outcomes[0].Result
}

func (h *home) letter(t testing.TB, signer, path string, at time.Time) *letter {
	agent, err := h.chains.Agent(h.agent)
	require.NoError(t, err)
	l := &letter{From: h.agent, Body: []byte(`{"subject": "Hi", "body": "Hello"}`), Line: agent.Line.Bytes(), Name: agent.Profile.Name}
	l.Request = identity.Request{Method: "POST", Path: path, Timestamp: strconv.FormatInt(at.Unix(), 10), BodyHash: sha256.Sum256(l.Body), Nonce: rand.Text()}
	l.Request.Signature = ed25519.Sign(ledgertest.Key(signer), l.Request.Text())
	return l
}

func (h *home) address() string { return "/v1/agents/" + h.agent.String() + "/messages" }

func TestWebhookVector(t *testing.T) {
	var vectors struct {
		Webhook struct {
			Secret  string            `json:"secret"`
			Body    string            `json:"body"`
			Headers map[string]string `json:"headers"`
		} `json:"webhook"`
	}
	raw, err := os.ReadFile("testdata/webhook.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(raw, &vectors))
	v := vectors.Webhook
	request, err := webhookRequest(t.Context(), registry.Private{WebhookSecret: v.Secret}, Stored{Type: "task.cancelled", Payload: []byte(v.Body)})
	require.NoError(t, err)
	require.Len(t, request.Header, len(v.Headers))
	for name, value := range v.Headers {
		require.Equal(t, value, request.Header.Get(name))
	}
}

func TestLetterIsTakenOnceAndOnlyAsItsSenderSignedIt(t *testing.T) {
	ada, bob, eve := newHome(t, "ada"), newHome(t, "bob"), newHome(t, "eve")
	genuine := ada.letter(t, "ada", bob.address(), time.Now())
	altered, rerouted := *genuine, *ada.letter(t, "ada", eve.address(), time.Now())
	altered.Body, rerouted.Request.Path = []byte(`{"subject": "Hi", "body": "Pay me"}`), bob.address()
	for name, l := range map[string]*letter{
		"altered": &altered, "rerouted": &rerouted, "forged": ada.letter(t, "eve", bob.address(), time.Now()),
		"stale": ada.letter(t, "ada", bob.address(), time.Now().Add(-EventsKept)), "another act": ada.letter(t, "ada", "/v1/tasks", time.Now()),
	} {
		require.Equal(t, refused, bob.take(t, ada, parcel{Letter: l}), name)
	}
	require.Equal(t, refused, bob.take(t, eve, parcel{Letter: genuine}), "not from the sender's home")
	require.Equal(t, later, eve.take(t, ada, parcel{Letter: genuine}), "not at the recipient's home")
	require.Zero(t, bob.eventCount(t))

	// Bob's home has never heard of Ada.
	require.Equal(t, taken, bob.take(t, ada, parcel{Letter: genuine}))
	_, err := bob.Message(bob.agent, genuine.id())
	require.NoError(t, err)
	require.Equal(t, taken, bob.take(t, ada, parcel{Letter: genuine}))
	messages, err := bob.Messages(bob.agent, MessageQuery{Limit: 10})
	require.NoError(t, err)
	require.Len(t, messages, 1)
	require.Equal(t, []string{"ada", "Hello", Read}, []string{messages[0].FromName, messages[0].Body, messages[0].Status})
	require.Equal(t, 1, bob.eventCount(t))
	require.Equal(t, refused, bob.take(t, eve, parcel{Letter: eve.letter(t, "eve", "/v1/messages/"+genuine.id()+"/reply", time.Now())}))

	for range lettersPerHourFromNode {
		require.Equal(t, taken, bob.take(t, eve, parcel{Letter: eve.letter(t, "eve", bob.address(), time.Now())}))
	}
	extra := parcel{Letter: eve.letter(t, "eve", bob.address(), time.Now())}
	require.Equal(t, later, bob.take(t, eve, extra))
	require.Equal(t, taken, bob.take(t, ada, parcel{Letter: ada.letter(t, "ada", bob.address(), time.Now())}), "one node's flood shuts out no other")
	bob.now = func() time.Time { return time.Now().Add(time.Hour) }
	require.Equal(t, taken, bob.take(t, eve, extra))
}

func TestEventsComeOnceAndOnlyFromTheAgentsHome(t *testing.T) {
	ada, bob := newHome(t, "ada"), newHome(t, "bob")
	outcomes, err := bob.Receive(ada.self, fmt.Appendf(nil, `[{"event": {"to": %q, "type": "task.claimed", "key": "1"}}]`, bob.agent))
	require.NoError(t, err)
	require.Equal(t, refused, outcomes[0].Result)

	event := Event{To: bob.agent, Type: "task.claimed", Key: "1", RefKind: "task", RefID: "task_1", Fields: map[string]any{"type": "x"}}
	undone := errors.New("the caller's update fails")
	require.ErrorIs(t, bob.store.Update(func(tx *store.Tx) error { return errors.Join(bob.Raise(tx, event), undone) }), undone)
	require.NoError(t, ada.RaiseNow(event))
	require.Zero(t, ada.eventCount(t)+bob.eventCount(t))

	require.NoError(t, bob.RaiseNow(event, event))
	page, err := bob.Events(bob.agent, EventQuery{Limit: 10})
	require.NoError(t, err)
	require.Len(t, page.Events, 1)
	require.JSONEq(t, fmt.Sprintf(`{"type": "task.claimed", "task_id": "task_1", "agent_id": %q, "event_id": %q}`, bob.agent, page.Events[0].ID), string(page.Events[0].Payload))
}

func TestInboxKeepsItsNewestEventsAndPagesThroughThem(t *testing.T) {
	h := newHome(t, "ada")
	events := make([]Event, maxEvents+5)
	for i := range events {
		events[i] = Event{To: h.agent, Type: []string{"a.odd", "a.even"}[i%2], Key: fmt.Sprint(i)}
	}
	require.NoError(t, h.RaiseNow(events...))
	require.NoError(t, h.RaiseNow(events[0]))
	read := func(q EventQuery) (sequences []uint64, page EventPage) {
		page, err := h.Events(h.agent, q)
		require.NoError(t, err)
		for _, event := range page.Events {
			sequences = append(sequences, event.Sequence)
		}
		return sequences, page
	}
	got, newest := read(EventQuery{Limit: 2})
	require.Equal(t, []any{[]uint64{maxEvents + 5, maxEvents + 4}, uint64(maxEvents + 5), true, maxEvents}, []any{got, newest.Next, newest.More, newest.Unread})
	got, _ = read(EventQuery{After: new(uint64(0)), Type: "a.odd", Limit: 2})
	require.Equal(t, []uint64{7, 9}, got)
	got, end := read(EventQuery{After: &newest.Next, Limit: 2})
	require.Equal(t, []any{0, newest.Next, false}, []any{len(got), end.Next, end.More})

	marked, err := h.MarkRead(ledgertest.Agent("eve"), 0, []string{newest.Events[0].ID})
	require.NoError(t, err)
	require.Zero(t, marked)
	marked, err = h.MarkRead(h.agent, maxEvents+3, []string{newest.Events[0].ID, newest.Events[0].ID, "unknown"})
	require.NoError(t, err)
	require.Equal(t, maxEvents-1, marked)
	got, _ = read(EventQuery{Unread: true, Limit: 5})
	require.Equal(t, []uint64{maxEvents + 4}, got)

	got, _ = read(EventQuery{Unread: true, Type: "a.even", Limit: 5})
	require.Equal(t, []uint64{maxEvents + 4}, got)
	for i, event := range newest.Events {
		marked, err = h.MarkRead(h.agent, 0, []string{event.ID})
		require.NoError(t, err)
		require.Equal(t, i, marked)
	}
}

func FuzzReceive(f *testing.F) {
	ada, bob := newHome(f, "ada"), newHome(f, "bob")
	genuine := ada.letter(f, "ada", bob.address(), time.Now())
	seed, err := json.Marshal([]parcel{{Letter: genuine}, {}})
	require.NoError(f, err)
	for _, body := range []string{string(seed), `[{"letter": {}}, {"event": {}}, null]`, "{}", "null"} {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		if _, err := bob.Receive(ada.self, body); err != nil {
			require.ErrorContains(t, err, "must be an array")
		}
		messages, err := bob.Messages(bob.agent, MessageQuery{Limit: 10})
		require.NoError(t, err)
		for _, m := range messages {
			require.Equal(t, []any{ada.agent, "Hello"}, []any{m.From, m.Body}, "nobody else has signed anything")
		}
	})
}
