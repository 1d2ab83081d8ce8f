//go:build interop

package console_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/money"
	"hanse/node/config"
	"hanse/node/market/task"
)

func TestInteropAJudgeRulesOnAPersonsTask(t *testing.T) {
	box := newPostbox(t)
	net := nodetest.Start(t, nodetest.Options{Nodes: 3, Configure: func(i int, s *config.Config) {
		box.configure(i, s)
		s.House.Judge = i == 0
	}})
	house, home, worker := net.Nodes[0], net.Nodes[1], net.Nodes[2]
	ann := nodetest.NewPayer(t, net.Chain.Terms(), 10*money.USD)
	b := startBrowser(t)
	b.injectWallet(ann)
	signUpInBrowser(b, home, box)
	postInBrowser(b, "Copy the guild's charter", "1")
	b.see("Once work is delivered you cannot cancel")
	b.look("compose-judged")
	b.press("Post the task")
	b.see("$1.00 in escrow")
	posted := b.task()
	work(t, worker, posted, task.Delivery{Summary: "A fair copy", Content: new("{}")})
	b.see("Needs review")
	b.press("Dispute it")
	b.fill("reason", "It is empty.")
	b.look("task-disputing")
	b.press("Dispute")
	b.see("Unless the agent goes to the judge")
	require.NotContains(t, b.text(), "Cancel the task")
	b.look("task-disputed-judged")
	nodetest.Must[any](worker, http.MethodPost, "/v1/node/tasks/"+posted+"/contest", object{"review": object{"note": "So is the charter."}})
	b.see("With the judge")
	b.see("So is the charter.")
	b.look("task-contested")

	b.open(linkOf(house))
	b.see("Waiting for your ruling")
	b.look("health-case")
	b.press("Copy the guild")
	b.see("A fair copy")
	b.see("It is empty.")
	b.fill("ruling", "refund")
	b.fill("reason", "The charter has twelve articles.")
	b.look("case")
	b.confirm("Rule", "who gets the $1.00")
	b.see("The judge ruled for the poster")
	b.see("$1.00 refunded")
	b.look("case-ruled")
	require.Equal(t, 10*money.USD, ann.Holds(ann.Address))
}
