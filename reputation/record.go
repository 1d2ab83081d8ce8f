package reputation

import (
	"cmp"
	"math"
	"slices"
)

// agent is a place in a Book's tables. It depends on the order of arrival, so no result may.
type agent uint32

// record is an Observation in 40 bytes, kept in its author's row.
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
	// ending is the Run if the last outcome was a pass, and minus the Streak if not.
	ending int8
	marks  marks

	overlapped, rejected uint16
	// latency is in milliseconds. worth is what the passes cost, less failureCost times what the failures did.
	latency, worth rough
}

// record leaves out what only a Book can number.
func (o *Observation) record() record {
	r := record{time: o.Time.UnixMilli(), Tally: o.Tally, detail: o.job, kind: o.Kind, coherence: noCoherence, marks: o.allMarks()}
	r.setUsage(o.Usage, o.Streak)
	if o.Coherence != nil {
		r.coherence = uint8(math.Round(*o.Coherence * 100))
	}
	return r
}

func (o *Observation) allMarks() marks {
	if o.Unsafe {
		return o.marks | unsafe
	}
	return o.marks
}

// rough is a number to two or three digits: the upper half of a float32.
type rough uint16

func roughly(x float32) rough { return rough((math.Float32bits(x) + 1<<15) >> 16) }

func (r rough) value() float32 { return math.Float32frombits(uint32(r) << 16) }

// setUsage follows the record's Tally.
func (r *record) setUsage(u Usage, streak uint8) {
	r.overlapped, r.rejected = u.Overlapped, u.Rejected
	r.latency = roughly(float32(u.LatencyMillis))
	r.worth = roughly(float32(u.Earned) - float32(failureCost*float32(u.Lost)))
	if r.Paid > 0 && u.Earned == 0 {
		r.marks |= priceless
	}
	r.ending = int8(min(u.Run, math.MaxInt8))
	if streak > 0 {
		r.ending = -int8(min(streak, math.MaxInt8))
	}
}

// streak is how many of a total's last outcomes in a row were failures, and run how many were passes.
func (r *record) streak() int { return max(0, -int(r.ending)) }

func (r *record) run() int {
	if r.missed() == 0 {
		return int(r.Passed)
	}
	return max(0, int(r.ending))
}

const noCoherence = math.MaxUint8

type marks uint8

const (
	// void marks a record whose block does not speak for its author.
	void marks = 1 << iota
	unsafe
	deliberate
	unreviewed
	// priceless marks a total of paid calls that does not say what they cost.
	priceless
)

func (r *record) is(m marks) bool { return r.marks&m != 0 }

func (r *record) day() day { return day(r.time / dayMilliseconds) }

func (r *record) isTotal() bool { return r.kind == Calls || r.kind == Probes }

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
	case a.time != b.time:
		return cmp.Compare(b.time, a.time)
	}
	return cmp.Or(cmp.Compare(b.Failed, a.Failed), cmp.Compare(b.TimedOut, a.TimedOut),
		cmp.Compare(b.Passed, a.Passed), cmp.Compare(b.Paid, a.Paid), cmp.Compare(a.ending, b.ending),
		cmp.Compare(b.overlapped, a.overlapped), cmp.Compare(b.rejected, a.rejected), cmp.Compare(b.latency, a.latency), cmp.Compare(b.worth, a.worth),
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
