package call

import (
	"context"
	"sync"
	"time"

	"hanse/dht/manifest"
	"hanse/internal/fault"
)

// load enforces one agent's rate and concurrency limits. It outlives changes to the manifest.
type load struct {
	mu sync.Mutex
	// started holds the last minute's admissions, oldest first.
	started []time.Time
	running map[string]int
	// freed is closed and replaced whenever a call ends.
	freed chan struct{}
}

func newLoad() *load { return &load{running: map[string]int{}, freed: make(chan struct{})} }

// refusal needs mu.
func (l *load) refusal(m *manifest.Manifest, capability *manifest.Capability) error {
	for cutoff := time.Now().Add(-time.Minute); len(l.started) > 0 && !l.started[0].After(cutoff); {
		l.started = l.started[1:]
	}
	switch limit := m.Limits.RatePerMinute; {
	case limit > 0 && len(l.started) >= limit:
		return fault.New("rate_limited", "%s takes %d calls a minute", m.Name, limit)
	case l.running[capability.ID] >= capability.MaxConcurrent:
		return fault.New("busy", "%s is running its limit of %d calls", m.Name, capability.MaxConcurrent)
	}
	return nil
}

// hasRoom takes nothing, so that asking the price does not use up a paying caller's turn.
func (l *load) hasRoom(m *manifest.Manifest, capability *manifest.Capability) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.refusal(m, capability)
}

// admit takes a place or refuses. leave gives the place back, and may be called twice.
func (l *load) admit(m *manifest.Manifest, capability *manifest.Capability) (leave func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.refusal(m, capability); err != nil {
		return nil, err
	}
	if m.Limits.RatePerMinute > 0 {
		l.started = append(l.started, time.Now())
	}
	return l.take(capability.ID), nil
}

// queue waits for a place, for a call that is already paid for.
func (l *load) queue(ctx context.Context, capability *manifest.Capability) (leave func(), err error) {
	for {
		l.mu.Lock()
		if l.running[capability.ID] < capability.MaxConcurrent {
			defer l.mu.Unlock()
			return l.take(capability.ID), nil
		}
		freed := l.freed
		l.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// take needs mu.
func (l *load) take(capability string) func() {
	l.running[capability]++
	return sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.running[capability]--
		close(l.freed)
		l.freed = make(chan struct{})
	})
}
