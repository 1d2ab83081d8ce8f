package channel

import "sync/atomic"

// signal wakes all who wait for it. It costs nothing while nobody does.
type signal struct{ waiting atomic.Pointer[chan struct{}] }

// next closes at the next fire. Ask for it before looking at what it is about.
func (s *signal) next() <-chan struct{} {
	for {
		if waiting := s.waiting.Load(); waiting != nil {
			return *waiting
		}
		s.waiting.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

func (s *signal) fire() {
	if waiting := s.waiting.Swap(nil); waiting != nil {
		close(*waiting)
	}
}
