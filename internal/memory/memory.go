// Package memory keeps the requests and results that a process holds at once within one bound.
//
// A request or a call opens an account, and counts each large value against it before making the value.
// Without an account nothing is counted.
package memory

import (
	"context"
	"net/http"
	"sync"
	"time"

	"hanse/internal/fault"
)

const (
	// shared is the memory that all accounts share.
	shared = 160 << 20
	// Values up to small may also use smallRoom, so that large ones cannot crowd them out.
	small, smallRoom = 64 << 10, 48 << 20
	// uncounted is a size that costs less than the connection that carries it.
	uncounted = 4 << 10
	// refuseAfter is how long something that can still be refused for free waits for room.
	refuseAfter = 20 * time.Second
)

// ErrBusy refuses a request that found no room in time.
var ErrBusy = fault.WithStatus(http.StatusServiceUnavailable, "busy", "the node is holding too many large requests; try again shortly")

// Use is one stage of a call. When the shared memory is taken, one account at a time may still go on at
// each stage. So accounts that hold some and need more never all wait for each other.
type Use struct {
	// copies is how many copies of a value the stage holds at its peak.
	copies int64
	// longestWait, if set, is how long an account waits before it gets ErrBusy. A stage after payment has none.
	longestWait time.Duration
}

// The stages, in the order that an account passes them.
var (
	// Requests are bodies that clients and peers send.
	Requests = &Use{copies: 2, longestWait: refuseAfter}
	// Inputs belong to calls that outlive their request.
	Inputs = &Use{copies: 2, longestWait: refuseAfter}
	// Results come from this node's services.
	Results = &Use{copies: 4}
	// Replies come from other nodes.
	Replies = &Use{copies: 4}
	// Forwarded replies are for strangers, who can ask their home again.
	Forwarded = &Use{copies: 2, longestWait: 2 * time.Second}
	// Stored values are read back to be sent.
	Stored = &Use{copies: 3}
)

// gate is one for the process, as memory is.
var gate = struct {
	sync.Mutex
	used int64
	// ahead is the account that may go past the shared memory, for each stage.
	ahead map[*Use]*account
	// waiting counts the accounts that wait, at each stage.
	waiting map[*Use]int
	// freed exists while someone waits, and is closed whenever memory is given back.
	freed chan struct{}
}{ahead: map[*Use]*account{}, waiting: map[*Use]int{}}

// account is guarded by the gate's lock.
type account struct {
	sizes  map[*Use]int64
	closed bool
	// waited is the time spent waiting for room, apart from the wait that began at waitingSince.
	waited       time.Duration
	waitingSince time.Time
}

type accountKey struct{}

func accountOf(ctx context.Context) *account {
	a, _ := ctx.Value(accountKey{}).(*account)
	return a
}

// Open starts an account, in place of any that ctx has. done gives back all that it holds.
func Open(ctx context.Context) (_ context.Context, done func()) {
	a := new(account)
	return context.WithValue(ctx, accountKey{}, a), a.close
}

// Reserve is Open and Hold for a value that outlives ctx.
func (u *Use) Reserve(ctx context.Context, size int) (done func(), err error) {
	ctx, done = Open(ctx)
	return done, u.Hold(ctx, size) // A Hold that fails holds nothing.
}

// Hold waits until the account has room for one value of this size at this stage.
func (u *Use) Hold(ctx context.Context, size int) error {
	a := accountOf(ctx)
	if a == nil || size <= uncounted {
		return nil
	}
	freed := a.take(u, int64(size))
	if freed == nil {
		return nil
	}
	defer a.stopWaiting()
	u.countWaiting(1)
	defer u.countWaiting(-1)
	var refusal <-chan time.Time
	if u.longestWait > 0 {
		refusal = time.After(u.longestWait - a.timeWaited())
	}
	for ; freed != nil; freed = a.take(u, int64(size)) {
		select {
		case <-freed:
		case <-refusal:
			return ErrBusy
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Release gives back what the account holds at this stage.
func (u *Use) Release(ctx context.Context) {
	if a := accountOf(ctx); a != nil {
		a.release(u)
	}
}

// take returns nil if it took the memory, and otherwise a channel that closes when it is worth trying again.
func (a *account) take(u *Use, size int64) (freed <-chan struct{}) {
	gate.Lock()
	defer gate.Unlock()
	more := (size - a.sizes[u]) * u.copies
	if more <= 0 || a.closed {
		return nil
	}
	limit := int64(shared)
	if size <= small {
		limit += smallRoom + pastShared()
	}
	switch {
	case gate.used+more <= limit, gate.ahead[u] == a:
	case gate.ahead[u] == nil:
		gate.ahead[u] = a
	default:
		if a.waitingSince.IsZero() {
			a.waitingSince = time.Now()
		}
		return nextWake()
	}
	if a.sizes == nil {
		a.sizes = map[*Use]int64{}
	}
	a.sizes[u] = size
	gate.used += more
	return nil
}

// pastShared is what the accounts that are ahead hold. It needs the gate's lock.
func pastShared() (held int64) {
	for u, a := range gate.ahead {
		held += a.sizes[u] * u.copies
	}
	return held
}

func (a *account) release(u *Use) {
	gate.Lock()
	held := a.sizes[u] * u.copies
	delete(a.sizes, u)
	gate.Unlock()
	if held == 0 {
		return
	}
	collect(held)

	gate.Lock()
	defer gate.Unlock()
	gate.used -= held
	if gate.ahead[u] == a {
		delete(gate.ahead, u)
	}
	if gate.used <= shared {
		clear(gate.ahead)
	}
	wakeAll()
}

// nextWake returns the channel that wakeAll closes. It needs the gate's lock.
func nextWake() <-chan struct{} {
	if gate.freed == nil {
		gate.freed = make(chan struct{})
	}
	return gate.freed
}

// wakeAll needs the gate's lock.
func wakeAll() {
	if gate.freed != nil {
		close(gate.freed)
		gate.freed = nil
	}
}

func (u *Use) countWaiting(change int) {
	gate.Lock()
	defer gate.Unlock()
	gate.waiting[u] += change
	if gate.waiting[u] == 0 {
		wakeAll()
	}
}

// AwaitTurn returns when no account waits at this stage. It is for a connection that carries the values of many
// accounts: it cannot know whose comes next, and must not pile up more that would only wait.
func (u *Use) AwaitTurn() {
	gate.Lock()
	defer gate.Unlock()
	for gate.waiting[u] > 0 {
		freed := nextWake()
		gate.Unlock()
		<-freed
		gate.Lock()
	}
}

func (a *account) close() {
	gate.Lock()
	a.closed = true
	holds := len(a.sizes) > 0
	gate.Unlock()
	if holds {
		for _, u := range []*Use{Requests, Inputs, Results, Replies, Forwarded, Stored} {
			a.release(u)
		}
	}
}

func (a *account) stopWaiting() {
	gate.Lock()
	defer gate.Unlock()
	if !a.waitingSince.IsZero() {
		a.waited += time.Since(a.waitingSince)
		a.waitingSince = time.Time{}
	}
}

func (a *account) timeWaited() time.Duration {
	gate.Lock()
	defer gate.Unlock()
	if a.waitingSince.IsZero() {
		return a.waited
	}
	return a.waited + time.Since(a.waitingSince)
}
