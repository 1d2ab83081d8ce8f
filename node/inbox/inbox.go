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
	// messages go to other homes.
	messages, webhooks *outbox
}

// New makes an Inbox.
func New(config Config) *Inbox {
	r := config.Registry
	in := &Inbox{Config: config, store: r.Store, self: r.Ledger.Self(), now: r.Now}
	in.Log = cmp.Or(in.Log, slog.New(slog.DiscardHandler))
	in.messages = newOutbox(in, "messages", "inbox/out/messages/", time.Minute, in.sendParcels)
	in.webhooks = newOutbox(in, "webhooks", "inbox/out/webhooks/", 15*time.Minute, in.sendWebhooks)
	return in
}

// Run sends what the last run left, and announces newcomers. When ctx ends, all sending does.
func (in *Inbox) Run(ctx context.Context) {
	defer in.messages.lanes.Close()
	defer in.webhooks.lanes.Close()
	if err := errors.Join(in.messages.resume(), in.webhooks.resume()); err != nil {
		in.Log.Error("cannot read the outboxes", "error", err)
	}
	in.announceNewcomers(ctx)
}
