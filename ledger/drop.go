package ledger

import (
	"errors"
	"math"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

// wholeChain is the last position of any chain.
const wholeChain = Position(math.MaxUint64)

func (l *Ledger) drop(node identity.NodeKey) error { return l.dropUpTo(Place{node, wholeChain}) }

// dropUpTo gives up a chain, and leaves its blocks after last in the store. The caller holds writing.
func (l *Ledger) dropUpTo(last Place) error {
	if err := l.write([]row{{droppingKey, []byte(last.key())}, {key: chainPrefix + string(last.Node[:])}}); err != nil {
		return err
	}
	l.publish([]Chain{{Node: last.Node}}, []identity.NodeKey{last.Node}, index{})
	return l.finishDropping()
}

// finishDropping deletes the blocks, pages and index rows of the chain that was dropped last.
func (l *Ledger) finishDropping() error {
	value, err := l.store.Get(droppingKey)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	last := Place{identity.NodeKey(value), wholeChain}
	if len(value) == placeSize {
		last = placeAtEnd(string(value))
	}
	var rows []row
	var agents []identity.AgentID
	// A chain that was trusted may be larger than memory. Each block or page goes after its index rows.
	remove := func(key string, x index) error {
		rows, agents = append(append(rows, deletions(x.rows)...), row{key: key}), append(agents, x.agents...)
		if len(rows) < rowsAtOnce {
			return nil
		}
		done := rows
		rows = nil
		return l.write(done)
	}
	err = l.eachStored(Place{Node: last.Node}, last.Position, func(b *Block) error { return remove(blockPrefix+b.key(), l.rules.index(b)) })
	if err != nil {
		return err
	}
	if err := l.eachPageIndex(last, remove); err != nil {
		return err
	}
	if last.Position == wholeChain {
		prefix := keptVoidedPrefix + string(last.Node[:])
		kept, err := store.Keys(l.store, prefix)
		if err != nil {
			return err
		}
		for _, end := range kept {
			rows = append(rows, row{key: prefix + end})
		}
	}
	l.publish(nil, nil, index{agents: agents})
	return l.write(append(rows, row{key: droppingKey}))
}

// eachPageIndex visits the key of each of a node's pages, with what its entries up to last add to the indexes.
func (l *Ledger) eachPageIndex(last Place, visit func(key string, x index) error) error {
	pages, err := l.sparePages(last.Node)
	if err != nil {
		return err
	}
	for _, r := range pages {
		value, err := l.store.Get(r.key)
		if err != nil {
			return err
		}
		var p page
		var x index
		p.verdicts, p.raw = splitStored(value)
		err = p.each(last.Node, func(one checked) error {
			if one.At.Position <= last.Position {
				l.rules.indexEntry(&x, one)
			}
			return nil
		})
		if err != nil {
			return err
		}
		if err := visit(r.key, x); err != nil {
			return err
		}
	}
	return nil
}
