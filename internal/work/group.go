package work

import (
	"context"
	"slices"
	"sync"
)

// Group runs goroutines that end together.
type Group struct {
	// Life ends with Close.
	Life context.Context
	end  context.CancelFunc
	// mu keeps a goroutine from starting once Close waits.
	mu      sync.RWMutex
	running sync.WaitGroup
}

// NewGroup returns a group that lasts until Close.
func NewGroup() *Group {
	life, end := context.WithCancel(context.Background())
	return &Group{Life: life, end: end}
}

// Go gives run the group's Life. Once the group is closed, it starts nothing and reports false.
func (g *Group) Go(run func(context.Context)) bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.Life.Err() != nil {
		return false
	}
	g.running.Go(func() { run(g.Life) })
	return true
}

// Close ends Life, and waits for the goroutines.
func (g *Group) Close() {
	g.mu.Lock()
	g.end()
	g.mu.Unlock()
	g.running.Wait()
}

// Each calls do for all the items at once, and waits for them.
func Each[T any](items []T, do func(i int, item T)) {
	var running sync.WaitGroup
	for i, item := range items {
		running.Go(func() { do(i, item) })
	}
	running.Wait()
}

// Map is Each for work that gives a result or an error. Both lists are in the items' order.
func Map[T, R any](items []T, do func(T) (R, error)) ([]R, []error) {
	results, failures := make([]R, len(items)), make([]error, len(items))
	Each(items, func(i int, item T) { results[i], failures[i] = do(item) })
	return results, failures
}

// InBatches changes any number of items, at most size of them in each call of update, which is a store's.
// It stops at the first failure.
func InBatches[Tx, T any](update func(func(Tx) error) error, size int, items []T, change func(Tx, T) error) error {
	for some := range slices.Chunk(items, size) {
		err := update(func(tx Tx) error {
			for _, item := range some {
				if err := change(tx, item); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
