package link

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/dht/manifest"
)

func twoCapabilities(t *testing.T) *manifest.Manifest {
	const rest = `"description": "d", "input": {}, "output": {}, "pricing": {"model": "fixed", "price": "0"}, "sla": {"deliverWithin": "1m", "maxConcurrent": 1}`
	m, err := manifest.Parse([]byte(`{"name": "two", "version": "1.0.0", "description": "d", "operator": "0x` + strings.Repeat("1", 40) + `",
		"endpoint": {"transport": "websocket"}, "capabilities": [{"id": "data.plain@1", ` + rest + `},
		{"id": "data.routed@1", "http": {"method": "PUT", "path": "/items/{id}", "query": ["tag", "key"]}, ` + rest + `}]}`))
	require.NoError(t, err)
	return m
}

func run(ctx context.Context, l Link, capability, input string) (string, error) {
	reply, err := l.Run(ctx, Job{RequestID: "req_1", Capability: capability, Payer: "0xabc", Input: []byte(input)})
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return string(body), err
}

func TestRequestsCarryTheKeyAndKeepInputAsText(t *testing.T) {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if string(body) == `"deny"` || r.URL.Path == "/sick" {
			w.WriteHeader(http.StatusForbidden)
		}
		fmt.Fprint(w, r.Method, " ", r.RequestURI, " ", r.Header.Get("Authorization"), " ", r.Header.Get("Hanse-Request-Id"), " ", r.Header.Get("Hanse-Payer"), " ", string(body))
	}))
	defer service.Close()
	t.Setenv("SERVICE_KEY", "s3cret")
	key, err := ParseHeader("Authorization: Bearer env:SERVICE_KEY")
	require.NoError(t, err)
	spec := Spec{To: service.URL + "/base/?key=mine", ToEach: map[string]string{"data.plain": service.URL + "/plain"}, Headers: []Header{key}}
	l, err := New(spec, twoCapabilities(t), "", Env{})
	require.NoError(t, err)
	require.NoError(t, l.Probe(t.Context()))

	got, err := run(t.Context(), l, "data.plain@1", `[1]`)
	require.NoError(t, err)
	require.Equal(t, "POST /plain Bearer s3cret req_1 0xabc [1]", got)
	got, err = run(t.Context(), l, "data.routed@1", `{"id": "a?b#c", "tag": ["x&y=z", 2], "key": "theirs", "more": true}`)
	require.NoError(t, err)
	require.Equal(t, `PUT /base/items/a%3Fb%23c?key=mine&tag=x%26y%3Dz&tag=2 Bearer s3cret req_1 0xabc {"more":true}`, got)
	for _, input := range []string{`{"id": ".."}`, `{"id": "a/admin"}`, `{"id": ""}`, `{}`, `[]`, `{"id": 1, "tag": {}}`} {
		_, err = run(t.Context(), l, "data.routed@1", input)
		require.Error(t, err, input)
	}

	_, err = run(t.Context(), l, "data.plain@1", `"deny"`)
	require.ErrorContains(t, err, "HTTP 403")
	require.NotContains(t, err.Error(), "s3cret")
	spec.Health = service.URL + "/sick"
	l, err = New(spec, twoCapabilities(t), "", Env{})
	require.NoError(t, err)
	require.ErrorContains(t, l.Probe(t.Context()), "HTTP 403")
	service.Close()
	_, err = run(t.Context(), l, "data.routed@1", `{"id": 1}`)
	require.NotContains(t, err.Error(), "mine")
}

func TestSpecsThatCannotWork(t *testing.T) {
	unset, err := ParseHeader("X-Key: env:NOT_SET_ANYWHERE")
	require.NoError(t, err)
	for says, spec := range map[string]Spec{
		"NOT_SET_ANYWHERE":         {To: "http://127.0.0.1", Headers: []Header{unset}},
		"line break":               {To: "http://127.0.0.1", Headers: []Header{{Name: "X-Key", Value: "a\nb"}}},
		"data.routed@1 has no URL": {ToEach: map[string]string{"data.plain": "http://127.0.0.1"}},
		"manifest lacks":           {To: "http://127.0.0.1", ToEach: map[string]string{"data.typo": "http://127.0.0.1"}},
		"takes a URL":              {To: "localhost:80"},
		"not both":                 {To: "http://127.0.0.1", Exec: "cat"},
	} {
		_, err := New(spec, twoCapabilities(t), "", Env{})
		require.ErrorContains(t, err, says)
	}
}

func shellLink(t *testing.T, line string) Link {
	return command{Spec: Spec{Exec: line}, manifest: twoCapabilities(t)}
}

func TestCommands(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the commands are for a POSIX shell")
	}
	t.Setenv("HANSE_PAYMENTS_CDP_KEY_SECRET", "s3cret")
	for line, want := range map[string]string{
		`cat`: "\"$(id)\"\n",
		`echo "$HANSE_REQUEST_ID $HANSE_PAYER $HANSE_PAYMENTS_CDP_KEY_SECRET"`: "req_1 0xabc \n",
		`sleep 5 & echo left`:       "left\n",
		`head -c 1000000 /dev/zero`: string(make([]byte, 1e6)),
	} {
		got, err := run(t.Context(), shellLink(t, line), "data.plain", `"$(id)"`)
		require.NoError(t, err, line)
		require.True(t, want == got, line)
	}
	_, err := run(t.Context(), shellLink(t, "echo {}; echo why >&2; exit 3"), "data.plain", "1")
	require.Equal(t, &Failure{Code: "service_failed", Message: "the service ended with exit status 3", Detail: "why\n"}, err)
	_, err = run(t.Context(), shellLink(t, "echo no such harbour >&2; exit 65"), "data.plain", "1")
	require.Equal(t, &Failure{Code: Rejected, Message: "no such harbour"}, err)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err = run(ctx, shellLink(t, "sleep 600; echo late"), "data.plain", "1")
	require.Error(t, err)
}
