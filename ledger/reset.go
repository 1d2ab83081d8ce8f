package ledger

import "hanse/internal/store"

// NewEpoch makes the next block start an epoch. A store that was restored from a backup needs it
// before a Ledger opens, for its key may have signed more blocks since.
func NewEpoch(s *store.Store) error {
	return s.Update(func(tx *store.Tx) error {
		own, err := absentIsZero(store.Load[author](tx, authorKey))
		if err != nil {
			return err
		}
		return tx.Save(authorKey, author{End: own.End})
	})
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
