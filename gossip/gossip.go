// Package gossip spreads new blocks and fork proofs, and pulls from peers whatever that misses.
package gossip

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"hanse/internal/pace"
	"hanse/ledger"
	"hanse/ledger/identity"
)

// Service keeps one ledger in step with the network.
type Service struct {
	host   host.Host
	ledger *ledger.Ledger
	puller *Puller
	// bootstrap lists the nodes that keep every block, and whose checkpoints are taken.
	bootstrap func() []peer.AddrInfo
	// downSince has the time at which a dial of each last failed.
	downSince sync.Map
	// protocol is for pulling. briefProtocol is newsProtocol with short ids and subscriptions.
	protocol, newsProtocol, briefProtocol protocol.ID
	log                                   *slog.Logger

	links     *links
	feeds     *feeds
	announced *announced
	topic     *pubsub.Topic
	outbox    chan []byte
	inbox     chan arrival
	relaying  pace.Limits[identity.NodeKey]
	serving   *server
	peers     *schedule
	dropped   atomic.Uint64

	stop    context.CancelFunc
	workers sync.WaitGroup
}

// OpenLedger makes a ledger that has those peers. It must not use them yet.
type OpenLedger func(ledger.Peers) (*ledger.Ledger, error)

// Start opens a ledger, and serves its network's protocols. It finds no peers: it uses those that
// the host is connected to, and dials only for old blocks and checkpoints. bootstrap may be nil.
func Start(h host.Host, open OpenLedger, bootstrap func() []peer.AddrInfo, log *slog.Logger) (*Service, error) {
	return start(h, open, bootstrap, log, "news/1", "news/2")
}

func start(h host.Host, open OpenLedger, bootstrap func() []peer.AddrInfo, log *slog.Logger, newsName, briefName string) (*Service, error) {
	if bootstrap == nil {
		bootstrap = func() []peer.AddrInfo { return nil }
	}
	s := &Service{
		host: h, log: log, bootstrap: bootstrap, links: newLinks(), feeds: newFeeds(), announced: newAnnounced(),
		outbox: make(chan []byte, queueSize), inbox: make(chan arrival, queueSize),
		relaying: pace.New[identity.NodeKey](pacedKeys), peers: newSchedule(),
	}
	l, err := open(s)
	if err != nil {
		return nil, err
	}
	prefix := "/hanse/" + l.Rules().Network.String() + "/"
	s.ledger, s.puller, s.serving = l, NewPuller(l), newServer(l)
	s.puller.stored = s.relayPulled
	s.protocol, s.newsProtocol, s.briefProtocol = Protocol(l.Rules().Network), protocol.ID(prefix+newsName), protocol.ID(prefix+briefName)

	met, err := h.EventBus().Subscribe(new(event.EvtPeerIdentificationCompleted))
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	if err := s.joinTopic(ctx); err != nil {
		stop()
		return nil, errors.Join(err, met.Close())
	}
	listen := func(stream network.Stream) { s.listen(ctx, stream) }
	h.SetStreamHandler(s.briefProtocol, listen)
	h.SetStreamHandler(s.newsProtocol, listen)
	serve := func(stream network.Stream) { s.serving.handle(ctx, stream) }
	h.SetStreamHandler(s.protocol+compressed, serve)
	h.SetStreamHandler(s.protocol, serve)
	s.workers.Go(func() { s.publish(ctx) })
	s.workers.Go(func() { s.ingest(ctx) })
	s.workers.Go(func() { s.patrol(ctx, met) })
	s.workers.Go(func() { s.runRounds(ctx) })
	s.workers.Go(func() { s.seekCheckpoints(ctx) })
	return s, nil
}

// Protocol names a network's pull protocol.
func Protocol(id identity.NetworkID) protocol.ID {
	return protocol.ID("/hanse/" + id.String() + "/chains/1")
}

// Topic names a network's GossipSub topic.
func Topic(id identity.NetworkID) string { return "/hanse/" + id.String() + "/blocks/1" }

// Lasting reports whether a protocol is one whose streams gossip keeps open with any peer.
func Lasting(name protocol.ID) bool {
	return strings.Contains(string(name), "/news/") || slices.Contains(pubsub.GossipSubDefaultProtocols, name)
}

// Close stops the service. It leaves the host and the ledger open.
func (s *Service) Close() {
	s.host.RemoveStreamHandler(s.protocol)
	s.host.RemoveStreamHandler(s.protocol + compressed)
	s.host.RemoveStreamHandler(s.newsProtocol)
	s.host.RemoveStreamHandler(s.briefProtocol)
	s.stop()
	s.workers.Wait()
}
