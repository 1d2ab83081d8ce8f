package gossip

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	// A chain starts from a checkpoint if it is new and has newChainGap blocks, or is knownChainGap behind.
	// Otherwise blocks are better, since they let this node check the checkpoint itself.
	newChainGap, knownChainGap = 16, 4096
	// batchesAtOnce is how many requests' worth of checkpoints are under way, so that fetching and checking overlap.
	batchesAtOnce = 3
	// disputeRounds is how many rounds with a peer there are to each question about false checkpoints.
	disputeRounds = 16
	// maxProof bounds the bytes fetched to examine one such claim.
	maxProof = 128 << 20
)

var errLongProof = errors.New("the proof of a false checkpoint is too long")

// Role says what a peer may be asked about checkpoints.
type Role uint8

const (
	// Released is a node of the first release, which knows of none.
	Released Role = iota
	// Stranger is asked only for this node's own.
	Stranger
	// Trusted is also heard when it calls one false.
	Trusted
	// Bootstrap is the only role whose checkpoints are taken. Nobody can see what a snapshot leaves out without
	// the blocks, so an author could otherwise pass off, through a second node, one that no reader has checked.
	Bootstrap
)

func (s *Source) vouches(chain identity.NodeKey) bool {
	return s.role() == Bootstrap || chain == s.ledger.Self() && s.role() != Released
}

// pullFromCheckpoints is pull, with checkpoints in place of long runs of blocks and of those that the peer has dropped.
func (s *Source) pullFromCheckpoints(ctx context.Context, spans []span) error {
	busy, err := s.takeCheckpoints(ctx, s.chainsOf(spans, s.isLong))
	if err != nil {
		return err
	}
	spans = slices.DeleteFunc(spans, func(want span) bool { return busy[want.Node] })
	if err := s.pull(ctx, spans); err != nil {
		return err
	}
	spans = slices.DeleteFunc(spans, func(want span) bool { return s.ledger.Chain(want.Node).Holds(want.last) })
	// Older peers may stop short in one span and go on to the next.
	s.unfinished = s.unfinished || slices.ContainsFunc(spans, func(want span) bool { return s.ledger.Chain(want.Node).Holds(want.Position) })
	behind := s.chainsOf(spans, func(span) bool { return true })
	before := map[identity.NodeKey]*ledger.Snapshot{}
	for _, node := range behind {
		before[node] = s.ledger.Chain(node).Snapshot
		if !s.vouches(node) && s.ledger.Wants(node) {
			s.needsBootstrap.Store(true)
		}
	}
	if _, err := s.takeCheckpoints(ctx, behind); err != nil {
		return err
	}
	return s.pull(ctx, slices.DeleteFunc(spans, func(want span) bool { return s.ledger.Chain(want.Node).Snapshot == before[want.Node] }))
}

func (s *Source) isLong(want span) bool {
	gap := want.last - want.Position + 1
	isNew := len(s.ledger.Chain(want.Node).Heads) == 0
	return !s.ledger.KeepsAll(want.Node) && (gap >= knownChainGap || isNew && gap >= newChainGap)
}

func (s *Source) chainsOf(spans []span, among func(span) bool) (nodes []identity.NodeKey) {
	for _, want := range spans {
		if among(want) {
			nodes = append(nodes, want.Node)
		}
	}
	return slices.Compact(nodes)
}

// takeCheckpoints returns the chains that it has left to other rounds, which are fetching theirs.
func (s *Source) takeCheckpoints(ctx context.Context, nodes []identity.NodeKey) (busy map[identity.NodeKey]bool, err error) {
	busy = map[identity.NodeKey]bool{}
	batches, ctx := errgroup.WithContext(ctx)
	batches.SetLimit(batchesAtOnce)
	for len(nodes) > 0 && ctx.Err() == nil {
		var claimed []identity.NodeKey
		for ; len(nodes) > 0 && len(claimed) < maxItems; nodes = nodes[1:] {
			if !s.vouches(nodes[0]) || !s.ledger.Wants(nodes[0]) {
				continue
			}
			if _, taken := s.adopting.LoadOrStore(nodes[0], nil); taken {
				busy[nodes[0]], s.unfinished = true, true
			} else {
				claimed = append(claimed, nodes[0])
			}
		}
		batches.Go(func() error {
			err := s.adopt(ctx, claimed)
			for _, node := range claimed {
				s.adopting.Delete(node)
			}
			return err
		})
	}
	return busy, batches.Wait()
}

func (s *Source) adopt(ctx context.Context, nodes []identity.NodeKey) error {
	for len(nodes) > 0 {
		var keys [][]byte
		for _, node := range nodes {
			keys = append(keys, node[:])
		}
		items, err := s.request(ctx, askCheckpoints, keys...)
		if err != nil {
			return err
		}
		if len(items) == 0 || len(items) > len(nodes) {
			return errAnswer
		}
		starts, err := s.wantedStarts(nodes, items)
		if err != nil {
			return err
		}
		starts = s.uncontested(ctx, starts)
		if err := s.fetchHeads(ctx, starts); err != nil {
			return err
		}
		if err := s.ledger.Adopt(ctx, starts, s.fetchPages); err != nil {
			return err
		}
		nodes = nodes[len(items):]
	}
	return nil
}

// wantedStarts reads an answer that has a block, or nothing, for each of the first few nodes.
func (s *Source) wantedStarts(nodes []identity.NodeKey, items [][]byte) (starts []ledger.Start, err error) {
	rules := s.ledger.Rules()
	for i, raw := range items {
		if len(raw) == 0 {
			continue
		}
		block, err := rules.Verify(raw)
		if err != nil {
			return nil, err
		}
		c := rules.CheckpointIn(block)
		if c == nil || block.Node != nodes[i] {
			return nil, errAnswer
		}
		s.ledger.Hear(block.Header)
		if s.ledger.WantsCheckpoint(c) {
			starts = append(starts, ledger.Start{Checkpoint: c})
		}
	}
	return starts, nil
}

// uncontested leaves out the checkpoints that another bootstrap node, which holds their chain, does not read it from.
// Those chains come as blocks. An author who withholds a block can make a checkpoint that nobody can prove false.
func (s *Source) uncontested(ctx context.Context, starts []ledger.Start) []ledger.Start {
	if len(starts) == 0 || s.otherBootstraps == nil || s.role() != Bootstrap {
		return starts
	}
	keys := make([][]byte, len(starts))
	for i, start := range starts {
		node := start.At().Node
		keys[i] = node[:]
	}
	contested := map[ledger.Place]bool{}
	for _, other := range s.otherBootstraps(ctx) {
		names, _ := s.From(other).request(ctx, askSnapshots, keys...) // One that does not answer has no say.
		for i, name := range names[:min(len(names), len(starts))] {
			if own := starts[i].Name(); len(name) > 0 && !bytes.Equal(name, own[:]) {
				contested[starts[i].At()] = true
			}
		}
	}
	return slices.DeleteFunc(starts, func(start ledger.Start) bool { return contested[start.At()] })
}

func (s *Source) fetchHeads(ctx context.Context, starts []ledger.Start) error {
	var heads []span
	byNode := map[identity.NodeKey]*ledger.Start{}
	for i, start := range starts {
		node := start.At().Node
		byNode[node] = &starts[i]
		for _, last := range start.Covers {
			heads = append(heads, span{ledger.Place{Node: node, Position: last}, last})
		}
	}
	return s.fetchEach(ctx, heads, func(f fetched) error {
		block, err := s.ledger.Rules().Verify(f.raw)
		if err == nil {
			byNode[f.Node].Heads = append(byNode[f.Node].Heads, block)
		}
		return err
	})
}

func (s *Source) fetchPages(ctx context.Context, pages []ledger.PageID) ([][]byte, error) {
	var items [][]byte
	for _, id := range pages[:min(len(pages), maxItems)] {
		items = append(items, pageBytes(id))
	}
	return s.request(ctx, askPages, items...)
}

// reviewCheckpoints now and then fetches those that this node could not compute, and hears which the peer has found false.
func (s *Source) reviewCheckpoints(ctx context.Context) error {
	due := s.rounds%disputeRounds == 0 && s.role() >= Trusted
	s.rounds++
	if !due {
		return nil
	}
	unsummed := s.ledger.Unsummed(maxItems)
	if len(unsummed) > 0 && s.role() != Bootstrap {
		s.needsBootstrap.Store(true)
	}
	if _, err := s.takeCheckpoints(ctx, unsummed); err != nil || s.slandered {
		return err
	}
	items, err := s.request(ctx, askDisputes, nil)
	if err != nil {
		return err
	}
	for _, item := range items {
		claim, ok := parseSpan(item)
		if !ok {
			return errAnswer
		}
		if !s.ledger.RestsOn(claim.Place) {
			continue
		}
		if err := s.examine(ctx, claim.Place); err != nil || s.slandered {
			return err
		}
	}
	return nil
}

// examine copies the peer's chain from its last true checkpoint, for the ledger to judge.
func (s *Source) examine(ctx context.Context, claim ledger.Place) error {
	if !s.examining.TryLock() {
		return nil
	}
	defer s.examining.Unlock()
	left := maxProof
	limited := func(ctx context.Context, request []byte) ([]byte, error) {
		answer, err := s.ask(ctx, request)
		left -= len(answer)
		if left < 0 {
			return nil, errLongProof
		}
		return answer, err
	}
	proven, err := s.ledger.Examine(ctx, claim, claimant{s.From(limited)}, func(proof *ledger.Ledger) error {
		// The author signed the checkpoint that the proof starts from, so it needs no voucher.
		return NewPuller(proof).FromRole(limited, func() Role { return Bootstrap }).syncUpTo(ctx, claim)
	})
	s.slandered = !proven && (err == nil || left < 0)
	return err
}

// claimant is the only peer of the ledger that holds its proof.
type claimant struct{ source *Source }

func (claimant) Announce(*ledger.Block, *ledger.Fork) {}

func (c claimant) Recall(ctx context.Context, first ledger.Place, last ledger.Position) []*ledger.Block {
	blocks, _ := c.source.Recall(ctx, first, last) // Without them, the claim is not proven.
	return blocks
}

// syncUpTo is SyncChain without the blocks after last.
func (s *Source) syncUpTo(ctx context.Context, last ledger.Place) error {
	chains, err := s.walk(ctx, digitsOf(last.Node), nil)
	if err != nil {
		return err
	}
	var spans []span
	for _, theirs := range chains {
		for _, head := range theirs.Heads {
			first := ledger.At(head.Position.Epoch(), 1)
			if theirs.Node == last.Node && first <= last.Position {
				spans = append(spans, span{ledger.Place{Node: last.Node, Position: first}, min(head.Position, last.Position)})
			}
		}
	}
	return s.pullFromCheckpoints(ctx, spans)
}

// Recall returns the first few of some blocks of one epoch, verified, or none if the peer lacks the first.
func (s *Source) Recall(ctx context.Context, first ledger.Place, last ledger.Position) ([]*ledger.Block, error) {
	arrived, _, err := s.fetch(ctx, []span{{first, last}})
	if err != nil {
		return nil, err
	}
	raws := make([][]byte, len(arrived))
	for i, f := range arrived {
		raws[i] = f.raw
	}
	blocks, faults := s.ledger.Rules().VerifyAll(raws)
	if err := errors.Join(faults...); err != nil {
		return nil, err
	}
	return blocks, nil
}
