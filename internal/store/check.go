package store

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"hanse/internal/work"
)

// Err returns the damage that has stopped the store, if any has.
func (s *Store) Err() error { return s.health.err() }

// Failed reports whether a commit has failed, after which the store writes nothing until it is opened again.
func (s *Store) Failed() bool { return s.failed.Load() }

// Check reads every table and value, while updates go on. Damage stops the store.
func (s *Store) Check(ctx context.Context) error {
	if s.health == nil {
		return nil
	}
	if err := s.health.checkTables(ctx); err != nil {
		return err
	}
	return s.checkValues(ctx)
}

// checkValues reads the old value logs to their ends, for the garbage collector would drop whatever
// follows a bad record. Then it looks for each large value, since a log may be short or missing.
func (s *Store) checkValues(ctx context.Context) error {
	paths := filesOf(s.health.dir, valueLogExt)
	for _, path := range paths[:max(len(paths)-1, 0)] {
		end, err := readLog(path, func(logRecord) {})
		if err == nil && !end.clean {
			err = damage(path, "has a bad record at byte %d", end.offset)
		}
		if err != nil && !wasCollected(path) {
			return s.health.note(err)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	readLarge := func(r snapshot, e entry) error {
		if e.size() < largeValue {
			return nil
		}
		return r.value(e, func([]byte) error { return nil })
	}
	if err := s.eachEntry(ctx, packPrefix, readLarge); err != nil {
		return err
	}
	return s.eachEntry(ctx, "", readLarge)
}

func wasCollected(path string) bool {
	size, err := sizeOf(path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && size == 0
}

// readBeforeRelease keeps a scan from making much of a large store resident within one second.
const readBeforeRelease = 16 << 20

// readCounter returns a function that a long scan tells how much it has read.
func (s *Store) readCounter() func(size int) {
	read := 0
	return func(size int) {
		read += size
		if read > readBeforeRelease {
			read = 0
			work.Signal(s.readMuch)
		}
	}
}

// eachEntry visits all that one snapshot has under a prefix.
func (s *Store) eachEntry(ctx context.Context, prefix string, visit func(snapshot, entry) error) error {
	return s.View(func(r Reader) error {
		now, countRead := r.(snapshot), s.readCounter()
		return now.walk(prefix, "", func(e entry) error {
			countRead(len(e.key) + e.size())
			return errors.Join(visit(now, e), ctx.Err())
		})
	})
}

// tend checks the store and then frees the value log, which Badger does only when asked. It pauses long
// enough for the checks to take a small part of the time.
func (s *Store) tend(ctx context.Context, checked bool) {
	const shortestPause, pausePerCheck = 10 * time.Minute, 200
	// A large store is first checked once the node has read what it needs to start.
	pause := time.Minute
	if checked {
		pause = shortestPause
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		started := time.Now()
		err := s.Check(ctx)
		if err == nil {
			err = s.checkRoom(0)
		}
		if err == nil {
			_ = s.collectGarbage(ctx, 0.5) // The next round tries again.
		}
		pause = max(shortestPause, pausePerCheck*time.Since(started))
	}
}
