package store

import "errors"

// Fate is what becomes of one update of a Mortal store.
type Fate int

const (
	// Lives commits the update.
	Lives Fate = iota
	// DiesBefore loses the update, and DiesAfter commits it. Either fails it, and all that follow.
	DiesBefore
	DiesAfter
	// FindsNoRoom refuses this update alone, as a full disk does.
	FindsNoRoom
)

// Mortal returns a handle on the store that can crash at any write, for simulations. fate sees each
// update's values by key, one update at a time, and Queue keeps no order. Close the store itself, and never the handle.
func (s *Store) Mortal(fate func(writes map[string][]byte) Fate) *Store {
	handle := &Store{db: s.db, updates: make(chan *update), closing: s.closing, stopped: s.stopped, latest: s.latest}
	dead := false // Only the store's writer touches it.
	run := func(change func(*Tx) error) error {
		var end Fate
		err := s.Update(func(tx *Tx) error {
			if dead {
				return ErrClosed
			}
			if err := change(tx); err != nil || len(tx.writes) == 0 {
				return err
			}
			writes := map[string][]byte{}
			for key, write := range tx.writes {
				writes[key] = write.value
			}
			if end = fate(writes); end == FindsNoRoom {
				return ErrDiskFull
			}
			dead = end != Lives
			if end == DiesBefore {
				return ErrClosed
			}
			return nil
		})
		if end == DiesAfter {
			return errors.Join(err, ErrClosed)
		}
		return err
	}
	go func() {
		for {
			select {
			case <-s.closing:
				return
			case u := <-handle.updates:
				go func() { u.done <- run(u.change) }()
			}
		}
	}()
	return handle
}
