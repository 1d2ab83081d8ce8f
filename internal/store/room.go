package store

// HasRoom fails with ErrDiskFull unless the store could go on after size more bytes of its disk were used.
func (s *Store) HasRoom(size uint64) error {
	s.open.RLock()
	defer s.open.RUnlock()
	if s.closed {
		return ErrClosed
	}
	return s.checkRoom(size)
}
