package dht

import (
	"slices"
	"sync"
)

// unfinished is the start of a reply, as far as it has come. One lost packet holds up the rest for a round trip.
type unfinished struct {
	query *query

	mu  sync.Mutex
	raw []byte
}

// Write keeps about as much as was asked for.
func (u *unfinished) Write(more []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.raw) < 2*firstBudget {
		u.raw = append(u.raw, more...)
	}
	return len(more), nil
}

// entries are whole up to where the reply breaks off, and empty after that.
func (u *unfinished) entries() []entry {
	u.mu.Lock()
	defer u.mu.Unlock()
	var r reply
	_ = r.decode(slices.Clone(u.raw))
	return r.entries
}

// glean takes the signed bytes from the replies that are still under way, once. Their holders do not count as heard.
// It reports whether there were any.
func (s *search) glean() (gleaned bool) {
	for c, u := range s.arriving {
		delete(s.arriving, c)
		if s.heard[c] == nil {
			s.check(u.entries(), u.query)
			gleaned = true
		}
	}
	return gleaned
}
