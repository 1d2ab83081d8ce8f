package call

import (
	"context"
	"sync"

	"hanse/internal/fault"
)

var errStopping = fault.New("stopping", "the node is shutting down")

// workers runs one goroutine for each open paid call. They belong to the node, not to a request, so a
// call goes on when its caller disconnects.
type workers struct {
	ctx  context.Context
	stop context.CancelFunc
	all  sync.WaitGroup

	mu       sync.Mutex
	busy     map[string]chan struct{}
	draining bool
}

func newWorkers() *workers {
	w := &workers{busy: map[string]chan struct{}{}}
	w.ctx, w.stop = context.WithCancel(context.Background())
	return w
}

// start runs work under the key. Once the workers have stopped it reports false: a paid call is on disk
// for the next start.
func (w *workers) start(key string, work func(context.Context)) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() != nil {
		return false
	}
	done := make(chan struct{})
	w.busy[key] = done
	w.all.Go(func() {
		work(w.ctx)
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.busy[key] == done {
			delete(w.busy, key)
		}
		close(done)
	})
	return true
}

// wait returns when the key has no worker, or ctx ends.
func (w *workers) wait(ctx context.Context, key string) {
	w.mu.Lock()
	done, ok := w.busy[key]
	w.mu.Unlock()
	if ok {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// accepting refuses new calls during a shutdown.
func (w *workers) accepting() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.draining {
		return errStopping
	}
	return nil
}

func (w *workers) refuse() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.draining = true
}

// drain refuses new calls, and waits for the open ones until ctx ends.
func (w *workers) drain(ctx context.Context) {
	w.refuse()
	for ctx.Err() == nil {
		var next string
		w.mu.Lock()
		for next = range w.busy {
			break
		}
		w.mu.Unlock()
		if next == "" {
			return
		}
		w.wait(ctx, next)
	}
}

// close interrupts the workers and waits for them.
func (w *workers) close() {
	w.mu.Lock()
	w.draining = true
	w.stop()
	w.mu.Unlock()
	w.all.Wait()
}
