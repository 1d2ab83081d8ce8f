package ledger

import (
	"cmp"
	"context"
	"slices"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

// source visits what a checkpoint sums up, in order, until visit returns an error.
type source func(visit func(checked) error) error

// summarize makes the pages of a checkpoint's snapshot. Author, reader and prover all get them here.
func (r Rules) summarize(c *Checkpoint, each source, emit func(page) error) error {
	keeps := map[Type]func(Record) bool{}
	var totals []Entry
	var failure error
	for _, number := range c.Rules {
		rule := liveRules[number]
		records := func(yield func(Record) bool) {
			// A rule may count on a second pass showing nothing that the first did not.
			if failure == nil {
				failure = r.eachPassed(each, rule.types, yield)
			}
		}
		live := rule.live(Past{Records: records, Now: c.Time, Agent: c.Agent})
		totals = append(totals, live.Totals...)
		for _, t := range rule.types {
			keeps[t] = live.Keeps
		}
	}
	if failure != nil {
		return failure
	}
	w := pageWriter{emit: emit}
	err := each(func(one checked) error {
		keep, ruled := keeps[one.Type]
		if one.Type == TypeCheckpoint || ruled && r.passed(one) && !keep(one.Record) {
			return nil
		}
		return w.add(one)
	})
	for i := 0; i < len(totals) && err == nil; i++ {
		totals[i].Agent, totals[i].Time = c.Agent, c.Time
		err = w.add(checked{Record{Entry: totals[i]}, passed})
	}
	if err != nil {
		return err
	}
	return w.flush()
}

func (r Rules) eachPassed(each source, types []Type, yield func(Record) bool) error {
	return stopIsNil(each(func(one checked) error {
		if slices.Contains(types, one.Type) && r.passed(one) && !yield(one.Record) {
			return store.Stop
		}
		return nil
	}))
}

// pageWriter fills each page as far as the next entry fits.
type pageWriter struct {
	page
	entry []byte
	emit  func(page) error
}

func (w *pageWriter) add(one checked) error {
	if !one.fits() {
		return ErrEntrySize
	}
	w.entry = one.append(w.entry[:0])
	if len(w.raw)+len(w.entry) > MaxPage {
		if err := w.flush(); err != nil {
			return err
		}
	}
	w.raw, w.verdicts = append(w.raw, w.entry...), append(w.verdicts, one.verdict)
	return nil
}

func (w *pageWriter) flush() error {
	full := w.page
	w.page = page{}
	if len(full.raw) == 0 {
		return nil
	}
	return w.emit(full)
}

// between is a snapshot, which may be nil, and then the blocks up to a checkpoint. It gives
// store.ErrNotFound if any of that goes meanwhile.
func (l *Ledger) between(ctx context.Context, node identity.NodeKey, from *Snapshot, to *Checkpoint) source {
	return func(visit func(checked) error) error {
		unlessDone := func(one checked) error { return cmp.Or(ctx.Err(), visit(one)) }
		if err := l.eachInSnapshot(node, from, unlessDone); err != nil {
			return err
		}
		for _, last := range to.Covers {
			first := from.covered(last.Epoch()) + 1
			read := first
			err := l.eachStored(Place{node, first}, last, func(b *Block) error {
				read++
				return b.each(unlessDone)
			})
			if err != nil {
				return err
			}
			if read != last+1 {
				return store.ErrNotFound
			}
		}
		return nil
	}
}
