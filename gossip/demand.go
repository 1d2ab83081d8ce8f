package gossip

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"hanse/internal/work"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	// A fetch on demand asks this many peers, for this long.
	demandPeers   = 3
	demandTimeout = 3 * time.Second
	// recallTimeout is how long one peer has to send old blocks.
	recallTimeout = 10 * time.Second
	// bootstrapPause is how often at most a bootstrap node is dialled for checkpoints, unless more chains are wanted.
	bootstrapPause = 5 * time.Minute
)

// Fetch brings a node's chain up to date, trusted or not, as far as a few peers can within seconds.
// It also asks the node itself and the bootstrap nodes, if they are connected.
func (s *Service) Fetch(ctx context.Context, node identity.NodeKey) {
	s.askAround(ctx, node.Peer(), func(ctx context.Context, from *Source) error {
		s.ledger.Demand(node)
		return from.SyncChain(ctx, node)
	})
}

// FetchFrom brings a chain that is wanted anyway up to date with one peer's copy.
func (s *Service) FetchFrom(ctx context.Context, id peer.ID, node identity.NodeKey) error {
	return s.source(id).SyncChain(ctx, node)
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
		if i < demandPeers || id == preferred || s.isBootstrap(id) {
			asking.Go(func() {
				if err := pull(ctx, s.source(id)); err != nil {
					s.log.Debug("fetching from a peer failed", "peer", id, "error", err)
				}
			})
		}
	}
	asking.Wait()
}

func (s *Service) isBootstrap(id peer.ID) bool {
	return slices.ContainsFunc(s.bootstrap(), func(known peer.AddrInfo) bool { return known.ID == id })
}

func (s *Service) source(id peer.ID) *Source {
	source := s.puller.FromRole(s.asker(id), s.roleOf(id))
	source.otherBootstraps = func(ctx context.Context) (others []Ask) {
		for _, other := range s.bootstrap() {
			if other.ID != id && other.ID != s.host.ID() && s.reachBootstrap(ctx, other) {
				others = append(others, s.asker(other.ID))
			}
		}
		return others
	}
	return source
}

// reachBootstrap waits for one that is down only once in bootstrapPause.
func (s *Service) reachBootstrap(ctx context.Context, bootstrap peer.AddrInfo) bool {
	if since, down := s.downSince.Load(bootstrap.ID); down && time.Since(since.(time.Time)) < bootstrapPause {
		return s.host.Network().Connectedness(bootstrap.ID) == network.Connected
	}
	dialing, cancel := context.WithTimeout(ctx, demandTimeout*2/3)
	defer cancel()
	err := s.host.Connect(dialing, bootstrap)
	if err != nil && ctx.Err() == nil {
		s.downSince.Store(bootstrap.ID, time.Now())
	}
	return err == nil
}

func (s *Service) roleOf(id peer.ID) func() Role {
	key, err := identity.NodeOfPeer(id)
	return func() Role {
		switch {
		case !s.speaksNews(id):
			return Released
		case s.isBootstrap(id):
			return Bootstrap
		case err == nil && s.ledger.Trusted(key):
			return Trusted
		}
		return Stranger
	}
}

// seekCheckpoints has a round with a bootstrap node when some chain needs one.
func (s *Service) seekCheckpoints(ctx context.Context) {
	var last time.Time
	var wantsVersion uint64
	for work.Sleep(ctx, patrolInterval) == nil {
		known, due := s.bootstrap(), time.Since(last) >= bootstrapPause || s.ledger.WantsVersion() != wantsVersion
		if len(known) == 0 || !due || !s.puller.needsBootstrap.Swap(false) {
			continue
		}
		last, wantsVersion = time.Now(), s.ledger.WantsVersion()
		chosen := known[rand.IntN(len(known))]
		dialing, cancel := context.WithTimeout(ctx, recallTimeout)
		if s.host.Connect(dialing, chosen) == nil {
			s.peers.add(chosen.ID)
		}
		cancel()
	}
}

// Recall asks those who keep every block: the chain's own node and the bootstrap nodes.
func (s *Service) Recall(ctx context.Context, first ledger.Place, last ledger.Position) []*ledger.Block {
	keepers := append(slices.Clone(s.bootstrap()), peer.AddrInfo{ID: first.Node.Peer()})
	for _, keeper := range keepers {
		blocks, err := s.recallFrom(ctx, keeper, first, last)
		if len(blocks) > 0 {
			return blocks
		}
		s.log.Debug("a peer sent no old blocks", "peer", keeper.ID, "error", err)
	}
	return nil
}

func (s *Service) recallFrom(ctx context.Context, keeper peer.AddrInfo, first ledger.Place, last ledger.Position) ([]*ledger.Block, error) {
	ctx, cancel := context.WithTimeout(ctx, recallTimeout)
	defer cancel()
	if err := s.host.Connect(ctx, keeper); err != nil {
		return nil, err
	}
	return s.source(keeper.ID).Recall(ctx, first, last)
}
