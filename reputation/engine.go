package reputation

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger"
	"hanse/ledger/identity"
)

const (
	// DefaultPublishEvery is how often a node publishes its totals of calls and probes.
	DefaultPublishEvery = time.Minute
	// MaxTrustedAgents is how many agents' chains are kept whatever the ledger's budget.
	MaxTrustedAgents = 100_000

	// tick is how late the scores take in a routine call, or a new day.
	tick = time.Second
	// restFactor is how many times as long as a recompute the engine then rests, unless someone waits.
	restFactor = 4
	// A read of busy entries means a stream of them, which needs the processor more. A recompute costs more as history
	// grows, so the rest is then busyFactor times as long as it, up to busyRest.
	busy, busyFactor, busyRest = 16, 100, 5 * time.Second
	// freshScoresWait is how long a search waits for the scores to take in this node's latest call.
	freshScoresWait = 100 * time.Millisecond
)

// Config says whose view an Engine keeps.
type Config struct {
	Ledger *ledger.Ledger
	Store  *store.Store
	// Dir, if set, is where a large Book keeps a scratch file.
	Dir string
	// Key is the operator's agent, which must have joined this node for its word to count.
	Key ed25519.PrivateKey
	// Anchors are pre-trusted unless the operator unpins them.
	Anchors []identity.AgentID
	// PrivateCalls keeps this node's totals of calls off its chain.
	PrivateCalls bool
	// PublishEvery, Now and Log have defaults.
	PublishEvery time.Duration
	Now          func() time.Time
	Log          *slog.Logger
}

// Engine keeps a node's View up to date in the background. It is safe for concurrent use.
type Engine struct {
	config Config
	self   identity.AgentID
	// book is Run's alone.
	book  *Book
	own   *totals
	cache *cache
	view  atomic.Pointer[View]
	// newAnchors waits for the next recompute.
	newAnchors atomic.Pointer[[]identity.AgentID]
	// loaded is closed by the first recompute, and stopped by the end of Run.
	loaded, stopped chan struct{}
	// wake asks for a recompute, and hurry for one with no rest before it.
	wake, hurry chan struct{}
	// acting orders the operator's pins and verdicts, whose times must rise.
	acting  sync.Mutex
	lastAct time.Time

	mu sync.Mutex
	// next is closed by the next recompute that starts, and lesson by the one that takes in the last
	// call that told this node something new.
	next, lesson chan struct{}
	// owed is Run's alone. It holds what the recompute under way will close.
	owed []chan struct{}
}

// Open reads no entries. Run must follow.
func Open(config Config) (*Engine, error) {
	config.PublishEvery = cmp.Or(config.PublishEvery, DefaultPublishEvery)
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	if config.Now == nil {
		config.Now = time.Now
	}
	e := &Engine{
		config: config, self: identity.AgentOf(config.Key), book: NewBook(), stopped: make(chan struct{}),
		wake: make(chan struct{}, 1), hurry: make(chan struct{}, 1), next: make(chan struct{}),
	}
	e.cache = &cache{ledger: config.Ledger, store: config.Store, due: map[identity.NodeKey]bool{}}
	e.loaded, e.lesson = e.next, e.next
	e.view.Store(e.book.Compute(nil, config.Now()))
	e.own = &totals{open: map[totalKey]*total{}, news: map[totalKey]statement{}, unsaved: map[totalKey]bool{}}
	return e, e.own.load(config.Store)
}

// Self is the operator's agent.
func (e *Engine) Self() identity.AgentID { return e.self }

// SetAnchors replaces the network's anchors. It does not wait.
func (e *Engine) SetAnchors(anchors []identity.AgentID) {
	e.newAnchors.Store(&anchors)
	work.Signal(e.hurry)
}

// View returns the latest scores at once. Just after a start, everyone is unrated.
func (e *Engine) View() *View { return e.view.Load() }

// Current returns scores that are fit to choose a seller by: it waits for the first ones after a start,
// and briefly for those that know of this node's last call.
func (e *Engine) Current(ctx context.Context) (*View, error) {
	if err := e.await(ctx, e.loaded); err != nil {
		return nil, err
	}
	e.mu.Lock()
	lesson := e.lesson
	e.mu.Unlock()
	if !work.IsClosed(lesson) {
		work.Signal(e.hurry)
		ctx, cancel := context.WithTimeout(ctx, freshScoresWait)
		defer cancel()
		_ = e.await(ctx, lesson) // Slightly older scores will do.
	}
	return e.View(), nil
}

// Fresh returns scores that know of all that the ledger held, and this node saw, before the call.
func (e *Engine) Fresh(ctx context.Context) (*View, error) {
	e.mu.Lock()
	next := e.next
	e.mu.Unlock()
	work.Signal(e.hurry)
	err := e.await(ctx, next)
	return e.View(), err
}

func (e *Engine) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
	case <-e.stopped:
	case <-ctx.Done():
	}
	if work.IsClosed(done) {
		return nil
	}
	return fault.New("scores_not_ready", "this node has not finished computing its scores; try again shortly")
}

// Record takes in a call or a probe of this node's. It does not wait.
func (e *Engine) Record(o Outcome) {
	if o.Target == e.self || !e.own.add(o, e.config.Now()) {
		return
	}
	if !o.Probe {
		e.mu.Lock()
		e.lesson = e.next
		e.mu.Unlock()
	}
	work.Signal(e.wake)
}

// Change is the result of a recompute.
type Change struct {
	// Before is nil for the first.
	Before, After *View
	// Verdicts are the new ones, made while the Engine ran. It leaves out strangers', with which anyone could flood an inbox.
	Verdicts []Observation
}

// Run recomputes until ctx ends. It tells changed of each result, before those who wait for it.
func (e *Engine) Run(ctx context.Context, changed func(Change)) {
	defer close(e.stopped)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	reach := make(chan struct{}, 1)
	helpers.Go(func() { e.publishTotals(ctx) })
	helpers.Go(func() { e.keepCache(ctx) })
	helpers.Go(func() { e.shareTrust(ctx, reach) })

	for ctx.Err() == nil {
		e.book = NewBook()
		e.book.spill = spill{dir: e.config.Dir, memory: spillAfter, room: e.config.Store.HasRoom}
		f := newFollower(e.book, e.cache, e.config.Now())
		err := e.follow(ctx, f, func(change Change) {
			work.Signal(reach)
			changed(change)
		})
		f.feed.Close()
		if err != nil && ctx.Err() == nil {
			e.config.Log.Error("scores are out of date until the ledger can be read", "error", err)
			pause(ctx, 10*tick, nil)
		}
	}
}

// follow fills an empty Book and keeps it up to date. It returns nil when a new Book would be much smaller.
func (e *Engine) follow(ctx context.Context, f *follower, tell func(Change)) error {
	if err := errors.Join(e.own.load(e.config.Store), f.start(ctx.Done())); err != nil {
		return err
	}
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for first := true; ; first = false {
		e.mu.Lock()
		e.owed, e.next = append(e.owed, e.next), make(chan struct{})
		e.mu.Unlock()

		changed, err := f.read(ctx.Done())
		if err = errors.Join(err, e.book.spill.err(), ctx.Err()); err != nil {
			return err
		}
		if !first && f.wasteful() {
			return nil
		}
		for _, o := range e.own.unread(e.self) {
			e.book.Add(o)
			changed = true
		}
		if anchors := e.newAnchors.Swap(nil); anchors != nil && !slices.Equal(*anchors, e.config.Anchors) {
			e.config.Anchors, changed = *anchors, true
		}
		started, now, before := time.Now(), e.config.Now(), e.View()
		if today := dayOf(now); !first && today != before.today {
			f.prune(today)
			changed = true
		}
		changed = changed || first
		if changed {
			view := e.book.Compute(e.preTrust(), now)
			if err := e.book.spill.err(); err != nil {
				return err
			}
			e.view.Store(view)
			if !work.IsClosed(e.loaded) {
				before = nil
			}
			tell(Change{before, e.View(), f.takeVerdicts(e.View())})
		}
		if first {
			f.needed = f.book.size()
		}
		for _, done := range e.owed {
			close(done)
		}
		e.owed = e.owed[:0]
		took := time.Since(started)
		rest := restFactor * took
		if !first && f.taken >= busy {
			rest = max(rest, min(busyFactor*took, busyRest))
		}
		if changed && pause(ctx, rest, e.hurry) {
			continue
		}
		select {
		case <-ctx.Done():
		case <-f.feed.Wake():
		case <-e.wake:
		case <-e.hurry:
		case <-ticker.C:
		}
	}
}

// pause reports whether it was cut short by early.
func pause(ctx context.Context, d time.Duration, early <-chan struct{}) bool {
	select {
	case <-early:
		return true
	case <-ctx.Done():
	case <-time.After(d):
	}
	return false
}

func (e *Engine) preTrust() []identity.AgentID {
	pins := e.book.pins(e.self)
	roots := []identity.AgentID{e.self}
	for _, anchor := range e.config.Anchors {
		if _, overridden := pins[anchor]; !overridden {
			roots = append(roots, anchor)
		}
	}
	for id, pinned := range pins {
		if pinned {
			roots = append(roots, id)
		}
	}
	return roots
}

// shareTrust tells the ledger whose chains to keep. That can write to disk, so scores do not wait for it.
func (e *Engine) shareTrust(ctx context.Context, changed <-chan struct{}) {
	var told []identity.AgentID
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
		started := time.Now()
		reached := e.View().Reached(MaxTrustedAgents)
		slices.SortFunc(reached, compareIDs)
		// Only new agents cost the ledger much, and a newcomer must tell it of them before its budget fills.
		rest := 10 * restFactor * min(time.Since(started), tick/4)
		if !slices.Equal(reached, told) {
			if err := e.config.Ledger.Trust(reached); err != nil {
				e.config.Log.Error("cannot tell the ledger which chains to keep", "error", err)
				reached = nil
			}
			told = reached
		}
		pause(ctx, rest, nil)
	}
}
