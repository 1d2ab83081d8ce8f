package standin

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	"hanse/escrow/xahau"
)

// closeResolution is the number of seconds to which close times are rounded.
const closeResolution = 10

// Close validates the open ledger and opens the next. It returns the transactions, as `tx` shows them.
//
// As in xahaud, the transactions are applied afresh and in another order, so their results may change.
func (l *Ledger) Close() (transactions []xahau.Object) {
	l.mu.Lock()
	defer l.mu.Unlock()
	next := snapshot{index: l.index, closed: l.closeTime()}
	if len(l.validated) > 0 && len(l.edits)+len(l.taken)+len(l.emitted) == 0 {
		next.entries = l.latest().entries
	} else {
		l.applyAll()
		next.entries = maps.Clone(l.open)
	}
	l.validated = append(l.validated[max(0, len(l.validated)-keptStates+1):], next)
	for _, r := range l.applied {
		r.closed = next.closed
		l.busy[l.index] = true
		for _, account := range r.accounts {
			l.byAccount[account] = append(l.byAccount[account], r)
		}
		transactions = append(transactions, r.whole())
	}
	l.announce()
	l.index++
	l.applied, l.edits, l.taken = nil, nil, nil
	l.retryWaiting()
	return transactions
}

// closeTime is the clock rounded, or a second after the last ledger if that is later. No real ledger
// closes in the same second as the last; one that does here keeps its time, so that time does not run away.
func (l *Ledger) closeTime() xahau.Time {
	now, before := xahau.TimeOf(l.options.Now()), l.clock
	l.clock = now
	var earliest xahau.Time
	if len(l.validated) > 0 {
		earliest = l.latest().closed
	}
	if l.options.ExactTimes {
		return max(now, earliest)
	}
	if now > before {
		earliest++
	}
	return max((now+closeResolution/2)/closeResolution*closeResolution, earliest)
}

// reopen undoes the open ledger's transactions.
func (l *Ledger) reopen() {
	if len(l.validated) > 0 {
		l.open = maps.Clone(l.latest().entries)
	}
	for _, change := range l.edits {
		l.edit(change)
	}
}

func (l *Ledger) applyAll() {
	l.reopen()
	l.applyEmitted(ApplyFirst)
	for _, t := range l.inCanonicalOrder() {
		if t.tx["EmitDetails"] != nil || l.sandbox().check(t.tx) == "" {
			result, s := l.run(t.hash, t.tx)
			l.record(t.hash, t.tx, result, s)
		}
	}
	l.applyEmitted(ApplyLast)
}

// inCanonicalOrder shuffles the accounts anew for each ledger, and keeps the order within each.
func (l *Ledger) inCanonicalOrder() []signed {
	place := func(t signed) uint64 {
		account := sender(t.tx)
		hash := xahau.Half(binary.BigEndian.AppendUint32(account[:], l.index))
		return binary.BigEndian.Uint64(hash[:])
	}
	return slices.SortedStableFunc(slices.Values(l.taken), func(a, b signed) int { return cmp.Compare(place(a), place(b)) })
}

// applyEmitted applies the emitted transactions that are due now, whatever their fee, and buries those that have expired.
func (l *Ledger) applyEmitted(due Fate) {
	// Applying one may emit another.
	waiting := l.emitted
	l.emitted = nil
	for _, e := range waiting {
		switch {
		case l.index > xahau.Get[uint32](e.tx, "LastLedgerSequence"):
			l.expire(e)
		case e.fate == due && l.index == xahau.Get[uint32](e.tx, "FirstLedgerSequence"):
			result, s := l.run(e.hash, e.tx)
			l.record(e.hash, e.tx, result, s)
		default:
			l.emitted = append(l.emitted, e)
		}
	}
}

func (l *Ledger) expire(e emission) {
	tx := xahau.Object{
		"TransactionType": "EmitFailure", "TransactionHash": e.hash, "EmitDetails": e.tx["EmitDetails"],
		"LedgerSequence": l.index, "Fee": xahau.Drops(0), "Sequence": uint32(0), "SigningPubKey": xahau.Blob{},
	}
	blob, _ := defs.Encode(tx) // Its members all come from Decode.
	s := l.sandbox()
	if e.fate == ExpireAndCallBack {
		s.callBack(e.hash, tx, xahau.Success)
	}
	tx["Account"] = ""
	l.record(xahau.HashOf(blob), tx, xahau.Success, s)
}
