package reputation

import (
	"cmp"
	"slices"
	"time"

	"hanse/ledger"
)

// typeTotals holds, packed, the totals of calls and probes of the agent that signed a checkpoint.
// Only a snapshot can carry it.
const typeTotals ledger.Type = 20

// Pins have no rule, since they never fade.
var _ = ledger.DefineRule(1, liveEvidence, TypeReport, TypeCalls, TypeProbes, typeTotals)

// Ended reports whether evidence from some time has stopped counting for good. It leaves a day for slow clocks.
func Ended(evidence, now time.Time) bool { return dayOf(now)-dayOf(evidence) > horizon }

// liveEvidence keeps what has not ended. Of the operator's own totals it packs the last of each day.
func liveEvidence(past ledger.Past) ledger.Live {
	packs := func(r ledger.Record) bool { return r.Agent == past.Agent && r.Type != TypeReport }
	keeps := func(r ledger.Record) (live bool) {
		switch {
		case packs(r):
		case r.Type == TypeReport:
			live = !Ended(r.Time, past.Now)
		default:
			readClaims(r, func(c *claim) { live = live || !Ended(c.Time, past.Now) })
		}
		return live
	}
	var earlier []ledger.Record
	var fresh []claim
	for r := range past.Records {
		if r.Type == typeTotals {
			r.Body = slices.Clone(r.Body)
			earlier = append(earlier, r)
		} else if packs(r) {
			readClaims(r, func(c *claim) {
				if !Ended(c.Time, past.Now) {
					fresh = append(fresh, *c)
				}
			})
		}
	}
	return ledger.Live{Keeps: keeps, Totals: mergeTotals(earlier, fresh, past.Now)}
}

// mergeTotals reads the earlier packs once, since they are in order and may hold millions.
func mergeTotals(earlier []ledger.Record, fresh []claim, now time.Time) (entries []ledger.Entry) {
	slices.SortStableFunc(fresh, func(a, b claim) int { return compareTotals(&a, &b) })
	var p packer
	var last claim
	closePack := func() { entries = append(entries, ledger.Entry{Type: typeTotals, Body: p.take()}) }
	add := func(c *claim) {
		if Ended(c.Time, now) || compareDays(&last, c) == 0 {
			return
		}
		if len(p.b) >= fullPack {
			closePack()
		}
		p.add(c)
		last = *c
	}
	for _, r := range earlier {
		readClaims(r, func(c *claim) {
			for ; len(fresh) > 0 && compareTotals(&fresh[0], c) < 0; fresh = fresh[1:] {
				add(&fresh[0])
			}
			add(c)
		})
	}
	for i := range fresh {
		add(&fresh[i])
	}
	if len(p.b) > 0 {
		closePack()
	}
	return entries
}

// compareDays is zero for totals of which a Book keeps one. It puts later days first.
func compareDays(a, b *claim) int {
	return cmp.Or(compareIDs(a.Target, b.Target), cmp.Compare(a.Kind, b.Kind), slices.Compare(a.terms, b.terms), cmp.Compare(dayOf(b.Time), dayOf(a.Time)))
}

// compareTotals puts first the one that a Book keeps.
func compareTotals(a, b *claim) int {
	if order := compareDays(a, b); order != 0 {
		return order
	}
	return cmp.Or(compareRecords(a.record(), b.record()), cmp.Compare(a.vouched.Position, b.vouched.Position))
}

// readTotals passes over what no entry of the record's agent could have said.
func readTotals(r ledger.Record, visit func(*claim)) {
	_ = unpack(r.Body, func(c *claim) { // A malformed pack counts as far as it goes.
		s := statement{Target: c.Target, Time: c.Time.UnixMilli(), Tally: c.Tally, Streak: c.Streak}
		own := c.Author == r.Agent && c.vouched.Node == r.At.Node
		plain := (c.Kind == Calls || c.Kind == Probes) && c.marks == 0 && c.Coherence == nil && len(c.terms) <= maxConfirmed
		if own && plain && s.possible() {
			visit(c)
		}
	})
}
