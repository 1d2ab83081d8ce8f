package dht

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"hanse/ledger/identity"
)

// lie makes a node change its replies before it sends them.
func (n *node) lie(change func(*request, *reply)) {
	n.host.SetStreamHandler(n.protocol, func(stream network.Stream) {
		defer stream.Close()
		var req request
		if raw, _ := readMessage(stream); req.decode(raw) {
			r := n.answer(&req, stream.Conn().RemotePeer(), sourceOf(stream.Conn()))
			change(&req, r)
			_, _ = stream.Write(r.encode())
		}
	})
}

func whole(r record) entry {
	return entry{digest: r.lease.digest, ttl: MaxLifetime, scope: loopback, lease: r.lease.raw, content: r.content.raw}
}

func asClient(c *Config) { c.Mode = Client }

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
		old := whole(liar.shelf.get(agentNamed("alpha")))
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
		for range 2 {
			found := reader.find(feed)
			require.Contains(t, found, "alpha")
			require.LessOrEqual(t, len(found), MaxResults/2+1)
		}
	})
}

func TestTrustedAgentsSurviveHostileHolders(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, _, _ := w.three()
		plain := w.join(asClient)
		trusting := w.join(asClient, func(c *Config) {
			c.Trusted = func(string) []identity.AgentID {
				return []identity.AgentID{agentNamed("alpha"), agentNamed("gone"), agentNamed("other"), agentNamed("alpha")}
			}
		})
		a.publish(service{name: "alpha"})
		a.publish(service{name: "other", capabilities: []string{"compute.sum@1"}})
		sybil := whole(signed(t, service{name: "sybil"}, keyNamed("home"), 1))
		for _, n := range w.nodes[:3] {
			n.lie(func(req *request, r *reply) {
				if req.query != nil && req.query.key == n.capabilityKey(feed) {
					r.entries = []entry{sybil}
				}
			})
		}
		require.Equal(t, []string{"sybil"}, plain.find(feed))
		require.Equal(t, []string{"alpha", "sybil"}, trusting.find(feed))
		a.withdraw("alpha")
		time.Sleep(freshFor) // The holders hide the tombstone, so only the fetch by id can see it.
		require.Equal(t, []string{"sybil"}, trusting.find(feed))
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
		strict := w.join(func(c *Config) { c.WorkBits = 40 })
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
