package publish

import (
	"context"
	"sync"
	"time"

	"github.com/ipfs/go-cid"

	"hanse/dht"
	"hanse/dht/manifest"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/call/link"
	"hanse/node/call/sell"
)

// One failed check may be a hiccup, and calls check for themselves before they take payment.
const failuresToWithdraw = 2

// A guest's endpoint is someone else's server, and is checked this many times less often.
const guestSlowdown = 6

// watch lists one service while it passes its health checks.
type watch struct {
	publisher *Publisher
	service   *sell.Service
	draft     dht.Draft
	cid       cid.Cid
	// wake asks for a check now.
	wake     chan struct{}
	checking *work.Group

	mu        sync.Mutex
	listed    bool
	failures  int
	problem   error
	downSince time.Time
}

func (p *Publisher) newWatch(r record) (*watch, error) {
	service, err := p.cfg.Seller.NewService(r.Terms)
	if err != nil {
		return nil, err
	}
	return &watch{
		publisher: p, service: service, checking: work.NewGroup(), wake: make(chan struct{}, 1),
		draft: r.draft(r.Terms.Fee.Apply(service.Split.Listed)), cid: service.Split.Listed.CID(),
	}, nil
}

func (w *watch) pass() link.Pass {
	spec := w.service.Terms.Link
	return link.Pass{Secret: spec.Secret, Guest: spec.Guest, Connected: func() { work.Signal(w.wake) }}
}

func (w *watch) interval() time.Duration {
	interval := w.publisher.cfg.Settings.Listings.HealthInterval.Duration
	if w.service.Terms.Link.Guest && w.service.Manifest.Endpoint.URL != "" {
		return guestSlowdown * interval
	}
	return interval
}

func (w *watch) agent() identity.AgentID { return w.service.Terms.Agent }

func (w *watch) keepChecking(ctx context.Context) {
	ticks := time.Tick(w.interval())
	if !w.isListed() {
		w.check(ctx)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			w.check(ctx)
		case <-w.wake:
			if !w.isListed() {
				w.check(ctx)
			}
		}
	}
}

func (w *watch) isListed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.listed
}

func (w *watch) check(ctx context.Context) {
	cfg := w.publisher.cfg
	problem := w.probe()
	if problem == nil {
		problem = w.publisher.canBePaid(ctx, w.service.Manifest, w.service.Terms.Payout)
	}
	if ctx.Err() != nil {
		return
	}
	w.mu.Lock()
	listed, failures := w.listed, w.failures+1
	w.mu.Unlock()
	if problem == nil {
		failures = 0
	}
	switch {
	case problem == nil && !listed:
		if problem = w.list(ctx); problem == nil {
			listed = true
			cfg.Log.Info("listed", "agent", w.agent(), "name", w.service.Manifest.Name)
		}
	case failures == failuresToWithdraw:
		listed = false
		cfg.Log.Warn("the service is unlisted until it works again", "agent", w.agent(), "name", w.service.Manifest.Name, "error", problem)
		w.publisher.withdraw(w.agent())
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listed, w.failures, w.problem = listed, failures, problem
	if problem == nil {
		w.downSince = time.Time{}
	} else if w.downSince.IsZero() {
		w.downSince = time.Now().UTC()
	}
}

// probe stops serving a guest whose owner has moved it.
func (w *watch) probe() error {
	if w.draft.Grant != nil {
		if err := w.publisher.checkGranted(w.draft.Grant); err != nil {
			return err
		}
	}
	if cfg := w.publisher.cfg; w.service.Terms.Link.Guest {
		if standing, err := cfg.Ledger.Standing(w.agent()); err == nil && standing.Known() && standing.Home() != cfg.Ledger.Self() {
			cfg.Seller.Retract(w.agent())
			return dht.ErrMoved
		}
	}
	return w.service.Probe()
}

func (w *watch) list(ctx context.Context) (err error) {
	w.publisher.followRotation(ctx, w)
	if w.draft.Line, err = w.publisher.storedLine(ctx, w); err == nil {
		_, err = w.publisher.cfg.Directory.Publish(ctx, w.draft)
	}
	return err
}

func (w *watch) standing() Service {
	m := w.service.Manifest
	s := Service{Agent: w.agent(), Name: m.Name, Slug: m.Slug(), Private: m.Visibility == manifest.Private}
	if w.draft.Consent != nil {
		s.Owner = w.draft.Consent.Owner
	}
	if w.draft.Grant != nil {
		s.Home, s.GrantExpires = w.draft.Grant.Home(), w.draft.Grant.Expires
	}
	for _, capability := range m.Capabilities {
		s.Capabilities = append(s.Capabilities, capability.ID)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	s.Listed, s.DownSince = w.listed && !s.Private, w.downSince
	if w.problem != nil {
		s.Problem = w.problem.Error()
	}
	return s
}
