// Package sell serves calls to the agents whose home this node is. It keeps one record of each paid
// call, however that was paid.
package sell

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"encoding/json/jsontext"
	"errors"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/keylock"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/blocklist"
	"hanse/node/call"
	"hanse/node/call/link"
)

// Free calls write nothing to disk, so that strangers cannot fill it. This many receipts stay in memory.
const freeReceipts = 4096

// Config is what a Seller works with.
type Config struct {
	Key     ed25519.PrivateKey
	Network identity.NetworkID
	Store   *store.Store
	Wallet  *wallet.Wallet
	Schemes escrow.Schemes
	// KeepResults is how long a paid call's answer can be had again.
	KeepResults time.Duration
	Files       call.Shelves
	Links       link.Env
	Guests      GuestLimits
	// Closed keeps the sellers of a closed network out of a facilitator's catalogue.
	Closed bool
	// Services, Blocks and Monitor may be nil.
	Services *Services
	Blocks   *blocklist.List
	Monitor  *work.Monitor
	// Sold, if set, hears of each call that this node served. It must not block.
	Sold func(call.Receipt)
	Log  *slog.Logger
}

// Seller is safe for concurrent use.
type Seller struct {
	*Services
	cfg  Config
	node identity.NodeKey
	// These are keyed by request id. payouts are refunds and hosted agents' shares.
	sales, payouts *work.Queue[string]
	draining       atomic.Bool
	// Each escrowed job that a service has holds one of jobs. Drain takes them all, and keeps them.
	jobs *semaphore.Weighted
	// waiting ends the waits for payments that the chain has not decided, early in a shutdown.
	waiting     context.Context
	stopWaiting context.CancelFunc

	// turns is held under a payment's name while it is accepted, and under a request id while it is refunded.
	turns      keylock.Locks[string]
	guests     guests
	rejections rejections
	free       *lru.Cache[string, jsontext.Value]
	// unstored holds answers that may quote a prompt, until their caller has them.
	unstored *lru.Cache[string, []byte]

	mu    sync.RWMutex
	loads map[identity.AgentID]*load
	// feeds holds the paid calls in progress, by request id.
	feeds map[string]*saleFeed
}

// New takes up the paid calls, refunds and shares that the last run left open.
func New(cfg Config) (*Seller, error) {
	s := &Seller{
		Services: cmp.Or(cfg.Services, new(Services)), cfg: cfg, node: identity.NodeOf(cfg.Key), rejections: newRejections(),
		jobs: semaphore.NewWeighted(math.MaxInt64), loads: map[identity.AgentID]*load{}, feeds: map[string]*saleFeed{},
	}
	s.sales = work.New(work.Options{Kind: "sale", Log: cfg.Log, Monitor: cfg.Monitor}, s.resumeSale)
	s.payouts = work.New(work.Options{Kind: "refund or share", Log: cfg.Log, Monitor: cfg.Monitor}, s.payOut)
	s.waiting, s.stopWaiting = context.WithCancel(context.Background())
	s.free, _ = lru.New[string, jsontext.Value](freeReceipts) // It fails only for a size below one.
	s.unstored, _ = lru.New[string, []byte](freeReceipts)
	if err := errors.Join(s.guests.resume(cfg.Store), s.resume()); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// resume holds the money of open sales before it returns, so that nothing can spend it first.
func (s *Seller) resume() error {
	// A sale that ends moves to one of the first two lists, so those are read before any is started.
	for _, prefix := range []string{unrefundedPrefix, unsharedPrefix, orderPrefix} {
		ids, err := store.Keys(s.cfg.Store, prefix)
		if err != nil {
			return err
		}
		for _, id := range ids {
			record, err := s.sale(id)
			if err != nil {
				return err
			}
			if prefix == orderPrefix {
				s.hold(record)
				s.openFeed(id)
				s.sales.Start(id)
			} else {
				s.startPayout(record)
			}
		}
	}
	return nil
}

// Drain refuses new calls and waits, until ctx ends, for the paid ones to finish. It waits less for a
// payment that has not landed, because the next start loses nothing by taking that up.
func (s *Seller) Drain(ctx context.Context) {
	s.draining.Store(true)
	defer time.AfterFunc(20*time.Second, s.stopWaiting).Stop()
	s.sales.Drain(ctx)
	_ = s.jobs.Acquire(ctx, math.MaxInt64) // Close interrupts the jobs that outlast ctx.
}

// Close interrupts what is left. The next start takes it up.
func (s *Seller) Close() {
	s.draining.Store(true)
	s.stopWaiting()
	s.sales.Close()
	s.payouts.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, feed := range s.feeds {
		feed.End()
	}
}

func (s *Seller) loadOf(agent identity.AgentID) *load {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.loads[agent] == nil {
		s.loads[agent] = &load{lanes: map[string]*lane{}}
	}
	return s.loads[agent]
}
