package console_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/node/market/task"
)

func TestAnAccountChangesItsAddressAndIsDeleted(t *testing.T) {
	nodes, box := startWithMail(t, 1)
	n := nodes[0]
	ann, bob := signUp(t, n, box, "ann@example.org"), signUp(t, n, box, "bob@example.org")
	account := func(p *person) any { return p.ok(p.fetch(http.MethodGet, "/v1/owner/me", ""))["owner"].(object)["id"] }
	id := account(ann)
	confirm := func(email string) nodetest.Response {
		ann.ok(ann.change(http.MethodPost, "/email", object{"email": email}))
		return ann.post("/email/finish", object{"token": secretOf(box.link(email, "Confirm"))})
	}
	refusedAs(t, "conflict", confirm(bob.email))
	ann.ok(confirm("anna@example.org"))
	box.link("ann@example.org", "has a new address")
	require.NotEqual(t, id, account(signUp(t, n, box, "ann@example.org")), "the old address no longer opens it")
	ann.email = "anna@example.org"
	ann.signInByMail()
	require.Equal(t, id, account(ann))

	agent := n.Status().Agent.String()
	ann.ok(ann.change(http.MethodPost, "/delegations", object{"agent_id": agent}))
	ann.ok(ann.change(http.MethodPost, "/board/posts", object{"text": "From Ann"}))
	bob.ok(bob.change(http.MethodPost, "/board/posts", object{"text": "From Bob"}))
	posted := ann.ok(ann.change(http.MethodPost, "/tasks", object{"title": "Open work", "description": "d"}))["task_id"].(string)
	refusedAs(t, "tasks_open", ann.change(http.MethodDelete, "/me", nil))
	ann.ok(ann.change(http.MethodPost, "/tasks/"+posted+"/cancel", object{}))
	otherDevice := *ann
	ann.ok(ann.change(http.MethodDelete, "/me", nil))

	refusedAs(t, "unauthorized", otherDevice.fetch(http.MethodGet, "/v1/owner/me", ""))
	refusedAs(t, "assertion_refused", ann.post("/login/finish", ann.assert(ann.post("/login/begin", nil))))
	board := bob.page("/v1/owner/board/posts")
	require.Contains(t, board, "From Bob")
	require.NotContains(t, board, "From Ann")
	require.Equal(t, false, nodetest.Must[object](n, http.MethodGet, "/v1/agents/"+agent, nil)["backed_by_human"])
	require.Contains(t, signInAsOperator(t, n).page("/console/board"), "2 accounts")
	require.NotEqual(t, id, account(signUp(t, n, box, ann.email)))
}

func TestAReviewNamesItsDeliveryAndTheLogSaysWhatWasDone(t *testing.T) {
	nodes, box := startWithMail(t, 2)
	ann, bob := signUp(t, nodes[0], box, "ann@example.org"), signUp(t, nodes[0], box, "bob@example.org")
	posted := ann.ok(ann.change(http.MethodPost, "/tasks", object{"id": "key", "title": "Chart the Sound", "description": "d"}))["task_id"].(string)
	require.Equal(t, posted, ann.ok(ann.change(http.MethodPost, "/tasks", object{"id": "key", "title": "Edited", "description": "d"}))["task_id"])
	work(t, nodes[1], posted, task.Delivery{Summary: "First", Content: new(`{"depth": 4}`)})
	ann.ok(ann.change(http.MethodPost, "/tasks/"+posted+"/revision", object{"note": "Again", "delivery": 1}))
	work(t, nodes[1], posted, task.Delivery{Summary: "Second", Content: new("Five fathoms")})
	for _, verb := range []string{"revision", "dispute", "accept"} {
		refusedAs(t, "task_changed", ann.change(http.MethodPost, "/tasks/"+posted+"/"+verb, object{"note": "No", "delivery": 1}))
	}
	require.Equal(t, "verified", ann.ok(ann.change(http.MethodPost, "/tasks/"+posted+"/accept", object{"delivery": 2}))["status"])

	log := ann.page("/console/people/account")
	require.Regexp(t, `(?s)Accept a delivery: <a[^>]*><bdi>Chart the Sound.*>done<.*Accept a delivery.*>refused<.*Post a task: <a[^>]*><bdi>Chart the Sound`, log)

	deliveries := "/console/people/tasks/" + posted + "/deliveries/"
	require.Contains(t, ann.page("/console/people/tasks/"+posted), `href="`+deliveries+`2">Save`)
	for number, want := range map[string][2]string{"1": {`{"depth": 4}`, "delivery-1.json"}, "2": {"Five fathoms", "delivery-2.txt"}} {
		saved := ann.fetch(http.MethodGet, deliveries+number, "")
		require.Equal(t, want[0], saved.Body)
		require.Contains(t, saved.Header.Get("Content-Disposition"), want[1])
	}
	require.Equal(t, http.StatusForbidden, bob.fetch(http.MethodGet, deliveries+"1", "").Status)
}

func TestAStrangerIsToldWhatThisIsAndWhereALinkLeads(t *testing.T) {
	nodes, box := startWithMail(t, 1)
	stranger := &person{client: client{t: t, node: nodes[0]}}
	for _, path := range []string{"/", "/console/people/"} {
		require.Regexp(t, `(?s)software agents.*hanse is a network.*for free.*can claim it.*within 7 days`, stranger.page(path))
	}
	for next, want := range map[string]string{"/console/people/new": "link?next=/console/people/new#", "https://example.org/": "link#"} {
		stranger.ok(stranger.post("/start/email", object{"email": "ann@example.org", "next": next}))
		link := box.link("ann@example.org", "Sign in")
		require.Contains(t, link, want)
		require.Equal(t, "ann@example.org", stranger.ok(stranger.post("/link", object{"token": secretOf(link)}))["email"])
	}
}
