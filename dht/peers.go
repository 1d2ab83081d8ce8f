package dht

import (
	"context"
	"crypto/rand"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
)

const (
	// MaxRemembered is how many peers Peers returns and Remember takes.
	MaxRemembered = 256
	// A node asks firstSurvey peers for their contacts when it joins, and then laterSurvey: each minute at first,
	// and once it has settled, each laterSurveyEvery.
	firstSurvey      = 16
	laterSurvey      = 2
	settlingTime     = 10 * time.Minute
	laterSurveyEvery = time.Hour
	// visitEvery is how often a node dials some contact, which joins the parts of a network that was split.
	visitEvery = 10 * time.Minute
)

// Refresh joins the network through the peers that are connected or remembered. It meets this
// node's neighbours and gathers contacts, and does not wait long for dead peers. It returns
// ErrUnreachable if there are peers to ask and none answers. The directory repeats it by itself
// while it has no connection.
func (d *Directory) Refresh(ctx context.Context) error {
	d.meetConnected()
	k := peerKey(d.host.ID())
	w := d.newWalk(k)
	w.seed(MaxRemembered, func(*contact) bool { return true })
	for _, c := range w.candidates {
		c.doubted = false
	}
	err := w.cover(ctx, nearby, func(c contact) func() []peer.AddrInfo {
		r, err := d.ask(c.AddrInfo, &request{near: []key{k}, count: nearby})
		if err != nil {
			return nil
		}
		// kad-dht would add it too, but only after a check of its own. A full bucket is no fault.
		_, _ = d.kad.RoutingTable().TryAddPeer(c.ID, true, true)
		return func() []peer.AddrInfo { return r.peers }
	})
	if err != nil {
		return err
	}
	if !w.reached && !w.alone() {
		return ErrUnreachable
	}
	if len(w.known) > nearby {
		d.survey(ctx, firstSurvey)
	}
	return nil
}

// survey asks some connected peers, chosen at random, for their contacts.
func (d *Directory) survey(ctx context.Context, count int) {
	var asking sync.WaitGroup
	for _, c := range d.connectedContacts(count) {
		asking.Add(1)
		if !d.spawn(func() {
			defer asking.Done()
			if r, err := d.ask(c.AddrInfo, &request{near: []key{randomKey()}, count: maxPeers - 1}); err == nil {
				d.contacts.heardOf(r.peers, time.Now())
			}
		}) {
			asking.Done()
		}
	}
	ctx, cancel := context.WithTimeout(ctx, minTimeout)
	defer cancel()
	go func() {
		asking.Wait()
		cancel()
	}()
	<-ctx.Done()
}

// forgetBackoffs lets some contacts be dialled again at once. While this node is cut off, failed dials say nothing of them.
func (d *Directory) forgetBackoffs() {
	if dialer, ok := d.host.Network().(*swarm.Swarm); ok {
		for _, c := range d.contacts.nearest(randomKey().position(), quorum, func(c *contact) bool { return !c.met.IsZero() }) {
			dialer.Backoff().Clear(c.ID)
		}
	}
}

// visit asks the contact nearest a random key for its neighbours, whether or not it answered last time.
func (d *Directory) visit() {
	k := randomKey()
	for _, c := range d.contacts.nearest(k.position(), 1, func(*contact) bool { return true }) {
		if r, err := d.ask(c.AddrInfo, &request{near: []key{k}, count: nearby}); err == nil {
			d.contacts.heardOf(r.peers, time.Now())
		}
	}
}

// revisitNeighbours connects again to the contacts nearest this node, who are asked where it is.
func (d *Directory) revisitNeighbours() {
	now := time.Now()
	for _, c := range d.contacts.nearest(d.contacts.self, quorum, func(c *contact) bool { return c.good(now) }) {
		if !d.connected(c.ID) {
			_, _ = d.ask(c.AddrInfo, &request{}) // One that is silent gives way to the next.
		}
	}
}

func (d *Directory) connectedContacts(count int) (chosen []contact) {
	now, connected := time.Now(), d.host.Network().Peers()
	mathrand.Shuffle(len(connected), func(i, j int) { connected[i], connected[j] = connected[j], connected[i] })
	for _, id := range connected {
		if c := d.contacts.lookup(peer.AddrInfo{ID: id}, now); c.good(now) && len(chosen) < count {
			chosen = append(chosen, c)
		}
	}
	return chosen
}

func randomKey() (k key) {
	rand.Read(k[:])
	return k
}

// FindPeer looks up a node's addresses.
func (d *Directory) FindPeer(ctx context.Context, id peer.ID) (peer.AddrInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, walkTimeout)
	defer cancel()
	return d.kad.FindPeer(ctx, id)
}

// Peers returns the peers worth remembering across a restart: those that answered last come first.
func (d *Directory) Peers() []peer.AddrInfo {
	all := d.contacts.nearest(d.contacts.self, 4*bucketSize, func(c *contact) bool { return !c.met.IsZero() && len(c.Addrs) > 0 })
	slices.SortStableFunc(all, func(a, b contact) int { return b.met.Compare(a.met) })
	var peers []peer.AddrInfo
	for _, c := range all[:min(len(all), MaxRemembered)] {
		peers = append(peers, c.AddrInfo)
	}
	return peers
}

// Remember adds peers to try, such as bootstrap nodes and what Peers returned in an earlier run.
// Their addresses are taken as given. A node that knows of no peer takes itself for the whole network.
func (d *Directory) Remember(peers []peer.AddrInfo) {
	for _, p := range peers[:min(len(peers), MaxRemembered)] {
		d.contacts.remember(p, time.Now())
	}
}

// meetConnected adds the connected peers that serve and are not yet contacts.
func (d *Directory) meetConnected() {
	for _, conn := range d.host.Network().Conns() {
		id := conn.RemotePeer()
		serves, _ := d.host.Peerstore().SupportsProtocols(id, d.protocol)
		if len(serves) > 0 && d.contacts.lookup(peer.AddrInfo{ID: id}, time.Now()).met.IsZero() {
			d.meet(conn, d.host.Peerstore().Addrs(id))
		}
	}
}

func (d *Directory) meet(conn network.Conn, addrs []multiaddr.Multiaddr) peer.AddrInfo {
	// The address that we dialled stands in for a name, which others would not take from us.
	if dialled := conn.RemoteMultiaddr(); conn.Stat().Direction == network.DirOutbound && !multiaddr.Contains(addrs, dialled) {
		addrs = append([]multiaddr.Multiaddr{dialled}, addrs...)
	}
	from := sourceOf(conn)
	p := peer.AddrInfo{ID: conn.RemotePeer(), Addrs: from.scope.filter(addrs)}
	d.contacts.identified(p, from, time.Now())
	return p
}

// watch follows the host's events until the subscription closes.
func (d *Directory) watch(events event.Subscription) {
	for e := range events.Out() {
		switch e := e.(type) {
		case event.EvtPeerIdentificationCompleted:
			if !slices.Contains(e.Protocols, d.protocol) {
				d.contacts.remove(e.Peer)
			} else if p := d.meet(e.Conn, e.ListenAddrs); !e.Conn.Stat().Limited {
				d.queueWelcome(p)
			}
		case event.EvtLocalAddressesUpdated:
			d.renewSoon()
		case event.EvtLocalReachabilityChanged:
			if d.config.Mode == Automatic {
				d.setServing(e.Reachability != network.ReachabilityPrivate)
			}
		}
	}
}

// queueWelcome runs one welcome at a time for each peer, and one more if it connects again meanwhile.
func (d *Directory) queueWelcome(p peer.AddrInfo) {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, running := d.welcoming[p.ID]
	d.welcoming[p.ID] = running
	if running {
		return
	}
	d.spawn(func() {
		for again := true; again; {
			d.welcome(p)
			d.mu.Lock()
			again = d.welcoming[p.ID]
			if again {
				d.welcoming[p.ID] = false
			} else {
				delete(d.welcoming, p.ID)
			}
			d.mu.Unlock()
		}
	})
}
