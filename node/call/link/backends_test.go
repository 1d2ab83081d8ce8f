package link

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/dht/manifest"
)

func TestBackendsShareCallsAndEachHasItsOwnHealth(t *testing.T) {
	var sick [3]atomic.Bool
	var servers []*httptest.Server
	for i := range sick {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/health" && sick[i].Load() {
				w.WriteHeader(http.StatusInternalServerError)
			}
			fmt.Fprint(w, i)
		}))
		defer server.Close()
		servers = append(servers, server)
	}
	m := &manifest.Manifest{Capabilities: []manifest.Capability{{ID: "data.echo@1"}}}
	pool, err := New(Spec{To: servers[0].URL, Backends: []string{servers[1].URL, servers[2].URL}, Health: servers[0].URL + "/health"}, m, "", Env{})
	require.NoError(t, err)
	sixCalls := func() (served [3]int) {
		for range 6 {
			reply, err := pool.Run(t.Context(), Job{Capability: "data.echo@1", Input: []byte("{}")})
			require.NoError(t, err)
			body, err := io.ReadAll(reply.Body)
			require.NoError(t, err)
			require.NoError(t, reply.Body.Close())
			served[body[0]-'0']++
		}
		return served
	}
	afterChecks := func(want [3]int) {
		t.Helper()
		for began := time.Now(); pool.Probe(t.Context()) != nil || sixCalls() != want; {
			require.Less(t, time.Since(began), time.Minute, "the calls never went %v", want)
		}
	}
	require.Equal(t, [3]int{2, 2, 2}, sixCalls())
	sick[1].Store(true)
	afterChecks([3]int{3, 0, 3})
	sick[1].Store(false)
	afterChecks([3]int{2, 2, 2})

	servers[0].Close()
	client.CloseIdleConnections()
	require.Equal(t, [3]int{0, 3, 3}, sixCalls(), "a call that finds a backend gone takes the next")
}
