package store

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"time"
)

const (
	maxGroup = 1024
	// These bound how long a commit waits for company.
	mostYields, longestGathering = 16, 2 * time.Millisecond
	// A yield that is over within emptyYield found nothing else to run.
	emptyYield = 10 * time.Microsecond
	// A store is quiet after so many commits in a row of one update each.
	quietAfter = 8
)

type update struct {
	change func(*Tx) error
	done   chan error
}

// Update runs change once, with no other running, and returns when its writes are synced to disk.
// If change fails, it leaves no trace. It must not block or call the Store.
//
// While the disk is nearly full, updates that write get ErrDiskFull.
// After a failed commit nobody knows what the disk holds, so every later update fails too.
func (s *Store) Update(change func(*Tx) error) error {
	if w := s.borrowWriter(); w != nil {
		return s.updateAlone(w, change)
	}
	return s.Queue(change)()
}

func (s *Store) updateAlone(w *writer, change func(*Tx) error) error {
	defer s.returnWriter(w)
	defer crashOnPanic()
	u := &update{change: change, done: make(chan error, 1)}
	w.add(u)
	w.commit()
	w.count(s.queued.Load() > 0)
	return <-u.done
}

// crashOnPanic keeps an HTTP server from recovering, after which memory and disk could disagree.
func crashOnPanic() {
	if cause := recover(); cause != nil {
		go panic(fmt.Sprintf("%v\n\n%s", cause, debug.Stack()))
		select {}
	}
}

// borrowWriter returns nil unless the store is quiet. An update that is alone then spares two goroutines their waking.
func (s *Store) borrowWriter() *writer {
	if s.queued.Load() > 0 {
		return nil
	}
	select {
	case w := <-s.idleWriter:
		if w.alone >= quietAfter {
			return w
		}
		s.returnWriter(w)
	default:
	}
	return nil
}

func (s *Store) returnWriter(w *writer) { s.idleWriter <- w }

// Queue is Update with the wait left to the caller, who calls it once. The change runs before that of
// any later call, and is committed no later, so the two can share one sync.
func (s *Store) Queue(change func(*Tx) error) (wait func() error) {
	u := &update{change: change, done: make(chan error, 1)}
	s.queued.Add(1)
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

func (s *Store) write() {
	defer close(s.stopped)
	for {
		select {
		case <-s.closing:
			(<-s.idleWriter).close()
			return
		case u := <-s.updates:
			w := <-s.idleWriter
			s.gather(w, u)
			w.commit()
			s.returnWriter(w)
		}
	}
}

// gather adds the updates that wait. In a busy node it first lets the other goroutines run, since they may be
// about to bring more, and a sync costs as much as several updates. With a core to spare, that takes no time.
func (s *Store) gather(w *writer, first *update) {
	add := func(u *update) {
		w.add(u)
		s.queued.Add(-1)
	}
	add(first)
	began := time.Now()
	for yields := 0; len(w.members) < maxGroup; {
		select {
		case u := <-s.updates:
			add(u)
			continue
		default:
		}
		if w.alone > 0 || yields == mostYields || time.Since(began) > longestGathering {
			break
		}
		yields++
		yielded := time.Now()
		runtime.Gosched()
		if len(s.updates) == 0 && time.Since(yielded) < emptyYield {
			break
		}
	}
	w.count(len(w.members) > 1 || len(s.updates) > 0)
}

func (w *writer) count(hadCompany bool) {
	w.alone = min(w.alone+1, quietAfter)
	if hadCompany {
		w.alone = 0
	}
}
