package basedagents_test

import (
	"encoding/json/v2"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
	"hanse/node/api/basedagents"
	"hanse/node/config"
	"hanse/node/registry"
)

// guest is an agent that keeps its own key.
type guest struct {
	basedagents.Client
	// path is that of its profile.
	path   string
	secret string
}

func registerGuest(t testing.TB, n *nodetest.Node, name string, edits ...func(*registry.Draft)) guest {
	t.Helper()
	draft := registry.Draft{Profile: ledger.Profile{Name: name, Description: "Tests things.", Capabilities: []string{"testing"}, Protocols: []string{"https"}}}
	for _, edit := range edits {
		edit(&draft)
	}
	g := guest{Client: basedagents.Client{URL: n.URL, Key: ledgertest.Key(name)}}
	joined, err := g.Register(t.Context(), draft)
	require.NoError(t, err)
	if g.path = "/v1/agents/" + joined.ID.String(); joined.WebhookSecret != nil {
		g.secret = *joined.WebhookSecret
	}
	return g
}

func (g guest) awaitKnownAt(t testing.TB, n *nodetest.Node) {
	nodetest.Await(t, "the registration to spread", func() bool { return nodetest.Fetch("GET", n.URL+g.path, "").Status == http.StatusOK })
}

func asGuest[T any](t testing.TB, g guest, method, path string, body any) T {
	t.Helper()
	result, err := basedagents.Do[T](t.Context(), g.Client, method, path, body)
	require.NoError(t, err)
	return result
}

func (g guest) refusedWith(t testing.TB, status int, method, path string, body any) fault.Error {
	t.Helper()
	_, err := basedagents.Do[any](t.Context(), g.Client, method, path, body)
	require.Error(t, err)
	require.Equal(t, status, fault.From(err).Status, err)
	return *fault.From(err)
}

// presigned returns a function that sends the very same request each time.
func (g guest) presigned(method, path, body string, at time.Time) func() nodetest.Response {
	r := httptest.NewRequest(method, path, nil)
	identity.SignRequest(r, []byte(body), g.Key, at, "")
	return func() nodetest.Response {
		return nodetest.Fetch(method, g.URL+path, body, "Authorization", r.Header.Get("Authorization"), "X-Timestamp", r.Header.Get("X-Timestamp"))
	}
}

func TestSignatureCountsOnceEvenAcrossARestart(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2, Free: true, Configure: func(_ int, c *config.Config) { c.Registry.ChangesPerMinute = 1 }})
	home, other := net.Nodes[0], net.Nodes[1]
	ada := registerGuest(t, home, "ada")
	// A time ahead of the clock keeps the signature fresh on a slow machine.
	ahead := func() time.Time { return time.Now().Add(50 * time.Second) }
	update := ada.presigned("PUT", ada.path, `{"version": "2"}`, ahead())
	statuses := make(chan int)
	for range 8 {
		go func() { statuses <- update().Status }()
	}
	counts := map[int]int{}
	for range 8 {
		counts[<-statuses]++
	}
	require.Equal(t, map[int]int{200: 1, 401: 7}, counts)

	limited := ada.presigned("PUT", ada.path, `{"version": "3"}`, ahead())
	refusal := limited()
	require.Equal(t, []any{429, "60"}, []any{refusal.Status, refusal.Header.Get("Retry-After")})
	home.Restart()
	require.Contains(t, update().Body, "used before")
	require.Equal(t, http.StatusOK, limited().Status, "a 429 does not use the signature up")
	require.Contains(t, ada.presigned("PUT", ada.path, "{}", time.Now().Add(-2*time.Minute))().Body, "60 seconds")

	ada.awaitKnownAt(t, other)
	ada.URL = other.URL
	misdirected := ada.refusedWith(t, http.StatusMisdirectedRequest, "PUT", ada.path, map[string]any{})
	require.Equal(t, map[string]any{"home": identity.NodeOf(home.Keys.Node).String()}, misdirected.Details)
}

func TestProfilesAndSearchSpanTheNetwork(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	home, other := net.Nodes[0], net.Nodes[1]
	ada := registerGuest(t, home, "<Ada & Co>", func(d *registry.Draft) {
		d.Capabilities, d.XHandle, d.ContactEmail = []string{"testing", "review"}, "@ada", "ada@example.com"
		d.Skills = []ledger.Skill{{Name: "@scope/zod"}}
	})
	bob := registerGuest(t, other, "bob")
	bob.refusedWith(t, http.StatusForbidden, "PUT", ada.path, map[string]any{"version": "1"})
	require.Equal(t, "a***@example.com", *asGuest[basedagents.Profile](t, ada, "GET", ada.path, nil).ContactEmail)

	change := basedagents.WalletChange{Address: new(home.Keys.WalletAddress().Hex())}
	change.Proof.Message = ada.refusedWith(t, 400, "PATCH", ada.path+"/wallet", change).Details.(map[string]any)["sign_this"].(string)
	signature, err := identity.SignText(other.Keys.Wallet, change.Proof.Message)
	require.NoError(t, err)
	change.Network, change.Proof.Signature = net.Chain.Terms().Network, hexutil.Encode(signature)
	require.Equal(t, "wallet_proof_invalid", ada.refusedWith(t, 400, "PATCH", ada.path+"/wallet", change).Code)
	signature, err = identity.SignText(home.Keys.Wallet, change.Proof.Message)
	require.NoError(t, err)
	change.Network, change.Proof.Signature = "", hexutil.Encode(signature)
	bound := asGuest[basedagents.AgentWallet](t, ada, "PATCH", ada.path+"/wallet", change)
	ada.refusedWith(t, 400, "PATCH", ada.path+"/wallet", map[string]any{"wallet_adr": nil})

	var found basedagents.Found
	nodetest.Await(t, "the wallet to spread", func() bool {
		found = asGuest[basedagents.Found](t, bob, "GET", "/v1/agents/search?capabilities=review,testing&q=ada", nil)
		return found.Total == 1 && found.Agents[0].WalletVerified
	})
	require.Equal(t, "@ada", *found.Agents[0].XHandle)
	require.Equal(t, bound, asGuest[basedagents.AgentWallet](t, bob, "GET", ada.path+"/wallet", nil))
	require.Nil(t, asGuest[basedagents.Profile](t, bob, "GET", "/v1/agents/%3Cada%20&%20co%3E", nil).ContactEmail)
	for _, paging := range []string{"limit=1&page=2", "per_page=1&offset=1"} {
		found = asGuest[basedagents.Found](t, bob, "GET", "/v1/agents/search?capabilities=testing&sort=name&"+paging, nil)
		require.Equal(t, []any{bob.ID(), basedagents.Pagination{Page: 2, Limit: 1, Total: 2, Pages: 2}}, []any{found.Agents[0].ID, found.Pagination})
	}
	require.Equal(t, 1, asGuest[basedagents.ResolvedSkill](t, bob, "GET", "/v1/skills/npm/@scope/zod", nil).Agents)
	require.Equal(t, 1, asGuest[basedagents.AgentSkills](t, bob, "GET", "/v1/skills/agent/"+ada.ID().String(), nil).Unverified)
	require.Equal(t, 4, asGuest[basedagents.RegistryStatus](t, bob, "GET", "/v1/status", nil).Agents.Active)
	badge := nodetest.Fetch("GET", other.URL+ada.path+"/badge?style=for-the-badge", "")
	require.Equal(t, "image/svg+xml", badge.Header.Get("Content-Type"))
	require.NoError(t, xml.Unmarshal([]byte(badge.Body), new(struct{})))

	require.Nil(t, asGuest[basedagents.AgentWallet](t, ada, "PATCH", ada.path+"/wallet", map[string]any{"wallet_address": nil}).Address)
	other.Restart()
	require.Equal(t, 2, asGuest[basedagents.Found](t, bob, "GET", "/v1/agents/search?capabilities=testing", nil).Total)
}

func TestErrorsHaveTheBasedAgentsBody(t *testing.T) {
	n := nodetest.Start(t, nodetest.Options{Nodes: 1, Free: true}).Nodes[0]
	for _, c := range []struct {
		request, body string
		status        int
		says          string
	}{
		{"GET /v1/agents/search?limit=abc", "", 400, `"fieldErrors":{"limit":[`},
		{"GET /v1/agents/search?page=2000000000", "", 400, "narrow the search"},
		{"GET /v1/agents/nobody", "", 404, `"not_found"`},
		{"GET /v1/agents/nobody/badge", "", 404, `"not_found"`},
		{"GET /v1/skills/cargo/serde", "", 400, "npm"},
		{"GET /v1/admin/funnel", "", 401, "api.token"},
		{"PUT /v1/agents/x", "{}", 401, "AgentSig"},
		{"POST /v1/funnel", `{"event": "task_paid"}`, 400, "task_cta_click"},
		{"POST /v1/register/init", "", 400, "required"},
		{"POST /v1/register/init", "{", 400, `"formErrors":["`},
		{"POST /v1/register/init", `{"public_key": "1", "public_key": "2"}`, 400, "duplicate"},
		{"POST /v1/register/init", `{"public_key": "0"}`, 400, "base58"},
		{"POST /v1/register/init", strings.Repeat("[", 100_000), 400, "bad_request"},
		{"POST /v1/register/init", strings.Repeat(" ", 513<<10), 413, "limit"},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		response := nodetest.Fetch(method, n.URL+path, c.body, "Content-Type", "application/x-www-form-urlencoded")
		require.Equal(t, c.status, response.Status, "%s: %s", c.request, response.Body)
		require.Contains(t, response.Body, c.says, c.request)
		var body basedagents.Refusal
		require.NoError(t, json.Unmarshal([]byte(response.Body), &body))
		require.True(t, body.Error != "" && body.Message != "" && len(response.Body) < 2000, response.Body)
	}

	for _, funnel := range []string{"a", "a", "b"} {
		require.Equal(t, 200, nodetest.Fetch("POST", n.URL+"/v1/funnel", fmt.Sprintf(`{"event": "task_cta_click", "funnel_id": %q}`, funnel)).Status)
	}
	require.Equal(t, registry.FunnelCount{Count: 3, Distinct: 2}, nodetest.Must[basedagents.FunnelCounts](n, "GET", "/v1/admin/funnel", nil).Events["task_cta_click"])
	require.Zero(t, nodetest.Must[basedagents.FunnelCounts](n, "GET", "/v1/admin/funnel?since=2999-01-01T00:00:00.000Z", nil).Events["task_cta_click"])
	require.Contains(t, nodetest.Must[basedagents.Discovery](n, "GET", "/.well-known/agent.json", nil).Endpoints, "POST /v1/register/init")
}
