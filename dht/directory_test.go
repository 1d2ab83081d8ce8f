package dht

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"hanse/dht/manifest"
	"hanse/ledger/identity"
)

func TestPublishFindWithdraw(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b, c := w.three()
		require.Empty(t, c.find(feed))
		require.Equal(t, 2, a.publish(service{name: "alpha-one"}))
		b.publish(service{name: "beta", capabilities: []string{feed + "@2"}})
		for _, n := range w.nodes {
			require.Equal(t, []string{"alpha-one", "beta"}, n.find(feed))
			require.Equal(t, []string{"beta"}, n.find(feed+"@2"))
		}
		named, err := c.Named(t.Context(), "alpha-one")
		require.NoError(t, err)
		require.Equal(t, []string{"alpha-one"}, names(named))
		require.Equal(t, a.host.ID(), named[0].Home.Peer())
		require.Equal(t, a.host.Addrs(), named[0].Addrs)
		require.Equal(t, payout, named[0].Payout)

		a.withdraw("alpha-one")
		for _, n := range w.nodes {
			_, err = n.get("alpha-one")
			require.ErrorIs(t, err, ErrNotFound)
			require.Equal(t, []string{"beta"}, n.find(feed))
		}
		a.publish(service{name: "alpha-one"})
		require.Equal(t, []string{"alpha-one", "beta"}, c.find(feed))

		require.NoError(t, b.Close())
		require.Equal(t, []string{"alpha-one"}, c.find(feed))
		_, err = b.Find(t.Context(), feed)
		require.ErrorIs(t, err, ErrClosed)
	})
}

func TestReplacingAndVisibility(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b, _ := w.three()
		a.publish(service{name: "alpha", capabilities: []string{feed + "@1", "compute.sum@1"}})
		require.Len(t, b.find("compute.sum"), 1)
		a.publish(service{name: "alpha"})
		require.Empty(t, b.find("compute.sum"))
		require.Len(t, b.find(feed), 1)

		a.publish(service{name: "alpha", visibility: manifest.Unlisted})
		require.Empty(t, b.find(feed))
		for _, it := range b.shelf.under(b.capabilityKey(feed), time.Now()) {
			require.Nil(t, it.content, "an unlisted manifest is not served under its old capability")
		}
		_, err := b.get("alpha")
		require.NoError(t, err)

		require.Zero(t, a.publish(service{name: "alpha", visibility: manifest.Private}))
		_, err = b.get("alpha")
		require.ErrorIs(t, err, ErrNotFound)
		a.publish(service{name: "secret", visibility: manifest.Private})
		require.Zero(t, b.shelf.get(idNamed("secret")))
	})
}

func TestListingsLastUntilTheHomeCrashes(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b, c := w.three(func(c *setup) { c.Lifetime = MinLifetime })
		a.publish(service{name: "alpha"})
		first := b.shelf.get(idNamed("alpha"))
		for range 20 {
			time.Sleep(1700 * time.Millisecond)
			require.Len(t, c.find(feed), 1)
		}
		renewed := b.shelf.get(idNamed("alpha"))
		require.Greater(t, renewed.lease.version, first.lease.version)
		require.Same(t, first.content, renewed.content, "a renewal does not check the manifest again")

		a.sim.SetOffline(true)
		time.Sleep(MinLifetime)
		require.Empty(t, c.find(feed))
		_, err := c.get("alpha")
		require.ErrorIs(t, err, ErrNotFound)
		time.Sleep(MaxSkew + 2*upkeepInterval)
		require.Zero(t, b.shelf.get(idNamed("alpha")))
	})
}

func TestLoneNodeAndLateJoiners(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a := w.join()
		require.Empty(t, a.find(feed))
		require.Zero(t, a.publish(service{name: "alpha"}))
		require.Len(t, a.find(feed), 1)

		b := w.start(w.network.Add())
		b.sim.Dial(a.sim)
		require.Len(t, b.find(feed), 1, "at once, and without Refresh")
		time.Sleep(time.Second)
		require.NotNil(t, b.shelf.get(idNamed("alpha")).content)
	})
}

func TestRestartWhileTheBootstrapNodeIsDown(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b, c := w.three()
		b.publish(service{name: "beta"})
		remembered := c.Peers()
		require.Len(t, remembered, 2)
		a.sim.SetOffline(true)
		sim := c.sim.Restart()
		require.NoError(t, c.Close())
		c = w.start(sim)
		c.Remember(remembered)
		require.NoError(t, c.Refresh(t.Context()))
		require.Len(t, c.find(feed), 1)
		time.Sleep(time.Second)
		require.NotNil(t, c.shelf.get(idNamed("beta")).content, "the home restocks a holder that restarted")
	})
}

func TestDeadPeerCostsOneWait(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b, c := w.three()
		a.publish(service{name: "alpha"})
		c.sim.SetOffline(true)
		search := func() { require.Len(t, b.find(feed), 1) }
		require.Less(t, timed(search), 7*testRoundTrip)
		var total time.Duration
		for range 50 {
			total += timed(search)
		}
		require.Less(t, total/50, testRoundTrip*5/4)
	})
}

func TestUnreachableIsNotEmpty(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b, c := w.three()
		a.sim.SetOffline(true)
		for range 3 {
			_, err := a.Find(t.Context(), feed)
			require.ErrorIs(t, err, ErrUnreachable)
			_, err = a.get("beta")
			require.ErrorIs(t, err, ErrUnreachable)
		}
		require.Zero(t, a.publish(service{name: "alpha"}))
		b.publish(service{name: "beta"})
		time.Sleep(3 * time.Minute)

		a.sim.SetOffline(false)
		time.Sleep(DefaultLifetime / 3)
		require.Len(t, a.find(feed), 2)
		require.Len(t, c.find(feed), 2)

		newcomer := w.start(w.network.Add())
		c.sim.SetOffline(true)
		newcomer.Remember([]peer.AddrInfo{c.sim.Info()})
		require.ErrorIs(t, newcomer.Refresh(t.Context()), ErrUnreachable)
	})
}

func TestMove(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b, c := w.three()
		old := service{name: "alpha"}.draft(t, a.sim.Key)
		_, err := b.Publish(t.Context(), old)
		require.ErrorIs(t, err, ErrMoved)
		_, err = a.Publish(t.Context(), old)
		require.NoError(t, err)
		b.publish(service{name: "alpha", before: old.Line})
		for range 3 {
			for _, n := range w.nodes {
				listings, err := n.Find(t.Context(), feed)
				require.NoError(t, err)
				require.Len(t, listings, 1)
				require.Equal(t, b.host.ID(), listings[0].Home.Peer())
			}
			time.Sleep(DefaultLifetime)
		}
		_, err = a.Publish(t.Context(), old)
		require.ErrorIs(t, err, ErrMoved)
		require.Len(t, c.find(feed), 1)
	})
}

func TestLedgerKnowsOfAMove(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a := w.join()
		old := service{name: "alpha"}.draft(t, a.sim.Key)
		later := service{name: "alpha", before: old.Line}.draft(t, keyNamed("elsewhere")).Line
		informed := w.join(func(c *setup) { c.LatestLine = func(identity.AgentID) identity.Line { return later } })
		uninformed := w.join()
		require.Equal(t, 1, a.publish(service{name: "alpha"}))
		require.Empty(t, informed.find(feed))
		require.Len(t, uninformed.find(feed), 1)
	})
}

func TestVersionRisesAfterTheClockStepsBack(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b, _ := w.three()
		a.publish(service{name: "alpha"})
		ahead := uint64(time.Now().Add(50 * time.Second).UnixMicro())
		p := a.publications()[0]
		a.mu.Lock()
		e, err := a.sign(p, p.right, p.current.content, ahead)
		a.mu.Unlock()
		require.NoError(t, err)
		_, err = a.announce(t.Context(), p, e)
		require.NoError(t, err)

		sim := a.sim.Restart()
		require.NoError(t, a.Close())
		a = w.start(sim)
		a.sim.Dial(b.sim)
		require.NotZero(t, a.publish(service{name: "alpha", capabilities: []string{"compute.sum@1"}}))
		require.Empty(t, b.find(feed))
		l, err := b.get("alpha")
		require.NoError(t, err)
		require.Greater(t, l.Version, ahead+1)
	})
}

func TestOnlyAnchorsAudit(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		anchored := func(c *setup) { c.Anchor = func(a identity.AgentID) bool { return a == agentNamed("anchor") } }
		a, b, _ := w.three(anchored)
		lax := w.join(func(c *setup) { c.Anchor = func(identity.AgentID) bool { return true } })
		audit := []string{"audit.ledger@1"}
		a.publish(service{name: "anchor", capabilities: audit})
		_, err := a.Publish(t.Context(), service{name: "pretender", capabilities: audit}.draft(t, a.sim.Key))
		require.ErrorIs(t, err, ErrNotAnchor)
		require.Zero(t, lax.publish(service{name: "pretender", capabilities: audit}))
		require.Equal(t, []string{"anchor"}, b.find("audit.ledger"))
	})
}

func TestGetIsCachedBriefly(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, _, _ := w.three()
		client := w.join(asClient)
		require.Equal(t, 2, a.publish(service{name: "alpha"}))
		get := func() {
			_, err := client.get("alpha")
			require.NoError(t, err)
		}
		require.NotZero(t, timed(get))
		require.Zero(t, timed(get))
		client.Forget(agentNamed("alpha"))
		require.NotZero(t, timed(get))
		time.Sleep(freshFor)
		require.NotZero(t, timed(get))

		client.publish(service{name: "gamma"})
		require.Len(t, a.find(feed), 2)
	})
}

func TestSharedSearchesAreNeverOlderThanTheirCaller(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b, _ := w.three()
		ctx, stop := context.WithCancel(t.Context())
		var crowd sync.WaitGroup
		for range 200 {
			crowd.Go(func() {
				for ctx.Err() == nil {
					_, _ = b.Find(ctx, feed)
				}
			})
		}
		for i := range 5 {
			b.publish(service{name: fmt.Sprint("own-", i)})
			a.publish(service{name: fmt.Sprint("other-", i)})
			require.Less(t, timed(func() { require.Len(t, b.find(feed), 2*i+2) }), 3*testRoundTrip)
		}
		stop()
		crowd.Wait()
	})
}

func TestAutomaticModeStopsServingWhenUnreachable(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, _, c := w.three()
		emitter, err := c.host.EventBus().Emitter(new(event.EvtLocalReachabilityChanged))
		require.NoError(t, err)
		defer emitter.Close()
		for _, step := range []struct {
			reachability network.Reachability
			holders      int
		}{{network.ReachabilityPrivate, 1}, {network.ReachabilityPublic, 2}} {
			require.NoError(t, emitter.Emit(event.EvtLocalReachabilityChanged{Reachability: step.reachability}))
			time.Sleep(time.Second)
			require.Equal(t, step.holders, a.publish(service{name: "alpha"}))
		}
	})
}

func TestFindPeer(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b, _ := w.three()
		hidden := w.start(w.network.Add(), still, asClient)
		hidden.sim.Dial(a.sim)
		time.Sleep(time.Second)
		found, err := b.FindPeer(t.Context(), hidden.host.ID())
		require.NoError(t, err)
		require.Equal(t, hidden.host.Addrs(), found.Addrs)
	})
}
