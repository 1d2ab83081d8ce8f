// Package inbox keeps the events of this node's agents, carries messages to agents at any home, and calls webhooks.
//
// Everything is stored before it is sent, sent until the other end confirms it, and taken only once.
package inbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"hanse/internal/outbox"
	"hanse/internal/p2p"
	"hanse/internal/store"
	"hanse/internal/work"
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
	Monitor *work.Monitor
	Log     *slog.Logger
}

// Inbox is safe for concurrent use.
type Inbox struct {
	Config
	store *store.Store
	self  identity.NodeKey
	now   func() time.Time
	// messages go to other homes. lastPosted orders them, and only the store's writer touches it.
	messages, webhooks *outbox.Outbox[identity.AgentID]
	lastPosted         uint64
}

// New makes an Inbox.
func New(config Config) *Inbox {
	r := config.Registry
	in := &Inbox{Config: config, store: r.Store, self: r.Ledger.Self(), now: r.Now}
	in.Log = cmp.Or(in.Log, slog.New(slog.DiscardHandler))
	lanes := func(kind string, longestPause time.Duration) work.Options {
		return work.Options{Kind: kind, Backoff: work.Backoff{First: 500 * time.Millisecond, Max: longestPause}, Limit: 64, Monitor: in.Monitor}
	}
	in.messages = outbox.New(in.store, "inbox/out/messages/", lanes("messages", time.Minute), in.sendParcels)
	in.webhooks = outbox.New(in.store, webhookPrefix, lanes("webhooks", 15*time.Minute), in.sendWebhooks)
	return in
}

// Run sends what the last run left, and announces newcomers. When ctx ends, all sending does.
func (in *Inbox) Run(ctx context.Context) {
	defer in.messages.Lanes.Close()
	defer in.webhooks.Lanes.Close()
	if err := errors.Join(in.messages.Resume(), in.webhooks.Resume()); err != nil {
		in.Log.Error("cannot read the outboxes", "error", err)
	}
	in.announceNewcomers(ctx)
}
