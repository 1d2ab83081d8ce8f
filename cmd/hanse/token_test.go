package main

import (
	"encoding/json/jsontext"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/nodetest"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/node/api/native"
	"hanse/node/call"
	"hanse/node/tokens"
)

const dime = money.USD / 10

func dirOf(n *nodetest.Node) string { return string(n.Options.Folder) }

func newToken(t testing.TB, n *nodetest.Node, name string, limits ...string) native.Client {
	t.Helper()
	return native.Client{URL: n.URL, Token: mustJSON[tokens.Token](t, dirOf(n), append([]string{"token", "create", name}, limits...)...).Secret}
}

func buyAs(t testing.TB, token native.Client, id string) (call.Result, error) {
	return native.Do[call.Result](t.Context(), token, http.MethodPost, "/v1/node/calls", call.Order{ID: id, Target: nodetest.Capability, Input: jsontext.Value(nodetest.Input)})
}

func requireCode(t *testing.T, code string, err error) {
	t.Helper()
	require.Error(t, err)
	require.Equal(t, code, fault.From(err).Code, err.Error())
}

func TestBuyingTokens(t *testing.T) {
	net := nodetest.Start(t, nodetest.Options{Nodes: 2})
	buyer, service := net.Nodes[0], nodetest.Serve(t, nodetest.Echo)
	net.Nodes[1].Publish(nodetest.Offer{Price: "0.10"}, service)
	dir := dirOf(buyer)
	get := func(token native.Client, path string) error {
		_, err := native.Do[any](t.Context(), token, http.MethodGet, path, nil)
		return err
	}

	t.Run("a budget holds under calls at once, and across a restart", func(t *testing.T) {
		token := newToken(t, buyer, "crowd", "--per-day", "0.30")
		var bought atomic.Int64
		var calls sync.WaitGroup
		for i := range 12 {
			calls.Go(func() {
				if result, err := buyAs(t, token, fmt.Sprint("call-", i)); err != nil {
					assert.Equal(t, "over_budget", fault.From(err).Code, err)
				} else if assert.Equal(t, call.Completed, result.Status) {
					bought.Add(1)
				}
			})
		}
		calls.Wait()
		require.Equal(t, []int64{3, 3}, []int64{bought.Load(), service.Runs.Load()})
		buyer.Restart()
		buyer.AwaitPeers(1)
		nodetest.Await(t, "the seller", func() bool { return len(buyer.Find(nodetest.Capability)) == 1 })
		// The client keeps connections, which the restart closed.
		nodetest.Await(t, "the API", func() bool { return get(token, "/v1/node/budget") == nil })
		_, err := buyAs(t, token, "")
		requireCode(t, "over_budget", err)

		mustJSON[any](t, dir, "token", "set", "crowd", "--per-day", "0.40")
		_, err = buyAs(t, token, "")
		require.NoError(t, err)
		whole := mustJSON[native.Budget](t, dir, "budget")
		require.Equal(t, 4*dime, whole.Spent+whole.Reserved)
	})

	t.Run("each token has its own keys and sees its own calls", func(t *testing.T) {
		one, other, before := newToken(t, buyer, "one"), newToken(t, buyer, "other"), service.Runs.Load()
		first, err := buyAs(t, one, "order-1")
		require.NoError(t, err)
		one.Header = http.Header{"Idempotency-Key": {`"order-1"`}}
		again, err := buyAs(t, one, "")
		require.NoError(t, err)
		require.Equal(t, []string{"order-1", first.RequestID}, []string{again.ID, again.RequestID})
		for _, id := range []string{"order-1", "@one/order-1", first.RequestID} {
			requireCode(t, "not_found", get(other, "/v1/node/calls/"+url.PathEscape(id)))
			require.NoError(t, get(one, "/v1/node/calls/"+url.PathEscape(id)))
		}
		second, err := buyAs(t, other, "order-1")
		require.NoError(t, err)
		require.NotEqual(t, first.RequestID, second.RequestID)
		require.Equal(t, before+2, service.Runs.Load())
		history, err := native.Do[native.History](t.Context(), other, http.MethodGet, "/v1/node/calls", nil)
		require.NoError(t, err)
		require.Len(t, history.Calls, 1)
		require.Equal(t, first.RequestID, mustJSON[call.Result](t, dir, "calls", "@one/order-1").RequestID)
	})

	t.Run("a token steers nothing", func(t *testing.T) {
		token := newToken(t, buyer, "bound")
		for _, route := range []string{
			"PATCH /v1/node/budget", "PATCH /v1/node/tokens/bound", "POST /v1/node/tokens", "GET /v1/node/tokens", "POST /v1/node/wallet/transfers",
			"POST /v1/node/services", "POST /v1/node/drafts", "GET /v1/node/earnings", "GET /v1/node/status",
		} {
			method, path, _ := strings.Cut(route, " ")
			_, err := native.Do[any](t.Context(), token, method, path, map[string]any{})
			requireCode(t, "forbidden", err)
		}
		requireCode(t, "unauthorized", get(native.Client{URL: buyer.URL, Token: token.Token + "x"}, "/v1/node/budget"))
		requireCode(t, "unauthorized", get(native.Client{URL: buyer.URL, Token: "hanse_mcp_"}, "/v1/node/budget"))
	})

	t.Run("a misspelt limit is refused, and not ignored", func(t *testing.T) {
		_, err := native.Do[any](t.Context(), newToken(t, buyer, "typist"), http.MethodPost, "/v1/node/calls",
			jsontext.Value(`{"target": "data.echo", "input": {"text": "a"}, "max_price": 0.01}`))
		requireCode(t, "bad_request", err)
		require.ErrorContains(t, err, "max_price")
	})

	t.Run("revoking", func(t *testing.T) {
		old := newToken(t, buyer, "leaked")
		require.Equal(t, "token_exists", failure(t, dir, "token", "create", "leaked").Code)
		mustJSON[any](t, dir, "token", "revoke", "leaked")
		_, err := buyAs(t, old, "")
		requireCode(t, "revoked", err)
		require.NoError(t, get(newToken(t, buyer, "leaked"), "/v1/node/budget"))
		requireCode(t, "unauthorized", get(old, "/v1/node/budget"))
		require.NotContains(t, hanseIn(t, dir, "token", "list", "--json").stdout, tokens.Prefix)
	})

	t.Run("the node's own budget bounds every token", func(t *testing.T) {
		mustJSON[any](t, dir, "budget", "set", "--per-call", "0.05")
		_, err := buyAs(t, newToken(t, buyer, "rich", "--per-call", "100", "--per-day", "100"), "")
		requireCode(t, "over_budget", err)
	})
}
