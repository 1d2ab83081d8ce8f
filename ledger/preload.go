package ledger

import (
	"bytes"
	"iter"
	"slices"
	"strings"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

const (
	// preloadAtOnce agents are read under one lock.
	preloadAtOnce = 128
	aheadBytes    = 32 << 10
)

// Preloaded yields the agents in the order of their ids, each when Agent can answer for it from memory. For many
// agents that takes a fraction of the time of looking them up one by one.
func (l *Ledger) Preloaded(agents iter.Seq[identity.AgentID]) iter.Seq[identity.AgentID] {
	sorted := slices.SortedFunc(agents, func(a, b identity.AgentID) int { return bytes.Compare(a[:], b[:]) })
	return func(yield func(identity.AgentID) bool) {
		for i, id := range sorted {
			if i%preloadAtOnce == 0 && len(sorted) >= preloadAtOnce {
				l.preload(sorted[i:min(i+preloadAtOnce, len(sorted))])
			}
			if !yield(id) {
				return
			}
		}
	}
}

func (l *Ledger) preload(ids []identity.AgentID) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	lines, facts := &readAhead{Reader: l.store, table: linePrefix}, &readAhead{Reader: l.store, table: factPrefix}
	for _, id := range ids {
		_, _ = l.lookUp(lines, facts, id) // Agent reports a failure.
	}
}

// readAhead serves many small scans of one table, in about the order of their keys, from a few large ones.
type readAhead struct {
	store.Reader
	table string
	// rows are all of those with keys from first up to end.
	rows       []row
	first, end string
}

func (r *readAhead) Scan(prefix, from string, visit func(key string, value []byte) error) error {
	for from = max(prefix, from); strings.HasPrefix(from, prefix); from = r.end {
		if err := r.reach(from); err != nil {
			return err
		}
		at, _ := slices.BinarySearchFunc(r.rows, from, func(one row, key string) int { return strings.Compare(one.key, key) })
		for ; at < len(r.rows) && strings.HasPrefix(r.rows[at].key, prefix); at++ {
			if err := visit(r.rows[at].key, r.rows[at].value); err != nil {
				return stopIsNil(err)
			}
		}
	}
	return nil
}

func (r *readAhead) reach(from string) error {
	if r.first <= from && from < r.end {
		return nil
	}
	r.rows, r.first, r.end = r.rows[:0], from, "\xff"
	left := aheadBytes
	err := r.Reader.Scan(r.table, from, func(key string, value []byte) error {
		if left <= 0 {
			r.end = key
			return store.Stop
		}
		r.rows, left = append(r.rows, row{key, bytes.Clone(value)}), left-len(key)-len(value)
		return nil
	})
	if err != nil {
		r.end = ""
	}
	return err
}
