package reputation

import (
	"cmp"
	"math"
	"slices"
)

// agent is a place in a Book's tables. It depends on the order of arrival, so no result may.
type agent uint32

// origin names the block that a record came from. Zero is for what no chain holds.
type origin uint32

// record is an Observation in 32 bytes, kept in its author's row.
type record struct {
	time   int64
	target agent
	origin origin
	Tally
	// detail names a task's job, and for other kinds the termSet of the confirmed capabilities.
	detail uint32
	kind   Kind
	// coherence is in hundredths, or noCoherence.
	coherence uint8
	streak    uint8
	marks     marks
}

const noCoherence = math.MaxUint8

type marks uint8

const (
	// void marks a record whose block does not speak for its author.
	void marks = 1 << iota
	unsafe
	deliberate
	unreviewed
)

func (r *record) is(m marks) bool { return r.marks&m != 0 }

func (r *record) day() day { return day(r.time / dayMilliseconds) }

func (r *record) confirms() bool { return r.kind != task && r.detail != 0 && r.Passed > 0 }

// weight is what is left of a record today.
func (r *record) weight(today day) float32 {
	switch {
	case r.is(void):
		return 0
	case r.kind == Pin:
		return 1
	}
	return today.decay(r.day())
}

// compareRecords orders a row by target, kind and job, newest first. The rest settles ties by content.
func compareRecords(a, b record) int {
	switch {
	case a.target != b.target:
		return cmp.Compare(a.target, b.target)
	case a.kind != b.kind:
		return cmp.Compare(a.kind, b.kind)
	case a.kind == task && a.detail != b.detail:
		return cmp.Compare(a.detail, b.detail)
	}
	return cmp.Or(cmp.Compare(b.time, a.time), cmp.Compare(b.Failed, a.Failed), cmp.Compare(b.TimedOut, a.TimedOut),
		cmp.Compare(b.Passed, a.Passed), cmp.Compare(b.Paid, a.Paid), cmp.Compare(b.streak, a.streak),
		cmp.Compare(a.coherence, b.coherence), cmp.Compare(b.marks&^void, a.marks&^void))
}

// replaces reports whether r leaves nothing of a record that follows it in its pair.
func (r *record) replaces(older *record) bool {
	switch {
	case r.kind != older.kind:
		return false
	case r.kind == Pin:
		return true
	case r.kind == Verdict:
		return r.time == older.time
	case r.kind == task:
		return r.detail == older.detail
	}
	return r.day() == older.day()
}

// eachStanding visits the records of one pair that count today, with their weight.
func eachStanding(pair []record, today day, visit func(r *record, weight float32)) {
	var last *record
	for i := range pair {
		r := &pair[i]
		if weight := r.weight(today); weight > 0 && (last == nil || !last.replaces(r)) {
			last = r
			visit(r, weight)
		}
	}
}

// about returns the part of a sorted row that concerns one target.
func about(row []record, target agent) []record {
	at, found := slices.BinarySearchFunc(row, target, func(r record, target agent) int { return cmp.Compare(r.target, target) })
	if !found {
		return nil
	}
	return firstPair(row[at:])
}

// firstPair returns the records that share the target of a row's first.
func firstPair(row []record) []record {
	n := 1
	for n < len(row) && row[n].target == row[0].target {
		n++
	}
	return row[:n]
}
