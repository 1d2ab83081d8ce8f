package inbox

import (
	"bytes"
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

const (
	firstPause  = 500 * time.Millisecond
	busyLanes   = 64
	batchItems  = 64
	batchBytes  = 192 << 10
	neverPushed = ^uint64(0)
)

// item waits in an outbox.
type item struct {
	sequence uint64
	value    []byte
}

// sender returns the items that need not be sent again, and why any other does.
type sender func(ctx context.Context, to identity.AgentID, items []item) (done []item, err error)

// outbox is a durable queue with a lane for each recipient, so that one who is down delays no other.
type outbox struct {
	in           *Inbox
	prefix       string
	longestPause time.Duration
	send         sender
	wake         chan struct{}

	// mu guards the rest.
	mu    sync.Mutex
	lanes map[identity.AgentID]*lane
	// due holds the lanes that wait for a worker. A lane is there, with a worker, or pausing.
	due  []*lane
	last uint64
}

type lane struct {
	to identity.AgentID
	// first is the lowest sequence pushed since the lane's worker last looked.
	first uint64
	pause time.Duration
	// pausing is set while the lane waits to try again.
	pausing *time.Timer
	// tried is closed when the next attempt to begin has ended.
	tried chan struct{}
}

func newOutbox(in *Inbox, prefix string, longestPause time.Duration, send sender) *outbox {
	return &outbox{in: in, prefix: prefix, longestPause: longestPause, send: send, wake: make(chan struct{}, 1), lanes: map[identity.AgentID]*lane{}}
}

// next returns a sequence number that grows across restarts too.
func (o *outbox) next() uint64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.last = max(o.last+1, uint64(o.in.now().UnixNano()))
	return o.last
}

// push queues a value as part of an update. It is dropped if it is still there after patience.
func (o *outbox) push(tx *store.Tx, to identity.AgentID, sequence uint64, value []byte, patience time.Duration) {
	tx.SetFor(o.prefix+slot(to, sequence), value, patience)
	o.note(to, sequence)
}

func (o *outbox) note(to identity.AgentID, sequence uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	l := o.lanes[to]
	if l == nil {
		l = &lane{to: to, first: sequence}
		o.lanes[to] = l
		o.schedule(l)
	}
	l.first = min(l.first, sequence)
}

func (o *outbox) schedule(l *lane) {
	l.pausing, o.due = nil, append(o.due, l)
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// hurry ends a lane's pause. The channel is closed once all that is in the lane now has had its turn.
func (o *outbox) hurry(to identity.AgentID) <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	l := o.lanes[to]
	if l == nil {
		empty := make(chan struct{})
		close(empty)
		return empty
	}
	if l.pausing != nil && l.pausing.Stop() {
		o.schedule(l)
	}
	if l.tried == nil {
		l.tried = make(chan struct{})
	}
	return l.tried
}

func (o *outbox) run(ctx context.Context) {
	err := o.in.store.Scan(o.prefix, "", func(key string, _ []byte) error {
		o.note(readSlot(key))
		return nil
	})
	if err != nil {
		o.in.Log.Error("cannot read the outbox", "outbox", o.prefix, "error", err)
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	free := make(chan struct{}, busyLanes)
	for {
		select {
		case <-ctx.Done():
			return
		case <-o.wake:
		}
		o.mu.Lock()
		due := o.due
		o.due = nil
		o.mu.Unlock()
		for _, l := range due {
			free <- struct{}{}
			workers.Go(func() {
				o.work(ctx, l)
				<-free
			})
		}
	}
}

// work sends one batch, and then sends the lane to the back, to a pause, or away.
func (o *outbox) work(ctx context.Context, l *lane) {
	o.mu.Lock()
	first, tried := l.first, l.tried
	l.first, l.tried = neverPushed, nil
	o.mu.Unlock()

	left, err := o.sendBatch(ctx, l.to, first)
	if err != nil && ctx.Err() == nil {
		o.in.Log.Debug("will send again", "outbox", o.prefix, "to", l.to, "error", err)
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	switch l.first = min(l.first, left); {
	case err != nil:
		l.pause = min(max(2*l.pause, firstPause), o.longestPause)
		l.pausing = time.AfterFunc(l.pause-rand.N(l.pause/4), func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.schedule(l)
		})
	case l.first != neverPushed:
		l.pause = 0
		o.schedule(l)
		if tried == nil {
			return
		}
		close(tried)
		return
	default:
		delete(o.lanes, l.to)
	}
	for _, waiting := range []chan struct{}{tried, l.tried} {
		if waiting != nil {
			close(waiting)
		}
	}
	l.tried = nil
}

// sendBatch returns the lowest sequence that may be left in the lane.
func (o *outbox) sendBatch(ctx context.Context, to identity.AgentID, first uint64) (left uint64, err error) {
	if ctx.Err() != nil {
		return first, ctx.Err()
	}
	// An update waits for the one that pushed; a read could come before its commit.
	if err := o.in.store.Update(func(*store.Tx) error { return nil }); err != nil {
		return first, err
	}
	var items []item
	size, left := 0, neverPushed
	err = o.in.store.Scan(o.prefix+string(to[:]), o.prefix+slot(to, first), func(key string, value []byte) error {
		_, sequence := readSlot(key)
		if size += len(value); len(items) == batchItems || items != nil && size > batchBytes {
			left = sequence
			return store.Stop
		}
		items = append(items, item{sequence, bytes.Clone(value)})
		return nil
	})
	if err != nil {
		return first, err
	}
	if items == nil {
		return neverPushed, nil
	}
	done, failure := o.send(ctx, to, items)
	err = o.in.store.Update(func(tx *store.Tx) error {
		for _, sent := range done {
			tx.Delete(o.prefix + slot(to, sent.sequence))
		}
		return nil
	})
	if err != nil {
		return first, err
	}
	if failure != nil {
		return items[0].sequence, failure
	}
	return left, nil
}

// Waiting counts what has not been confirmed yet: events and messages for other homes, and webhooks.
func (in *Inbox) Waiting() (count int, err error) {
	err = in.store.Scan("inbox/out/", "", func(string, []byte) error {
		count++
		return nil
	})
	return count, err
}
