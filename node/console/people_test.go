package console_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json/v2"
	"html"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/escrow"
	"hanse/internal/dev/nodetest"
	"hanse/node/api/native"
	"hanse/node/api/taskview"
	"hanse/node/config"
	"hanse/node/market/task"
	"hanse/node/people"
)

func startWithMail(t *testing.T, nodes int) ([]*nodetest.Node, *postbox) {
	t.Parallel()
	box := newPostbox(t)
	return nodetest.Start(t, nodetest.Options{Nodes: nodes, Free: true, Configure: box.configure}).Nodes, box
}

func TestEachChangeNeedsItsOwnAssertion(t *testing.T) {
	nodes, box := startWithMail(t, 1)
	ann, bob := signUp(t, nodes[0], box, "ann@example.org"), signUp(t, nodes[0], box, "bob@example.org")
	const path, body = "/board/posts", `{"text":"Ships leave at dawn."}`
	sign := func() string { return ann.sign(http.MethodPost, path, body) }

	for _, route := range []string{
		"POST /tasks", "POST /tasks/x/fund", "POST /tasks/x/accept", "POST /tasks/x/revision", "POST /tasks/x/dispute", "POST /tasks/x/cancel",
		"POST /delegations", "POST /delegations/x/revoke", "POST /board/posts", "DELETE /board/posts/x", "POST /recovery-code", "POST /register/begin", "DELETE /passkeys/x",
	} {
		method, path, _ := strings.Cut(route, " ")
		refusedAs(t, "assertion_required", ann.send(method, path, `{"title":"t","description":"d","text":"t","agent_id":"a"}`, ""))
	}
	for name, attempt := range map[string]func() nodetest.Response{
		"another body": func() nodetest.Response {
			return ann.send(http.MethodPost, path, `{"text":"Ships leave at dusk."}`, sign())
		},
		"another route": func() nodetest.Response { return ann.send(http.MethodPost, "/recovery-code", body, sign()) },
		"a payment added": func() nodetest.Response {
			return ann.send(http.MethodPost, path, body, sign(), escrow.PaymentHeader, "e30=")
		},
		"another account": func() nodetest.Response { return bob.send(http.MethodPost, path, body, sign()) },
		"nonsense":        func() nodetest.Response { return ann.send(http.MethodPost, path, body, "e30") },
		"a sign-in's assertion": func() nodetest.Response {
			return ann.send(http.MethodPost, path, body, url64([]byte(text(t, ann.assert(ann.post("/login/begin", nil))))))
		},
	} {
		require.Contains(t, attempt().Body, "assertion_refused", name)
	}
	ann.ok(ann.change(http.MethodPost, "/recovery-code", nil))
	for name, spoil := range map[string]func(*passkey){
		"another key":    func(k *passkey) { k.key = bob.key.key },
		"another origin": func(k *passkey) { k.origin = "http://localhost:1" },
		"an unverified":  func(k *passkey) { k.flags = 0x01 },
		"a copied":       func(k *passkey) { k.count = 0 },
	} {
		sound := *ann.key
		spoil(ann.key)
		require.Contains(t, ann.send(http.MethodPost, path, body, sign()).Body, "assertion_refused", name)
		*ann.key = sound
	}
	refusedAs(t, "forbidden", ann.send(http.MethodPost, path, body, sign(), "Sec-Fetch-Site", "cross-site"))
	require.NotContains(t, ann.page("/v1/owner/board/posts"), "Ships")

	assertion := sign()
	ann.ok(ann.send(http.MethodPost, path, body, assertion))
	refusedAs(t, "assertion_refused", ann.send(http.MethodPost, path, body, assertion))
	nodes[0].Restart()
	refusedAs(t, "assertion_refused", ann.send(http.MethodPost, path, body, assertion))
	require.Equal(t, 1, strings.Count(ann.page("/v1/owner/board/posts"), "Ships"))

	var log struct {
		Actions []people.Logged `json:"actions"`
	}
	require.NoError(t, json.Unmarshal([]byte(ann.page("/v1/owner/actions")), &log))
	require.Len(t, log.Actions, 2)
	last := log.Actions[0]
	challenge := sha256.Sum256([]byte(text(t, ann.ok(nodetest.Response{Status: http.StatusOK, Body: text(t, last.Action)}))))
	require.Contains(t, string(last.ClientData), url64(challenge[:]), "the challenge is the hash of the action with sorted members")
	require.EqualValues(t, sha256.Sum256([]byte(body)), last.Action.Body)
	require.Equal(t, log.Actions[1].Hash, last.Previous)
	require.EqualValues(t, sha256.Sum256(slices.Concat(last.Previous[:], challenge[:], last.Signature)), last.Hash)
}

func TestSigningInAndRecovering(t *testing.T) {
	nodes, box := startWithMail(t, 1)
	ann := signUp(t, nodes[0], box, "ann@example.org")
	device := func() *person {
		return &person{client: client{t: t, node: nodes[0]}, email: ann.email, box: box, key: ann.key}
	}
	me := func(p *person) nodetest.Response { return p.fetch(http.MethodGet, "/v1/owner/me", "") }

	laptop := device()
	laptop.ok(laptop.post("/login/email", object{"email": " Ann <ANN@Example.org>\n"}))
	token := object{"token": secretOf(box.link(ann.email, "Sign in"))}
	entered := laptop.post("/login/email/finish", token)
	require.Regexp(t, `HttpOnly; SameSite=Strict`, entered.Header.Get("Set-Cookie"))
	require.Equal(t, ann.ok(me(ann))["owner"], laptop.ok(me(laptop))["owner"])
	refusedAs(t, "stale_link", device().post("/start/finish", token))
	refusedAs(t, "bad_request", laptop.post("/start/email", object{"email": "a@example.org\r\nBcc: b@example.org"}))

	phone := device()
	answer := phone.assert(phone.post("/login/begin", nil))
	phone.ok(phone.post("/login/finish", answer))
	require.Equal(t, "passkey", phone.ok(me(phone))["session_rung"])
	refusedAs(t, "assertion_refused", device().post("/login/finish", answer))
	kept := *phone
	phone.ok(phone.post("/logout", nil))
	refusedAs(t, "unauthorized", me(&kept))

	first := url64(ann.key.id)
	refusedAs(t, "conflict", ann.change(http.MethodDelete, "/passkeys/"+first, nil))
	ann.ok(ann.post("/register/finish", ann.create(ann.change(http.MethodPost, "/register/begin", nil))))
	ann.ok(ann.change(http.MethodDelete, "/passkeys/"+first, nil))
	refusedAs(t, "assertion_refused", laptop.change(http.MethodPost, "/recovery-code", nil))
	code := ann.ok(ann.change(http.MethodPost, "/recovery-code", nil))["recovery_code"].(string)

	fresh := device()
	recoveryLink := func() string {
		fresh.ok(fresh.post("/recover/begin", object{"email": ann.email}))
		return secretOf(box.link(ann.email, "Recover"))
	}
	link := recoveryLink()
	refusedAs(t, "wrong_code", fresh.post("/recover/options", object{"token": link, "code": "AAAA"}))
	refusedAs(t, "stale_link", fresh.post("/recover/options", object{"token": "guess", "code": code}))
	asTyped := strings.NewReplacer("-", " ", "O", "0").Replace(code)
	fresh.ok(fresh.post("/recover/finish", fresh.create(fresh.post("/recover/options", object{"token": link, "code": strings.ToLower(asTyped) + "\n"}))))
	require.Len(t, fresh.ok(me(fresh))["passkeys"], 1)
	refusedAs(t, "unauthorized", me(ann))
	refusedAs(t, "assertion_refused", ann.post("/login/finish", ann.assert(ann.post("/login/begin", nil))))
	refusedAs(t, "wrong_code", fresh.post("/recover/options", object{"token": recoveryLink(), "code": code}))
	fresh.ok(fresh.change(http.MethodPost, "/recovery-code", nil))
}

func TestASessionCannotSlipInASecondFirstPasskey(t *testing.T) {
	nodes, box := startWithMail(t, 1)
	ann := &person{client: client{t: t, node: nodes[0]}, email: "ann@example.org", box: box}
	ann.signInByMail()
	early := ann.create(ann.post("/register/begin", nil))
	ann.ok(ann.post("/register/finish", ann.create(ann.post("/register/begin", nil))))
	refusedAs(t, "assertion_required", ann.post("/register/finish", early))
}

func TestLinksGoToTheLogWithinLimits(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true, Configure: func(_ int, s *config.Config) { s.Console.MaxAccounts = 0 }}).Nodes[0]
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	n.Options.Log = slog.New(slog.NewTextHandler(log, nil))
	n.Restart()
	p := &person{client: client{t: t, node: n}}
	for range 10 {
		require.Equal(t, object{"ok": true}, p.ok(p.post("/start/email", object{"email": "ann@example.org"})))
	}
	refusedAs(t, "rate_limited", p.post("/start/email", object{"email": "ann@example.org"}))
	written, err := os.ReadFile(log.Name())
	require.NoError(t, err)
	link := regexp.MustCompile(originOf(n) + `/console/people/link#\w+`).Find(written)
	refusedAs(t, "forbidden", p.post("/start/buyer", p.ok(p.post("/start/finish", object{"token": secretOf(string(link))}))))
}

func TestAPersonsTaskIsTheirsAloneAndNamesNobody(t *testing.T) {
	nodes, box := startWithMail(t, 2)
	ann, bob := signUp(t, nodes[0], box, "ann@example.org"), signUp(t, nodes[0], box, "bob@example.org")
	posting := object{"id": "once", "title": hostile, "description": hostile}
	taskID := ann.ok(ann.change(http.MethodPost, "/tasks", posting))["task_id"].(string)
	require.Equal(t, taskID, ann.ok(ann.change(http.MethodPost, "/tasks", posting))["task_id"])
	act := func(p *person, verb string, body object) nodetest.Response {
		return p.change(http.MethodPost, "/tasks/"+taskID+"/"+verb, body)
	}
	work(t, nodes[1], taskID, task.Delivery{Summary: "Secret summary", Content: new(hostile + "secret content")})
	require.Equal(t, originOf(nodes[0])+"/console/people/tasks/"+taskID+"?mine", box.link(ann.email, "delivery to review"))

	page := ann.page("/console/people/tasks/" + taskID)
	require.Contains(t, page, "secret content")
	require.Contains(t, page, html.EscapeString(hostile))
	require.NotContains(t, page+ann.page("/console/people/"), "<img src=x")
	require.NotContains(t, strings.ToLower(bob.page("/console/people/tasks/"+taskID)), "secret")
	require.NotContains(t, bob.page("/v1/owner/tasks"), taskID)
	require.Contains(t, ann.page("/v1/owner/tasks"), taskID)
	refusedAs(t, "forbidden", bob.fetch(http.MethodGet, "/v1/owner/tasks/"+taskID, ""))
	refusedAs(t, "forbidden", act(bob, "accept", object{}))

	require.Equal(t, "revision_requested", ann.ok(act(ann, "revision", object{"note": "Again"}))["review_state"])
	work(t, nodes[1], taskID, task.Delivery{Summary: "Second", Content: new("{}")})
	refusedAs(t, "dispute_first", act(ann, "cancel", object{}))
	require.Equal(t, "disputed", ann.ok(act(ann, "dispute", object{"reason": "Wrong"}))["review_state"])
	require.Equal(t, "cancelled", ann.ok(act(ann, "cancel", object{}))["status"])

	account := ann.ok(ann.fetch(http.MethodGet, "/v1/owner/me", ""))["owner"].(object)["id"].(string)
	var public bytes.Buffer
	nodetest.Await(t, "the last step on the chain", func() bool {
		for _, entry := range nodetest.Must[native.Entries](nodes[0], http.MethodPost, "/v1/node/ledger/entries", native.EntryQuery{Limit: 1000}).Entries {
			public.WriteString(entry.Type + string(entry.Body))
		}
		return strings.Contains(public.String(), "task_cancelled")
	})
	require.Contains(t, public.String(), "onerror", "the chain holds the task")
	for i, n := range nodes {
		detail := nodetest.Must[taskview.Detail](n, http.MethodGet, "/v1/tasks/"+taskID, nil)
		require.Equal(t, taskview.Creator{Kind: "owner", Cert: []string{"certified_human", "none"}[i]}, detail.Task.Creator)
		public.WriteString(text(t, detail))
	}
	require.NotContains(t, public.String(), account)
	require.NotContains(t, public.String(), "ann@")
}

func TestBackingAnAgentAndTheBoard(t *testing.T) {
	nodes, box := startWithMail(t, 1)
	n := nodes[0]
	ann, bob, boss := signUp(t, n, box, "ann@example.org"), signUp(t, n, box, "bob@example.org"), signInAsOperator(t, n)
	agent := n.Status().Agent.String()
	task := nodetest.Must[taskview.Detail](n, http.MethodPost, "/v1/node/tasks", object{"title": "t", "description": "d"}).Task.TaskID
	backed := func(want bool) {
		t.Helper()
		require.Equal(t, want, nodetest.Must[object](n, http.MethodGet, "/v1/agents/"+agent, nil)["backed_by_human"])
		require.Equal(t, want, strings.Contains(ann.page("/v1/tasks/"+task), "certified_agent"))
		require.Equal(t, want, strings.Contains(boss.page("/console/agents/"+agent), "Backed by a person"))
	}
	backed(false)
	for _, p := range []*person{ann, ann, bob} {
		p.ok(p.change(http.MethodPost, "/delegations", object{"agent_id": agent}))
	}
	refusedAs(t, "not_found", ann.change(http.MethodPost, "/delegations", object{"agent_id": "nobody"}))
	ann.ok(ann.change(http.MethodPost, "/delegations/"+agent+"/revoke", nil))
	backed(true)
	bob.ok(bob.change(http.MethodPost, "/delegations/"+agent+"/revoke", nil))
	backed(false)

	write := func(words string) string {
		return ann.ok(ann.change(http.MethodPost, "/board/posts", object{"name": "<b>Ann", "text": words}))["id"].(string)
	}
	first, second := write(hostile), write("Second")
	stranger := &client{t: t, node: n}
	require.Contains(t, stranger.page("/console/people/board"), html.EscapeString(hostile))
	require.NotRegexp(t, `ow_|ann@|"mine"`, stranger.page("/v1/owner/board/posts"))
	refusedAs(t, "bad_request", ann.change(http.MethodPost, "/board/posts", object{"text": strings.Repeat("é", 2001)}))
	refusedAs(t, "not_found", bob.change(http.MethodDelete, "/board/posts/"+first, nil))
	ann.ok(ann.change(http.MethodDelete, "/board/posts/"+first, nil))
	require.Contains(t, boss.page("/console/board"), "Second")
	boss.ok(boss.do("moderate", object{"post": second}))
	require.Contains(t, stranger.page("/console/people/board"), "no notices yet")
}
