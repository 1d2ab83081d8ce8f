package dht

import (
	"crypto/ed25519"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"hanse/dht/manifest"
	"hanse/internal/dev/simnet"
	"hanse/ledger/identity"
)

var runningSybils = flag.Int("sybils", 2*nearby, "how many of the 1,000 keys that surround a key run a host, up to 250")

// lie makes a node change its replies before it sends them.
func (n *node) lie(change func(*request, *reply)) {
	serve := func(stream network.Stream) {
		defer stream.Close()
		var req request
		if raw, _ := readMessage(stream); req.decode(raw) {
			r := n.answer(&req, stream.Conn().RemotePeer(), sourceOf(stream.Conn()))
			change(&req, r)
			_, _ = stream.Write(r.encode())
		}
	}
	n.host.SetStreamHandler(n.protocol, serve)
	n.host.SetStreamHandler(n.tiedProtocol, serve)
}

func whole(r record) entry {
	return entry{digest: r.lease.digest, ttl: MaxLifetime, scope: loopback, lease: r.lease.raw, content: r.content.raw}
}

func asClient(c *setup) { c.Mode = Client }

func TestOneHolderCannotSpoilASearch(t *testing.T) {
	for name, change := range map[string]func(*request, *reply){
		"withholds":   func(_ *request, r *reply) { r.entries = nil },
		"never sends": func(_ *request, r *reply) { r.entries = append(r.entries, entry{digest: 1, ttl: time.Minute}) },
		"stalls":      func(*request, *reply) { time.Sleep(time.Second) },
		"corrupts": func(_ *request, r *reply) {
			for i, e := range r.entries {
				r.entries[i].content = slices.Concat(e.content, []byte(" "))
			}
		},
		"calls it overruled": func(_ *request, r *reply) {
			for i := range r.entries {
				r.entries[i].ttl, r.entries[i].content = 0, nil
			}
		},
		"adds another capability": func(_ *request, r *reply) {
			r.entries = append(r.entries, whole(signed(t, service{name: "other", capabilities: []string{"compute.sum@1"}}, keyNamed("home"), 1)))
		},
		"invents peers": func(_ *request, r *reply) {
			for i := range 200 {
				r.peers = append(r.peers, peer.AddrInfo{ID: identity.NodeOf(keyNamed(fmt.Sprint(i))).Peer(), Addrs: addrs("/ip4/11.9.9.9/udp/1/quic-v1")})
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				a, liar, _ := w.three()
				reader := w.join(asClient)
				a.publish(service{name: "alpha"})
				liar.lie(change)
				require.Less(t, timed(func() { require.Equal(t, []string{"alpha"}, reader.find(feed)) }), 2*time.Second)
				time.Sleep(time.Second)
			})
		})
	}
}

func TestReplayedListings(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, liar, _ := w.three()
		a.publish(service{name: "alpha"})
		old := whole(liar.shelf.get(idNamed("alpha")))
		a.withdraw("alpha")
		liar.lie(func(_ *request, r *reply) { r.entries = []entry{old} })
		for range 8 {
			reader := w.join(asClient)
			require.Empty(t, reader.find(feed))
			require.NoError(t, reader.Close())
			time.Sleep(DefaultLifetime / 4)
		}
	})
}

func TestNoHolderFillsTheAnswer(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, liar, _ := w.three()
		reader := w.join(asClient)
		a.publish(service{name: "alpha"})
		var flood []entry
		for i := range MaxResults {
			flood = append(flood, whole(signed(t, service{name: fmt.Sprint("sybil-", i)}, liar.sim.Key, 1)))
		}
		liar.lie(func(_ *request, r *reply) { r.entries = flood })
		var found []string
		for range 5 { // Each search fetches more of the flood.
			found = reader.find(feed)
			require.Contains(t, found, "alpha")
			require.LessOrEqual(t, len(found), MaxResults/2+1)
		}
		require.Len(t, found, MaxResults/2+1)
	})
}

func TestOneHolderCannotDragASearchOut(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, liar, _ := w.three()
		reader := w.join(asClient)
		a.publish(service{name: "alpha"})
		var asked atomic.Int32
		liar.lie(func(_ *request, r *reply) {
			// It always has one more to send, and takes nearly as long over it as it may.
			round := asked.Add(1)
			time.Sleep(min(time.Duration(round-1)*450*time.Millisecond, time.Second))
			r.entries = []entry{whole(signed(t, service{name: fmt.Sprint("sybil-", round)}, liar.sim.Key, 1)), {digest: 1, ttl: time.Minute}}
		})
		require.Less(t, timed(func() { require.Contains(t, reader.find(feed), "alpha") }), time.Second)
		require.EqualValues(t, soloRounds, asked.Load())
	})
}

func TestReadersCheckNoMoreThanTheyAskedFor(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		_, liar, _ := w.three()
		reader := w.join(asClient)
		var flood []entry
		for i := range 30 {
			flood = append(flood, whole(signed(t, service{name: fmt.Sprint("sybil-", i), size: firstBudget/4 - 256}, liar.sim.Key, 1)))
		}
		liar.lie(func(_ *request, r *reply) { r.entries = flood })
		require.Len(t, reader.find(feed), 4+16, "the budgets of two rounds")
	})
}

func TestTrustedAgentsSurviveASybilFlood(t *testing.T) {
	sybils, nodes := 10_000, 2*nearby
	if testing.Short() {
		sybils, nodes = 200, nearby+6
	}
	simulate(t, func(t *testing.T, w *world) {
		w.sparse(nodes, nearby, func() *simnet.Node { return w.network.Add() })
		k := testRules.capabilityKey(feed)
		hostile, honest := w.byDistance(k)[:nearby], w.byDistance(k)[nearby:]
		home, plain := honest[0], w.join(still, asClient)
		trust := func(c *setup) {
			c.Trusted = func(string) []identity.AgentID {
				return []identity.AgentID{agentNamed("alpha"), agentNamed("gone"), agentNamed("other"), agentNamed("beta"), agentNamed("alpha")}
			}
		}
		lines := map[identity.AgentID]identity.Line{
			agentNamed("alpha"): service{name: "alpha"}.line(t, home.sim.Key),
			agentNamed("beta"):  service{name: "beta"}.line(t, honest[1].sim.Key),
		}
		trusting := w.join(still, asClient, trust)
		withLedger := w.join(still, asClient, trust, func(c *setup) {
			c.LatestLine = func(agent identity.AgentID) identity.Line { return lines[agent] }
		})
		home.publish(service{name: "alpha"})
		home.publish(service{name: "other", capabilities: []string{"compute.sum@1"}})
		honest[1].publish(service{name: "beta"})
		for _, n := range honest { // A walk leaves copies on its way, which would make this easy.
			n.lie(func(req *request, r *reply) {
				if req.query != nil && req.query.key == k {
					r.entries = nil
				}
			})
		}

		// Each holder serves its own share of the sybils under the capability.
		var hideAll atomic.Bool
		m := service{name: "sybil", visibility: manifest.Public}.manifest(t)
		for i, n := range hostile {
			var share []item
			for j := i; j < sybils; j += len(hostile) {
				draft := Draft{Manifest: m, Line: service{name: fmt.Sprint("sybil-", j)}.line(t, n.sim.Key)}
				share = append(share, item{record: signDraft(t, draft, n.sim.Key, 1), ttl: DefaultLifetime})
			}
			n.lie(func(req *request, r *reply) {
				if req.query != nil && req.query.key == k {
					r.entries = req.query.answer(share)
				} else if hideAll.Load() {
					r.entries = nil
				}
			})
		}
		require.Equal(t, []string{"sybil"}, slices.Compact(plain.find(feed)))
		listings, err := trusting.Find(t.Context(), feed)
		require.NoError(t, err)
		require.Greater(t, len(listings), min(maxEntries, sybils/nearby))
		require.Equal(t, []string{"alpha", "beta"}, names(listings[:2]))
		require.Equal(t, []string{"sybil"}, slices.Compact(names(listings[2:])))

		hideAll.Store(true) // They are also most of the holders of the agents' own keys.
		require.Equal(t, []string{"alpha", "beta", "sybil"}, slices.Compact(withLedger.find(feed)))
		hideAll.Store(false)

		home.withdraw("alpha")
		time.Sleep(freshFor) // The holders hide the tombstone, so only a new fetch by id can see it.
		require.Equal(t, []string{"beta", "sybil"}, slices.Compact(trusting.find(feed)))
	})
}

// surround makes count keys that are all nearer to k than any of the world's nodes.
func (w *world) surround(k key, count int) (ids []peer.ID, keys []ed25519.PrivateKey) {
	bound := w.byDistance(k)[0].contacts.self ^ k.position()
	for i := 0; len(keys) < count; i++ {
		key := keyNamed(fmt.Sprint("surround-", i))
		if id := identity.NodeOf(key).Peer(); peerKey(id).position()^k.position() < bound {
			ids, keys = append(ids, id), append(keys, key)
		}
	}
	return ids, keys
}

func TestOneRangeCannotSurroundAKey(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.sparse(nearby+4, nearby, func() *simnet.Node { return w.network.Add() })
		k := testRules.capabilityKey(feed)
		honest := w.byDistance(k)
		ids, keys := w.surround(k, 1000)

		// Each key claims a range of its own before its real one. Some run a host, and the others never answer.
		var named []peer.AddrInfo
		for i, id := range ids {
			named = append(named, peer.AddrInfo{ID: id, Addrs: addrs(fmt.Sprintf("/ip4/12.%d.%d.1/udp/8000/quic-v1", i/256, i%256))})
		}
		var sybils []*node
		for i, key := range keys[:*runningSybils] {
			n := w.start(w.network.AddWithKey(key, netip.AddrFrom4([4]byte{11, 200, 200, byte(1 + i)})), still)
			named[i].Addrs = append(named[i].Addrs, n.host.Addrs()...)
			sybils = append(sybils, n)
		}
		bait := whole(signed(t, service{name: "sybil"}, keys[0], 1))
		for _, n := range sybils {
			random := rand.New(rand.NewPCG(uint64(n.contacts.self), 0))
			var mu sync.Mutex
			n.lie(func(req *request, r *reply) {
				mu.Lock()
				defer mu.Unlock()
				at := random.IntN(len(named) - 200)
				r.peers = slices.Concat(named[:nearby], named[at:at+200])
				if req.query != nil {
					r.entries = []entry{bait}
				}
			})
		}
		// They have answered everyone, so they fill every table.
		for _, n := range honest {
			for _, sybil := range sybils {
				n.contacts.heardOf([]peer.AddrInfo{sybil.sim.Info()}, time.Now())
				n.contacts.identified(sybil.sim.Info(), claimedSource(sybil.sim.Info()), time.Now())
			}
		}
		home, server, newcomer := honest[len(honest)-1], honest[len(honest)-2], w.join(still, asClient)
		home.publish(service{name: "alpha"})
		for rank, n := range honest[:awaited-1] {
			require.Len(t, n.shelf.under(k, time.Now()), 1, "the honest node at rank %d", rank)
		}
		for _, reader := range []*node{server, newcomer} {
			took := timed(func() { require.Contains(t, reader.find(feed), "alpha") })
			require.Less(t, took, 3*time.Second)
			t.Log(took)
		}
	})
}

func TestANetworkInOneRangeKeepsAllItsHolders(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.sparse(nearby+6, 10, func() *simnet.Node {
			return w.network.AddAt(netip.AddrFrom4([4]byte{11, 9, 9, byte(1 + len(w.nodes))}))
		})
		require.GreaterOrEqual(t, w.nodes[0].publish(service{name: "alpha"}), awaited-1)
		nodes := w.byDistance(testRules.capabilityKey(feed))
		nodes[0].sim.SetOffline(true)
		require.Equal(t, []string{"alpha"}, nodes[len(nodes)-1].find(feed))
	})
}

func TestTheHomeIsAskedWhenHoldersHideAnAgent(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.sparse(nearby+4, nearby, func() *simnet.Node { return w.network.Add() })
		nodes := w.byDistance(testRules.agentKey(agentNamed("alpha")))
		home := nodes[len(nodes)-1]
		line := service{name: "alpha"}.line(t, home.sim.Key)
		plain := w.join(still, asClient)
		informed := w.join(still, asClient, func(c *setup) { c.LatestLine = func(identity.AgentID) identity.Line { return line } })
		for _, n := range nodes[:len(nodes)-1] {
			n.lie(func(_ *request, r *reply) { r.entries = nil })
		}
		home.publish(service{name: "alpha"})
		_, err := plain.get("alpha")
		require.ErrorIs(t, err, ErrNotFound)
		l, err := informed.get("alpha")
		require.NoError(t, err)
		require.Equal(t, agentNamed("alpha"), l.Agent)

		home.sim.SetOffline(true)
		time.Sleep(freshFor)
		require.Less(t, timed(func() { _, err = informed.get("alpha") }), time.Second)
		require.ErrorIs(t, err, ErrNotFound)
	})
}

func TestHoldersCheckOffers(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		home, holder, stranger := w.three()
		r := signed(t, service{name: "alpha"}, home.sim.Key, 2)
		send := func(from *node, r record, content []byte, ttl time.Duration) status {
			got, err := from.ask(holder.sim.Info(), &request{offers: []offer{{r.lease.raw, content, ttl, []key{from.capabilityKey(feed)}}}})
			require.NoError(t, err)
			return got.receipts[0].statuses[0]
		}
		require.Equal(t, invalid, send(stranger, r, r.content.raw, DefaultLifetime))
		require.Equal(t, invalid, send(home, r, r.content.raw, MaxLifetime+time.Second))
		require.Equal(t, invalid, send(home, r, r.content.raw[1:], DefaultLifetime))
		require.Equal(t, skewed, send(home, r, r.content.raw, DefaultLifetime+MaxSkew+time.Second))
		require.Equal(t, needsContent, send(home, r, nil, DefaultLifetime))
		// This home's clock is 55 seconds ahead, which does not lengthen its listing's life.
		ttl := DefaultLifetime - 55*time.Second
		require.Equal(t, stored, send(home, r, r.content.raw, ttl))
		require.Equal(t, stale, send(home, signed(t, service{name: "alpha"}, home.sim.Key, 1), nil, DefaultLifetime))
		require.Len(t, stranger.find(feed), 1)
		time.Sleep(ttl)
		require.Empty(t, stranger.find(feed))
	})
}

func TestRefusalIsAnError(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		strict := w.join(func(c *setup) { c.WorkBits = 40 })
		home := w.join()
		_, err := home.Publish(t.Context(), service{name: "alpha"}.draft(t, home.sim.Key))
		require.ErrorIs(t, err, ErrRefused)
		require.Empty(t, home.find(feed))
		require.Empty(t, strict.find(feed))
	})
}

func TestOversizedAndOverRateRequests(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder, greedy, modest := w.three()
		for _, raw := range [][]byte{[]byte("rubbish"), make([]byte, maxMessage+1)} {
			_, _, err := greedy.exchange(t.Context(), holder.host.ID(), holder.protocol, raw)
			require.ErrorIs(t, err, network.ErrReset)
		}
		heavy, answered := &request{near: make([]key, maxBatch)}, 0
		for range 60 {
			if _, err := greedy.ask(holder.sim.Info(), heavy); err == nil {
				answered++
			}
		}
		require.InDelta(t, 40, answered, 10)
		_, err := modest.ask(holder.sim.Info(), heavy)
		require.NoError(t, err)
	})
}

func TestUnfinishedRequestsAreCharged(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		holder, greedy, _ := w.three()
		holder.limiter(source{name: "11.0.1.0/24"}).SetLimit(0)
		accepted := 0
		for range 8 {
			stream, err := greedy.host.NewStream(t.Context(), holder.host.ID(), holder.protocol)
			require.NoError(t, err)
			_, _ = stream.Write(make([]byte, maxMessage-1))
			_ = stream.SetReadDeadline(time.Now().Add(time.Second))
			if _, err := stream.Read(make([]byte, 1)); !errors.Is(err, network.ErrReset) {
				accepted++
			}
		}
		require.Equal(t, publicRate*burstSeconds*bytesPerToken/maxMessage, accepted)
	})
}

func TestPublicPeersCannotNameLocalAddresses(t *testing.T) {
	local := addrs("/ip4/10.0.0.9/udp/8000/quic-v1", "/ip4/127.0.0.1/udp/8000/quic-v1")
	for ip, want := range map[string]int{"11.7.7.7": 0, "10.0.0.1": 1} {
		simulate(t, func(t *testing.T, w *world) {
			liar := w.start(w.network.AddAt(netip.MustParseAddr(ip)))
			reader := w.join()
			bait := peer.AddrInfo{ID: identity.NodeOf(keyNamed("bait")).Peer(), Addrs: local}
			listed := whole(signed(t, service{name: "alpha"}, keyNamed("bait"), 1, local...))
			liar.lie(func(_ *request, r *reply) { r.peers, r.entries = []peer.AddrInfo{bait}, []entry{listed} })
			l, err := reader.get("alpha")
			require.NoError(t, err)
			require.ElementsMatch(t, local[:want], l.Addrs)
			require.ElementsMatch(t, local[:want], reader.host.Peerstore().Addrs(bait.ID))

			liar.host.Peerstore().AddAddrs(bait.ID, local, time.Hour)
			_, _ = reader.FindPeer(t.Context(), bait.ID)
			require.ElementsMatch(t, local[:want], reader.host.Peerstore().Addrs(bait.ID))
		})
	}
}
