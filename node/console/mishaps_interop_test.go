//go:build interop

package console_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/api/taskview"
	"hanse/node/call"
	"hanse/node/config"
	"hanse/node/market/task"
)

func TestInteropAPersonPaysOnlyWhatTheyMeant(t *testing.T) {
	box := newPostbox(t)
	net := nodetest.Start(t, nodetest.Options{Nodes: 3, Configure: box.configure})
	house, home, worker := net.Nodes[0], net.Nodes[1], net.Nodes[2]
	first, second := nodetest.NewPayer(t, net.Chain.Terms(), 10*money.USD), nodetest.NewPayer(t, net.Chain.Terms(), 10*money.USD)
	b := startBrowser(t)
	b.injectWallet(first, second)
	signUpInBrowser(b, home, box)
	compose := func(b *browser, title, bounty string) {
		b.visit(originOf(home)+"/console/people/", "Your tasks")
		postInBrowser(b, title, bounty)
	}
	listed := func(b *browser, title string) int {
		return strings.Count(b.eval(`fetch("/v1/owner/tasks").then(r => r.text())`), title)
	}

	b.run("another wallet after a dismissed passkey", func(t *testing.T, b *browser) {
		compose(b, "Weigh the wax", "1")
		b.set("dismiss", "yes")
		b.press("Post the task")
		b.see("Is your passkey on another device, or lost?")
		b.look("error-no-passkey")
		b.set("dismiss", "")
		b.set("account", "1")
		b.press("Post the task")
		b.see("$1.00 in escrow")
		require.Equal(t, []money.Amount{10 * money.USD, 9 * money.USD}, []money.Amount{first.Holds(first.Address), first.Holds(second.Address)})
		require.Contains(t, b.eval(`sessionStorage.shownAtSigning`), strings.ToLower(second.Address.Hex())+" will pay $1.00")
		b.see(second.Address.Hex())
	})

	b.run("an edit after a lost reply", func(t *testing.T, b *browser) {
		before := first.Holds(first.Address)
		compose(b, "Count the furs, tpyo", "1")
		b.set("loseReplyTo", "/v1/owner/tasks")
		b.press("Post the task")
		b.see("it is safe to try again")
		b.look("error-lost-reply")
		b.fill("title", "Count the furs")
		b.press("Post the task")
		b.see("$1.00 in escrow")
		require.Equal(t, before-money.USD, first.Holds(first.Address))
		require.Equal(t, 1, listed(b, "Count the furs"))
		b.see("made only this task")
		b.look("task-again")
	})

	b.run("back after a posting", func(t *testing.T, b *browser) {
		compose(b, "Salt the cod", "1")
		b.press("Post the task")
		b.see("$1.00 in escrow")
		b.eval(`history.back(), ""`)
		b.see("You have just posted this task")
		b.look("compose-back")
		require.Equal(t, "1", b.value("bounty"))
		b.press("Post the task")
		b.see("made only this task")
		require.Equal(t, 1, listed(b, "Salt the cod"))

		b.eval(`history.back(), ""`)
		b.see("You have just posted this task")
		b.press("Start another")
		b.press("Post the task")
		b.see("$1.00 in escrow")
		require.Equal(t, 2, listed(b, "Salt the cod"))
	})

	b.run("an old tab", func(t *testing.T, b *browser) {
		compose(b, "Chart the Sound", "1")
		b.press("Post the task")
		b.see("$1.00 in escrow")
		posted := b.task()
		work(t, worker, posted, task.Delivery{Summary: "First chart", Content: new("{}")})
		b.see("First chart")
		b.set("away", "yes")
		b.eval(`import("/console/static/passkey.js").then(p => p.signed("POST", "/v1/owner/tasks/` + posted + `/revision", '{"note":"Again"}')).then(() => "")`)
		work(t, worker, posted, task.Delivery{Summary: "Second chart", Content: new("{}")})
		b.press("Accept and pay")
		b.see("The task changed")
		b.see("Second chart")
		require.Equal(t, "submitted", nodetest.Must[taskview.Detail](home, http.MethodGet, "/v1/tasks/"+posted, nil).Task.Status)
		b.look("error-task-changed")
	})

	b.run("a half-typed reason outlives a refresh", func(t *testing.T, b *browser) {
		compose(b, "Mend the sails", "1")
		b.press("Post the task")
		b.see("$1.00 in escrow")
		work(t, worker, b.task(), task.Delivery{Summary: "Mended", Content: new("{}")})
		b.see("Needs review")
		b.press("Dispute it")
		b.fill("reason", "The jib is st")
		b.eval(`document.querySelector("h1 bdi").textContent = "Out of date"`)
		b.gone("Out of date")
		require.Equal(t, "The jib is st", b.eval(`document.activeElement.checkVisibility() && document.activeElement.value || ""`))

		require.NoError(t, house.Stop())
		b.see("does not answer")
		b.look("error-host-down")
		house.Start()
		b.gone("does not answer")
		require.Equal(t, "The jib is st", b.value("reason"))
	})

	b.run("the house lists its bounties", func(_ *testing.T, b *browser) {
		b.open(linkOf(house))
		b.see("Checks")
		b.press("House")
		b.see("passes the audit")
		b.see("Bounties held")
		b.look("house-bounties")
		b.press("task_")
		b.see("$1.00 in escrow")
	})

	b.run("a deposit that fails", func(t *testing.T, b *browser) {
		compose(b, "Tar the hull", "1")
		net.Chain.Pause()
		b.press("Post the task")
		b.see("being deposited")
		b.look("task-funding")
		net.Chain.SetMinimumTip(1 << 60)
		require.NoError(t, net.Chain.Advance(2*time.Hour))
		net.Chain.Resume()
		b.see("The payment has not gone through: the wallet's signature ran out")
		b.look("task-unfunded")
	})
}

func TestInteropAnAccountSurvivesMishaps(t *testing.T) {
	box := newPostbox(t)
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true, Configure: box.configure}).Nodes[0]
	site := originOf(n) + "/console/people/"
	b := startBrowser(t)
	b.visit(site, "software agents")
	b.look("people-welcome")
	signUpInBrowser(b, n, box)

	b.run("a notice after a lost reply", func(t *testing.T, b *browser) {
		b.visit(site+"board", "Notices on this node")
		b.fill("text", "Seeking a pliot")
		b.set("loseReplyTo", "/v1/owner/board/posts")
		b.press("Post")
		b.see("it is safe to try again")
		b.fill("text", "Seeking a pilot")
		b.press("Post")
		b.see("Seeking a pilot")
		require.Equal(t, 1, strings.Count(b.text(), "Seeking"))
	})

	b.run("a tall notice, and its deletion", func(t *testing.T, b *browser) {
		b.visit(site+"board", "Notices on this node")
		b.fill("text", "Tall"+strings.Repeat("\n.", 990))
		b.press("Post")
		b.see("Tall")
		require.Equal(t, "true", b.eval(`String(document.documentElement.scrollHeight < 2000)`))
		b.look("board-tall")
		b.press("Delete")
		b.asked("cannot be undone")
		b.look("confirm")
		b.press("Go back")
		b.see("Tall")
		b.confirm("Delete", "cannot be undone")
		b.gone("Tall")
	})

	b.run("a recovery code after a lost reply", func(t *testing.T, b *browser) {
		b.visit(site+"account", "Recovery code")
		b.press("Make a code")
		b.see("Keep this somewhere safe")
		b.set("loseReplyTo", "/v1/owner/recovery-code")
		b.confirm("Make a new code", "will stop working")
		b.see("any earlier code may no longer work")
		require.NotContains(t, b.text(), "Keep this somewhere safe")
		b.look("error-recovery-code")
	})

	b.run("an ended session", func(t *testing.T, b *browser) {
		b.visit(site+"board", "Notices on this node")
		b.fill("text", "Half a thought")
		b.eval(`fetch("/v1/owner/logout", {method: "POST"}).then(() => "")`)
		b.see("You are signed out. Sign in again")
		b.press("Post")
		b.see("Sign in in a new tab")
		require.Equal(t, "Half a thought", b.value("text"))
		b.look("error-signed-out")
	})

	b.run("one outcome of signing in, and a used link", func(t *testing.T, b *browser) {
		b.visit(site+"account", "Sign in or sign up")
		b.fill("email", "ann@example.org")
		b.press("Send me a link")
		b.see("on its way")
		b.set("dismiss", "yes")
		b.press("Use a passkey")
		b.see("No passkey answered")
		require.NotContains(t, b.text(), "on its way")
		link := box.link("ann@example.org", "Sign in")
		b.visit(link, "Continue as ann@example.org")
		b.press("Continue")
		b.see("Agents that you back")
		b.visit(link, "This link has been used")
		b.look("error-used-link")
		b.press("Ask for a new link")
		b.see("Sign in or sign up")
	})

	b.run("a failed sign-out can be read", func(t *testing.T, b *browser) {
		b.visit(site+"account", "Recovery code")
		b.eval(`window.fetch = () => Promise.reject(new TypeError("Failed to fetch")), ""`)
		b.press("Sign out")
		b.see("it is safe to try again")
		require.Equal(t, "MAIN", b.eval(`document.querySelector("[role=alert]").closest("header, main").tagName`))
		b.see("This page has not been updated since")
		b.look("error-offline")
	})

	b.run("a new address, and no account", func(_ *testing.T, b *browser) {
		b.visit(site+"account", "Recovery code")
		b.fill("email", "anna@example.org")
		b.press("Change it")
		b.see("on its way")
		b.open(box.link("anna@example.org", "new address"))
		b.see("gets its mail at anna@example.org")
		b.look("new-address")
		b.press("Use this address")
		b.see("Delete your account")
		b.confirm("Delete the account", "anna@example.org")
		b.see("Your account has been deleted")
		b.look("welcome-deleted")
	})

	b.visit(site+"tasks/nothing", "Not found")
	b.look("error-not-found")
}

func TestInteropTheOperatorPaysOnlyWhatTheyMeant(t *testing.T) {
	quick := func(_ int, s *config.Config) { s.Listings.HealthInterval.Duration = 200 * time.Millisecond }
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Configure: quick})
	seller, buyer := net.Nodes[0], net.Nodes[1]
	service := nodetest.Serve(t, nodetest.Echo)
	const schema = `{"type": "object", "required": ["text", "insured"], "properties": {"text": {"type": "string", "title": "Cargo"}, "insured": {"type": "boolean"}}}`
	agent := seller.Publish(nodetest.Offer{Price: "0.25", Input: schema}, service)
	agentPage := originOf(buyer) + "/console/agents/" + agent.String()
	b := startBrowser(t)
	for _, n := range net.Nodes {
		b.open(linkOf(n))
		b.see("Checks")
	}

	b.run("required fields", func(t *testing.T, b *browser) {
		b.visit(agentPage, "Make a call")
		b.press("Pay and call")
		b.see("Fill in “insured”")
		b.fill("required-choice:insured", "false")
		b.press("Pay and call")
		b.see("Fill in “Cargo”")
		b.look("error-required")
		require.Zero(t, service.Runs.Load())
	})

	b.run("back after a call", func(t *testing.T, b *browser) {
		before := service.Runs.Load()
		b.visit(agentPage, "Make a call")
		b.press("Write the input as JSON")
		b.fill("input", `{"text": "Amber", "insured": true}`)
		b.press("Pay and call")
		b.see(`"text": "Amber"`)
		b.eval(`history.back(), ""`)
		b.see("You have just made this call")
		b.see("in place of the fields above")
		b.look("agent-back")
		b.press("Pay and call")
		b.see("not paid for again")
		require.Equal(t, before+1, service.Runs.Load())
	})

	b.run("an edit after a lost reply", func(t *testing.T, b *browser) {
		before := service.Runs.Load()
		b.visit(agentPage, "Make a call")
		b.press("Write the input as JSON")
		b.fill("input", `{"text": "Flxa", "insured": true}`)
		b.set("loseReplyTo", "/console/do/call")
		b.press("Pay and call")
		b.see("it is safe to try again")
		b.fill("input", `{"text": "Flax", "insured": true}`)
		b.press("Pay and call")
		b.see(`"text": "Flxa"`)
		b.see("not paid for again")
		b.look("call-again")
		require.Equal(t, before+1, service.Runs.Load())
	})

	b.run("a pin is public", func(_ *testing.T, b *browser) {
		b.visit(agentPage, "Make a call")
		b.confirm("Pin as trusted", "public for good")
		b.see("Pre-trusted")
	})

	b.run("an owed refund", func(t *testing.T, b *browser) {
		// The node does not hold the key of this payout wallet, so a failure leaves a refund owed.
		broken := seller.Publish(nodetest.Offer{Name: "broken", Capability: "data.broken@1", Price: "0.10", Payout: "0x00000000000000000000000000000000000000A1"},
			nodetest.Serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
		for _, id := range []string{"first", "second"} {
			_, _ = buyer.Call(call.Order{ID: id, Target: broken.String()})
		}
		b.visit(originOf(seller)+"/console/money", "A refund of $0.10 is owed")
		b.look("money-owed")
		b.press("a failed call")
		b.see("Buyer's wallet")
		b.look("sale")
		b.confirm("Refund $0.10", buyer.Keys.WalletAddress().Hex())
		nodetest.Await(t, "one refund", func() bool { return len(seller.Status().Unrefunded) == 1 })
		owed := seller.Status().Unrefunded[0]
		id := "first"
		if nodetest.Must[call.Result](buyer, http.MethodGet, "/v1/node/calls/second", nil).RequestID == owed {
			id = "second"
		}
		b.visit(originOf(buyer)+"/console/calls/"+id, "a refund is owed")
		b.look("call-failed")
		nodetest.Must[any](seller, http.MethodPost, "/v1/node/earnings/"+owed+"/refund", nil)
		b.see("paid, and refunded")
	})

	b.run("a stopped service", func(_ *testing.T, b *browser) {
		b.visit(originOf(seller)+"/console/", "echo is found by")
		service.Down.Store(true)
		b.see("echo is not listed")
		b.look("health-stopped")
	})

	b.run("a restart", func(_ *testing.T, b *browser) {
		b.visit(originOf(buyer)+"/console/money", "Wallet")
		buyer.Restart()
		b.see("You are signed out. Run hanse console")
		b.look("error-restarted")
		b.visit(originOf(buyer)+"/console/money", "Signed out")
		b.look("error-operator-signed-out")
	})
}
