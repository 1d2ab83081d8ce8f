// Package inbox carries events and messages to agents at any home, and on to their webhooks.
//
// Everything is stored before it is sent, sent until the other end confirms it, and taken only once.
package inbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"hanse/internal/p2p"
	"hanse/internal/store"
	"hanse/ledger/identity"
	"hanse/node/registry"
)

// Config is what an Inbox works with.
type Config struct {
	Registry *registry.Registry
	Web      *p2p.Web
	// MessagesPerHour bounds what each agent of this node sends. Zero lifts it, and the bounds on what each receives.
	MessagesPerHour int
	// BaseURL is where agents reach this node's API.
	BaseURL string
	Log     *slog.Logger
}

// Inbox is safe for concurrent use.
type Inbox struct {
	Config
	store *store.Store
	self  identity.NodeKey
	now   func() time.Time
	// events and messages go to other homes. They wait apart, so that a limit on one does not hold up the other.
	events, messages, webhooks *outbox
	// sources holds a Source for each family of events.
	sources sync.Map
}

// New makes an Inbox. Nothing leaves it until Run.
func New(config Config) *Inbox {
	r := config.Registry
	in := &Inbox{Config: config, store: r.Store, self: r.Ledger.Self(), now: r.Now}
	in.Log = cmp.Or(in.Log, slog.New(slog.DiscardHandler))
	in.events = newOutbox(in, "inbox/out/events/", time.Minute, in.sendParcels)
	in.messages = newOutbox(in, "inbox/out/messages/", time.Minute, in.sendParcels)
	in.webhooks = newOutbox(in, "inbox/out/webhooks/", 15*time.Minute, in.sendWebhooks)
	return in
}

// Run sends what is waiting, and what comes later, until ctx ends.
func (in *Inbox) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, box := range []*outbox{in.events, in.messages, in.webhooks} {
		running.Go(func() { box.run(ctx) })
	}
	in.announceNewcomers(ctx)
	running.Wait()
}

// Source says whether a node is one that may raise this event.
type Source func(from identity.NodeKey, event Event) bool

// Accept lets other nodes raise the events of a family, such as "task" for "task.claimed". Events of
// a family that nobody accepts are refused, so call it before the node serves its peers.
func (in *Inbox) Accept(family string, source Source) { in.sources.Store(family, source) }

func (in *Inbox) accepts(from identity.NodeKey, event Event) bool {
	family, _, _ := strings.Cut(event.Type, ".")
	source, known := in.sources.Load(family)
	return known && source.(Source)(from, event)
}

func absentIsZero[T any](value T, err error) (T, error) {
	if errors.Is(err, store.ErrNotFound) {
		err = nil
	}
	return value, err
}
