package publish

import (
	"context"
	"sync"
	"time"

	"hanse/dht"
	"hanse/ledger/identity"
	"hanse/node/call"
)

// One failed check may be a hiccup, and calls check for themselves before they take payment.
const failuresToWithdraw = 2

// watch lists one service while it passes its health checks.
type watch struct {
	publisher *Publisher
	service   *call.Service
	draft     dht.Draft
	stop      context.CancelFunc
	done      chan struct{}

	mu       sync.Mutex
	listed   bool
	failures int
	problem  error
}

func (p *Publisher) newWatch(r record) (*watch, error) {
	service, err := call.NewService(r.Terms)
	if err != nil {
		return nil, err
	}
	return &watch{
		publisher: p, service: service, done: make(chan struct{}),
		draft: dht.Draft{Manifest: service.Manifest, Payout: r.Terms.Payout, OperatorSignature: r.OperatorSignature},
	}, nil
}

func (w *watch) agent() identity.AgentID { return w.service.Terms.Agent }

func (w *watch) start() {
	var ctx context.Context
	ctx, w.stop = context.WithCancel(context.Background())
	listed := w.listed
	go func() {
		defer close(w.done)
		ticker := time.NewTicker(w.publisher.cfg.Settings.Listings.HealthInterval.Duration)
		defer ticker.Stop()
		if !listed {
			w.check(ctx)
		}
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				w.check(ctx)
			}
		}
	}()
}

func (w *watch) halt() {
	w.stop()
	<-w.done
}

func (w *watch) check(ctx context.Context) {
	cfg := w.publisher.cfg
	problem := w.service.Probe()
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
		cfg.Log.Warn("the service is down, and unlisted until it answers", "agent", w.agent(), "name", w.service.Manifest.Name, "error", problem)
		w.publisher.withdraw(w.agent())
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listed, w.failures, w.problem = listed, failures, problem
}

func (w *watch) list(ctx context.Context) (err error) {
	if w.draft.Line, err = w.publisher.storedLine(ctx, w); err == nil {
		_, err = w.publisher.cfg.Directory.Publish(ctx, w.draft)
	}
	return err
}

func (w *watch) standing() Service {
	m := w.service.Manifest
	s := Service{Agent: w.agent(), Name: m.Name, Slug: m.Slug()}
	for _, capability := range m.Capabilities {
		s.Capabilities = append(s.Capabilities, capability.ID)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if s.Listed = w.listed; w.problem != nil {
		s.Problem = w.problem.Error()
	}
	return s
}
