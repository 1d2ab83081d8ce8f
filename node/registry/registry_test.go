package registry

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/fault"
	"hanse/internal/guard"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/ledgertest"
	"hanse/node/registry/search"
)

// gateway is a registry on a ledger of its own, with a clock that the test can put forward.
type gateway struct {
	*Registry
	chains *ledgertest.Node
	ahead  atomic.Int64
	t      *testing.T
}

func newGateway(t *testing.T, name string, options ...func(*Config)) *gateway {
	g := &gateway{t: t, chains: ledgertest.New(t, name, func(c *ledger.Config) { c.WorkBits = 8 })}
	config := Config{
		Store: g.chains.Config.Store, Ledger: g.chains.Ledger, Guard: guard.New(guard.Options{}), Gateway: true, MaxAgents: 100,
		Now: func() time.Time { return time.Now().Add(time.Duration(g.ahead.Load())) },
	}
	for _, option := range options {
		option(&config)
	}
	g.Registry = New(config)
	var running sync.WaitGroup
	running.Go(func() { g.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return g
}

func profileOf(name, more string) jsontext.Value {
	return fmt.Appendf(nil, `{"name": %q, "description": "d", "capabilities": ["c"], "protocols": ["https"]%s}`, name, more)
}

func publicKey(name string) string {
	return ledgertest.Agent(name).String()[len(identity.AgentPrefix):]
}

func (g *gateway) application(name string) Application {
	c, err := g.Challenge("client", publicKey(name))
	require.NoError(g.t, err)
	id := ledgertest.Agent(name)
	nonce, err := identity.FindWork(g.t.Context(), append(id[:], c.Text...), c.Bits)
	require.NoError(g.t, err)
	return Application{
		ChallengeID: c.ID, PublicKey: publicKey(name), Nonce: hex.EncodeToString(nonce), Profile: profileOf(name, ""),
		Signature: base64.StdEncoding.EncodeToString(ed25519.Sign(ledgertest.Key(name), []byte(c.Text))),
	}
}

func (g *gateway) register(name, more string) Updated {
	a := g.application(name)
	a.Profile = profileOf(name, more)
	joined, err := g.Register(g.t.Context(), a)
	require.NoError(g.t, err)
	return joined
}

func (g *gateway) authenticate(name, body string) (*Caller, error) {
	request := httptest.NewRequest(http.MethodPut, "/v1/agents/x", nil)
	identity.SignRequest(request, []byte(body), ledgertest.Key(name), g.Now(), rand.Text())
	return g.Authenticate(request, []byte(body))
}

func (g *gateway) caller(name, body string) *Caller {
	caller, err := g.authenticate(name, body)
	require.NoError(g.t, err)
	return caller
}

func requireRefusal(t *testing.T, status int, says string, err error) {
	t.Helper()
	require.ErrorContains(t, err, says)
	require.Equal(t, status, fault.From(err).Status, err)
}

func TestBasedAgentsVectors(t *testing.T) {
	var vectors struct {
		Keys struct {
			Cases []struct {
				Seed  string `json:"seed_hex"`
				Agent string `json:"agent_id"`
			} `json:"cases"`
		} `json:"keys"`
		Work struct {
			Key       string `json:"public_key_hex"`
			Challenge string `json:"challenge"`
			Signature []byte `json:"challenge_signature_b64"`
			Cases     []struct {
				Bits  int    `json:"difficulty"`
				Nonce string `json:"nonce"`
				Valid bool   `json:"valid"`
			} `json:"cases"`
		} `json:"pow"`
		Chain struct {
			Sent    jsontext.Value `json:"profile_as_sent"`
			Entries []struct {
				ProfileHash identity.Hash `json:"profile_hash"`
			} `json:"entries"`
		} `json:"chain"`
	}
	raw, err := os.ReadFile("testdata/basedagents.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(raw, &vectors))
	decode := func(text string) []byte {
		decoded, err := hex.DecodeString(text)
		require.NoError(t, err)
		return decoded
	}
	require.Len(t, vectors.Keys.Cases, 3)
	for _, c := range vectors.Keys.Cases {
		id, err := identity.ParseAgentID(c.Agent)
		require.NoError(t, err)
		require.Equal(t, identity.AgentOf(ed25519.NewKeyFromSeed(decode(c.Seed))), id)
	}
	work := vectors.Work
	require.True(t, identity.AgentID(decode(work.Key)).Signed([]byte(work.Challenge), work.Signature))
	require.Len(t, work.Cases, 4)
	for _, c := range work.Cases {
		require.Equal(t, c.Valid, identity.Work(append(append(decode(work.Key), work.Challenge...), decode(c.Nonce)...)) >= c.Bits, c.Nonce)
	}

	g := newGateway(t, "home")
	a := g.application("ada")
	a.Profile = vectors.Chain.Sent
	joined, err := g.Register(t.Context(), a)
	require.NoError(t, err)
	links, err := g.Ledger.Links(g.Ledger.Self(), g.Ledger.Chain(g.Ledger.Self()).Last().Position.Epoch(), joined.Tip.Sequence, joined.Tip.Sequence)
	require.NoError(t, err)
	require.Equal(t, vectors.Chain.Entries[0].ProfileHash, links[0].ProfileHash())
}

func TestRefusedRegistrationKeepsItsChallenge(t *testing.T) {
	g := newGateway(t, "home")
	g.register("Taken", "")
	good, other := g.application("ada"), g.application("bob")
	lazy := good.Nonce
	for id, c := ledgertest.Agent("ada"), must(g.challenges.Peek(good.ChallengeID)); ; {
		nonce := []byte(rand.Text())
		if lazy = hex.EncodeToString(nonce); identity.Work(append(append(id[:], c.Text...), nonce...)) < c.Bits {
			break
		}
	}
	for says, c := range map[string]struct {
		status int
		spoil  func(*Application)
	}{
		"zero bits":                 {422, func(a *Application) { a.Nonce = lazy }},
		"nonce is not hex":          {400, func(a *Application) { a.Nonce = "zz" }},
		"not this key's signature":  {400, func(a *Application) { a.Signature = other.Signature }},
		"not the key":               {400, func(a *Application) { a.PublicKey = other.PublicKey }},
		"expired or is not":         {410, func(a *Application) { a.ChallengeID = "x" }},
		"is taken":                  {409, func(a *Application) { a.Profile = profileOf(" tAKEN ", "") }},
		"must not start with ag_":   {400, func(a *Application) { a.Profile = profileOf("ag_1", "") }},
		"name is longer than 100":   {400, func(a *Application) { a.Profile = profileOf(strings.Repeat("😀", 51), "") }},
		"capabilities needs":        {400, func(a *Application) { a.Profile = []byte(`{"name": "ada"}`) }},
		"tags has the wrong type":   {400, func(a *Application) { a.Profile = profileOf("ada", `, "tags": 1`) }},
		"a JSON object":             {400, func(a *Application) { a.Profile = []byte("null") }},
		"homepage is not":           {400, func(a *Application) { a.Profile = profileOf("ada", `, "homepage": "javascript:alert(1)"`) }},
		"webhook_url is not a publ": {400, func(a *Application) { a.Profile = profileOf("ada", `, "webhook_url": "https://10.0.0.1/"`) }},
		"everyone could read":       {400, func(a *Application) { a.Profile = profileOf("ada", `, "contact_endpoint": "https://a:b@example.com"`) }},
		"skills.registry must be":   {400, func(a *Application) { a.Profile = profileOf("ada", `, "skills": [{"name": "x", "registry": "y"}]`) }},
		"checksum":                  {400, func(a *Application) { a.WalletAddress = "0xf39fd6e51aad88F6F4ce6aB8827279cffFb92266" }},
	} {
		spoilt := good
		c.spoil(&spoilt)
		_, err := g.Register(t.Context(), spoilt)
		requireRefusal(t, c.status, says, err)
	}
	_, err := g.Register(t.Context(), good)
	require.NoError(t, err)
	_, err = g.Register(t.Context(), good)
	requireRefusal(t, 409, "already registered", err)
	g.ahead.Add(int64(challengeLifetime + time.Second))
	_, err = g.Register(t.Context(), other)
	requireRefusal(t, 410, "expired", err)
}

func must[T any](value T, _ bool) T { return value }

func TestOneOfManyRacersGetsAName(t *testing.T) {
	g := newGateway(t, "home")
	var winners atomic.Int32
	var racing sync.WaitGroup
	for i := range 16 {
		a := g.application(fmt.Sprint(i))
		a.Profile = profileOf([]string{"Éclair", "éCLAIR"}[i%2], "")
		racing.Go(func() {
			if _, err := g.Register(t.Context(), a); err == nil {
				winners.Add(1)
			}
		})
	}
	racing.Wait()
	require.EqualValues(t, 1, winners.Load())
}

func TestRegistrationsAreBounded(t *testing.T) {
	_, err := newGateway(t, "plain", func(c *Config) { c.Gateway = false }).Challenge("client", publicKey("ada"))
	requireRefusal(t, 403, "--role gateway", err)

	g := newGateway(t, "small", func(c *Config) { c.MaxAgents, c.ChangesPerMinute = 1, 2 })
	first, second := g.application("ada"), g.application("bob")
	_, err = g.Challenge("client", publicKey("cy"))
	requireRefusal(t, 429, "2 registrations a minute", err)
	_, err = g.Challenge("another client", publicKey("cy"))
	require.NoError(t, err)
	_, err = g.Register(t.Context(), first)
	require.NoError(t, err)
	_, err = g.Register(t.Context(), second)
	requireRefusal(t, 403, "register at another", err)
}

func TestUpdateChangesWhatItNamesAndKeepsSecretsOffTheChain(t *testing.T) {
	g := newGateway(t, "home")
	joined := g.register("ada", `, "tags": ["one", "two"], "version": "1", "webhook_url": "https://example.com/secret-hook", "contact_email": "secret@example.com"`)
	require.NotEmpty(t, joined.Private.WebhookSecret)

	_, err := g.Update(t.Context(), g.caller("ada", `{"tags": ["lost"], "name": "eve"}`))
	requireRefusal(t, 400, "name cannot change", err)
	require.Equal(t, []string{"one", "two"}, joined.Agent.Profile.Tags, "the ledger's copy is untouched")

	var updating sync.WaitGroup
	for _, body := range []string{`{"description": "Füße"}`, `{"version": null}`, `{"needs": ["x"], "name": "ada", "unknown": 1}`} {
		caller := g.caller("ada", body)
		updating.Go(func() {
			if updated, err := g.Update(t.Context(), caller); err != nil || updated.Private.WebhookSecret != "" {
				t.Error(updated, err)
			}
		})
	}
	updating.Wait()
	updated, err := g.Update(t.Context(), g.caller("ada", `{"webhook_url": "https://example.com/secret-other"}`))
	require.NoError(t, err)
	require.NotContains(t, []string{"", joined.Private.WebhookSecret}, updated.Private.WebhookSecret)
	require.EqualValues(t, 5, updated.Agent.Revision)
	require.Equal(t, ledger.Profile{
		Name: "ada", Description: "Füße", Capabilities: []string{"c"}, Protocols: []string{"https"}, Tags: []string{"one", "two"}, Needs: []string{"x"},
	}, updated.Agent.Profile)
	_, total, err := g.Search(t.Context(), search.Query{Text: "FUSSE"})
	require.NoError(t, err)
	require.Equal(t, 1, total)
	for _, block := range g.chains.Held() {
		for _, entry := range block.Entries {
			require.NotContains(t, string(entry.Body), "secret")
		}
	}
}

func TestMovedAgentIsServedOnlyByItsNewHome(t *testing.T) {
	old, next := newGateway(t, "old"), newGateway(t, "next")
	old.register("ada", "")
	_, err := next.authenticate("ada", "")
	requireRefusal(t, 401, "not registered", err)
	next.chains.Learn(old.chains)
	_, err = next.authenticate("ada", "")
	requireRefusal(t, 421, old.Ledger.Self().String(), err)

	moved := next.register("ada", `, "version": "2"`)
	require.Len(t, moved.Agent.Line, 2)
	next.caller("ada", "")
	replayed := httptest.NewRequest(http.MethodPut, "/v1/agents/x", nil)
	identity.SignRequest(replayed, nil, ledgertest.Key("ada"), moved.Agent.Arrived.Add(-10*time.Second), rand.Text())
	_, err = next.Authenticate(replayed, nil)
	requireRefusal(t, 401, "before the agent moved", err)
	old.chains.Learn(next.chains)
	_, err = old.authenticate("ada", "")
	requireRefusal(t, 421, next.Ledger.Self().String(), err)

	twin := old.application("bob")
	twin.Profile = profileOf("ADA", "")
	_, err = old.Register(t.Context(), twin)
	require.NoError(t, err, "the name left with its agent")
	_, err = old.Resolve("ada")
	requireRefusal(t, 409, ledgertest.Agent("bob").String(), err)
	found, total, err := old.Search(t.Context(), search.Query{Text: "ada", Limit: 5})
	require.NoError(t, err)
	require.Equal(t, 2, total)
	require.Equal(t, "2", cmp.Or(found[0].Profile.Version, found[1].Profile.Version))
}

func TestSearchLeavesOutEmptyAndOversizedProfiles(t *testing.T) {
	g, other := newGateway(t, "home"), newGateway(t, "other")
	for name, profile := range map[string]ledger.Profile{"unlisted": {}, "huge": {Name: "huge", Description: strings.Repeat("a", maxProfile)}, "plain": {Name: "plain"}} {
		_, err := other.Ledger.Enroll(t.Context(), ledgertest.Key(name), profile, nil)
		require.NoError(t, err)
	}
	g.chains.Learn(other.chains)
	g.register("ada", "")
	_, total, err := g.Search(t.Context(), search.Query{})
	require.NoError(t, err)
	require.Equal(t, 2, total)
}

func TestSkillsAreLookedUpOnceAndOnlyIfDeclaredInPublic(t *testing.T) {
	var asked sync.Map
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, again := asked.Swap(r.URL.Path, true); again {
			t.Error("asked again:", r.URL.Path)
		}
		reply, known := map[string]string{
			"/npm/@scope/zod": `{"description": "Schemas"}`, "/npm-use/@scope/zod": `{"downloads": 999}`,
			"/pypi/httpx": `{"info": {"summary": "HTTP"}}`, "/pypi-use/httpx": `{"data": {"last_month": 5000000}}`, "/npm/broken": "<html>",
		}[r.URL.Path]
		if !known {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, reply)
	}))
	defer mock.Close()
	g := newGateway(t, "home", func(c *Config) {
		c.Guard = guard.New(guard.Options{AllowLoopback: true})
		c.Lookups = map[string]Lookups{"npm": {mock.URL + "/npm/%s", mock.URL + "/npm-use/%s"}, "pypi": {mock.URL + "/pypi/%s", mock.URL + "/pypi-use/%s"}}
	})
	declared := g.register("ada", `, "skills": [{"name": "@scope/zod"}, {"name": "httpx", "registry": "pypi"}, {"name": "absent"}, {"name": "broken"},
		{"name": "inhouse", "private": true}, {"name": "../admin"}]`).Agent.Profile.Skills
	for range 2 {
		skills, err := g.Skills(t.Context(), append(declared, ledger.Skill{Name: "undeclared", Registry: "npm"}, ledger.Skill{Name: "inhouse", Registry: "npm"})...)
		require.NoError(t, err)
		var got []string
		for _, s := range skills {
			got = append(got, fmt.Sprintf("%v %v %s %v %d", s.Package.Exists, !s.Package.Checked.IsZero(), s.Package.Description, s.Package.Adoption(), s.Agents))
		}
		const unasked = "false false  0 1"
		require.Equal(t, []string{"true true Schemas 0.5 1", "true true HTTP 0.9 1", "false true  0 1", unasked, unasked, unasked, "false false  0 0", unasked}, got)
	}
	count := 0
	for range asked.Range {
		count++
	}
	require.Equal(t, 6, count)
}
