// Package host is a node as the only writer of its tasks. It decides acts, runs timers, and as a house holds
// bounties and pays them out.
package host

import (
	"context"
	"math"

	lru "github.com/hashicorp/golang-lru/v2"

	"hanse/internal/keylock"
	"hanse/internal/outbox"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/market/env"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// Host is safe for concurrent use.
type Host struct {
	env *env.Env
	// notify and advertise pass news to this node as a home.
	notify    func(*store.Tx, *wire.Notice) error
	advertise func(*task.Task)

	// tasks is held from loading a task until its next state is on disk.
	tasks keylock.Locks[task.ID]
	// recent holds the live records that were written last. Only the holder of a task's lock changes its record there.
	recent      *lru.Cache[task.ID, record]
	timers      timers
	recovery    recovery
	replication replication

	settling *work.Queue[task.ID]
	notices  *outbox.Outbox[identity.NodeKey]
}

// New makes a Host, which does nothing unasked until Resume.
func New(e *env.Env, notify func(*store.Tx, *wire.Notice) error, advertise func(*task.Task)) *Host {
	h := &Host{env: e, notify: notify, advertise: advertise}
	h.recent, _ = lru.New[task.ID, record](512) // Only a size below 1 fails.
	h.timers = timers{started: e.Now(), wake: make(chan struct{}, 1), times: map[task.ID]task.Millis{}, soonest: math.MaxInt64}
	h.recovery = recovery{read: make(chan struct{}), done: make(chan struct{}), barrier: make(chan chan<- error)}
	h.settling = work.New(work.Options{Kind: "bounty payment", Log: e.Log, Monitor: e.Monitor}, h.settle)
	h.notices = outbox.New(e.Store, noticePrefix, work.Options{Kind: "task notices", Monitor: e.Monitor}, h.sendNotices)
	return h
}

// Resume takes up the timers, payments and notices that the last run left, and follows the chains.
func (h *Host) Resume() error {
	if err := h.eachLive(h.schedule); err != nil {
		return err
	}
	h.env.Go(h.follow)
	h.env.Go(h.recover)
	h.env.Go(h.runTimers)
	return h.notices.Resume()
}

// AwaitChains waits a few seconds for the board to hold what the chains on disk say.
func (h *Host) AwaitChains(ctx context.Context) error { return h.await(ctx, h.recovery.read) }

// Close interrupts payments and notices.
func (h *Host) Close() {
	h.settling.Close()
	h.notices.Lanes.Close()
}
