package dht

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p"
	kad "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multihash"
	"github.com/stretchr/testify/require"

	"hanse/internal/dev/simnet"
)

const (
	providers       = 40
	manifestBytes   = 2048
	wantedListings  = 20
	openConnections = 40
	searchers       = 8
	capabilities    = 15
	publishesEach   = 3
)

// figures are one row's samples. Times are in milliseconds.
type figures struct {
	Name                     string
	Ours, Stock, Connections []float64
}

// simulation runs stock kad-dht beside the directory on each host, with the same routing table.
type simulation struct {
	*world
	stock   map[*node]*kad.IpfsDHT
	offline map[*node]bool
	offers  []*offering

	mu   sync.Mutex
	rows []*figures
}

// offering is a capability and those who provide it.
type offering struct {
	name    string
	cid     cid.Cid
	homes   []*node
	records []record
	holders []*node // ours, then kad-dht's
}

func TestSimulation(t *testing.T) {
	if *figuresFile == "" {
		t.Skip("BenchmarkBesideKad runs this")
	}
	simulate(t, func(t *testing.T, w *world) {
		s := &simulation{world: w, stock: map[*node]*kad.IpfsDHT{}, offline: map[*node]bool{}}
		s.network.Loss = *packetLoss
		s.build()
		order := shuffled(len(s.nodes), *simulationSeed<<32)
		s.measureAll(order[:searchers], "offline=0%")
		for _, i := range order[len(order)*4/5:] {
			s.offline[s.nodes[i]] = true
			s.nodes[i].sim.SetOffline(true)
		}
		s.measureAll(order[searchers:2*searchers], "offline=20%")
		raw, err := json.Marshal(s.rows)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(*figuresFile, raw, 0o600))
	})
}

func (s *simulation) build() {
	s.sparse(*simulatedNodes, nearby, func() *simnet.Node { return s.network.Add(libp2p.DisableRelay()) })
	for _, n := range s.nodes {
		stock, err := kad.New(n.host, kad.ProtocolPrefix("/stock"), kad.Mode(kad.ModeServer), kad.BootstrapPeers(), kad.DisableAutoRefresh())
		require.NoError(s.t, err)
		s.t.Cleanup(func() { _ = stock.Close() })
		s.stock[n] = stock
		for _, c := range n.allContacts() {
			n.host.Peerstore().AddAddrs(c.ID, c.Addrs, peerstore.PermanentAddrTTL)
			_, _ = stock.RoutingTable().TryAddPeer(c.ID, true, false)
			_, _ = n.kad.RoutingTable().TryAddPeer(c.ID, true, false)
		}
	}
	for i := range capabilities {
		s.offers = append(s.offers, s.offer(fmt.Sprintf("data.feed-%d-%d@1", *simulationSeed, i), uint64(i)))
	}
}

func (n *node) allContacts() []contact {
	return n.contacts.nearest(0, 1<<20, func(*contact) bool { return true })
}

func (s *simulation) cidOf(name string) cid.Cid {
	hash, err := multihash.Sum([]byte(name), multihash.SHA2_256, -1)
	require.NoError(s.t, err)
	return cid.NewCidV1(cid.Raw, hash)
}

// offer gives a capability its providers, and puts kad-dht's records on the nearest nodes.
func (s *simulation) offer(name string, seed uint64) *offering {
	o := &offering{name: name, cid: s.cidOf(name)}
	o.holders = slices.Concat(s.byDistance(testRules.capabilityKey(name))[:replicas], s.byDistance(peerKey(peer.ID(o.cid.Hash())))[:nearby])
	for _, i := range shuffled(len(s.nodes), *simulationSeed<<16+seed)[:providers] {
		home := s.nodes[i]
		r := signed(s.t, service{name: fmt.Sprintf("agent-%d-%d", seed, i), capabilities: []string{name}, size: manifestBytes}, home.sim.Key, 1, home.host.Addrs()...)
		o.homes, o.records = append(o.homes, home), append(o.records, r)
		home.host.SetStreamHandler(protocol.ID("/manifest/"+name), func(stream network.Stream) {
			_, _ = stream.Write(r.listing(public).Bytes())
			_ = stream.Close()
		})
		for _, holder := range o.holders[replicas:] {
			require.NoError(s.t, s.stock[holder].ProviderStore().AddProvider(s.t.Context(), o.cid.Hash(), home.sim.Info()))
		}
	}
	return o
}

// shelve puts fresh listings on the nearest nodes.
func (s *simulation) shelve(o *offering) {
	until := time.Now().Add(MaxLifetime)
	for i, r := range o.records {
		home := o.homes[i]
		var err error
		r.lease, err = parseLease(testRules.signLease(home.sim.Key, r.lease.line, nil, r.content.hash, uint64(until.UnixMicro()), until, r.lease.addrs))
		require.NoError(s.t, err)
		for _, holder := range o.holders[:replicas] {
			holder.shelf.put(r, source{name: home.sim.IP.String()}, []key{testRules.capabilityKey(o.name)}, until)
		}
	}
}

// record adds one sample to a row. Stock is zero where kad-dht has no counterpart.
func (s *simulation) record(name string, ours, stock time.Duration, connections int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.rows, func(row *figures) bool { return row.Name == name })
	if i < 0 {
		i, s.rows = len(s.rows), append(s.rows, &figures{Name: name})
	}
	row := s.rows[i]
	row.Ours, row.Connections = append(row.Ours, milliseconds(ours)), append(row.Connections, float64(connections))
	if stock > 0 {
		row.Stock = append(row.Stock, milliseconds(stock))
	}
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// measureAll runs the searchers side by side, each starting at another capability, because most of
// the CPU goes on idle hosts' timers and so grows with the virtual time that passes.
func (s *simulation) measureAll(chosen []int, condition string) {
	for _, o := range s.offers {
		s.shelve(o)
	}
	var measuring sync.WaitGroup
	for turn, i := range chosen {
		measuring.Go(func() { s.measure(s.nodes[i], chosen, slices.Concat(s.offers[turn:], s.offers[:turn]), condition) })
	}
	measuring.Wait()
}

// measure takes one node's samples. Each starts from the same connections and routing table.
func (s *simulation) measure(n *node, rivals []int, offers []*offering, condition string) {
	table := s.stock[n].RoutingTable().ListPeers()
	var open []peer.ID
	var dialling sync.WaitGroup
	for _, i := range shuffled(len(s.nodes), uint64(n.contacts.self)) {
		// Another searcher would close the connection when it resets.
		if other := s.nodes[i]; len(open) < openConnections && !s.offline[other] && !slices.Contains(rivals, i) && slices.Contains(table, other.host.ID()) {
			open = append(open, other.host.ID())
			dialling.Go(func() { n.sim.Dial(other.sim) })
		}
	}
	dialling.Wait()
	time.Sleep(time.Second)
	cold := slices.DeleteFunc(n.allContacts(), func(c contact) bool { return !slices.Contains(table, c.ID) })
	require.NoError(s.t, n.Refresh(s.t.Context()))
	time.Sleep(time.Second)
	joined := n.allContacts()
	reset := func(contacts []contact) {
		time.Sleep(requestTimeout + time.Second)
		s.reset(n, open, table, contacts)
	}
	ours := func(name string, stock time.Duration, do func()) {
		before := len(n.host.Network().Peers())
		took := timed(do)
		time.Sleep(time.Second)
		s.record(name+"/"+condition, took, stock, len(n.host.Network().Peers())-before)
	}

	for _, o := range offers {
		if slices.Contains(o.holders, n) {
			continue
		}
		search := func() { require.Len(s.t, n.find(o.name), providers) }
		reset(joined)
		stock := s.stockSearch(n, o)
		reset(joined)
		ours("first-search", stock, search)
		ours("repeat-search", 0, search)
		reset(cold)
		ours("first-search-cold", stock, search)
	}
	for i := range publishesEach * min(len(s.offline), 1) {
		name := fmt.Sprintf("data.new-%x-%d", n.contacts.self, i)
		reset(joined)
		stock := timed(func() { require.NoError(s.t, s.stock[n].Provide(s.t.Context(), s.cidOf(name), true)) })
		reset(joined)
		ours("publish", stock, func() {
			require.GreaterOrEqual(s.t, n.publish(service{name: name[5:], capabilities: []string{name + "@1"}, size: manifestBytes}), awaited-1)
		})
		n.mu.Lock()
		clear(n.published) // Renewals would disturb the next sample.
		n.mu.Unlock()
	}
	s.reset(n, nil, table, cold)
}

// reset takes a node back to its starting state.
func (s *simulation) reset(n *node, open, table []peer.ID, contacts []contact) {
	routes := s.stock[n].RoutingTable()
	for _, other := range s.nodes {
		if id := other.host.ID(); !slices.Contains(open, id) {
			n.host.Network().(*swarm.Swarm).Backoff().Clear(id)
			if n.connected(id) {
				require.NoError(s.t, n.host.Network().ClosePeer(id))
			}
			if !slices.Contains(table, id) {
				routes.RemovePeer(id)
			}
		}
	}
	time.Sleep(time.Second)
	for _, id := range table {
		_, _ = routes.TryAddPeer(id, true, false)
		n.host.Peerstore().AddAddrs(id, n.contacts.lookup(peer.AddrInfo{ID: id}, time.Now()).Addrs, peerstore.PermanentAddrTTL)
	}
	n.contacts.mu.Lock()
	clear(n.contacts.byID)
	clear(n.contacts.buckets[:])
	for _, c := range contacts {
		n.contacts.admit(c, time.Now())
	}
	n.contacts.mu.Unlock()
	n.seen.mu.Lock()
	defer n.seen.mu.Unlock()
	n.seen.agents.Purge()
	n.seen.keys.Purge()
}

// stockSearch is the time until 20 manifests are in hand, fetching from each provider as it is found.
func (s *simulation) stockSearch(n *node, o *offering) time.Duration {
	ctx, enough := context.WithTimeout(s.t.Context(), time.Minute)
	defer enough()
	var fetching sync.WaitGroup
	var fetched atomic.Int32
	var took time.Duration
	began := time.Now()
	for provider := range s.stock[n].FindProvidersAsync(ctx, o.cid, 0) {
		fetching.Go(func() {
			n.host.Peerstore().AddAddrs(provider.ID, provider.Addrs, peerstore.TempAddrTTL)
			stream, err := n.host.NewStream(ctx, provider.ID, protocol.ID("/manifest/"+o.name))
			if err != nil {
				return
			}
			defer stream.Close()
			raw, _ := io.ReadAll(stream)
			if _, err := Verify(raw, testRules.network, testRules.workBits); err == nil && fetched.Add(1) == wantedListings {
				took = time.Since(began)
				enough()
			}
		})
	}
	fetching.Wait()
	require.NotZero(s.t, took)
	return took
}
