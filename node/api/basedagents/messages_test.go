package basedagents_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/node/api/basedagents"
	"hanse/node/config"
	"hanse/node/inbox"
	"hanse/node/registry"
)

func (g guest) inbox(t testing.TB, suffix string) (subjects []string) {
	for _, m := range asGuest[basedagents.Messages](t, g, "GET", g.path+"/messages"+suffix, nil).Messages {
		subjects = append(subjects, m.Subject)
	}
	return subjects
}

func TestMessagesWaitForAHomeThatIsDown(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true, Configure: func(_ int, c *config.Config) { c.Registry.MessagesPerHour = 3 }})
	here, there := net.Nodes[0], net.Nodes[1]
	ada, eve, bob := registerGuest(t, here, "ada"), registerGuest(t, here, "eve"), registerGuest(t, there, "bob")
	bob.awaitKnownAt(t, here)
	ada.awaitKnownAt(t, there)
	longest := strings.Repeat("\x01", 10_000)
	send := func(subject string) basedagents.Sent {
		return asGuest[basedagents.Sent](t, ada, "POST", bob.path+"/messages", inbox.Draft{Subject: subject, Body: longest})
	}
	ada.refusedWith(t, 400, "POST", bob.path+"/messages", inbox.Draft{Subject: "too long", Body: longest + "!"})
	ada.refusedWith(t, 400, "POST", ada.path+"/messages", inbox.Draft{Subject: "myself", Body: "b"})
	ada.refusedWith(t, 404, "POST", "/v1/agents/nobody/messages", inbox.Draft{Subject: "s", Body: "b"})

	require.NoError(t, there.Stop())
	first := send("one")
	require.Equal(t, []any{"pending", true}, []any{first.Status, first.Queued})
	send("two")
	here.Restart()
	there.Start()
	send("three")
	require.Contains(t, ada.refusedWith(t, 429, "POST", bob.path+"/messages", inbox.Draft{Subject: "four", Body: "b"}).Message, "3 messages an hour")
	nodetest.Await(t, "the messages", func() bool { return len(bob.inbox(t, "")) >= 3 })
	require.Equal(t, []string{"three", "two", "one"}, bob.inbox(t, ""))
	require.Equal(t, []string{"three", "two", "one"}, ada.inbox(t, "/sent"))
	require.Equal(t, []string{"two"}, bob.inbox(t, "?limit=1&offset=1"))
	require.Equal(t, []string{"two", "three"}, bob.inbox(t, "?after_id="+first.ID))

	one := "/v1/messages/" + first.ID
	require.Equal(t, longest, asGuest[basedagents.OneMessage](t, bob, "GET", one, nil).Message.Body)
	require.Equal(t, []string{"one"}, bob.inbox(t, "?status=read"))
	eve.refusedWith(t, 403, "GET", one, nil)
	eve.refusedWith(t, 403, "GET", ada.path+"/messages/sent", nil)
	eve.refusedWith(t, 403, "GET", ada.path+"/events", nil)
	eve.refusedWith(t, 403, "POST", one+"/reply", inbox.Draft{Body: "b"})
	asGuest[basedagents.Sent](t, bob, "POST", one+"/reply", inbox.Draft{Body: "Thanks"})
	nodetest.Await(t, "the reply", func() bool { return len(ada.inbox(t, "")) == 1 })
	require.Equal(t, []string{"Re: one"}, ada.inbox(t, ""))
	require.Equal(t, []string{"one"}, ada.inbox(t, "/sent?status=replied"))

	events := asGuest[basedagents.AgentEvents](t, bob, "GET", bob.path+"/events?after=0&unread=1&limit=2", nil)
	require.Equal(t, []any{first.ID, 3, true}, []any{*events.Events[0].RefID, events.Unread, events.More})
	require.Equal(t, 2, asGuest[basedagents.MarkedEvents](t, bob, "POST", bob.path+"/events/read", basedagents.ReadEvents{UpTo: events.Next}).Marked)
}

func TestWebhooksAreSignedAndSentAgainAfterARestart(t *testing.T) {
	type call struct {
		header http.Header
		body   []byte
	}
	calls, failures := make(chan call, 100), make(chan struct{}, 100)
	var working atomic.Bool
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch {
		case !working.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
			failures <- struct{}{}
		case strings.Contains(string(body), "poison"):
			w.WriteHeader(http.StatusUnprocessableEntity)
		default:
			calls <- call{r.Header, body}
		}
	}))
	defer hook.Close()
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true}).Nodes[0]
	ada := registerGuest(t, n, "ada")
	bob := registerGuest(t, n, "bob", func(d *registry.Draft) { d.WebhookURL = hook.URL })
	next := func(kind string) (body map[string]any) {
		select {
		case got := <-calls:
			mac := hmac.New(sha256.New, []byte(bob.secret))
			mac.Write(got.body)
			require.Equal(t, fmt.Sprintf("sha256=%x", mac.Sum(nil)), got.header.Get("X-BasedAgents-Signature"))
			require.Equal(t, kind, got.header.Get("X-BasedAgents-Event"))
			require.NoError(t, json.Unmarshal(got.body, &body))
		case <-time.After(nodetest.Patience):
			t.Fatal("no webhook came for", kind)
		}
		return body
	}
	for _, text := range []string{"poison", "hello"} {
		require.Equal(t, "delivered", asGuest[basedagents.Sent](t, ada, "POST", bob.path+"/messages", inbox.Draft{Subject: "s", Body: text}).Status)
	}
	<-failures
	<-failures
	require.NoError(t, n.Stop())
	working.Store(true)
	n.Start()
	body := next("message.received")
	require.Equal(t, map[string]any{"agent_id": ada.ID().String(), "name": "ada"}, body["from"])
	require.Equal(t, n.URL+"/v1/messages/"+body["message"].(map[string]any)["id"].(string)+"/reply", body["reply_url"])
	require.Equal(t, registerGuest(t, n, "cy").ID().String(), next("agent.registered")["agent_id"])
	require.NotContains(t, nodetest.Fetch("GET", n.URL+bob.path, "").Body, hook.URL)
}
