package node_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/escrow/xahau"
	"hanse/internal/dev/nodetest"
	"hanse/node/console"
	"hanse/node/role/desk"
)

// operatorSees signs in to a node's console, and returns one page.
func operatorSees(t *testing.T, n *nodetest.Node, page string) string {
	t.Helper()
	_, code, _ := strings.Cut(nodetest.Must[console.Link](n, http.MethodPost, "/v1/node/console/links", nil).URL, "#")
	cookie, _, _ := strings.Cut(nodetest.Fetch(http.MethodPost, n.URL+"/console/do/enter", fmt.Sprintf(`{"code": %q}`, code)).Header.Get("Set-Cookie"), ";")
	response := nodetest.Fetch(http.MethodGet, n.URL+"/console/"+page, "", "Cookie", cookie)
	require.Equal(t, http.StatusOK, response.Status, response.Body)
	return response.Body
}

func TestTheConsoleShowsADesksJobs(t *testing.T) {
	d := startDeskNet(t, 2)
	worker, provider := d.Nodes[0], d.Nodes[1]
	require.Contains(t, operatorSees(t, worker, "desk"), "No job has reached this desk")
	d.provide(provider)
	d.fund(worker, desk.Funding{Amount: 5 * xahau.XAH})
	asked, err := d.ask(worker, desk.Question{})
	require.NoError(t, err)

	page := operatorSees(t, worker, "desk")
	require.Contains(t, page, asked.Cref.String())
	require.Contains(t, page, `<span class="tag ok">Proven</span>`)
	require.Contains(t, page, "What is &lt;an&gt; escrow")
	require.NotContains(t, operatorSees(t, provider, "desk"), "Jobs at this desk")
}
