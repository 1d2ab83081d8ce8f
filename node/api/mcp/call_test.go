package mcp

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"hanse/node/api/native"
)

func TestAQuoteForAURLNamesNoAgent(t *testing.T) {
	node := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"capability": "GET"}`) }))
	defer node.Close()
	r, err := quote(t.Context(), &use{node: native.Client{URL: node.URL}}, OrderInput{Target: "https://seller.invalid/"})
	require.NoError(t, err)
	require.Equal(t, "GET", r.facts["capability"])
	require.NotContains(t, r.facts, "agent_id")
}
