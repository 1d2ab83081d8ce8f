// Package outbox keeps what is to be sent until it has arrived.
package outbox

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"hanse/internal/store"
	"hanse/internal/work"
)

const (
	// BatchItems is the most that are sent at once. Other nodes take no more.
	BatchItems = 64
	batchBytes = 192 << 10
)

// Item waits in a lane, in the order of its Key.
type Item struct {
	Key   string
	Value []byte
}

// Sender returns the items that need not be sent again. The rest are tried again, after a pause if it fails.
type Sender[To any] func(ctx context.Context, to To, items []Item) (done []Item, err error)

// Outbox has a lane for each recipient, so that one who is down delays no other.
type Outbox[To ~[32]byte] struct {
	Lanes  *work.Queue[To]
	store  *store.Store
	prefix string
	send   Sender[To]

	mu sync.Mutex
	// first is the lowest key that may be left in a lane. Scanning from it skips what was deleted.
	first map[To]string
}

// New makes an Outbox, whose items are stored under the prefix.
func New[To ~[32]byte](s *store.Store, prefix string, lanes work.Options, send Sender[To]) *Outbox[To] {
	o := &Outbox[To]{store: s, prefix: prefix, send: send, first: map[To]string{}}
	o.Lanes = work.New(lanes, o.sendBatch)
	return o
}

func (o *Outbox[To]) lane(to To) string { return o.prefix + string(to[:]) }

// Push queues an item as part of an update. It is dropped if it is still there after its lifetime.
func (o *Outbox[To]) Push(tx *store.Tx, to To, item Item, lifetime time.Duration) {
	tx.SetFor(o.lane(to)+item.Key, item.Value, lifetime)
	o.sendFrom(to, item.Key)
}

// Resume sends what the last run left.
func (o *Outbox[To]) Resume() error {
	keys, err := store.Keys(o.store, o.prefix)
	for _, key := range keys {
		o.sendFrom(To([]byte(key)), "")
	}
	return err
}

func (o *Outbox[To]) sendFrom(to To, key string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if first, waiting := o.first[to]; !waiting || key < first {
		o.first[to] = key
	}
	o.Lanes.Start(to)
}

// sendBatch sends the start of a lane. If more is left, the lane waits for its next turn.
func (o *Outbox[To]) sendBatch(ctx context.Context, to To) error {
	o.mu.Lock()
	first, waiting := o.first[to]
	delete(o.first, to)
	o.mu.Unlock()
	if !waiting {
		return nil
	}
	items, err := o.readBatch(to, first)
	var done []Item
	if err == nil && items != nil {
		first = items[0].Key
		done, err = o.send(ctx, to, items)
	}
	var keys []string
	for _, item := range done {
		keys = append(keys, o.lane(to)+item.Key)
	}
	err = errors.Join(err, o.store.Delete(keys...))
	if err != nil || len(done) < len(items) {
		o.sendFrom(to, first)
	}
	return err
}

func (o *Outbox[To]) readBatch(to To, first string) (items []Item, err error) {
	if err := o.store.AwaitWrites(); err != nil {
		return nil, err
	}
	lane, size := o.lane(to), 0
	err = o.store.Scan(lane, lane+first, func(key string, value []byte) error {
		size += len(value)
		if len(items) == BatchItems || items != nil && size > batchBytes {
			o.sendFrom(to, key[len(lane):])
			return store.Stop
		}
		items = append(items, Item{key[len(lane):], bytes.Clone(value)})
		return nil
	})
	return items, err
}
