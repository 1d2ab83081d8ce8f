package store

import "runtime"

const (
	maxGroup = 1024
	// mostYields bounds how long a commit waits for company.
	mostYields = 16
)

type update struct {
	change func(*Tx) error
	done   chan error
}

// Update runs change once, on the writer, and returns when its writes are synced to disk.
// If change fails, it leaves no trace. It must not block or call the Store.
//
// While the disk is nearly full, updates that write get ErrDiskFull.
// After a failed commit nobody knows what the disk holds, so every later update fails too.
func (s *Store) Update(change func(*Tx) error) error { return s.Queue(change)() }

// Queue is Update with the wait left to the caller, who calls it once. The change runs before that of
// any later call, and is committed no later, so the two can share one sync.
func (s *Store) Queue(change func(*Tx) error) (wait func() error) {
	u := &update{change: change, done: make(chan error, 1)}
	select {
	case s.updates <- u:
	case <-s.closing:
	}
	return func() error {
		select {
		case err := <-u.done:
			return err
		case <-s.stopped:
		}
		if len(u.done) > 0 {
			return <-u.done
		}
		return ErrClosed
	}
}

func (s *Store) write(w *writer) {
	defer close(s.stopped)
	defer w.close()
	for {
		select {
		case <-s.closing:
			return
		case u := <-s.updates:
			w.add(u)
		}
		w.gather(s.updates)
		w.commit()
	}
}

// gather adds the updates that wait. In a busy node it first lets the other goroutines run, since they may be
// about to bring more, and a sync costs as much as several updates. With a core to spare, that takes no time.
func (w *writer) gather(updates <-chan *update) {
	for yields := 0; len(w.members) < maxGroup; {
		select {
		case u := <-updates:
			w.add(u)
			continue
		default:
		}
		if !w.busy || yields == mostYields {
			break
		}
		yields++
		runtime.Gosched()
		if len(updates) == 0 {
			break
		}
	}
	w.busy = len(w.members) > 1 || len(updates) > 0
}
