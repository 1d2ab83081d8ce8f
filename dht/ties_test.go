package dht

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"hanse/internal/dev/simnet"
)

// settle publishes alpha, and waits until the holder has a long lease of it.
func (n *node) settle(holder *node) {
	n.publish(service{name: "alpha"})
	time.Sleep(DefaultLifetime)
	require.Greater(n.t, holder.leaseLeft(), DefaultLifetime)
}

func (n *node) leaseLeft() time.Duration {
	return time.Until(n.shelf.get(idNamed("alpha")).lease.expires)
}

// requireHeld looks at the shelf itself, where no other holder can cover a gap.
func (n *node) requireHeld(span time.Duration) {
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(time.Second) {
		require.Len(n.t, n.shelf.under(n.capabilityKey(feed), time.Now()), 1)
	}
}

func TestATiedListingIsSeldomRenewedAndEndsSoonAfterACrash(t *testing.T) {
	for name, crash := range map[string]func(w *world, home, holder *node){
		"stays down": func(_ *world, home, _ *node) { home.sim.SetOffline(true) },
		"comes back without it": func(w *world, home, holder *node) {
			w.start(home.sim.Restart()).sim.Dial(holder.sim)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				home, holder, reader := w.three()
				home.settle(holder)
				versions := map[uint64]bool{}
				for range 25 {
					holder.requireHeld(time.Minute)
					versions[holder.shelf.get(idNamed("alpha")).lease.version] = true
				}
				require.LessOrEqual(t, len(versions), 5)

				require.Greater(t, holder.leaseLeft(), 2*DefaultLifetime)
				crash(w, home, holder)
				time.Sleep(DefaultLifetime)
				require.Empty(t, reader.find(feed))
			})
		})
	}
}

func TestAClosedConnectionLeavesNoGap(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		home, holder, _ := w.three()
		home.settle(holder)
		for range 4 {
			require.NoError(t, holder.host.Network().ClosePeer(home.host.ID()))
			holder.requireHeld(DefaultLifetime + 7*time.Second)
		}
	})
}

func TestAHolderOfAnEarlierReleaseGetsOnlyShortLeases(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		home, holder, _ := w.three()
		home.settle(holder)
		older := w.start(w.network.Add())
		older.host.RemoveStreamHandler(older.tiedProtocol)
		synctest.Wait()
		older.sim.Dial(home.sim)
		time.Sleep(time.Second)
		require.Zero(t, older.shelf.get(idNamed("alpha")))
		time.Sleep(DefaultLifetime / 3)
		for range 12 {
			older.requireHeld(time.Minute)
			require.LessOrEqual(t, older.leaseLeft(), DefaultLifetime)
		}
		home.sim.SetOffline(true)
		time.Sleep(DefaultLifetime)
		require.Empty(t, older.find(feed))
	})
}

func TestATombstoneOutlastsALongLease(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		home, liar, _ := w.three()
		home.settle(liar)
		old := whole(liar.shelf.get(idNamed("alpha")))
		require.NoError(t, home.Close())
		require.NoError(t, home.host.Close())
		liar.lie(func(_ *request, r *reply) { r.entries = []entry{old} })
		for range 12 {
			reader := w.start(w.network.Add(), asClient)
			reader.sim.Dial(liar.sim)
			require.Empty(t, reader.find(feed))
			require.NoError(t, reader.Close())
			time.Sleep(time.Minute)
		}
	})
}

func TestASettledListingFollowsANetworkThatGrows(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		home, holder, other := w.three(still)
		home.settle(holder)
		// They meet the holders, and never the home.
		var newcomers []*node
		for range quorum {
			n := w.start(w.network.Add(), still)
			synctest.Wait() // The host learns of its own protocols.
			n.sim.Dial(holder.sim)
			n.sim.Dial(other.sim)
			newcomers = append(newcomers, n)
		}
		time.Sleep(DefaultLifetime / 2)
		for _, n := range newcomers {
			n.requireHeld(time.Second)
		}
	})
}

func TestASettledListingFollowsANetworkThatGrowsInOneRange(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		add := func() *node {
			n := w.start(w.network.AddAt(netip.AddrFrom4([4]byte{11, 9, 9, byte(1 + len(w.nodes))})), still)
			synctest.Wait() // The host learns of its own protocols.
			return n
		}
		home, holder := add(), add()
		home.sim.Dial(holder.sim)
		home.settle(holder)
		for range quorum {
			add().sim.Dial(holder.sim)
		}
		time.Sleep(DefaultLifetime / 2)
		for _, n := range w.nodes {
			n.requireHeld(time.Second)
		}
	})
}

func TestARenewalThatMissedTheHoldersIsRepeated(t *testing.T) {
	for name, hinder := range map[string]func(holder *node, hindered bool){
		"out of reach": func(holder *node, hindered bool) { holder.sim.SetOffline(hindered) },
		"refusing": func(holder *node, hindered bool) {
			holder.shelf.mu.Lock()
			defer holder.shelf.mu.Unlock()
			holder.shelf.limits = defaultLimits
			if hindered {
				holder.shelf.limits = limits{}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				w.sparse(holders+2, nearby, func() *simnet.Node { return w.network.Add() })
				nodes := w.byDistance(testRules.capabilityKey(feed))
				home, holding := nodes[len(nodes)-1], nodes[:replicas]
				home.settle(holding[0])
				time.Sleep(home.leaseLeft() - DefaultLifetime - time.Second)
				for _, n := range holding {
					hinder(n, true)
				}
				time.Sleep(requestTimeout + 2*time.Second)
				for _, n := range holding {
					hinder(n, false)
				}
				holding[0].requireHeld(DefaultLifetime)
				for _, n := range holding {
					n.requireHeld(time.Second)
					require.Greater(t, n.leaseLeft(), DefaultLifetime, "it settles again")
				}
			})
		})
	}
}

func TestAHomeThatWakesFromSleepSignsANewLease(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		home, holder := w.join(), w.join()
		home.settle(holder)
		const asleep = 3 * MaxSkew
		time.Sleep(asleep + time.Second)
		// The monotonic clock of a machine stands still while it sleeps, and its connections are lost.
		synctest.Wait()
		e := home.publications()[0].current
		e.until = e.until.Add(asleep)
		require.NoError(t, holder.host.Network().ClosePeer(home.host.ID()))
		time.Sleep(time.Second)
		home.sim.Dial(holder.sim)
		holder.requireHeld(DefaultLifetime)
	})
}

func TestPeersAreStillFoundLongAfterTheirConnectionsClosed(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		middle, sought := w.join(still), w.join(still)
		time.Sleep(time.Second)
		require.NoError(t, middle.host.Network().ClosePeer(sought.host.ID()))
		for range 6 {
			time.Sleep(visitEvery)
			middle.tendKad()
		}
		seeker := w.start(w.network.Add(), still, asClient)
		seeker.sim.Dial(middle.sim)
		time.Sleep(time.Second)
		found, err := seeker.FindPeer(t.Context(), sought.host.ID())
		require.NoError(t, err)
		require.Equal(t, sought.host.Addrs(), found.Addrs)
	})
}

// Only the peers that are connected to a client can tell where it is, and those nearest to it are asked.
func TestAClientReturnsToItsNearestPeers(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.sparse(nearby, nearby, func() *simnet.Node { return w.network.Add() })
		client := w.join(asClient)
		nearest := w.byDistance(peerKey(client.host.ID()))[1]
		time.Sleep(settlingTime + time.Minute)
		for range 3 {
			require.NoError(t, nearest.host.Network().ClosePeer(client.host.ID()))
			time.Sleep(visitEvery)
			require.True(t, nearest.connected(client.host.ID()))
		}
	})
}

func TestAVisitDialsAContactThatWasLost(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b := w.start(w.network.Add(), still), w.start(w.network.Add(), still)
		a.contacts.missed(b.sim.Info(), time.Now())
		a.visit()
		require.True(t, a.connected(b.host.ID()))
	})
}
