package gossip

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/ledger/identity"
)

const (
	concurrentRounds = 3
	// patrolInterval is the time between rounds with a random peer, which repair losses that nothing revealed.
	patrolInterval = 2 * time.Second
	// roundTimeout frees a worker from a slow peer. What the round stored stays.
	roundTimeout = 2 * time.Minute
	// A peer is left alone this long after a round, and after a failed one.
	roundPause   = 500 * time.Millisecond
	failurePause = 10 * time.Second

	// A fetch on demand asks this many peers, for this long.
	demandPeers   = 3
	demandTimeout = 3 * time.Second
)

// schedule says which peers are due for a round. Each is in it once, and in one round at a time.
type schedule struct {
	due chan *contact

	mu       sync.Mutex
	contacts map[peer.ID]*contact
}

type contact struct {
	id     peer.ID
	source *Source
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
	if c.again = c.busy; !c.busy {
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

func (s *Service) runRounds(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case c := <-s.peers.due:
			if c.source == nil {
				c.source = s.puller.From(s.asker(c.id))
			}
			round, cancel := context.WithTimeout(ctx, roundTimeout)
			pause := roundPause
			if err := c.source.Sync(round); err != nil {
				s.log.Debug("pulling from a peer failed", "peer", c.id, "error", err)
				pause = failurePause
			}
			cancel()
			time.AfterFunc(pause, func() { s.peers.release(c) })
		}
	}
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

func (s *Service) patrol(ctx context.Context) {
	ticker := time.NewTicker(patrolInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			peers := s.Neighbours()
			if s.peers.keep(peers); len(peers) > 0 {
				s.peers.add(peers[0])
			}
		}
	}
}

// Fetch brings a node's chain up to date, trusted or not, as far as a few peers can within seconds.
// It asks the node itself too, if that is connected.
func (s *Service) Fetch(ctx context.Context, node identity.NodeKey) {
	s.askAround(ctx, node.Peer(), func(ctx context.Context, from *Source) error {
		s.ledger.Demand(node)
		return from.SyncChain(ctx, node)
	})
}

// FetchFrom brings a chain that is wanted anyway up to date with one peer's copy.
func (s *Service) FetchFrom(ctx context.Context, id peer.ID, node identity.NodeKey) error {
	return s.puller.From(s.asker(id)).SyncChain(ctx, node)
}

// FetchAgent is Fetch for an agent's home, as peers know it.
func (s *Service) FetchAgent(ctx context.Context, agent identity.AgentID) {
	var home peer.ID
	if standing, _ := s.ledger.Standing(agent); standing.Known() {
		home = standing.Home().Peer()
	}
	s.askAround(ctx, home, func(ctx context.Context, from *Source) error {
		lines, err := from.Lines(ctx, agent)
		if len(lines) == 0 {
			return err
		}
		if err := lines[0].Verify(s.ledger.Rules().Network, s.ledger.Rules().WorkBits); err != nil {
			return err
		}
		s.ledger.Demand(lines[0].Last().Home)
		return from.SyncChain(ctx, lines[0].Last().Home)
	})
}

func (s *Service) askAround(ctx context.Context, preferred peer.ID, pull func(context.Context, *Source) error) {
	ctx, cancel := context.WithTimeout(ctx, demandTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for i, id := range s.Neighbours() {
		if i < demandPeers || id == preferred {
			asking.Go(func() {
				if err := pull(ctx, s.puller.From(s.asker(id))); err != nil {
					s.log.Debug("fetching from a peer failed", "peer", id, "error", err)
				}
			})
		}
	}
	asking.Wait()
}
