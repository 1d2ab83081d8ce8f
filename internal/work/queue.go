// Package work runs stored work to its end. The record on disk is the truth: an attempt starts from it, so
// the first try, a retry and recovery after a restart are one code path.
package work

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

var (
	// ErrNotYet asks for another attempt without counting as a failure. The pause is a tenth of the time that
	// the work has taken so far, within the queue's back-off.
	ErrNotYet = errors.New("not yet")
	// ErrClosed says that the queue closed before the work ended. The work is on disk for the next start.
	ErrClosed = errors.New("the node is shutting down")
)

// Options describe a queue. Only Kind is required.
type Options struct {
	// Kind names the work for an operator, such as "refund".
	Kind string
	// Backoff paces the attempts at one key. The default is from 100 ms to a minute.
	Backoff Backoff
	// Limit bounds the attempts that run at once. Zero is no bound.
	Limit int
	// Log hears of a key's first failure, and then of ever fewer.
	Log *slog.Logger
	// Monitor lists the queue's stuck work.
	Monitor *Monitor
}

// Queue repeats an attempt for each started key until it returns nil. A key has at most one attempt at a
// time. Attempts belong to the queue and not to a request, so work goes on when its caller leaves.
type Queue[K comparable] struct {
	opts    Options
	attempt func(context.Context, K) error
	slots   *semaphore.Weighted
	group   *Group

	// mu guards jobs, and the fields of each job.
	mu   sync.Mutex
	jobs map[K]*job
}

// job is the work at one key.
type job struct {
	mu *sync.Mutex
	Status
	// requested counts the calls of Start and Wake. served is that count as it stood when the last attempt
	// to succeed or fail began.
	requested, served int
	// reports counts the attempts that have ended, and the calls of Report.
	reports int
	// hurry skips the next pause.
	hurry bool
	// changed exists while someone waits, and is closed at the next change.
	changed chan struct{}
}

// Status is how the work at a key is going.
type Status struct {
	// Started is zero if the key has no work.
	Started time.Time
	// Err is why the last attempt failed. Failures counts the failures in a row, the first of them at Since.
	Err      error
	Failures int
	Since    time.Time
	// Retry is when the attempt after the last failure is due.
	Retry time.Time
}

// New returns a queue that runs until Close. An attempt must be safe to repeat, and must return nil for a
// key whose work is done or unknown.
func New[K comparable](opts Options, attempt func(context.Context, K) error) *Queue[K] {
	opts.Backoff.First = cmp.Or(opts.Backoff.First, 100*time.Millisecond)
	opts.Backoff.Max = cmp.Or(opts.Backoff.Max, time.Minute)
	slots := semaphore.NewWeighted(cmp.Or(int64(opts.Limit), math.MaxInt64))
	q := &Queue[K]{opts: opts, attempt: attempt, slots: slots, group: NewGroup(), jobs: map[K]*job{}}
	opts.Monitor.watch(q.stuck)
	return q
}

// Start makes sure that an attempt at the key begins after this call. A key that is pausing after a failure
// finishes its pause. Start reports false once the queue is closed.
func (q *Queue[K]) Start(key K) bool { return q.start(key, nil, false) }

// Wake is Start, but it also ends a pause. It is for news that may let the work go on.
func (q *Queue[K]) Wake(key K) bool { return q.start(key, nil, true) }

// StartWith is Start for a caller that has the record in hand: first runs in place of the first attempt, and
// retries start from the disk. If the key has work already, first is not used.
func (q *Queue[K]) StartWith(key K, first func(context.Context) error) bool {
	return q.start(key, first, false)
}

// Scanner is the part of the store that Resume reads.
type Scanner interface {
	Scan(prefix, from string, visit func(key string, value []byte) error) error
}

// Resume starts the work of every record under a prefix. keyOf is given what follows the prefix.
func (q *Queue[K]) Resume(records Scanner, prefix string, keyOf func(string) K) error {
	return records.Scan(prefix, "", func(stored string, _ []byte) error {
		q.Start(keyOf(strings.TrimPrefix(stored, prefix)))
		return nil
	})
}

func (q *Queue[K]) start(key K, first func(context.Context) error, hurry bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.group.Life.Err() != nil {
		return false
	}
	if j := q.jobs[key]; j != nil {
		j.requested++
		if hurry {
			j.hurry = true
			j.announce()
		}
		return true
	}
	j := &job{mu: &q.mu, Status: Status{Started: time.Now()}, requested: 1}
	q.jobs[key] = j
	return q.group.Go(func(context.Context) { q.run(key, j, first) })
}

func (q *Queue[K]) run(key K, j *job, first func(context.Context) error) {
	if first != nil {
		growStack(false)
	}
	ctx := context.WithValue(q.group.Life, jobKey{}, j)
	backoff := q.opts.Backoff
	for q.slots.Acquire(q.group.Life, 1) == nil {
		request := j.begin()
		var err error
		if first != nil {
			err = first(ctx)
			first = nil
		} else {
			err = q.attempt(ctx, key)
		}
		q.slots.Release(1)

		switch {
		case err == nil:
			if q.finish(key, j, request) {
				return
			}
			backoff.Reset()
		case q.group.Life.Err() != nil:
			return
		case errors.Is(err, ErrNotYet):
			Report(ctx, nil)
			backoff.Reset()
			j.pause(ctx, min(max(time.Since(j.Started)/10, backoff.First), backoff.Max))
		default:
			pause := backoff.Next()
			failures := j.fail(request, err, pause)
			if powerOfTwo := failures&(failures-1) == 0; powerOfTwo && q.opts.Log != nil {
				q.opts.Log.Warn("work failed, and will be tried again",
					"kind", q.opts.Kind, "id", fmt.Sprint(key), "failures", failures, "error", err)
			}
			j.pause(ctx, pause)
		}
	}
}

// growStack gives a new goroutine the stack that a call needs, while there is nothing on it to copy.
//
//go:noinline
func growStack(fill bool) {
	// The room is there either way, and filling it with zeros would empty the processor's cache.
	if fill {
		var room [24 << 10]byte
		runtime.KeepAlive(&room)
	}
}

// finish forgets the job, unless it was started again during its attempt.
func (q *Queue[K]) finish(key K, j *job, request int) (forgotten bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	j.served = request
	j.setError(nil)
	if j.requested > request {
		return false
	}
	delete(q.jobs, key)
	return true
}

func (j *job) begin() (request int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.hurry = false
	return j.requested
}

func (j *job) fail(request int, err error, pause time.Duration) (failures int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.served = request
	j.setError(err)
	j.Retry = time.Now().Add(pause)
	return j.Failures
}

func (j *job) setError(err error) {
	j.reports++
	j.announce()
	j.Err = err
	if err == nil {
		j.Failures, j.Since, j.Retry = 0, time.Time{}, time.Time{}
		return
	}
	if j.Failures == 0 {
		j.Since = time.Now()
	}
	j.Failures++
}

func (j *job) pause(ctx context.Context, d time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	_ = j.await(ctx, nil, func() bool { return j.hurry }) // The timeout is the usual end.
}

func (j *job) announce() {
	if j.changed != nil {
		close(j.changed)
		j.changed = nil
	}
}

// await returns when ready says so. It calls ready with the lock held.
func (j *job) await(ctx context.Context, closed <-chan struct{}, ready func() bool) error {
	for {
		j.mu.Lock()
		if ready() {
			j.mu.Unlock()
			return nil
		}
		if j.changed == nil {
			j.changed = make(chan struct{})
		}
		changed := j.changed
		j.mu.Unlock()
		select {
		case <-changed:
		case <-closed:
			return ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

type jobKey struct{}

// Report lets an attempt that retries by itself say why it is held up, or with nil that it no longer is.
// ctx is the attempt's.
func Report(ctx context.Context, err error) {
	if j, ok := ctx.Value(jobKey{}).(*job); ok {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.setError(err)
	}
}

// Wait returns nil once the key has no work, or else ErrClosed or the context's error.
func (q *Queue[K]) Wait(ctx context.Context, key K) error {
	j, _ := q.find(key)
	if j == nil {
		return nil
	}
	return j.await(ctx, q.group.Life.Done(), func() bool { return q.jobs[key] != j })
}

// WaitAttempt waits for the attempt that the last Start or Wake asked for, and returns its error. It waits
// through ErrNotYet.
func (q *Queue[K]) WaitAttempt(ctx context.Context, key K) error {
	j, before := q.find(key)
	if j == nil {
		return nil
	}
	var failure error
	err := j.await(ctx, q.group.Life.Done(), func() bool {
		failure = j.Err
		return j.served >= before.requested
	})
	return cmp.Or(err, failure)
}

// WaitUntil is Wait, but it also returns once enough says so, which it asks after each attempt.
func (q *Queue[K]) WaitUntil(ctx context.Context, key K, enough func() bool) error {
	for {
		j, before := q.find(key)
		if j == nil || enough() {
			return nil
		}
		if err := j.await(ctx, q.group.Life.Done(), func() bool { return j.reports != before.reports }); err != nil {
			return err
		}
	}
}

func (q *Queue[K]) find(key K) (j *job, snapshot job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	j = q.jobs[key]
	if j != nil {
		snapshot = *j
	}
	return j, snapshot
}

// Status says how the work at a key is going.
func (q *Queue[K]) Status(key K) Status {
	_, snapshot := q.find(key)
	return snapshot.Status
}

// Keys lists those that have work.
func (q *Queue[K]) Keys() []K {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Collect(maps.Keys(q.jobs))
}

// Drain waits until no key has work, or ctx ends. The caller stops taking new work first.
func (q *Queue[K]) Drain(ctx context.Context) {
	for keys := q.Keys(); len(keys) > 0; keys = q.Keys() {
		for _, key := range keys {
			if q.Wait(ctx, key) != nil {
				return
			}
		}
	}
}

// Close interrupts the attempts and waits for them to return.
func (q *Queue[K]) Close() { q.group.Close() }
