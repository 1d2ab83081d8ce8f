package ledger

import (
	"bytes"
	"slices"

	"golang.org/x/crypto/cryptobyte"
)

// A fork voids votes, and erases no join and no debt.

// rewind returns a chain without the snapshot that a fork voids. If it lacks blocks, what stands below
// the fork is fetched again.
func (t *batch) rewind(chain Chain, fork Position) (Chain, error) {
	if chain.Whole() || !t.Trusted(chain.Node) {
		return t.withoutSnapshot(chain, wholeChain)
	}
	x, err := t.indexSnapshot(chain.Node, chain.Snapshot, func(p Position) bool { return p >= fork })
	if err != nil {
		return chain, err
	}
	if err := t.write(witnessRows(voidedPrefix, slices.DeleteFunc(x.lines, t.overUntrustedLimit))); err != nil {
		return chain, err
	}
	if _, err := t.noteVoided(chain, fork); err != nil {
		return chain, err
	}
	// Voided blocks stay as evidence, and so does what the snapshot had kept of them.
	if err := t.keepVoided(chain, fork); err != nil {
		return chain, err
	}
	return t.withoutSnapshot(chain, fork-1)
}

// noteVoided reports whether a new fork voids any stored block. Their joins stand, so those must get onto
// a chain that other nodes will hold. They are noted first: if the node stops here, the fork comes again.
func (t *batch) noteVoided(chain Chain, fork Position) (some bool, err error) {
	err = t.eachStored(Place{chain.Node, fork}, chain.Last().Position, func(b *Block) error {
		x := t.rules.index(b)
		some, t.indexes.agents = true, append(t.indexes.agents, x.agents...)
		if !t.Trusted(chain.Node) {
			return nil
		}
		return t.write(witnessRows(voidedPrefix, slices.DeleteFunc(x.lines, t.overUntrustedLimit)))
	})
	return some, err
}

// keepVoided copies out the entries from a fork on that only the chain's snapshot has.
func (l *Ledger) keepVoided(chain Chain, fork Position) error {
	var rows []row
	weight := 0
	err := l.eachInSnapshot(chain.Node, chain.Snapshot, func(one checked) error {
		if one.At.Position < fork || !chain.Lacks(one.At.Position) {
			return nil
		}
		kept := row{keptVoidedPrefix + one.At.key() + number(uint64(one.Index)), one.append([]byte{one.verdict})}
		rows, weight = append(rows, kept), weight+kept.weight()
		if weight < commitWeight {
			return nil
		}
		full := rows
		rows, weight = nil, 0
		return l.write(full)
	})
	if err != nil {
		return err
	}
	return l.write(rows)
}

// EachVoided visits in order the entries that this node still has of a forked chain, from a voided place on.
func (l *Ledger) EachVoided(first Place, visit func(record Record, passed bool)) error {
	var kept []checked
	err := l.store.Scan(keptVoidedPrefix+string(first.Node[:]), keptVoidedPrefix+first.key(), func(_ string, value []byte) error {
		one, entry := checked{Record{At: first}, value[0]}, cryptobyte.String(bytes.Clone(value[1:]))
		if !one.read(&entry) {
			return errDamagedPage
		}
		kept = append(kept, one)
		return nil
	})
	if err != nil {
		return err
	}
	show := func(one checked) error {
		visit(one.Record, l.rules.passed(one))
		return nil
	}
	showKeptBelow := func(end Position) {
		for ; len(kept) > 0 && kept[0].At.Position < end; kept = kept[1:] {
			visit(kept[0].Record, l.rules.passed(kept[0]))
		}
	}
	err = l.eachStored(first, wholeChain, func(b *Block) error {
		showKeptBelow(b.Position)
		return b.each(show)
	})
	showKeptBelow(wholeChain)
	return err
}
