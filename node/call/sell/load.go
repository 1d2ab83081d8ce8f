package sell

import (
	"context"
	"slices"
	"sync"
	"time"

	"hanse/dht/manifest"
	"hanse/internal/fault"
	"hanse/node/call/link"
)

// A call is admitted before it is paid for, and takes a place at the service only once it is. So waiting
// for a payment holds no place, and a burst queues.
const (
	// briefWait is how long a call waits to be admitted, and how lately a full service must have ended a call.
	briefWait = 2 * time.Second
	// longestQueue is the most that a call is expected to wait for a place, if it is admitted.
	longestQueue = 10 * time.Second
	// mostQueued bounds a capability's queue, however quick its calls are.
	mostQueued = 1024
)

var errNoPlace = &link.Failure{Code: "busy", Message: "the service had no place for the call in time"}

// load enforces one agent's rate and concurrency limits. It outlives changes to the manifest.
type load struct {
	mu sync.Mutex
	// started holds the last minute's admissions, oldest first.
	started []time.Time
	lanes   map[string]*lane
}

// lane is the calls to one capability.
type lane struct {
	// admitted counts the calls that wait for their payment, wait for a place, or run.
	admitted, running int
	// queue holds the calls that wait for a place, oldest first. Closing one's channel hands it a place.
	queue []chan struct{}
	// usual is a moving average of how long a call runs. lastEnd is when one last ended.
	usual   time.Duration
	lastEnd time.Time
	// left exists while a call waits to be admitted, and is closed when another leaves.
	left chan struct{}
}

// lane needs mu.
func (l *load) lane(capability *manifest.Capability) *lane {
	if l.lanes[capability.ID] == nil {
		// Until a call has ended, the deadline is the only hint of how long one takes.
		l.lanes[capability.ID] = &lane{usual: capability.Timeout / 100}
	}
	return l.lanes[capability.ID]
}

// fits reports whether one more call would have a place within longestQueue, at the usual pace.
func (n *lane) fits(places int) bool {
	ahead := n.admitted + 1 - places
	return ahead <= mostQueued && time.Duration(ahead)*n.usual <= time.Duration(places)*longestQueue
}

// stalled reports whether every place is taken, and none has come free lately.
func (n *lane) stalled(places int) bool {
	return n.running >= places && time.Since(n.lastEnd) > briefWait
}

func errBusy(m *manifest.Manifest, capability *manifest.Capability) error {
	return fault.New("busy", "%s is running its limit of %d calls, and has no room in its queue", m.Name, capability.MaxConcurrent)
}

// checkRate needs mu.
func (l *load) checkRate(m *manifest.Manifest) error {
	cutoff := time.Now().Add(-time.Minute)
	for len(l.started) > 0 && !l.started[0].After(cutoff) {
		l.started = l.started[1:]
	}
	if limit := m.Limits.RatePerMinute; limit > 0 && len(l.started) >= limit {
		return fault.New("rate_limited", "the manifest of %s limits it to %d calls a minute, from all buyers together", m.Name, limit)
	}
	return nil
}

// awaitRoom takes nothing, so that asking the price does not use up a paying caller's turn.
func (l *load) awaitRoom(ctx context.Context, m *manifest.Manifest, capability *manifest.Capability) error {
	var giveUp <-chan time.Time
	for {
		left, err := l.room(m, capability)
		if left == nil {
			return err
		}
		if giveUp == nil {
			giveUp = time.After(briefWait)
		}
		select {
		case <-left:
		case <-giveUp:
			return errBusy(m, capability)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// room returns a channel to wait on if the lane is full.
func (l *load) room(m *manifest.Manifest, capability *manifest.Capability) (left <-chan struct{}, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n, places := l.lane(capability), capability.MaxConcurrent
	err = l.checkRate(m)
	if err != nil || n.fits(places) && !n.stalled(places) {
		return nil, err
	}
	if n.left == nil {
		n.left = make(chan struct{})
	}
	return n.left, nil
}

// admit counts a call or refuses it, without waiting. leave may be called twice.
func (l *load) admit(m *manifest.Manifest, capability *manifest.Capability) (leave func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.checkRate(m); err != nil {
		return nil, err
	}
	if !l.lane(capability).fits(capability.MaxConcurrent) {
		return nil, errBusy(m, capability)
	}
	return l.count(m, capability), nil
}

// enter is admit for a call that can no longer be refused.
func (l *load) enter(m *manifest.Manifest, capability *manifest.Capability) (leave func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.count(m, capability)
}

// count needs mu.
func (l *load) count(m *manifest.Manifest, capability *manifest.Capability) (leave func()) {
	if m.Limits.RatePerMinute > 0 {
		l.started = append(l.started, time.Now())
	}
	n := l.lane(capability)
	n.admitted++
	return sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		n.admitted--
		if n.left != nil {
			close(n.left)
			n.left = nil
		}
	})
}

// takePlace waits its turn at the service. After longest, it fails with errNoPlace. Call free once.
func (l *load) takePlace(ctx context.Context, capability *manifest.Capability, longest time.Duration) (free func(), err error) {
	n, turn := l.join(capability)
	if turn != nil {
		select {
		case <-turn:
		case <-time.After(longest):
			err = errNoPlace
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil && l.quit(n, turn) {
			return nil, err
		}
	}
	began := time.Now()
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		n.lastEnd = time.Now()
		n.usual += (n.lastEnd.Sub(began) - n.usual) / 4
		n.running--
		n.advance(capability.MaxConcurrent)
	}, nil
}

// join takes a place, or else returns the call's turn in the queue.
func (l *load) join(capability *manifest.Capability) (n *lane, turn chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n = l.lane(capability)
	n.advance(capability.MaxConcurrent) // A new manifest may allow more.
	if n.running < capability.MaxConcurrent {
		n.running++
		return n, nil
	}
	turn = make(chan struct{})
	n.queue = append(n.queue, turn)
	return n, turn
}

// quit leaves the queue. It reports false if the turn came first, and with it a place.
func (l *load) quit(n *lane, turn chan struct{}) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := slices.Index(n.queue, turn)
	if at >= 0 {
		n.queue = slices.Delete(n.queue, at, at+1)
	}
	return at >= 0
}

func (n *lane) advance(places int) {
	for len(n.queue) > 0 && n.running < places {
		close(n.queue[0])
		n.queue = n.queue[1:]
		n.running++
	}
}
