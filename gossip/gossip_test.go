package gossip

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protodelim"

	"hanse/internal/p2p"
	"hanse/internal/store"
	"hanse/ledger"
	lt "hanse/ledger/ledgertest"
)

// live is a ledger behind a real libp2p host on loopback.
type live struct {
	*lt.Node
	host    host.Host
	service *Service
}

func serve(t testing.TB, n *lt.Node) *live { return serveWith(t, n, "news") }

// serveTopicOnly shares its news protocol with nobody, and so deals with every peer as with an earlier release.
func serveTopicOnly(t testing.TB, n *lt.Node) *live {
	return serveWith(t, n, "news/"+n.Self().String())
}

func serveWith(t testing.TB, n *lt.Node, news string, bootstrap ...peer.AddrInfo) *live {
	h, err := p2p.NewHost(n.Config.Key, []multiaddr.Multiaddr{multiaddr.StringCast("/ip4/127.0.0.1/tcp/0")}, nil, "test")
	require.NoError(t, err)
	service, err := start(h, n.Among, func() []peer.AddrInfo { return bootstrap }, slog.New(slog.DiscardHandler), news, news+"/2")
	require.NoError(t, err)
	l := &live{n, h, service}
	t.Cleanup(l.leave)
	return l
}

func (l *live) leave() {
	l.service.Close()
	_ = l.host.Close()
}

func (l *live) connect(t testing.TB, other *live) {
	require.NoError(t, l.host.Connect(t.Context(), peer.AddrInfo{ID: other.host.ID(), Addrs: other.host.Addrs()}))
}

func eventually(t testing.TB, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, 2*time.Minute, 5*time.Millisecond)
}

// row makes nodes that each know only the one before.
func row(t *testing.T, name string, size int) (nodes []*live) {
	for i := range size {
		nodes = append(nodes, serve(t, lt.New(t, fmt.Sprint(name, i))))
		if i > 0 {
			nodes[i].connect(t, nodes[i-1])
			eventually(t, func() bool { return slices.Contains(nodes[i-1].service.links.peers(), nodes[i].host.ID()) })
		}
	}
	return nodes
}

func agree(t testing.TB, nodes ...*live) {
	t.Helper()
	eventually(t, func() bool {
		return !slices.ContainsFunc(nodes, func(n *live) bool { return n.Digest(nil) != nodes[0].Digest(nil) })
	})
}

func TestABurstReachesEveryNodeAndALatecomer(t *testing.T) {
	const burst = 10_000
	nodes := row(t, "node", 5)
	author := nodes[0]
	var writers errgroup.Group
	writers.SetLimit(100)
	for i := range burst {
		writers.Go(func() error {
			_, err := author.Append(t.Context(), ledger.Entry{Type: lt.Note, Body: fmt.Appendf(nil, "%0200d", i)})
			return err
		})
	}
	require.NoError(t, writers.Wait())
	agree(t, nodes...)

	author.leave()
	late := serve(t, lt.New(t, "late"))
	late.connect(t, nodes[4])
	agree(t, author, late)
	for _, n := range append(nodes, late) {
		seen := map[string]bool{}
		require.NoError(t, n.Follow(lt.Note).Read(ledger.Follower{Add: func(r ledger.Record) { seen[string(r.Body)] = true }}))
		require.Len(t, seen, burst)
	}
}

// Two nodes take news, and the middle one only the topic. With no pulling, blocks cross both ways between them.
func TestGossipAloneCarriesBlocks(t *testing.T) {
	var nodes []*live
	for i, start := range []func(testing.TB, *lt.Node) *live{serve, serve, serveTopicOnly, serve, serve} {
		n := start(t, lt.New(t, fmt.Sprint("node", i)))
		n.host.RemoveStreamHandler(n.service.protocol)
		if nodes = append(nodes, n); i > 0 {
			n.connect(t, nodes[i-1])
		}
	}
	// The topic has no mesh until its first heartbeat, so new chains are tried until one gets through.
	attempt := 0
	eventually(t, func() bool {
		attempt++
		author := lt.NewAuthor(fmt.Sprint("author", attempt), 1)
		block := author.Notes(t, 1, "")[0]
		_, err := nodes[0].Accept(block)
		nodes[0].service.Announce(block, nil)
		return err == nil && len(nodes[4].Chains()) > 0
	})
	// A node keeps only so many blocks that overtook their parents.
	for round := range uint64(4) {
		for range 25 {
			nodes[0].Write(lt.NoteBy("ann", "hello"))
		}
		eventually(t, func() bool { return nodes[4].Chain(nodes[0].Self()).Blocks() == 25*(round+1) })
	}
	require.Empty(t, nodes[0].service.topic.ListPeers())
}

// stranger returns a bare host that says it speaks both protocols, and never answers.
func stranger(t *testing.T, name string, to *live) (h host.Host, tell func(message []byte)) {
	h, err := p2p.NewHost(lt.Key(name), nil, nil, "test")
	require.NoError(t, err)
	t.Cleanup(func() { _ = h.Close() })
	for _, id := range []protocol.ID{to.service.protocol, to.service.newsProtocol} {
		h.SetStreamHandler(id, func(network.Stream) {})
	}
	require.NoError(t, h.Connect(t.Context(), peer.AddrInfo{ID: to.host.ID(), Addrs: to.host.Addrs()}))
	eventually(t, func() bool { return slices.Contains(to.service.links.peers(), h.ID()) })
	stream, err := h.NewStream(t.Context(), to.host.ID(), to.service.newsProtocol)
	require.NoError(t, err)
	return h, func(message []byte) {
		_, err := stream.Write(append(binary.AppendUvarint(nil, uint64(len(message))), message...))
		require.NoError(t, err)
	}
}

func TestAnAnnouncerThatSendsNothingHidesNoBlockAndAForgerIsMuted(t *testing.T) {
	nodes := row(t, "node", 2)
	holder, n := nodes[0], nodes[1]
	holder.host.RemoveStreamHandler(holder.service.protocol)
	author := lt.NewAuthor("author", 1)
	blocks := author.Notes(t, 2, "")
	id := idOf(blocks[0].Place, blocks[0].Hash)
	silent, tell := stranger(t, "silent", n)
	tell(id.message(newsHave))
	eventually(t, func() bool { return n.service.announced.blocks.Contains(id.short()) })
	_, err := holder.Accept(blocks[0])
	require.NoError(t, err)
	holder.service.Announce(blocks[0], nil)
	agree(t, holder, n)

	forged := append([]byte{newsBlock}, blocks[1].Bytes()...)
	forged[len(forged)-1] ^= 1
	tell(forged)
	eventually(t, func() bool { return n.service.links.muted.Contains(silent.ID()) })
	require.EqualValues(t, 1, n.Chain(author.Node()).Blocks())
}

func TestSilentPeersDoNotHoldThePullSlots(t *testing.T) {
	n, holder := serve(t, lt.New(t, "node")), serve(t, lt.New(t, "holder"))
	_, err := holder.Accept(chains(t, 1)...)
	require.NoError(t, err)
	var silent []peer.ID
	for i := range concurrentRounds {
		h, _ := stranger(t, fmt.Sprint("silent", i), n)
		silent = append(silent, h.ID())
	}
	n.connect(t, holder)
	agree(t, holder, n)
	for _, id := range silent {
		streams := n.host.Network().ConnsToPeer(id)[0].GetStreams()
		require.True(t, slices.ContainsFunc(streams, func(s network.Stream) bool { return s.Protocol() == n.service.protocol }), "its round is still open")
	}
}

func TestAnAuthorWithTwoFacesIsCaught(t *testing.T) {
	west, east := row(t, "west", 3), row(t, "east", 3)
	liar := lt.NewAuthor("liar", 1)
	shared := liar.Block(t, lt.New(t, "liar").JoinEntry("ann"))
	twin := liar
	for i, blocks := range [][]*ledger.Block{liar.Notes(t, 9, "west"), twin.Notes(t, 5, "east")} {
		half := [][]*live{west, east}[i]
		_, err := half[0].Accept(append([]*ledger.Block{shared}, blocks...)...)
		require.NoError(t, err)
		agree(t, half...)
		require.Zero(t, half[2].Chain(liar.Node()).Fork)
	}

	west[2].connect(t, east[2])
	all := slices.Concat(west, east)
	agree(t, all...)
	for _, n := range all {
		require.Equal(t, ledger.At(1, 2), n.Chain(liar.Node()).Fork)
		require.Equal(t, shared.Hash, n.Chain(liar.Node()).Last().Hash)
		ann, err := n.Standing(lt.Agent("ann"))
		require.NoError(t, err)
		require.True(t, ann.Counts(shared.Place))
		require.False(t, ann.Counts(ledger.Place{Node: liar.Node(), Position: ledger.At(1, 2)}))
	}
}

func TestAFetchFromTheAuthorBringsWhatItHasOnlyStaged(t *testing.T) {
	author, reader := serve(t, lt.New(t, "author")), serve(t, lt.New(t, "reader"))
	author.Write(lt.NoteBy("ann", "sealed"))
	reader.connect(t, author)
	var staged ledger.Tip
	require.NoError(t, author.Config.Store.Update(func(tx *store.Tx) (err error) {
		staged, err = author.Stage(tx, lt.NoteBy("ann", "staged"))
		return err
	}))
	require.NoError(t, reader.service.FetchFrom(t.Context(), author.host.ID(), author.Self()))
	eventually(t, func() bool { return reader.Chain(author.Self()).Last().End == staged })
}

func TestFetchOnDemandWithAFullBudget(t *testing.T) {
	// A chain that is older than all others gets in only on demand.
	home := lt.New(t, "home", func(c *ledger.Config) { c.Now = func() time.Time { return time.Unix(1000, 0) } })
	ann := home.Join("ann")
	reader := lt.New(t, "reader", func(c *ledger.Config) { c.Budget = 256 << 10 })
	_, err := reader.Accept(chains(t, 30)...)
	require.NoError(t, err)
	history := serve(t, lt.New(t, "history"))
	history.Learn(home)
	n := serve(t, reader)
	n.connect(t, history)
	eventually(t, func() bool { return len(history.Chains()) > 1 && len(n.service.Neighbours()) == 1 })
	_, err = n.Agent(ann)
	require.ErrorIs(t, err, ledger.ErrUnknownAgent)

	eventually(t, func() bool {
		n.service.FetchAgent(t.Context(), ann)
		_, err = n.Agent(ann)
		return err == nil
	})
}

func TestAFloodOfIgnoredMessagesIsNotRemembered(t *testing.T) {
	const flood = 4 * queueSize
	n := serve(t, lt.New(t, "node"))
	flooder, err := p2p.NewHost(lt.Key("flooder"), nil, nil, "test")
	require.NoError(t, err)
	defer flooder.Close()
	require.NoError(t, flooder.Connect(t.Context(), peer.AddrInfo{ID: n.host.ID(), Addrs: n.host.Addrs()}))
	var rpc pb.RPC
	for i := range flood {
		rpc.Publish = append(rpc.Publish, &pb.Message{Data: fmt.Append([]byte{9}, i), Topic: new(Topic(lt.Rules.Network))})
	}
	stream, err := flooder.NewStream(t.Context(), n.host.ID(), pubsub.GossipSubID_v11)
	require.NoError(t, err)
	_, err = protodelim.MarshalTo(stream, &rpc)
	require.NoError(t, err)
	eventually(t, func() bool { return n.service.dropped.Load() == flood })
}

func TestOnlyProvenFaultsAreRejected(t *testing.T) {
	n := serve(t, lt.New(t, "node"))
	author := lt.NewAuthor("author", 1)
	blocks := author.Notes(t, 3, "")
	_, err := n.Accept(blocks[0])
	require.NoError(t, err)
	author.Next.Time = time.Now().Add(time.Hour)
	future := author.Notes(t, 1, "")[0]
	changed := func(at int) []byte {
		raw := slices.Clone(blocks[1].Bytes())
		raw[at] ^= 2
		return raw
	}
	for name, c := range map[string]struct {
		kind byte
		raw  []byte
		want pubsub.ValidationResult
	}{
		"early":         {newsBlock, blocks[2].Bytes(), pubsub.ValidationAccept},
		"held":          {newsBlock, blocks[0].Bytes(), pubsub.ValidationIgnore},
		"future":        {newsBlock, future.Bytes(), pubsub.ValidationIgnore},
		"later kind":    {9, nil, pubsub.ValidationIgnore},
		"later version": {newsBlock, changed(0), pubsub.ValidationIgnore},
		"forged":        {newsBlock, changed(200), pubsub.ValidationReject},
		"altered":       {newsBlock, changed(ledger.HeaderSize), pubsub.ValidationReject},
		"no fork":       {newsFork, slices.Repeat(blocks[1].Bytes()[:ledger.HeaderSize], 2), pubsub.ValidationReject},
	} {
		message := &pubsub.Message{Message: &pb.Message{Data: append([]byte{c.kind}, c.raw...)}}
		require.Equal(t, c.want, n.service.validate(t.Context(), "sender", message), name)
	}
}
