package node_test

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/ledger/identity"
	"hanse/node/api/dexl"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/call/link"
	"hanse/node/config"
	"hanse/node/publish"
	"hanse/node/role/gateway"
)

// guest is a stranger with a wallet, signed in at one gateway.
type guest struct {
	t       *testing.T
	at      *nodetest.Node
	key     *ecdsa.PrivateKey
	address common.Address
	secret  string
}

func newGuest(t *testing.T, at *nodetest.Node) *guest {
	key, err := crypto.GenerateKey()
	require.NoError(t, err)
	return (&guest{t: t, key: key, address: crypto.PubkeyToAddress(key.PublicKey)}).signIn(at)
}

func guestAsks[T any](g *guest, method, path string, body any) (T, error) {
	return native.Do[T](g.t.Context(), native.Client{URL: g.at.URL, Token: g.secret}, method, "/v1/network/"+path, body)
}

func (g *guest) sign(text string) string {
	signature, err := identity.SignText(g.key, text)
	require.NoError(g.t, err)
	return hexutil.Encode(signature)
}

func (g *guest) signedChallenge() map[string]string {
	challenge, err := guestAsks[map[string]string](g, http.MethodPost, "identity/challenge", map[string]string{"address": g.address.Hex()})
	require.NoError(g.t, err)
	return map[string]string{"address": g.address.Hex(), "nonce": challenge["nonce"], "signature": g.sign(challenge["message"])}
}

func (g guest) signIn(at *nodetest.Node) *guest {
	g.at = at
	signedIn, err := guestAsks[map[string]any](&g, http.MethodPost, "identity/verify", g.signedChallenge())
	require.NoError(g.t, err)
	g.secret = signedIn["secret"].(string)
	return &g
}

func (g *guest) application(manifest string) gateway.Application {
	challenge, err := guestAsks[map[string]string](g, http.MethodPost, "manifest/challenge", nil)
	require.NoError(g.t, err)
	canonical := jsontext.Value(manifest)
	require.NoError(g.t, canonical.Canonicalize())
	text := strings.Replace(challenge["message_template"], "<digest>", fmt.Sprintf("%x", sha256.Sum256(canonical)), 1)
	return gateway.Application{Manifest: jsontext.Value(manifest), Signature: g.sign(text), Nonce: challenge["nonce"]}
}

func (g *guest) submit(application gateway.Application) (registered dexl.Registered, err error) {
	body, err := json.Marshal(application)
	require.NoError(g.t, err)
	response := nodetest.Fetch(http.MethodPost, g.at.URL+"/v1/network/agents", string(body), "Authorization", "Bearer "+g.secret)
	if response.Status != http.StatusCreated {
		return registered, refusalIn(g.t, response)
	}
	return registered, json.Unmarshal([]byte(response.Body), &registered)
}

func refusalIn(t *testing.T, response nodetest.Response) *fault.Error {
	t.Helper()
	var body struct {
		Error *fault.Error `json:"error"`
	}
	require.NoError(t, json.Unmarshal([]byte(response.Body), &body), response.Body)
	require.NotNil(t, body.Error, response.Body)
	body.Error.Status = response.Status
	return body.Error
}

func (g *guest) verify(agent identity.AgentID) error {
	_, err := guestAsks[jsontext.Value](g, http.MethodPost, "agents/"+agent.String()+"/verify-endpoint", nil)
	return err
}

// finish registers, shows the token and has it checked.
func (g *guest) finish(application gateway.Application, service *origin) dexl.Registered {
	g.t.Helper()
	registered, err := g.submit(application)
	require.NoError(g.t, err)
	service.token.Store(registered.Token)
	service.secret.Store(registered.Secret)
	require.NoError(g.t, g.verify(registered.Agent.ID))
	return registered
}

func (g *guest) join(manifest string, service *origin) identity.AgentID {
	g.t.Helper()
	return g.finish(g.application(manifest), service).Agent.ID
}

func toSign(err error) string { return fault.From(err).Details.(map[string]any)["sign"].(string) }

// origin is a DexL agent's server. It echoes, fails on the text "fail", and refuses what its gateway did not sign.
type origin struct {
	*httptest.Server
	token, secret atomic.Value
	posts, runs   atomic.Int64
	// working, if set, runs during each call.
	working atomic.Pointer[func()]
}

func signedBody(r *http.Request, header, secret string) ([]byte, bool) {
	body, _ := io.ReadAll(r.Body)
	var at int64
	_, _ = fmt.Sscanf(r.Header.Get(header), "t=%d", &at)
	return body, r.Header.Get(header) == link.Sign(secret, time.Unix(at, 0), body)
}

func newOrigin(t *testing.T) *origin {
	o := &origin{}
	o.token.Store("")
	o.secret.Store("")
	o.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/.well-known/dexl-agent.json" {
			fmt.Fprintf(w, "\ufeff{\"agent_verification\": %q}\r\n", o.token.Load())
			return
		}
		o.posts.Add(1)
		var asked struct {
			RequestID string         `json:"request_id"`
			Action    string         `json:"action"`
			Input     jsontext.Value `json:"input"`
		}
		body, signed := signedBody(r, link.SignatureHeader, o.secret.Load().(string))
		if !signed || json.Unmarshal(body, &asked) != nil {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		status, result := "completed", string(asked.Input)
		switch asked.Action {
		case "quote":
			result = `{"price_usd": 0.0007, "answer": "leaked"}`
		case "execute":
			if working := o.working.Load(); working != nil {
				(*working)()
			}
			if o.runs.Add(1); strings.Contains(result, "fail") {
				status = "failed"
			} else if strings.Contains(result, "flood") {
				result = fmt.Sprintf("%q", strings.Repeat("x", link.MaxGuestResultBytes))
			}
		}
		fmt.Fprintf(w, `{"protocol_version": "1", "request_id": %q, "status": %q, "result": %s}`, asked.RequestID, status, result)
	}))
	t.Cleanup(o.Close)
	return o
}

func gateways(t *testing.T, nodes int, configure func(*config.Config)) *nodetest.Net {
	return nodetest.Start(t, nodetest.Options{Nodes: nodes, Free: true, Configure: func(_ int, c *config.Config) {
		if c.Listings.HealthInterval.Duration = 20 * time.Millisecond; configure != nil {
			configure(c)
		}
	}})
}

func TestSigningInAndRotating(t *testing.T) {
	t.Parallel()
	n := gateways(t, 1, nil).Nodes[0]
	first := newGuest(t, n)
	whoami := func(g *guest) error {
		_, err := guestAsks[jsontext.Value](g, http.MethodGet, "identity", nil)
		return err
	}
	verify := func(signed map[string]string) error {
		_, err := guestAsks[jsontext.Value](first, http.MethodPost, "identity/verify", signed)
		return err
	}
	signed, other := first.signedChallenge(), newGuest(t, n)
	requireRefusal(t, "bad_signature", verify(map[string]string{"address": signed["address"], "nonce": signed["nonce"], "signature": other.sign("x")}))
	requireRefusal(t, "challenge_expired", verify(map[string]string{"address": other.address.Hex(), "nonce": signed["nonce"], "signature": signed["signature"]}))
	require.NoError(t, verify(signed))
	requireRefusal(t, "challenge_expired", verify(signed))

	second := first.signIn(n)
	n.Restart()
	require.NoError(t, whoami(first))
	rotated, err := guestAsks[map[string]any](second, http.MethodPost, "identity/rotate", nil)
	require.NoError(t, err)
	requireRefusal(t, "unauthorized", whoami(first))
	requireRefusal(t, "unauthorized", whoami(second))
	second.secret = rotated["secret"].(string)
	require.NoError(t, whoami(second))
	require.NoError(t, whoami(other))

	n.Options.Settings.Roles = nil
	n.Restart()
	_, err = guestAsks[jsontext.Value](second, http.MethodPost, "manifest/challenge", nil)
	requireRefusal(t, "not_a_gateway", err)
}

func TestAGuestIsListedOnlyWhileItsEndpointIsProven(t *testing.T) {
	t.Parallel()
	net := gateways(t, 2, func(c *config.Config) { c.Hosting.ProveEvery.Duration = 100 * time.Millisecond })
	home, far, service := net.Nodes[0], net.Nodes[1], newOrigin(t)
	g, manifest := newGuest(t, home), dexlManifest("Echo Agent", service.URL, "")

	_, err := g.submit(g.application(strings.NewReplacer("Echo Agent", "E", "1.0.0", "one", "text.echo", "Text", service.URL, "ftp://x").Replace(manifest)))
	requireRefusal(t, "invalid_manifest", err)
	require.Equal(t, http.StatusUnprocessableEntity, fault.From(err).Status)
	require.Len(t, fault.From(err).Details, 4)

	application := g.application(manifest)
	changed := application
	changed.Manifest = jsontext.Value(strings.Replace(manifest, "Repeats", "Repeals", 1))
	_, err = g.submit(changed)
	requireRefusal(t, "bad_signature", err)
	_, err = newGuest(t, home).submit(application)
	requireRefusal(t, "challenge_expired", err)
	registered, err := g.submit(application)
	require.NoError(t, err)
	_, err = g.submit(application)
	requireRefusal(t, "challenge_expired", err)

	agent := registered.Agent.ID
	require.Equal(t, gateway.Pending, registered.Agent.Status)
	require.Equal(t, string(gateway.Pending), nodetest.Must[native.Agent](home, http.MethodGet, "/v1/network/agents/"+agent.String(), nil).Status)
	requireRefusal(t, "endpoint_unproven", g.verify(agent))
	require.Equal(t, http.StatusNotFound, nodetest.Fetch(http.MethodPost, home.ExecuteURL(agent), nodetest.Envelope).Status)
	require.Empty(t, far.Find("text.echo"))
	require.Zero(t, service.posts.Load(), "nothing but the proof is fetched from an endpoint that is not proven")

	// Another wallet gets another token, so it cannot list an endpoint on the strength of this one.
	service.token.Store(registered.Token)
	service.secret.Store(registered.Secret)
	thief := newGuest(t, home)
	stolen, err := thief.submit(thief.application(dexlManifest("Other Agent", service.URL, "")))
	require.NoError(t, err)
	requireRefusal(t, "endpoint_unproven", thief.verify(stolen.Agent.ID))
	requireRefusal(t, "not_found", thief.verify(agent))

	home.Restart()
	home.AwaitPeers(1)
	require.NoError(t, g.verify(agent))
	require.Equal(t, []string{"Echo Agent"}, far.Find("text.echo"))
	require.Equal(t, g.address.Hex(), nodetest.Must[native.Agent](far, http.MethodGet, "/v1/network/agents/echo-agent", nil).Owner)
	result, err := far.Call(call.Order{Target: "text.echo"})
	require.NoError(t, err)
	require.JSONEq(t, nodetest.Input, string(result.Result))
	result, err = far.Call(call.Order{Target: "text.echo", Input: jsontext.Value(`{"text": "flood"}`)})
	require.NoError(t, err)
	require.Equal(t, "bad_output", result.Error.Code)
	require.Contains(t, nodetest.Fetch(http.MethodPost, far.ExecuteURL(agent), `{"action": "describe"}`).Body, `"service_type":"tool"`)
	_, err = thief.submit(thief.application(manifest))
	requireRefusal(t, "name_taken", err)

	updated, err := g.submit(g.application(strings.Replace(manifest, "text.echo", "text.repeat", 1)))
	require.NoError(t, err)
	require.Equal(t, []any{agent, gateway.Active, registered.Secret}, []any{updated.Agent.ID, updated.Agent.Status, updated.Secret})
	listed := func() bool { return len(far.Find("text.repeat")) == 1 }
	require.True(t, listed())

	service.token.Store("gone")
	nodetest.Await(t, "the listing to go", func() bool { return !listed() })
	nodetest.Await(t, "calls to stop", func() bool {
		return !strings.Contains(nodetest.Fetch(http.MethodPost, home.ExecuteURL(agent), nodetest.Envelope).Body, `"completed"`)
	})
	service.token.Store(registered.Token)
	nodetest.Await(t, "the listing to return", listed)

	_, err = guestAsks[jsontext.Value](g, http.MethodDelete, "agents/echo-agent", nil)
	require.NoError(t, err)
	require.False(t, listed())
	require.Equal(t, agent, g.join(manifest, service))
}

func TestAGuestsEndpointGoesThroughTheGuardOnEveryCall(t *testing.T) {
	t.Parallel()
	n, service := gateways(t, 1, nil).Nodes[0], newOrigin(t)
	g := newGuest(t, n)
	agent := g.join(dexlManifest("echo", service.URL, ""), service)

	require.NoError(t, n.Stop())
	before := service.posts.Load()
	n.Options.Settings.Registry.AllowLoopbackURLs = false
	n.Start()
	nodetest.Await(t, "the guard", func() bool { return strings.Contains(n.Status().Services[0].Problem, "not a public https") })
	require.NotContains(t, nodetest.Fetch(http.MethodPost, n.ExecuteURL(agent), nodetest.Envelope).Body, `"completed"`)
	_, err := g.submit(g.application(dexlManifest("another", service.URL, "")))
	requireRefusal(t, "invalid_manifest", err)
	require.Equal(t, before, service.posts.Load())
}

func TestUnlistedAndPrivateAgents(t *testing.T) {
	t.Parallel()
	net := gateways(t, 2, nil)
	home, far, service := net.Nodes[0], net.Nodes[1], newOrigin(t)
	g := newGuest(t, home)
	status := func(n *nodetest.Node, agent identity.AgentID, secret string) []int {
		return []int{
			nodetest.Fetch(http.MethodGet, n.URL+"/v1/network/agents/"+agent.String(), "", "Authorization", "Bearer "+secret).Status,
			nodetest.Fetch(http.MethodPost, n.URL+"/v1/network/quote", `{"agent_id": "`+agent.String()+`"}`, "Authorization", "Bearer "+secret).Status,
			nodetest.Fetch(http.MethodPost, n.ExecuteURL(agent), nodetest.Envelope, "Authorization", "Bearer "+secret).Status,
		}
	}
	open, hidden := []int{200, 200, 200}, []int{404, 404, 404}

	agent := g.join(dexlManifest("quiet", service.URL, `, "visibility": "unlisted"`), service)
	require.Equal(t, open, status(far, agent, ""))
	require.Empty(t, far.Find("text.echo"))

	private := g.finish(g.application(dexlManifest("quiet", service.URL, `, "visibility": "private"`)), service).Agent
	require.Equal(t, open, status(home, agent, g.secret))
	require.Equal(t, hidden, status(home, agent, newGuest(t, home).secret))
	// The other node may still remember the listing, and its home must refuse all the same.
	require.Equal(t, http.StatusNotFound, status(far, agent, g.secret)[2])
	require.Equal(t, http.StatusNotFound, nodetest.Fetch(http.MethodGet, home.URL+"/ipfs/"+strings.TrimPrefix(private.URI, "ipfs://"), "").Status)
	_, err := home.Call(call.Order{Target: "quiet"})
	requireRefusal(t, "not_found", err)

	own, err := publishRaw(home, publish.Request{
		Manifest: dexlManifest("mine", service.URL, `, "visibility": "private"`), Spec: link.Spec{To: nodetest.Serve(t, nodetest.Echo).URL},
	})
	require.NoError(t, err)
	require.Equal(t, hidden, status(home, own.Agent, g.secret))
	require.Equal(t, open, status(home, own.Agent, home.Keys.Token))
	result, err := home.Call(call.Order{Target: "mine"})
	require.NoError(t, err)
	require.Equal(t, call.Completed, result.Status)
}

func TestOnlyItsWalletMovesAGuestOrChangesItsPayout(t *testing.T) {
	t.Parallel()
	net := gateways(t, 2, nil)
	old, next, service := net.Nodes[0], net.Nodes[1], newOrigin(t)
	g, manifest := newGuest(t, old), dexlManifest("mover", service.URL, "")
	agent := g.join(manifest, service)

	other := newGuest(t, next)
	application := other.application(manifest)
	application.Agent = agent
	_, err := other.submit(application)
	requireRefusal(t, "forbidden", err)

	g = g.signIn(next)
	application = g.application(manifest)
	application.Agent, application.Payout = agent, other.address.Hex()
	_, err = g.submit(application)
	requireRefusal(t, "move_signature_needed", err)
	application.MoveSignature = g.sign(toSign(err))
	_, err = g.submit(application)
	requireRefusal(t, "payout_signature_needed", err)
	mandate := toSign(err)
	application.PayoutSignature = other.sign(mandate)
	_, err = g.submit(application)
	requireRefusal(t, "payout_signature_needed", err)
	application.PayoutSignature = g.sign(mandate)
	require.Equal(t, agent, g.finish(application, service).Agent.ID)

	nodetest.Await(t, "the old home to let go", func() bool {
		shown, _ := nodetest.Ask[native.Agent](old, http.MethodGet, "/v1/network/agents/"+agent.String(), nil)
		return shown.Node == next.Status().Peer && shown.PayTo == other.address.Hex() && strings.Contains(old.Status().Services[0].Problem, "home")
	})
	result, err := old.Call(call.Order{Target: agent.String()})
	require.NoError(t, err)
	require.Equal(t, call.Completed, result.Status)
}

func TestAGatewayBoundsItsGuests(t *testing.T) {
	t.Parallel()
	n := gateways(t, 1, func(c *config.Config) { c.Hosting.MaxAgents, c.Hosting.MaxPerWallet = 2, 1 }).Nodes[0]
	first, second, third := newGuest(t, n), newGuest(t, n), newGuest(t, n)
	origins := []*origin{newOrigin(t), newOrigin(t), newOrigin(t)}
	first.join(dexlManifest("one", origins[0].URL, ""), origins[0])
	_, err := first.submit(first.application(dexlManifest("more", origins[0].URL, "")))
	requireRefusal(t, "too_many_agents", err)
	late, err := third.submit(third.application(dexlManifest("three", origins[2].URL, "")))
	require.NoError(t, err)
	second.join(dexlManifest("two", origins[1].URL, ""), origins[1])

	origins[2].token.Store(late.Token)
	origins[2].secret.Store(late.Secret)
	requireRefusal(t, "gateway_full", third.verify(late.Agent.ID))
	nodetest.Must[native.Unpublished](n, http.MethodDelete, "/v1/node/services/one", nil)
	require.NoError(t, third.verify(late.Agent.ID))
	n.Publish(nodetest.Offer{Name: "one"}, nodetest.Serve(t, nodetest.Echo))
}
