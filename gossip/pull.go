package gossip

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"hanse/ledger"
)

// fetched is a block as it came, with the place that it claims.
type fetched struct {
	ledger.Place
	raw []byte
}

// pull fetches spans and stores them. The next answer is on its way while the last is verified.
func (s *Source) pull(ctx context.Context, spans []span) error {
	var arrived []fetched
	for len(spans) > 0 || len(arrived) > 0 {
		var asked []span
		asked, spans = s.nextSpans(spans)
		var next []fetched
		var fetching errgroup.Group
		fetching.Go(func() (err error) {
			next, asked, err = s.fetch(ctx, asked)
			return err
		})
		stuck, err := s.store(arrived)
		if err = errors.Join(err, fetching.Wait()); err != nil {
			return err
		}
		for _, refused := range stuck {
			same := func(at ledger.Place) bool { return at.Node == refused.Node && at.Epoch() == refused.Epoch() }
			asked = slices.DeleteFunc(asked, func(s span) bool { return same(s.Place) })
			next = slices.DeleteFunc(next, func(f fetched) bool { return same(f.Place) })
			if err := s.resolve(ctx, refused); err != nil {
				return err
			}
		}
		arrived, spans = next, append(asked, spans...)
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
		if asked[0].Position++; header.Position == asked[0].last {
			asked = asked[1:]
		}
	}
	return blocks, asked, nil
}

// refusal is the first block of an epoch that the ledger did not take.
type refusal struct {
	ledger.Place
	reason error
}

func (p *Puller) store(arrived []fetched) (stuck []refusal, err error) {
	if len(arrived) == 0 {
		return nil, nil
	}
	p.verifying.Lock()
	defer p.verifying.Unlock()
	arrived = slices.DeleteFunc(arrived, func(f fetched) bool { return p.ledger.Chain(f.Node).Holds(f.Position) })
	raws := make([][]byte, len(arrived))
	for i := range arrived {
		raws[i] = arrived[i].raw
	}
	blocks, faults := p.ledger.Rules().VerifyAll(raws)
	if err := cmp.Or(faults...); err != nil {
		return nil, err
	}
	reasons, err := p.ledger.Accept(blocks...)
	for i, reason := range reasons {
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
	case !errors.Is(r.reason, ledger.ErrBudget) && !errors.Is(r.reason, ledger.ErrEpochs):
		s.unfinished = true
	}
	return nil
}
