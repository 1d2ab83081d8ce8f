package work

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Stuck is work whose last attempt failed. Its queue keeps trying.
type Stuck struct {
	Kind     string    `json:"kind"`
	ID       string    `json:"id"`
	Since    time.Time `json:"since"`
	Failures int       `json:"failures"`
	Reason   string    `json:"reason"`
}

// Monitor knows all the queues of one node. The zero Monitor is ready.
type Monitor struct {
	mu     sync.Mutex
	queues []func() []Stuck
}

func (m *Monitor) watch(stuck func() []Stuck) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queues = append(m.queues, stuck)
}

// Stuck lists the stuck work of every queue, oldest first.
func (m *Monitor) Stuck() []Stuck {
	m.mu.Lock()
	defer m.mu.Unlock()
	var all []Stuck
	for _, stuck := range m.queues {
		all = append(all, stuck()...)
	}
	slices.SortFunc(all, func(a, b Stuck) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.ID, b.ID)) })
	return all
}

func (q *Queue[K]) stuck() (list []Stuck) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for key, j := range q.jobs {
		if j.Err != nil {
			list = append(list, Stuck{q.opts.Kind, fmt.Sprint(key), j.Since.UTC(), j.Failures, j.Err.Error()})
		}
	}
	return list
}
