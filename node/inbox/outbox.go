package inbox

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
)

const (
	firstPause = 500 * time.Millisecond
	busyLanes  = 64
	batchItems = 64
	batchBytes = 192 << 10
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
	in     *Inbox
	prefix string
	send   sender
	lanes  *work.Queue[identity.AgentID]

	// mu guards the rest.
	mu sync.Mutex
	// first is the lowest sequence that may be left in a lane. Scanning from it skips what was deleted.
	first map[identity.AgentID]uint64
	last  uint64
}

func newOutbox(in *Inbox, kind, prefix string, longestPause time.Duration, send sender) *outbox {
	o := &outbox{in: in, prefix: prefix, send: send, first: map[identity.AgentID]uint64{}}
	backoff := work.Backoff{First: firstPause, Max: longestPause}
	o.lanes = work.New(work.Options{Kind: kind, Backoff: backoff, Limit: busyLanes, Monitor: in.Monitor}, o.sendBatch)
	return o
}

// next returns a sequence number that grows across restarts too.
func (o *outbox) next() uint64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.last = max(o.last+1, uint64(o.in.now().UnixNano()))
	return o.last
}

// push queues a value as part of an update. It is dropped if it is still there after its lifetime.
func (o *outbox) push(tx *store.Tx, to identity.AgentID, sequence uint64, value []byte, lifetime time.Duration) {
	tx.SetFor(o.prefix+slot(to, sequence), value, lifetime)
	o.note(to, sequence)
}

// note has a lane sent from a sequence on.
func (o *outbox) note(to identity.AgentID, sequence uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if first, waiting := o.first[to]; !waiting || sequence < first {
		o.first[to] = sequence
	}
	o.lanes.Start(to)
}

func (o *outbox) resume() error {
	return o.in.store.Scan(o.prefix, "", func(key string, _ []byte) error {
		o.note(readSlot(key))
		return nil
	})
}

// sendBatch sends the start of a lane. If more is left, the lane waits for its next turn.
func (o *outbox) sendBatch(ctx context.Context, to identity.AgentID) (err error) {
	o.mu.Lock()
	first, waiting := o.first[to]
	delete(o.first, to)
	o.mu.Unlock()
	if !waiting {
		return nil
	}
	defer func() {
		if err != nil {
			o.note(to, first)
		}
	}()
	items, err := o.readBatch(to, first)
	if err != nil || items == nil {
		return err
	}
	first = items[0].sequence
	done, failure := o.send(ctx, to, items)
	return errors.Join(failure, o.in.store.Update(func(tx *store.Tx) error {
		for _, sent := range done {
			tx.Delete(o.prefix + slot(to, sent.sequence))
		}
		return nil
	}))
}

func (o *outbox) readBatch(to identity.AgentID, first uint64) (items []item, err error) {
	if err := o.in.store.AwaitWrites(); err != nil {
		return nil, err
	}
	size := 0
	err = o.in.store.Scan(o.prefix+string(to[:]), o.prefix+slot(to, first), func(key string, value []byte) error {
		_, sequence := readSlot(key)
		size += len(value)
		if len(items) == batchItems || items != nil && size > batchBytes {
			o.note(to, sequence)
			return store.Stop
		}
		items = append(items, item{sequence, bytes.Clone(value)})
		return nil
	})
	return items, err
}
