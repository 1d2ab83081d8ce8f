package mcp

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"hanse/node/api/native"
	"hanse/node/call"
)

func TestFullReplySaysThatMoreEventsFollow(t *testing.T) {
	node := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", call.EventStream)
		for range 3 {
			fmt.Fprintf(w, "data: %s\n\n", strings.Repeat("a", longestText*2/3))
		}
	}))
	defer node.Close()
	u := &use{node: native.Client{URL: node.URL}, request: &sdk.CallToolRequest{Params: &sdk.CallToolParamsRaw{}}}
	var pending call.Result
	pending.ID, pending.Status = "long", call.Pending

	r, err := u.follow(t.Context(), pending, time.Now().Add(time.Minute), 0)
	require.NoError(t, err)
	require.Len(t, r.theirs["events"], 1)
	require.Equal(t, 1, r.facts["next_event"])
	require.Contains(t, r.facts["next"], "There is more")
}
