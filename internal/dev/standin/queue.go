package standin

import (
	"cmp"
	"slices"

	"hanse/escrow/xahau"
)

// These are xahaud's defaults on a network.
const (
	// roomyLedger is how many transactions a ledger takes before its fee escalates.
	roomyLedger = 32
	// escalation multiplies the fee at that size.
	escalation      = 500
	queuePerAccount = 10
	// heldLedgers is how long the server retries a transaction that it could neither take nor queue.
	heldLedgers = 5
)

// openFee is what it costs to join the open ledger, for a transaction whose least fee is base.
func (l *Ledger) openFee(base xahau.Drops) xahau.Drops {
	size := xahau.Drops(len(l.taken))
	if size <= roomyLedger {
		return base
	}
	return base * escalation * size * size / (roomyLedger * roomyLedger)
}

// offer takes a transaction into the open ledger or the queue, or holds it, and returns its provisional result.
func (l *Ledger) offer(t signed) string {
	result := l.takeOrQueue(t)
	isNew := !slices.ContainsFunc(l.held, func(other signed) bool { return other.hash == t.hash })
	if isNew && (result == "terPRE_SEQ" || result == "telCAN_NOT_QUEUE_FULL") {
		l.held = append(l.held, t)
	}
	return result
}

func (l *Ledger) takeOrQueue(t signed) string {
	s := l.sandbox()
	var ahead uint32
	for _, other := range l.queued {
		if sender(other.tx) != sender(t.tx) {
			continue
		}
		if sequenceOf(other) == sequenceOf(t) {
			return "telCAN_NOT_QUEUE_FEE"
		}
		ahead++
	}
	refusal := s.checkBehind(ahead, t.tx)
	switch {
	case refusal != "":
		return refusal
	case ahead == 0 && xahau.Get[xahau.Drops](t.tx, "Fee") >= l.openFee(s.minimumFee(t.tx)):
		return l.take(t)
	case ahead == queuePerAccount:
		return "telCAN_NOT_QUEUE_FULL"
	}
	l.queued = append(l.queued, t)
	return "terQUEUED"
}

// take applies a transaction to the open ledger, for now.
func (l *Ledger) take(t signed) string {
	result, s := l.run(t.hash, t.tx)
	s.commit()
	l.taken = append(l.taken, t)
	l.wake()
	return result
}

// retryWaiting offers what waits to a new open ledger.
func (l *Ledger) retryWaiting() {
	recent := slices.DeleteFunc(l.held, func(t signed) bool { return t.since+heldLedgers < l.index })
	slices.SortStableFunc(recent, func(a, b signed) int { return cmp.Compare(sequenceOf(a), sequenceOf(b)) })
	waiting := slices.Concat(l.queued, recent)
	l.queued, l.held = nil, nil
	for _, t := range waiting {
		l.offer(t)
	}
}

func sequenceOf(t signed) uint32 { return xahau.Get[uint32](t.tx, "Sequence") }
