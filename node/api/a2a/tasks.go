package a2a

import (
	"sync"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	mostTasks, mostBytes = 10_000, 32 << 20
	keepTasks            = time.Hour
)

// task is one call. Its id is random, and is all that it takes to read it.
type task struct {
	a2a.TaskInfo
	agent    string
	envelope []byte
	// With a task's payment the home repeats its answer, so a paid task keeps no state. paid is set
	// once the home has taken the payment.
	payment   string
	paid      bool
	state     *a2a.Task
	stateSize int
	stored    time.Time
}

func (t task) size() int { return len(t.ContextID) + len(t.envelope) + len(t.payment) + t.stateSize }

// tasks holds the latest tasks in memory. Unpaid ones, which anyone can make, never push out paid ones.
type tasks struct {
	mu           sync.Mutex
	paid, unpaid taskCache
}

type taskCache struct {
	*simplelru.LRU[a2a.TaskID, task]
	bytes int
}

func newTasks() *tasks {
	all := &tasks{}
	for _, s := range []*taskCache{&all.paid, &all.unpaid} {
		s.LRU, _ = simplelru.NewLRU(mostTasks, func(_ a2a.TaskID, gone task) { s.bytes -= gone.size() }) // It fails only for a size below one.
	}
	return all
}

func (all *tasks) put(t task) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.store(t)
}

func (all *tasks) store(t task) {
	all.paid.Remove(t.TaskID)
	all.unpaid.Remove(t.TaskID)
	s := &all.unpaid
	if t.paid {
		s, t.state, t.stateSize = &all.paid, nil, 0
	}
	t.stored = time.Now()
	s.Add(t.TaskID, t)
	for s.bytes += t.size(); s.bytes > mostBytes; {
		s.RemoveOldest()
	}
}

// get returns a task. It first ties a payment to one that waits for it, so that a caller who is cut off
// is never asked for a second.
func (all *tasks) get(id a2a.TaskID, payment string) (task, bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	t, ok := all.paid.Peek(id)
	if !ok {
		t, ok = all.unpaid.Peek(id)
	}
	ok = ok && time.Since(t.stored) < keepTasks
	if ok && t.payment == "" && payment != "" && !t.state.Status.State.Terminal() {
		t.payment = payment
		all.store(t)
	}
	return t, ok
}
