package gossip

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"weak"

	"golang.org/x/sync/errgroup"

	"hanse/ledger"
)

// fetched is a block as it came, with the place that it claims.
type fetched struct {
	ledger.Place
	raw []byte
}

// pull fetches spans and stores them. While one answer is verified, the next is on its way and the
// last is going to disk.
func (s *Source) pull(ctx context.Context, spans []span) error {
	var arrived []fetched
	var verified []*ledger.Block
	for len(spans) > 0 || len(arrived) > 0 || len(verified) > 0 {
		var asked []span
		asked, spans = s.nextSpans(spans)
		var next []fetched
		var stuck []refusal
		var others errgroup.Group
		others.Go(func() (err error) {
			next, asked, err = s.fetch(ctx, asked)
			return err
		})
		others.Go(func() (err error) {
			stuck, err = s.store(verified)
			return err
		})
		fresh, err := s.verify(arrived)
		if failure := others.Wait(); err != nil || failure != nil {
			// What did verify is kept, or a peer that always fails later would never be of use.
			_, stored := s.store(fresh)
			return errors.Join(err, failure, stored)
		}
		for _, refused := range stuck {
			same := func(at ledger.Place) bool { return at.Node == refused.Node && at.Epoch() == refused.Epoch() }
			asked = slices.DeleteFunc(asked, func(s span) bool { return same(s.Place) })
			next = slices.DeleteFunc(next, func(f fetched) bool { return same(f.Place) })
			fresh = slices.DeleteFunc(fresh, func(b *ledger.Block) bool { return same(b.Place) })
			if err := s.resolve(ctx, refused); err != nil {
				return err
			}
		}
		verified, arrived, spans = fresh, next, append(asked, spans...)
	}
	return nil
}

// nextSpans takes one request's worth of spans, less what is no longer wanted or has come another way.
func (s *Source) nextSpans(spans []span) (asked, rest []span) {
	for ; len(spans) > 0 && len(asked) < maxItems; spans = spans[1:] {
		next := spans[0]
		chain := s.ledger.Chain(next.Node)
		next.Position = max(next.Position, chain.Head(next.Epoch()).Position+1)
		if chain.Fork != 0 {
			next.last = min(next.last, chain.Fork-1)
		}
		if next.Position <= next.last && s.ledger.Wants(next.Node) {
			asked = append(asked, next)
		}
	}
	return asked, spans
}

// fetch makes one request. It returns the blocks, which must be the ones asked for, and the spans still to come.
func (s *Source) fetch(ctx context.Context, asked []span) (blocks []fetched, rest []span, err error) {
	if len(asked) == 0 {
		return nil, nil, nil
	}
	var items [][]byte
	for _, want := range asked {
		items = append(items, want.bytes())
	}
	if items, err = s.request(ctx, askBlocks, items...); err != nil || len(items) == 0 {
		return nil, nil, err
	}
	for _, raw := range items {
		header, err := ledger.ParseHeader(raw)
		// The peer skips what it has dropped since it told of it.
		at := slices.IndexFunc(asked, func(want span) bool { return want.Place == header.Place })
		if err != nil || at < 0 {
			return nil, nil, errAnswer
		}
		blocks, asked = append(blocks, fetched{header.Place, raw}), asked[at:]
		asked[0].Position++
		if header.Position == asked[0].last {
			asked = asked[1:]
		}
	}
	return blocks, asked, nil
}

// fetchEach visits the blocks that the peer has of some spans, and stores none.
func (s *Source) fetchEach(ctx context.Context, spans []span, visit func(fetched) error) error {
	for len(spans) > 0 {
		count := min(len(spans), maxItems)
		blocks, rest, err := s.fetch(ctx, spans[:count:count])
		if err != nil {
			return err
		}
		spans = append(rest, spans[count:]...)
		for _, block := range blocks {
			if err := visit(block); err != nil {
				return err
			}
		}
	}
	return nil
}

// refusal is the first block of an epoch that the ledger did not take.
type refusal struct {
	ledger.Place
	reason error
}

// verify leaves out the blocks that are held by now, and does not repeat what another round has just done.
func (p *Puller) verify(arrived []fetched) ([]*ledger.Block, error) {
	if len(arrived) == 0 {
		return nil, nil
	}
	p.verifying.Lock()
	defer p.verifying.Unlock()
	var blocks []*ledger.Block
	var raws [][]byte
	for _, f := range arrived {
		if p.ledger.Chain(f.Node).Holds(f.Position) {
			continue
		}
		known := p.recent[f.Place].Value()
		if known == nil || !bytes.Equal(known.Bytes(), f.raw) {
			known, raws = nil, append(raws, f.raw)
		}
		blocks = append(blocks, known)
	}
	fresh, faults := p.ledger.Rules().VerifyAll(raws)
	if err := cmp.Or(faults...); err != nil {
		return nil, err
	}
	maps.DeleteFunc(p.recent, func(_ ledger.Place, b weak.Pointer[ledger.Block]) bool { return b.Value() == nil })
	for i := range blocks {
		if blocks[i] == nil {
			blocks[i], fresh = fresh[0], fresh[1:]
			p.recent[blocks[i].Place] = weak.Make(blocks[i])
		}
	}
	return blocks, nil
}

func (p *Puller) store(blocks []*ledger.Block) (stuck []refusal, err error) {
	if len(blocks) == 0 {
		return nil, nil
	}
	reasons, err := p.ledger.Accept(blocks...)
	for i, reason := range reasons {
		if reason == nil && err == nil && p.stored != nil {
			p.stored(blocks[i])
		}
		followsRefused := i > 0 && reasons[i-1] != nil && errors.Is(reason, ledger.ErrGap) && blocks[i-1].Node == blocks[i].Node
		if reason != nil && !errors.Is(reason, ledger.ErrKnown) && !followsRefused {
			stuck = append(stuck, refusal{blocks[i].Place, reason})
		}
	}
	return stuck, err
}

// resolve acts on the reason why an epoch went no further.
func (s *Source) resolve(ctx context.Context, r refusal) error {
	switch {
	case errors.Is(r.reason, ledger.ErrParent):
		return s.findFork(ctx, ledger.Place{Node: r.Node, Position: r.Position - 1})
	case errors.Is(r.reason, ledger.ErrSequence), errors.Is(r.reason, ledger.ErrTooFast):
		return r.reason // No honest peer holds such a block.
	case !errors.Is(r.reason, ledger.ErrBudget):
		s.unfinished = true
	}
	return nil
}
