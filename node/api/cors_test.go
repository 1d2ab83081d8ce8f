package api

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWhichPagesGetIn(t *testing.T) {
	const execute, internet, local = "/v1/network/agents/a/execute", "93.184.216.34:1", "127.0.0.1:1"
	for name, c := range map[string]struct {
		client, origin, path string
		allowed              bool
	}{
		"over the internet":        {internet, "https://shop.example", execute, true},
		"on loopback":              {local, "https://shop.example", execute, false},
		"on a private network":     {"192.168.1.7:1", "https://shop.example", execute, false},
		"in the node's own range":  {"151.101.9.9:1", "https://shop.example", execute, false},
		"listed":                   {local, "https://mine.example", execute, true},
		"listed with any port":     {local, "http://localhost:3000", "/discovery/search", true},
		"named like a listed one":  {local, "http://localhost.evil.example", execute, false},
		"a route with a token":     {internet, "https://mine.example", "/v1/node/calls", false},
		"a route with a secret":    {internet, "https://mine.example", "/v1/network/results", false},
		"a path that climbs":       {internet, "https://mine.example", "/discovery/../v1/node/calls", false},
		"a page without an origin": {local, "null", execute, false},
	} {
		for _, method := range []string{http.MethodOptions, http.MethodPost} {
			served := false
			handler := AllowPages([]string{"https://Mine.example/", "http://localhost:*"}, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served = true }))
			ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.IPv4(151, 101, 1, 1)})
			request, reply := httptest.NewRequestWithContext(ctx, method, c.path, nil), httptest.NewRecorder()
			request.RemoteAddr = c.client
			request.Header.Set("Origin", c.origin)
			handler.ServeHTTP(reply, request)
			require.Equal(t, c.allowed, reply.Header().Get("Access-Control-Allow-Origin") == "*", "%s: %s", name, method)
			require.NotContains(t, reply.Header().Get("Access-Control-Allow-Headers"), "Authorization")
			if method == http.MethodPost {
				require.Equal(t, c.allowed, served, name)
			}
		}
	}
}
