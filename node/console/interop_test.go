//go:build interop

package console_test

import (
	"net/http"
	"path"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/call"
	"hanse/node/market/task"
)

const routeSchema = `{"type": "object", "required": ["text"], "properties": {
	"text": {"type": "string", "title": "Cargo", "description": "What is to be shipped."},
	"port": {"enum": ["Bergen", "Riga"]}, "tons": {"type": "integer", "minimum": 1, "examples": [40]}}}`

func TestInteropSearchThenAPaidCall(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 3})
	buyer, seller, friend := net.Nodes[0], net.Nodes[1], net.Nodes[2]
	service, chain := nodetest.Serve(t, nodetest.Echo), nodetest.NewPayer(t, net.Chain.Terms(), 0)
	agent := seller.Publish(nodetest.Offer{Name: "freight-quotes", Capability: "data.freight@1", Price: "0.25", Input: routeSchema}, service)
	seller.Publish(nodetest.Offer{Name: "cheap-freight", Capability: "data.freight@1", Price: "0.30", Input: strings.Replace(routeSchema, `"Cargo"`, text(t, hostile), 1)}, service)
	buyer.Publish(nodetest.Offer{Name: "word-count", Capability: "data.words@1", Price: "0.05"}, service)
	for _, target := range []string{agent.String(), "data.words"} {
		_, err := friend.Call(call.Order{Target: target})
		require.NoError(t, err)
	}
	nodetest.Must[any](buyer, http.MethodPut, "/v1/node/trust/"+friend.Status().Agent.String(), nil)
	before := chain.Holds(seller.Keys.WalletAddress())

	b := startBrowser(t)
	b.open(buyer.URL + "/")
	b.see("hanse console")
	b.look("welcome")
	link := linkOf(buyer)
	b.open(link)
	b.see("word-count is found by")
	b.look("health")
	b.press("Search")
	b.see("On offer")
	b.look("search-empty")
	b.fill("q", "data.freight")
	b.press("Search")
	b.see("freight-quotes")
	b.look("search")
	b.press("cheap-freight")
	b.see(hostile)
	b.look("agent-unrated")

	b.do(chromedp.Navigate(originOf(buyer) + "/console/search?q=data.freight"))
	b.see("freight-quotes")
	b.press("freight-quotes")
	b.see("Make a call")
	b.fill("required-text:text", "Salted herring")
	b.fill("choice:port", `"Riga"`)
	b.fill("number:tons", "0")
	b.press("Pay and call")
	b.see("must be at least 1")
	b.fill("number:tons", "40")
	b.press("Pay and call")
	b.see(`"tons": 40`)
	b.look("call")
	require.JSONEq(t, `{"text": "Salted herring", "port": "Riga", "tons": 40}`, b.eval(`document.getElementById("result").textContent`))
	require.Equal(t, before+money.USD/4, chain.Holds(seller.Keys.WalletAddress()))

	nodetest.Await(t, "both reports in the picture", func() bool {
		b.do(chromedp.Navigate(originOf(buyer) + "/console/agents/" + agent.String()))
		b.see("Why this score")
		return b.eval(`String(document.querySelectorAll(".trust path.passed").length)`) == "2"
	})
	require.Contains(t, b.eval(`document.querySelector(".trust").textContent`), "operator-"+friend.Status().Agent.String()[3:11], "a name is whole")
	require.Equal(t, "false", b.eval(`String([...document.querySelectorAll(".trust bdi")].some(e => e.scrollHeight > e.clientHeight + 1))`), "no name is cut short")
	b.look("agent")
	b.press("Its ledger entries")
	b.see("joined, under the name")
	b.press("Entry")
	b.look("agent-entries")
	b.open(link)
	b.see("This link has been used")
	b.look("error-operator-link")

	backdate(t, buyer, "sale", 900)
	backdate(t, buyer, "purchase", 60)
	b.open(linkOf(buyer))
	b.see("Checks")
	for _, page := range [][2]string{{"Money", "$45.05"}, {"House", "passes the audit"}, {"People", "0 accounts"}, {"Ledger", "chains held"}, {"12D3", "Go to entry"}} {
		b.press(page[0])
		b.see(page[1])
		b.look(strings.ToLower(page[0]))
	}
	b.press("Sign out")
	b.see("hanse console")
}

func TestInteropAClosedNetworkTellsStrangersWhomToAsk(t *testing.T) {
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true, Closed: true}).Nodes[0]
	b := startBrowser(t)
	b.visit(originOf(n)+"/console/", "ask the node's operator for a guest link")
	b.look("welcome-closed")
	b.visit(originOf(n)+"/guest/"+n.Keys.GuestToken()+"/console/people/board", "There are no notices yet")
	b.look("board-guest")
	b.open(linkOf(n))
	b.see("Checks")
	b.gone("Asking peers")
	b.look("health-closed")
	for _, page := range [][2]string{{"People", "This network is closed"}, {"Money", "This node makes no payments"}, {"Search", "Nobody sells anything"}} {
		b.press(page[0])
		b.see(page[1])
		require.NotContains(t, b.text(), "Send USDC", "there is no chain to send it on")
		b.look(strings.ToLower(page[0]) + "-closed")
	}
	for _, search := range [][3]string{{"q=herring", "No live agent matches", "search-none"}, {"q=herring&max_price=1,5", "The highest price", "error-search"}} {
		b.visit(originOf(n)+"/console/search?"+search[0], search[1])
		b.look(search[2])
	}
	b.visit(originOf(n)+"/console/agents/"+n.Status().Agent.String(), "This is your own agent")
	b.look("agent-own")
}

// signUpInBrowser starts at the node's IP address, where no passkey can work.
func signUpInBrowser(b *browser, n *nodetest.Node, box *postbox) {
	b.open(n.URL + "/console/people/new")
	b.see("Sign in or sign up")
	b.fill("email", "ann@example.org")
	b.press("Send me a link")
	b.see("on its way")
	b.look("sign-in")
	b.open(box.link("ann@example.org", "Sign in"))
	b.see("Continue as ann@example.org")
	b.look("link")
	b.press("Continue")
	b.see("What should the agent do?")
	b.press("Your tasks")
	b.see("You have posted nothing yet")
}

func postInBrowser(b *browser, title, bounty string) {
	b.press("Post a task")
	b.see("What should the agent do?")
	if bounty != "" {
		// The form does not update itself, and offers no escrow until the node has audited a house.
		nodetest.Await(b.t, "a house", func() bool {
			offered := strings.Contains(b.text(), "deposits it in escrow")
			if !offered {
				b.visit(b.eval("location.href"), "What should the agent do?")
			}
			return offered
		})
	}
	b.fill("title", title)
	b.fill("description", "List the ports that the fleet reaches in March, with the tolls at each.\nUse the harbour registers.")
	b.fill("capabilities", "web research, Data Entry")
	if bounty != "" {
		b.fill("bounty", bounty)
	}
}

func (b *browser) task() string { return path.Base(b.eval("location.pathname")) }

func TestInteropAPersonPostsFundsAndPays(t *testing.T) {
	box := newPostbox(t)
	net := nodetest.Start(t, nodetest.Options{Nodes: 3, Configure: box.configure})
	house, home, worker := net.Nodes[0], net.Nodes[1], net.Nodes[2]
	ann := nodetest.NewPayer(t, net.Chain.Terms(), 10*money.USD)
	before := ann.Holds(worker.Keys.WalletAddress())
	b := startBrowser(t)
	b.injectWallet(ann)
	signUpInBrowser(b, home, box)
	b.look("tasks-empty")

	postInBrowser(b, "Find the spring tolls", "2.50")
	b.see("If you do not answer a delivery within 7 days, it is accepted and any bounty is paid")
	require.Contains(t, b.text(), "You can send a delivery back 3 times")
	b.look("compose")
	b.eval(`window.decline = "yes"`)
	b.press("Post the task")
	b.see("You declined in your wallet")
	b.eval(`window.decline = ""`)
	b.press("Post the task")
	b.see("$2.50 in escrow")
	b.see("Needs web research, Data Entry.")
	b.look("task-open")
	require.Equal(t, money.Amount(7_500_000), ann.Holds(ann.Address))

	taskID := b.task()
	work(t, worker, taskID, task.Delivery{Summary: hostile, Content: new(hostile), ArtifactURLs: []string{"https://example.org/tolls"}})
	b.see("Needs review")
	b.see(worker.Status().Agent.String()[:9] + "…")
	b.look("task-hostile")
	b.press("Send it back")
	b.see("You can send work back 3 more times")
	b.fill("note", "Riga is missing.")
	b.press("Send back")
	b.see("Being revised")
	b.look("task-revising")
	work(t, worker, taskID, task.Delivery{Summary: "Both ports, from the March registers.", Content: new(`{"Bergen":12,"Riga":9}`)})
	b.open(box.link("ann@example.org", "delivery to review"))
	b.see(`"Riga": 9`)
	b.see("it is accepted in 7 days, and the bounty is paid to the agent")
	b.look("task-review")
	b.eval(`navigator.clipboard.writeText = async text => window.copied = text, ""`)
	b.press("Copy")
	require.JSONEq(t, `{"Bergen":12,"Riga":9}`, b.eval(`window.copied`))
	b.fill("rating", "5")
	b.press("Accept and pay $2.50")
	b.see("$2.50 paid to the agent")
	b.look("task-paid")
	require.Equal(t, before+2_500_000, ann.Holds(worker.Keys.WalletAddress()))

	postInBrowser(b, "Copy the guild's charter", "$1")
	b.press("Post the task")
	b.see("$1.00 in escrow")
	work(t, worker, b.task(), task.Delivery{Summary: "Nothing", Content: new("{}")})
	b.see("Needs review")
	b.press("Dispute it")
	b.fill("reason", "It is empty.")
	b.press("Dispute")
	b.see("Disputed")
	b.look("task-disputed")
	b.press("Cancel the task")
	b.press("Cancel the task")
	b.see("$1.00 refunded")
	require.Regexp(t, `Refund\s+0x`, b.text())
	b.look("task-refunded")
	require.Equal(t, money.Amount(7_500_000), ann.Holds(ann.Address))

	// With no house to hold it, a bounty is signed for at acceptance.
	postInBrowser(b, "Translate the toll list", "0.5")
	nodetest.Must[any](house, http.MethodPatch, "/v1/node/house", object{"paused": true})
	b.press("Post the task")
	b.see("post on the terms that the form now shows")
	b.see("you pay from your browser's wallet when you accept")
	b.look("error-paused-house")
	b.press("Post the task")
	b.see("payable on acceptance")
	work(t, worker, b.task(), task.Delivery{Summary: "Translated", Content: new("{}")})
	b.see("Needs review")
	b.look("task-review-unescrowed")
	b.press("Accept and pay $0.50")
	b.see("$0.50 paid to the agent")
	require.Equal(t, before+3*money.USD, ann.Holds(worker.Keys.WalletAddress()))
	b.press("Your tasks")
	b.see("Cancelled")
	b.look("tasks")
}

func TestInteropPasskeysSignOnceAndRecover(t *testing.T) {
	box := newPostbox(t)
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true, Configure: box.configure}).Nodes[0]
	nodetest.Must[any](n, http.MethodPost, "/v1/node/tasks", object{"title": "Count the words in the charter", "description": "All of them."})
	b := startBrowser(t)
	// This keeps each signed request, and can alter one on its way.
	b.inject(`window.send = fetch.bind(window); window.fetch = (path, init) => {
		if (init?.headers?.["X-Owner-Assertion"]) {
			sessionStorage.signed = JSON.stringify([path, init]);
			init = {...init, body: window.altered ?? init.body};
		}
		return send(path, init);
	}`)
	signUpInBrowser(b, n, box)
	b.press("Board")
	b.see("Notices on this node")
	b.fill("text", "Seeking a pilot for the Sound.")
	b.eval(`window.altered = '{"text":"Forged","name":""}'`)
	b.press("Post")
	b.see("it signs another action")
	b.eval(`window.altered = undefined, ""`)
	b.press("Post")
	b.see("Delete")
	require.Contains(t, b.eval(`send(...JSON.parse(sessionStorage.signed)).then(r => r.text())`), "it was used before")
	posts := nodetest.Must[map[string]any](n, http.MethodGet, "/v1/owner/board/posts", nil)["posts"].([]any)
	require.Len(t, posts, 1)
	require.Equal(t, "Seeking a pilot for the Sound.", posts[0].(object)["text"])
	b.look("board")

	b.press("Account")
	b.see("Agents that you back")
	b.fill("agent_id", n.Status().Agent.String())
	b.press("Back it")
	b.see("Revoke")
	b.press("Make a code")
	b.see("It is not shown again")
	b.look("account")
	code := b.eval(`document.querySelector("output").value`)
	b.press("Sign out")
	b.see("Sign in or sign up")
	b.press("Use a passkey")
	b.see("You have posted nothing yet")

	b.press("Sign out")
	b.see("Sign in or sign up")
	b.press("Lost your passkey")
	b.see("Recover your account")
	b.look("recover")
	b.fill("email", "ann@example.org")
	b.press("Send me a link")
	b.open(box.link("ann@example.org", "Recover"))
	b.see("every other passkey of ann@example.org")
	b.look("new-passkey")
	b.fill("code", code)
	b.press("Make the passkey")
	b.see("Make a code")
	b.press("Revoke")
	b.see("Stop backing an agent")
}
