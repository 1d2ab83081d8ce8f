// Package keylock lets one goroutine at a time work on each key.
package keylock

import (
	"context"
	"sync"
)

// Locks is ready to use as its zero value.
type Locks[K comparable] struct{ held sync.Map }

// Lock waits for the key, or until ctx ends.
func (l *Locks[K]) Lock(ctx context.Context, key K) (unlock func(), err error) {
	mine := make(chan struct{})
	for {
		theirs, taken := l.held.LoadOrStore(key, mine)
		if !taken {
			return func() {
				l.held.Delete(key)
				close(mine)
			}, nil
		}
		select {
		case <-theirs.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
