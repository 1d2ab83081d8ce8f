package gossip

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/semaphore"

	"hanse/internal/work"
)

const (
	concurrentRounds, mostRounds = 3, 32
	// A round is slow once it has received less than slowBytes in slowTime.
	slowBytes, slowTime = 256 << 10, 2 * time.Second
	// patrolInterval is the time between rounds with a random peer, which repair losses that nothing revealed.
	patrolInterval = 2 * time.Second
	// A large network has news under way at any time, so each round finds differences and costs more. It gets
	// one round in as many intervals as it has chainsPerInterval.
	chainsPerInterval = 100
	// A node with no more than fewPeers has a round with each that connects. With more, that too is left to chance.
	fewPeers = 8
	// roundTimeout ends a round with a slow peer. What the round stored stays.
	roundTimeout = 2 * time.Minute
	// A peer is left alone this long after a round, and after a failed one.
	roundPause   = 500 * time.Millisecond
	failurePause = 10 * time.Second
)

// schedule says which peers are due for a round. Each is in it once, and in one round at a time.
type schedule struct {
	due chan *contact
	// behind says that a round has brought new chains, and left some for the next.
	behind atomic.Bool

	mu       sync.Mutex
	contacts map[peer.ID]*contact
}

type contact struct {
	id       peer.ID
	source   *Source
	received atomic.Int64
	// busy lasts from entering the queue to the end of the pause after the round.
	busy, again bool
}

func newSchedule() *schedule {
	return &schedule{due: make(chan *contact, queueSize), contacts: map[peer.ID]*contact{}}
}

func (s *schedule) add(id peer.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.contacts[id]
	if c == nil {
		c = &contact{id: id}
		s.contacts[id] = c
	}
	c.again = c.busy
	if !c.busy {
		select {
		case s.due <- c:
			c.busy = true
		default:
		}
	}
}

func (s *schedule) release(c *contact) {
	s.mu.Lock()
	again := c.again
	c.busy, c.again = false, false
	s.mu.Unlock()
	if again {
		s.add(c.id)
	}
}

// keep forgets the idle contacts that are not among the peers.
func (s *schedule) keep(peers []peer.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, c := range s.contacts {
		if !c.busy && !slices.Contains(peers, id) {
			delete(s.contacts, id)
		}
	}
}

// runRounds runs a few rounds at once. One with a slow peer goes on, but gives its slot to the next.
func (s *Service) runRounds(ctx context.Context) {
	slots, running := semaphore.NewWeighted(concurrentRounds), semaphore.NewWeighted(mostRounds)
	for running.Acquire(ctx, 1) == nil && slots.Acquire(ctx, 1) == nil {
		select {
		case <-ctx.Done():
			return
		case c := <-s.peers.due:
			s.workers.Go(func() {
				defer running.Release(1)
				freeSlot := sync.OnceFunc(func() { slots.Release(1) })
				defer freeSlot()
				s.runRound(ctx, c, freeSlot)
			})
		}
	}
}

func (s *Service) runRound(ctx context.Context, c *contact, whenSlow func()) {
	if c.source == nil {
		c.source = s.source(c.id)
		ask := c.source.ask
		c.source.ask = func(ctx context.Context, request []byte) ([]byte, error) {
			answer, err := ask(ctx, request)
			c.received.Add(int64(len(answer)))
			return answer, err
		}
	}
	round, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	c.received.Store(0)
	s.workers.Go(func() {
		for work.Sleep(round, slowTime) == nil {
			if c.received.Swap(0) < slowBytes {
				whenSlow()
			}
		}
	})
	pause, before := roundPause, s.ledger.ChainCount()
	err := c.source.Sync(round)
	if s.ledger.ChainCount() > before && (err != nil || c.source.unfinished) {
		s.peers.behind.Store(true)
	}
	if err != nil {
		s.log.Debug("pulling from a peer failed", "peer", c.id, "error", err)
		pause = failurePause
	} else if c.source.again {
		s.peers.add(c.id)
	}
	time.AfterFunc(pause, func() { s.peers.release(c) })
}

// Neighbours returns the connected peers that speak the pull protocol, in random order.
func (s *Service) Neighbours() []peer.ID {
	peers := slices.DeleteFunc(s.host.Network().Peers(), func(id peer.ID) bool {
		supported, _ := s.host.Peerstore().FirstSupportedProtocol(id, s.protocol)
		return supported == ""
	})
	rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
	return peers
}

func (s *Service) roundByChance() bool {
	return rand.IntN(1+s.ledger.ChainCount()/chainsPerInterval) == 0
}

// greet is for a peer that takes news and has just connected.
func (s *Service) greet(id peer.ID) {
	delete(s.feeds.sources, id) // It may have restarted, and forgotten the subscription.
	s.chooseSources()
	if len(s.links.peers()) <= fewPeers || s.isBootstrap(id) || s.roundByChance() {
		s.peers.add(id)
	}
	// The peer cannot ask for the block until it has identified this node in turn.
	time.AfterFunc(answerWait, func() { s.announceHead(id) })
}

func (s *Service) patrol(ctx context.Context, met event.Subscription) {
	defer met.Close()
	// Peers that were connected before the start are not met again.
	for _, id := range s.Neighbours() {
		s.link(ctx, id)
		s.peers.add(id)
	}
	ticker := time.NewTicker(patrolInterval)
	defer ticker.Stop()
	var wantsVersion uint64
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-met.Out():
			id := e.(event.EvtPeerIdentificationCompleted).Peer
			s.link(ctx, id)
			// A peer that has come back may still have its link.
			if s.speaksNews(id) {
				s.greet(id)
			}
		case <-ticker.C:
			peers := s.Neighbours()
			s.relink(ctx, peers)
			s.peers.keep(peers)
			s.feeds.sweep()
			s.chooseSources()
			due := s.peers.behind.Swap(false) || s.ledger.WantsVersion() != wantsVersion || s.roundByChance()
			if len(peers) > 0 && due {
				wantsVersion = s.ledger.WantsVersion()
				s.peers.add(peers[0])
			}
		}
	}
}
