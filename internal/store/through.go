package store

// Through returns a handle that reads as the store does, and has run make each of its updates. Queue keeps no
// order there. Close the store itself, and never the handle.
func (s *Store) Through(run func(change func(*Tx) error) error) *Store {
	handle := &Store{db: s.db, updates: make(chan *update), closing: s.closing, stopped: s.stopped, latest: s.latest}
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

// Writes returns the values that the update has set so far, by key. A deleted key has nil.
func (tx *Tx) Writes() map[string][]byte {
	writes := map[string][]byte{}
	for key, write := range tx.writes {
		writes[key] = write.value
	}
	return writes
}
