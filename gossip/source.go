package gossip

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	lru "github.com/hashicorp/golang-lru/v2"

	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	// maxWalk bounds the bytes of heads and digests that one round reads.
	maxWalk = 32 << 20
	// settledDepth is the longest prefix that a Source remembers.
	settledDepth = 3
)

// Ask sends a request to one peer and returns what Answer gave there.
type Ask func(ctx context.Context, request []byte) ([]byte, error)

// Puller repairs a ledger from peers. It knows nothing of the network but Ask.
type Puller struct {
	ledger *ledger.Ledger
	// stored, unless it is nil, is given each block that a round has stored.
	stored func(*ledger.Block)
	// verifying is held while blocks are verified, so that rounds with several peers do not verify the
	// same ones. No peer can prolong it. It guards recent, which has those that a round is yet to store.
	verifying sync.Mutex
	recent    map[ledger.Place]weak.Pointer[ledger.Block]
	// sampled has the heads that proved too old to make room for.
	sampled *lru.Cache[identity.NodeKey, ledger.Position]
	// adopting has the chains whose checkpoints some round is fetching.
	adopting sync.Map
	// needsBootstrap says that some chain cannot go on without a checkpoint.
	needsBootstrap atomic.Bool
	// examining is held while a proof of a false checkpoint is in memory.
	examining sync.Mutex
}

// NewPuller makes a Puller for l.
func NewPuller(l *ledger.Ledger) *Puller {
	sampled, _ := lru.New[identity.NodeKey, ledger.Position](64 << 10) // Only a size below 1 fails.
	return &Puller{ledger: l, sampled: sampled, recent: map[ledger.Place]weak.Pointer[ledger.Block]{}}
}

// Source is one peer to pull from. One goroutine uses it at a time.
type Source struct {
	*Puller
	ask Ask
	// settled has the peer's digests under which nothing more is wanted. Without it, chains that the
	// budget keeps out would be compared again in every round.
	settled      map[string]ledger.Digest
	wantsVersion uint64
	// unfinished says that the round under way left something for later, and again that the next should follow at once.
	unfinished, again bool
	role              func() Role
	// otherBootstraps, unless it is nil, reaches the bootstrap nodes besides this peer.
	otherBootstraps func(context.Context) []Ask
	rounds          int
	// slandered says that the peer has called a checkpoint false without proof, and is not asked again.
	slandered bool
}

// From makes a Source of a peer that knows nothing of checkpoints.
func (p *Puller) From(ask Ask) *Source { return p.FromRole(ask, func() Role { return Released }) }

// FromRole makes a Source of a peer whose role may change.
func (p *Puller) FromRole(ask Ask, role func() Role) *Source {
	return &Source{Puller: p, ask: ask, settled: map[string]ledger.Digest{}, role: role}
}

func (s *Source) request(ctx context.Context, kind byte, items ...[]byte) ([][]byte, error) {
	request := []byte{kind}
	for _, item := range items {
		request = appendItem(request, item)
	}
	answer, err := s.ask(ctx, request)
	if err != nil {
		return nil, err
	}
	if items, ok := splitItems(answer); ok {
		return items, nil
	}
	return nil, errAnswer
}

// Sync is one round: it takes every wanted block and fork proof that the peer has and this node lacks.
func (s *Source) Sync(ctx context.Context) error {
	if _, err := s.Lines(ctx, s.sought()...); err != nil {
		return err
	}
	if err := s.reviewCheckpoints(ctx); err != nil {
		return err
	}
	if wantsVersion := s.ledger.WantsVersion(); wantsVersion != s.wantsVersion {
		s.wantsVersion = wantsVersion
		clear(s.settled)
	}
	seen := map[string]ledger.Digest{}
	s.unfinished, s.again = false, false
	if err := s.syncUnder(ctx, nil, seen); err != nil || s.unfinished {
		return err
	}
	for prefix, digest := range seen {
		s.settled[prefix] = digest
	}
	return nil
}

// sought are the trusted agents to ask about. While the budget is full, the chain that would say where one lives may
// be among those refused. A newcomer asks too, so that its anchors' chains come first.
func (s *Source) sought() []identity.AgentID {
	const soughtPerRound = 64
	if !s.ledger.Full() && !s.ledger.Alone() {
		return nil
	}
	return s.ledger.Sought(soughtPerRound)
}

// SyncChain is Sync for one node's chain.
func (s *Source) SyncChain(ctx context.Context, node identity.NodeKey) error {
	return s.syncUnder(ctx, digitsOf(node), nil)
}

func digitsOf(node identity.NodeKey) []byte {
	digits := make([]byte, keyDigits)
	for depth := range digits {
		digits[depth] = ledger.Digit(node, depth)
	}
	return digits
}

// Lines asks where agents live, tells the ledger, and returns the lines, which may be unverified.
func (s *Source) Lines(ctx context.Context, agents ...identity.AgentID) (lines []identity.Line, err error) {
	if len(agents) == 0 {
		return nil, nil
	}
	var keys [][]byte
	for _, agent := range agents {
		keys = append(keys, agent[:])
	}
	items, err := s.request(ctx, askLines, keys...)
	if err != nil {
		return nil, err
	}
	for _, item := range items {
		line, err := identity.ParseLine(item)
		if err != nil || len(items) > len(agents) || !slices.Contains(agents, line.Last().Agent) {
			return nil, errAnswer
		}
		if err := s.ledger.Hint(line); err != nil {
			return nil, err
		}
		lines = append(lines, line)
	}
	return lines, nil
}

func (s *Source) syncUnder(ctx context.Context, prefix []byte, seen map[string]ledger.Digest) error {
	chains, err := s.walk(ctx, prefix, seen)
	if err != nil {
		return err
	}
	wasFull := s.ledger.Full()
	err = s.pullChains(ctx, chains)
	if !wasFull && s.ledger.Full() {
		// Those that found no room may be newer than some that did, or trust may be about to reach them.
		s.unfinished, s.again = true, true
	}
	return err
}

func (s *Source) pullChains(ctx context.Context, chains []ledger.Chain) error {
	var trusted, others []span
	for _, theirs := range chains {
		missing, err := s.compare(ctx, theirs)
		if err != nil {
			return err
		}
		if s.ledger.Trusted(theirs.Node) {
			trusted = append(trusted, missing...)
		} else {
			others = append(others, missing...)
		}
	}
	before := s.ledger.ChainCount()
	if err := s.pullFromCheckpoints(ctx, trusted); err != nil {
		return err
	}
	if spent, budget := s.ledger.Usage(); s.ledger.ChainCount() > before && spent > budget-budget/8 {
		// Trust is still spreading. That frees room, for which other chains would now push each other out.
		s.unfinished, s.again = true, true
		return nil
	}
	if err := s.sample(ctx, chains); err != nil {
		return err
	}
	if s.ledger.Full() {
		// The newest go first, so that none takes room only to lose it to another.
		slices.SortStableFunc(others, func(a, b span) int { return s.ledger.LastHeard(b.Node).Compare(s.ledger.LastHeard(a.Node)) })
	}
	return s.pullFromCheckpoints(ctx, others)
}

// walk descends the peer's summary where it differs from ours, and returns the chains found there.
func (s *Source) walk(ctx context.Context, prefix []byte, seen map[string]ledger.Digest) (found []ledger.Chain, err error) {
	for queue, read := [][]byte{prefix}, 0; len(queue) > 0; {
		asked := queue[:min(len(queue), maxItems)]
		parts, err := s.request(ctx, askParts, asked...)
		if err != nil {
			return nil, err
		}
		if len(parts) == 0 || len(parts) > len(asked) {
			return nil, errAnswer
		}
		queue = queue[len(parts):]
		for i, part := range parts {
			chains, branches, err := parsePart(part)
			if err != nil || read > maxWalk || branches != nil && len(asked[i]) == keyDigits {
				return nil, errAnswer
			}
			found, read = append(found, chains...), read+len(part)
			for digit, digest := range branches {
				under := slices.Concat(asked[i], []byte{byte(digit)})
				if digest == (ledger.Digest{}) || digest == s.settled[string(under)] || digest == s.ledger.Digest(under) {
					continue
				}
				queue, read = append(queue, under), read+2*keyDigits
				if seen != nil && len(under) <= settledDepth {
					seen[string(under)] = digest
				}
			}
		}
	}
	return found, nil
}

// compare takes the peer's fork proof, and returns the blocks that it has and this node lacks.
func (s *Source) compare(ctx context.Context, theirs ledger.Chain) (missing []span, err error) {
	if len(theirs.Proof) > 0 {
		if err := s.takeProof(theirs.Proof); err != nil {
			return nil, err
		}
	}
	for _, head := range theirs.Heads {
		mine := s.ledger.Chain(theirs.Node).Head(head.Position.Epoch())
		switch {
		case mine.Position < head.Position:
			missing = append(missing, span{ledger.Place{Node: theirs.Node, Position: mine.Position + 1}, head.Position})
		case mine.Position == head.Position && mine.Hash != head.Hash:
			// A peer that is behind on another branch finds that out when it pulls from this node.
			if err := s.findFork(ctx, ledger.Place{Node: theirs.Node, Position: mine.Position}); err != nil {
				return nil, err
			}
		}
	}
	return missing, nil
}

func (s *Source) takeProof(proof []byte) error {
	header, err := ledger.ParseHeader(proof)
	if err != nil || s.ledger.Chain(header.Node).Voids(header.Position) {
		return err
	}
	fork, err := s.ledger.Rules().VerifyFork(proof)
	if err != nil {
		return err
	}
	if err = s.ledger.AcceptFork(fork); errors.As(err, new(ledger.Refusal)) {
		return nil
	}
	return err
}

// findFork bisects for the lowest height, up to top, at which the peer holds another block.
func (s *Source) findFork(ctx context.Context, top ledger.Place) error {
	s.unfinished = true
	for low, high := ledger.At(top.Epoch(), 1), top.Position; low <= high; {
		middle := ledger.Place{Node: top.Node, Position: low + (high-low)/2}
		items, err := s.request(ctx, askBlocks, span{middle, middle.Position}.bytes())
		if err != nil {
			return err
		}
		if len(items) == 0 {
			low = middle.Position + 1 // The peer keeps only later blocks.
			continue
		}
		block, err := s.ledger.Rules().Verify(items[0])
		if err != nil {
			return err
		}
		if block.Place != middle {
			return errAnswer
		}
		refusals, err := s.ledger.Accept(block)
		if err != nil {
			return err
		}
		if errors.Is(refusals[0], ledger.ErrForked) {
			high = middle.Position - 1
		} else {
			low = middle.Position + 1
		}
	}
	return nil
}
