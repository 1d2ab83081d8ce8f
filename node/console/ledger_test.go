package console_test

import (
	"math"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/ledger"
	"hanse/node/api/native"
	"hanse/node/api/taskview"
)

func TestEveryTypeOfEntryHasWords(t *testing.T) {
	unknown := ledger.Rules{}.Describe(ledger.Link{Type: math.MaxUint16})
	described := 0
	for kind := range ledger.Type(math.MaxUint16) {
		// These are the names of the types that nothing defines, and of those that tests do.
		if !strings.HasPrefix(kind.String(), "type_") && !strings.HasPrefix(kind.String(), "test_") {
			require.NotEqual(t, unknown, ledger.Rules{}.Describe(ledger.Link{Type: kind}), "give %s words with ledger.DescribeWith", kind)
			described++
		}
	}
	require.Greater(t, described, 10)
}

func TestTheLedgerIsShownInWordsWithLinks(t *testing.T) {
	t.Parallel()
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true}).Nodes[0]
	boss, self := signInAsOperator(t, n), n.Status().Agent.String()
	agent := n.Publish(nodetest.Offer{}, nodetest.Serve(t, nodetest.Echo)).String()
	nodetest.Must[any](n, http.MethodPut, "/v1/node/trust/"+agent, nil)
	nodetest.Must[any](n, http.MethodDelete, "/v1/node/trust/"+agent, nil)
	task := nodetest.Must[taskview.Detail](n, http.MethodPost, "/v1/node/tasks", object{"title": hostile + "\x1b[2J", "description": "d"}).Task.TaskID

	chain := "/console/ledger/" + n.Status().Peer.String()
	nodetest.Await(t, "the posting", func() bool { return strings.Contains(boss.page(chain), "/console/tasks/"+task) })
	require.Regexp(t, `(?s)removed its pin of <a href="/console/agents/`+agent+`.*pinned <a.*joined, under the name`, boss.page(chain))
	require.NotContains(t, boss.page(chain), "<img src=x")
	boss.page("/console/tasks/" + task)

	require.Contains(t, boss.page("/console/agents/"+agent), "/console/agents/"+agent+"/entries")
	own := boss.page("/console/agents/" + agent + "/entries")
	require.Contains(t, own, "joined")
	require.NotContains(t, own, "pinned")

	// One at a time, the pages of an agent's entries give each once.
	var words []string
	for query := (object{"agent_id": self, "limit": 1}); ; {
		stretch := nodetest.Must[native.Entries](n, http.MethodPost, "/v1/node/ledger/entries", query)
		for _, e := range stretch.Entries {
			require.NotContains(t, e.Words[0], "\x1b")
			words = append(words, regexp.MustCompile(` \w+`).FindString(e.Words[0]))
		}
		if query["to"] = stretch.Older; stretch.Older == 0 {
			break
		}
	}
	require.Equal(t, []string{" posted", " removed", " pinned", " joined"}, words)
}
