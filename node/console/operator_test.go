package console_test

import (
	"encoding/csv"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/api/taskview"
	"hanse/node/call"
)

func TestOnlyALinkSignsTheOperatorIn(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true}).Nodes[0]
	boss, stranger := signInAsOperator(t, n), &operator{client: client{t: t, node: n}}
	status := n.Status()
	for _, path := range []string{
		"checks", "money", "search", "agents/" + status.Agent.String(), "ledger", "ledger/" + status.Peer.String(), "board", "sales.csv", "purchases.csv", "house",
	} {
		require.Equal(t, http.StatusUnauthorized, stranger.fetch(http.MethodGet, "/console/"+path, "").Status, path)
		if path != "house" {
			boss.page("/console/" + path)
		}
	}
	welcome := stranger.fetch(http.MethodGet, "/console/", "")
	require.Contains(t, welcome.Body, "hanse console")
	require.NotContains(t, welcome.Body, status.Peer.String())
	require.Contains(t, welcome.Header.Get("Content-Security-Policy"), "default-src 'none'; script-src 'self'; style-src 'self';")
	require.Contains(t, boss.page("/console/"), status.Peer.String())
	require.Equal(t, http.StatusUnauthorized, stranger.fetch(http.MethodPost, "/v1/node/console/links", "").Status)
	require.Equal(t, http.StatusUnauthorized, boss.fetch(http.MethodGet, "/v1/node/status", "").Status, "the cookie is not the token")

	code := text(t, object{"code": secretOf(linkOf(n))})
	second := &client{t: t, node: n}
	second.ok(second.fetch(http.MethodPost, "/console/do/enter", code))
	refusedAs(t, "stale_link", stranger.fetch(http.MethodPost, "/console/do/enter", code))

	limits := object{"per_call": " $2 ", "per_day": "7.50"}
	stranger.cookie = boss.cookie
	refusedAs(t, "unauthorized", stranger.do("budget", limits))
	refusedAs(t, "bad_request", boss.do("budget", object{"per_day": "7,50"}))
	boss.ok(boss.do("budget", limits))
	budget := nodetest.Must[native.Budget](n, http.MethodGet, "/v1/node/budget", nil)
	require.Equal(t, []money.Amount{2_000_000, 7_500_000}, []money.Amount{budget.PerCall, budget.PerDay})

	boss.ok(boss.do("leave", object{}))
	require.Equal(t, http.StatusUnauthorized, boss.fetch(http.MethodGet, "/console/money", "").Status)
}

func TestTheOperatorBuysAndSeesTheMoney(t *testing.T) {
	t.Parallel()
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	seller, buyer := net.Nodes[0], net.Nodes[1]
	service := nodetest.Serve(t, nodetest.Echo)
	agent := seller.Publish(nodetest.Offer{Price: "0.25"}, service).String()
	shop, shopper := signInAsOperator(t, seller), signInAsOperator(t, buyer)

	order := object{"agent": agent, "capability": nodetest.Capability, "nonce": "n", "max_price": "0.24", "required-text:text": hostile}
	require.Contains(t, shopper.do("call", order).Body, "0.25")
	order["max_price"] = "0.25"
	next := shopper.ok(shopper.do("call", order))["next"].(string)
	require.Equal(t, next, shopper.ok(shopper.do("call", order))["next"])
	nodetest.Await(t, "the result", func() bool { return strings.Contains(shopper.page(next), "onerror") })
	require.NotContains(t, shopper.page(next), "<img src=x")
	require.EqualValues(t, 1, service.Runs.Load(), "a form that is sent twice pays once")
	require.Contains(t, shopper.page("/console/agents/"+agent), `<path class="passed"`)
	require.Contains(t, shopper.page("/console/search?q=data.echo&max_price=$0.30"), agent)
	require.Contains(t, shopper.page("/console/search?q=data.echo&max_price=0.10"), "No live agent")
	require.Contains(t, shopper.page("/console/agents/"+agent), "100% of 1")
	require.Contains(t, shopper.page("/console/search?q=data.echo&min_success=95"), "100% of 1")
	require.Contains(t, shopper.page("/console/search?q=&max_price=0.30"), agent)
	require.Contains(t, shopper.page("/console/search?q=&max_price=0.10"), "No live agent")

	_, err := buyer.Call(call.Order{ID: "=HYPERLINK(1)"})
	require.NoError(t, err)
	require.Regexp(t, `(?s)Earned</h2>\s*<p class="figure">\$0\.50 `, shop.page("/console/money"))
	require.Regexp(t, `(?s)Spent on calls</h2>\s*<p class="figure">\$0\.50 `, shopper.page("/console/money?days=7"))
	bought, err := csv.NewReader(strings.NewReader(shopper.page("/console/purchases.csv"))).ReadAll()
	require.NoError(t, err)
	require.Len(t, bought, 3)
	require.Equal(t, "'=HYPERLINK(1)", bought[1][1])
	require.Len(t, bought[1][9], 66)
	require.Contains(t, shop.page("/console/sales.csv"), bought[1][9])

	// The node does not hold the key of this payout wallet, so a failure leaves a refund owed.
	broken := seller.Publish(nodetest.Offer{Name: "broken", Capability: "data.broken@1", Price: "0.10", Payout: "0x00000000000000000000000000000000000000A1"},
		nodetest.Serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
	_, _ = buyer.Call(call.Order{Target: broken.String()})
	require.Contains(t, shop.page("/console/"), "A refund of $0.10 is owed")
	require.Contains(t, shop.page("/console/money"), "Taken $0.60 · refunded $0.00 · owed $0.10")
	owed := "/console/sales/" + seller.Status().Unrefunded[0]
	require.Contains(t, shop.page("/console/money"), owed)
	require.Regexp(t, `(?s)data-confirm="Send \$0\.10 .*>Refund \$0\.10<`, shop.page(owed))
	shop.ok(shop.do("refund", object{"request": seller.Status().Unrefunded[0]}))
	nodetest.Await(t, "the refund", func() bool { return len(seller.Status().Unrefunded) == 0 })
	require.Regexp(t, `(?s)Earned</h2>\s*<p class="figure">\$0\.50 `, shop.page("/console/money"))
	require.Contains(t, shop.page("/console/money"), "Taken $0.60 · refunded $0.10 · owed $0.00")
	require.Contains(t, shop.page("/console/money"), owed, "the list of sales links to its page")
	require.Contains(t, shop.page(owed), "paid, and refunded")

	// The third sale was paid to another wallet.
	require.Regexp(t, `(?s)By kind.*Sale <span[^>]*>2 lines.*?\$0\.50.*Refund to a buyer`, shop.page("/console/statement"))
	require.Contains(t, shopper.page("/console/statement.csv"), "purchase")
	require.Contains(t, shop.page("/console/statement?since=2020-01-01&until=2020-01-31"), "No money moved")

	require.Contains(t, shop.page("/console/checks"), "echo is found by 1 of the 1 peers")
	require.Contains(t, shop.page("/console/checks"), "The ledger is in step")
	require.Contains(t, shop.page("/console/house"), "Covered")
	require.Contains(t, shop.page("/console/house/audit"), "passes the audit")
	shop.ok(shop.do("pause", object{"paused": "true"}))
	require.Contains(t, shop.page("/console/house"), "Resume deposits")
	require.NotContains(t, shopper.page("/console/"), "/console/house")
	for _, path := range []string{"/console/house", "/console/house/audit"} {
		require.Contains(t, shopper.fetch(http.MethodGet, path, "").Body, "This node has no house")
	}

	shop.ok(shop.do("pause", object{"paused": "false"}))
	require.NoError(t, buyer.Stop())
	nodetest.Await(t, "a house with no peer", func() bool { return strings.Contains(shop.page("/console/house"), "releases and refunds wait") })
	require.NotContains(t, shop.page("/console/house"), "Resume")
}

func TestAClosedNetworksConsoleShowsStrangersNothing(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true, Closed: true}).Nodes[0]
	task := nodetest.Must[taskview.Detail](n, http.MethodPost, "/v1/node/tasks", object{"title": "Members only", "description": "d"}).Task.TaskID
	stranger := &client{t: t, node: n}
	require.Contains(t, stranger.page("/console/"), "ask the node's operator for a guest link")
	for _, path := range []string{"/console/people/board", "/console/people/tasks/" + task, "/v1/owner/board/posts", "/console/board", "/console/search"} {
		require.Equal(t, http.StatusUnauthorized, stranger.fetch(http.MethodGet, path, "").Status, path)
	}
	signInAsOperator(t, n).page("/console/search")
	stranger.page("/guest/" + n.Keys.GuestToken() + "/console/people/board")
	require.Contains(t, stranger.page("/console/people/tasks/"+task), "Members only")
}
