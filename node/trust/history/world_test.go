package history

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/gossip"
	"hanse/ledger"
	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
	"hanse/reputation"
)

const day = 24 * time.Hour

// clock is shared by all nodes of a test.
type clock struct{ millis atomic.Int64 }

func newClock() *clock {
	c := new(clock)
	c.millis.Store(time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli())
	return c
}

func (c *clock) now() time.Time { return time.UnixMilli(c.millis.Load()).UTC() }

func (c *clock) skip(d time.Duration) { c.millis.Add(d.Milliseconds()) }

func operator(i int) string { return fmt.Sprint("operator ", i) }

func bootstrap() gossip.Role { return gossip.Bootstrap }

func asking(peer *ledger.Ledger) gossip.Ask {
	return func(_ context.Context, request []byte) ([]byte, error) { return gossip.Answer(peer, request) }
}

// score runs an Engine on a node until stop is called.
func score(t testing.TB, n *lt.Node, anchors ...identity.AgentID) (engine *reputation.Engine, stop func()) {
	engine, err := reputation.Open(reputation.Config{Ledger: n.Ledger, Store: n.Config.Store, Key: lt.Key("onlooker"), Anchors: anchors, Now: n.Config.Now})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { engine.Run(ctx, func(reputation.Change) {}) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return engine, stop
}

func fresh(t testing.TB, engine *reputation.Engine) *reputation.View {
	view, err := engine.Fresh(t.Context())
	require.NoError(t, err)
	return view
}
