package history

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/ledger/identity"
	lt "hanse/ledger/ledgertest"
	"hanse/reputation"
)

// scorer is an Engine that reads its ledger only during catchUp, so that no read races with a write. Between those
// it waits inside its call of the clock. It needs a synctest bubble.
type scorer struct {
	t       testing.TB
	engine  *reputation.Engine
	anchors []identity.AgentID
	// gate holds a channel that is closed while the Engine may run.
	gate atomic.Pointer[chan struct{}]
	stop func()
}

func newScorer(t testing.TB, n *lt.Node, anchors ...identity.AgentID) *scorer {
	s := &scorer{t: t, anchors: anchors}
	now := func() time.Time {
		if gate := s.gate.Load(); gate != nil {
			<-*gate
		}
		return n.Config.Now()
	}
	var err error
	s.engine, err = reputation.Open(reputation.Config{Ledger: n.Ledger, Store: n.Config.Store, Key: lt.Key("onlooker"), Anchors: anchors, Now: now})
	require.NoError(t, err)
	s.gate.Store(new(make(chan struct{})))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.engine.Run(ctx, func(reputation.Change) {}) })
	s.stop = sync.OnceFunc(func() {
		cancel()
		close(*s.gate.Load())
		running.Wait()
	})
	t.Cleanup(s.stop)
	synctest.Wait()
	return s
}

func (s *scorer) catchUp() *reputation.View {
	close(*s.gate.Load())
	synctest.Wait()
	view, err := s.engine.Fresh(s.t.Context())
	synctest.Wait()
	s.gate.Store(new(make(chan struct{})))
	s.engine.SetAnchors(s.anchors) // It wakes the Engine, which goes on to the gate.
	synctest.Wait()
	require.NoError(s.t, err)
	return view
}
