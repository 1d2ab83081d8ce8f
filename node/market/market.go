// Package market is tasks, bounties and escrowed calls, on one state machine.
//
// An act enters at its author's home, which vouches for it and passes it to the task's host, the only
// writer. The host puts each step on its chain, and every node builds its board from the chains.
// docs/tasks.md and docs/house.md describe the whole.
package market

import (
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/multiformats/go-multiaddr"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/keylock"
	"hanse/internal/money"
	"hanse/internal/pace"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/blocklist"
	"hanse/node/call"
)

// Settings are the operator's choices.
type Settings struct {
	// The windows go into the terms of the tasks that are posted here.
	ClaimWindow, ReviewWindow, DisputeWindow time.Duration
	// PerHour is how many tasks an agent may post, and how many it may claim. Zero lifts the limit.
	PerHour int

	MinBounty, MinHumanBounty, MinJob, MaxBounty money.Amount
	// Houses are those that this node trusts, best first.
	Houses []identity.NodeKey
	// House makes this node take deposits, unless Paused.
	House, Paused bool
	// DepositsPerHour bounds the gas that each other node can make this house spend. Zero lifts the limit.
	DepositsPerHour int
	// PayoutLifetime is how long a house signs for.
	PayoutLifetime time.Duration
	// SettleWait is how long a request waits for money to move.
	SettleWait  time.Duration
	KeepResults time.Duration
}

// PeerPath is where nodes send each other the market's messages.
const PeerPath = "/v1/market"

// Peers reaches the other nodes.
type Peers interface {
	// Send has a node Serve a message. An error means that nobody knows whether it did.
	Send(ctx context.Context, to identity.NodeKey, message []byte) ([]byte, error)
	// Fetch brings a node's chain up to date, as far as it can within seconds.
	Fetch(ctx context.Context, node identity.NodeKey)
	Connected() []identity.NodeKey
	// Meet notes where a node says that it can be dialled.
	Meet(identity.NodeKey, []multiaddr.Multiaddr)
}

// Config is what a Market works with.
type Config struct {
	Settings
	// Key is the node's, and Operator its operator's agent's.
	Key, Operator ed25519.PrivateKey
	Store         *store.Store
	Ledger        *ledger.Ledger
	Peers         Peers
	Book          *escrow.Book
	// Chain and Rail are nil on a node that makes no payments.
	Chain *network.Chain
	Rail  *x402.Rail
	// Buyer, Seller and KeyOf serve the node's wallet and escrowed calls, and may be nil without them.
	Buyer  *call.Buyer
	Seller *call.Seller
	KeyOf  func(call.Terms) (ed25519.PrivateKey, error)

	// Notify is told each event of this node's agents and humans once, inside the update that records it.
	Notify func(*store.Tx, Event) error
	// Admit may refuse an agent, or the node that it lives at, any new dealing. It may be nil.
	Admit func(identity.AgentID, identity.NodeKey) error
	// Backed reports whether a person here backs an agent. It is nil on a node with no accounts.
	Backed func(identity.AgentID) bool
	// Blocks, which may be nil, keeps open tasks off the board.
	Blocks *blocklist.List
	// Now has a default.
	Now func() time.Time
	Log *slog.Logger
}

// Market is safe for concurrent use.
type Market struct {
	cfg     Config
	self    identity.NodeKey
	network identity.NetworkID

	// life ends with Close, and patience with StopWaiting.
	life, patience  context.Context
	end, endWaiting context.CancelFunc
	spawning        sync.RWMutex
	running         sync.WaitGroup

	// tasks is held from loading a hosted task until its next state is on disk, and keys by each
	// request that spends under a key.
	tasks keylock.Locks[ID]
	keys  keylock.Locks[string]
	rates pace.Limits

	// housing starts as the settings' Houses and House.
	housing atomic.Pointer[housing]

	board    board
	timers   timers
	recovery recovery
	witness  witness
	audits   audits
	posting  sync.Map
	vaults   sync.Map

	settlers  crew[ID]
	couriers  crew[identity.NodeKey]
	purchases crew[string]
	labours   crew[ID]
}

// Start takes up the timers, payments, notices and jobs that the last run left.
func Start(cfg Config) (*Market, error) {
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	m := &Market{cfg: cfg, self: cfg.Ledger.Self(), network: cfg.Ledger.Rules().Network}
	m.SetHouses(cfg.Houses, cfg.House)
	m.life, m.end = context.WithCancel(context.Background())
	m.patience, m.endWaiting = context.WithCancel(m.life)
	m.rates = pace.New(16 << 10)
	m.board.init(boardBytes, cfg.Ledger.Trusted)
	m.timers.init(m.now())
	m.recovery.init()
	m.audits.init()
	if err := errors.Join(m.eachLive(m.tend), m.resumeNotices(), m.resumePurchases(), m.resumeLabours()); err != nil {
		m.Close()
		return nil, err
	}
	m.spawn(m.follow)
	m.spawn(m.recover)
	m.spawn(m.runTimers)
	return m, nil
}

// StopWaiting answers the requests that wait for money or for a job, for a shutdown.
func (m *Market) StopWaiting() { m.endWaiting() }

// Close interrupts what is under way. The next Start takes it up.
func (m *Market) Close() {
	m.spawning.Lock()
	m.end()
	m.spawning.Unlock()
	m.running.Wait()
}

func (m *Market) spawn(work func(context.Context)) {
	m.spawning.RLock()
	defer m.spawning.RUnlock()
	if m.life.Err() == nil {
		m.running.Go(func() { work(m.life) })
	}
}

func (m *Market) now() Millis { return millisOf(m.cfg.Now()) }

// waiting bounds a request's wait for something that goes on without it.
func (m *Market) waiting(ctx context.Context, longest time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, longest)
	stop := context.AfterFunc(m.patience, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// allow counts one of something against an hourly limit.
func (m *Market) allow(what string, perHour int) bool {
	return perHour == 0 || m.rates.Allow(what, perHour, time.Hour, time.Now())
}
