package ledger

import "hanse/internal/store"

// NewEpoch makes the next block start an epoch. A store that was restored from a backup needs it
// before a Ledger opens, for its key may have signed more blocks since.
func NewEpoch(s *store.Store) error {
	return s.Update(func(tx *store.Tx) error {
		own, err := store.OrZero(store.Load[author](tx, authorKey))
		if err != nil {
			return err
		}
		return tx.Save(authorKey, author{End: own.End})
	})
}

// StartEpoch is NewEpoch for an open Ledger.
func (l *Ledger) StartEpoch() error {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.ended.Store(true)
	return NewEpoch(l.store)
}

// Outrun reports whether peers have returned blocks of this node's that follow the last one that its store signed.
func (l *Ledger) Outrun() bool {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.author.Last != 0 && !l.ended.Load() && l.Chain(l.self).Last().Position > l.author.Last
}

// Alone reports whether no other node's chain is held.
func (l *Ledger) Alone() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	_, own := l.chains[l.self]
	return len(l.chains) == 0 || own && len(l.chains) == 1
}

// Abandon readies the store of a forked node for a new key, whose chain starts from nothing. Entries
// that no block holds yet are dropped. The Ledger must not write afterwards.
func (l *Ledger) Abandon() error {
	rows := []row{{key: authorKey}, {key: stagedKey}}
	err := l.store.Scan(queuePrefix, "", func(key string, _ []byte) error {
		rows = append(rows, row{key: key})
		return nil
	})
	if err != nil {
		return err
	}
	return l.write(rows)
}
