package gateway

import (
	"testing"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/stretchr/testify/require"

	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/publish"
)

func TestTheOldestApplicationGivesWayAlsoAfterARestart(t *testing.T) {
	db, err := store.OpenMemory()
	require.NoError(t, err)
	defer db.Close()
	start := func() *Gateway {
		pending, err := lru.New[identity.AgentID, waiting](2)
		require.NoError(t, err)
		g := &Gateway{cfg: Config{Store: db}, pending: pending}
		require.NoError(t, g.loadPending())
		return g
	}
	expires := time.Now().Add(pendingTime)
	apply := func(g *Gateway, agent byte) {
		expires = expires.Add(time.Second)
		require.NoError(t, g.savePending(application{Guest: publish.Guest{Agent: identity.AgentID{agent}}, Expires: expires}))
	}

	g := start()
	apply(g, 1)
	apply(g, 2)
	apply(g, 1)
	g = start()
	apply(g, 3)
	want := []identity.AgentID{{1}, {3}}
	require.Equal(t, want, g.pending.Keys())
	stored, err := store.Keys(db, pendingPrefix)
	require.NoError(t, err)
	require.ElementsMatch(t, []string{want[0].String(), want[1].String()}, stored)
}
