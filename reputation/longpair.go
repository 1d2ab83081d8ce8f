package reputation

import (
	"cmp"
	"iter"
	"slices"

	"hanse/internal/merge"
)

// longFrom is the number of one author's records on one target from which they are kept packed.
const longFrom = 24

// longPair is many records of one author on one target, such as a year of daily totals. They take a
// quarter of the memory, and a recompute reads only what they come to on the day.
type longPair struct {
	target  agent
	count   uint32
	packed  stowed
	hasPins bool
	// home is the one node that has vouched for all of the records, if none is void, and else nowhere.
	home uint32

	// The rest holds on one day.
	day       day
	opinion   opinion
	latest    latest
	lastCheck int64
	confirmed []termSet
}

const recordNumbers = 8

func (r *record) numbers() [recordNumbers]uint64 {
	return [recordNumbers]uint64{
		uint64(r.time), uint64(r.origin), uint64(r.latency), uint64(r.worth), uint64(r.detail),
		uint64(r.Passed) | uint64(r.Paid)<<16 | uint64(r.Failed)<<32 | uint64(r.TimedOut)<<48,
		uint64(uint8(r.ending)) | uint64(r.marks)<<8 | uint64(r.kind)<<16 | uint64(r.coherence)<<24,
		uint64(r.overlapped) | uint64(r.rejected)<<16,
	}
}

func recordFrom(target agent, n *[recordNumbers]uint64) record {
	return record{
		target: target, time: int64(n[0]), origin: origin(n[1]), latency: rough(n[2]), worth: rough(n[3]), detail: uint32(n[4]),
		Tally:  Tally{uint16(n[5]), uint16(n[5] >> 16), uint16(n[5] >> 32), uint16(n[5] >> 48)},
		ending: int8(n[6]), marks: marks(n[6] >> 8), kind: Kind(n[6] >> 16), coherence: uint8(n[6] >> 24),
		overlapped: uint16(n[7]), rejected: uint16(n[7] >> 16),
	}
}

// pack takes a pair that is not empty.
func (b *Book) pack(pair []record) longPair {
	var last [recordNumbers]uint64
	p := longPair{target: pair[0].target, count: uint32(len(pair)), hasPins: pair[0].kind == Pin, home: b.origins.home(pair[0].origin)}
	b.packing = b.packing[:0]
	for i := range pair {
		next := pair[i].numbers()
		b.packing, last = appendChanges(b.packing, last[:], next[:]), next
		if pair[i].is(void) || b.origins.home(pair[i].origin) != p.home {
			p.home = nowhere
		}
	}
	p.packed = b.spill.put(b.packing)
	p.sum(pair, b.longDay)
	return p
}

func (p *longPair) sum(pair []record, today day) {
	p.day, p.latest, p.lastCheck, p.confirmed = today, latest{}, lastCheck(pair, today), confirmedIn(nil, pair, today)
	p.opinion.form(pair, today)
	p.latest.read(pair, today)
}

// records reuses a buffer. They are blank if the spill cannot be read, and the Engine then starts a new Book.
func (b *Book) records(p *longPair, buffer []record) []record {
	var numbers [recordNumbers]uint64
	buffer = slices.Grow(buffer[:0], int(p.count))
	b.spill.read(p.packed, func(rest []byte) {
		for range p.count {
			rest, _ = applyChanges(rest, numbers[:]) // pack wrote it.
			buffer = append(buffer, recordFrom(p.target, &numbers))
		}
	})
	return buffer
}

// repack replaces a long pair's records with others, which are not empty.
func (b *Book) repack(p *longPair, pair []record) {
	b.spill.free(p.packed)
	*p = b.pack(pair)
}

// sumLongPairs brings what they come to up to date.
func (b *Book) sumLongPairs(today day) {
	if b.longDay == today {
		return
	}
	for _, pairs := range b.long {
		for i := range pairs {
			b.unpacked = b.records(&pairs[i], b.unpacked)
			pairs[i].sum(b.unpacked, today)
		}
	}
	b.longDay = today
}

func (b *Book) findLong(author, target agent) (int, bool) {
	return slices.BinarySearchFunc(b.long[author], target, func(p longPair, target agent) int { return cmp.Compare(p.target, target) })
}

// pair returns an author's records on a target.
func (b *Book) pair(author, target agent) []record {
	if at, long := b.findLong(author, target); long {
		return b.records(&b.long[author][at], nil)
	}
	return about(b.sortedRow(author), target)
}

// shortPairs yields the pairs in an author's row.
func (b *Book) shortPairs(author agent) iter.Seq[[]record] {
	return func(yield func([]record) bool) {
		for row := b.sortedRow(author); len(row) > 0; {
			pair := firstPair(row)
			if !yield(pair) {
				return
			}
			row = row[len(pair):]
		}
	}
}

// opinions lists an author's opinions in no order, reusing a buffer.
func (b *Book) opinions(buffer []opinion, author agent, today day) []opinion {
	buffer = opinions(buffer, b.sortedRow(author), today)
	pairs := b.long[author]
	for i := range pairs {
		o := pairs[i].opinion
		if pairs[i].day != today {
			o.form(b.records(&pairs[i], nil), today)
		}
		if o.seen > 0 {
			buffer = append(buffer, o)
		}
	}
	return buffer
}

// packLongPairs moves out of a sorted row the pairs that have grown long, or are long already.
func (b *Book) packLongPairs(author agent, row []record) []record {
	short := row[:0]
	for rest := row; len(rest) > 0; {
		pair := firstPair(rest)
		rest = rest[len(pair):]
		at, long := b.findLong(author, pair[0].target)
		switch {
		case long:
			p := &b.long[author][at]
			b.unpacked = merge.Sorted(b.records(p, b.unpacked), pair, compareRecords)
			b.repack(p, b.dropOutdatedTotals(b.unpacked))
		case len(pair) >= b.longFrom:
			b.long[author] = slices.Insert(b.long[author], at, b.pack(pair))
		default:
			short = append(short, pair...)
		}
	}
	switch len(short) {
	case len(row):
		return row
	case 0:
		return nil
	}
	return slices.Clone(short)
}

// reviseLong is revise for an author's long pairs.
func (b *Book) reviseLong(author agent, spared uint32, change func(*record) bool) {
	kept := b.long[author][:0]
	for _, p := range b.long[author] {
		var changed bool
		if spared == nowhere || p.home != spared {
			b.unpacked, changed = reviseAll(b.records(&p, b.unpacked), change)
		}
		if changed && len(b.unpacked) == 0 {
			b.spill.free(p.packed)
			continue
		}
		if changed {
			b.repack(&p, b.unpacked)
		}
		kept = append(kept, p)
	}
	if len(kept) == 0 {
		delete(b.long, author)
		return
	}
	clear(b.long[author][len(kept):])
	b.long[author] = kept
}
