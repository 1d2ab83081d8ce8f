// Package env is what every role of one node's market works with: its settings and parts, the board, and the
// way to other nodes.
package env

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/multiformats/go-multiaddr"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/keylock"
	"hanse/internal/pace"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/blocklist"
	"hanse/node/call"
	"hanse/node/call/sell"
	"hanse/node/market/board"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// Settings are the operator's choices.
type Settings struct {
	// The windows go into the terms of the tasks that are posted here.
	ClaimWindow, ReviewWindow, DisputeWindow time.Duration
	// PerHour is how many tasks an agent may post, and how many it may claim. Zero lifts the limit.
	PerHour int

	// Limits bound the bounties that are posted here, and those that this node holds as a house.
	Limits wire.Limits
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
	// Chain and Token are nil on a node that makes no payments.
	Chain *network.Chain
	Token escrow.Token
	// Wallet, Seller and KeyOf serve the operator's bounties and escrowed calls, and may be nil without them.
	Wallet *wallet.Wallet
	Seller *sell.Seller
	KeyOf  func(call.Terms) (ed25519.PrivateKey, error)

	// Notify is told each event of this node's agents and humans once, inside the update that records it.
	Notify func(*store.Tx, task.Event) error
	// Admit may refuse an agent, or the node that it lives at, any new dealing. It may be nil.
	Admit func(identity.AgentID, identity.NodeKey) error
	// Backed reports whether a person here backs an agent. It is nil on a node with no accounts.
	Backed func(identity.AgentID) bool
	// Blocks, which may be nil, keeps open tasks off the board.
	Blocks  *blocklist.List
	Monitor *work.Monitor
	// Clock has a default.
	Clock func() time.Time
	Log   *slog.Logger
}

// Env is safe for concurrent use.
type Env struct {
	Config
	// Group runs the loops, until Close.
	*work.Group
	Self    identity.NodeKey
	Network identity.NetworkID
	Board   *board.Board
	// Vault is this node's wallet as a house.
	Vault wallet.Vault
	// Keys is held by each request that spends or posts under a key.
	Keys keylock.Locks[string]
	// ShortEntries is set while the network file says that every node reads them.
	ShortEntries atomic.Bool

	handle Handler
	rates  pace.Limits[string]
	// houses starts as the settings' Houses and House.
	houses atomic.Pointer[houseList]

	waits context.Context
	// StopWaiting ends every context that Waiting made.
	StopWaiting context.CancelFunc
}

// Handler answers a message from any node.
type Handler func(ctx context.Context, from identity.NodeKey, msg *wire.Message) (wire.Answer, error)

// New takes the handler to which Ask gives the messages that this node sends itself.
func New(cfg Config, handle Handler) *Env {
	if cfg.Clock == nil {
		cfg.Clock = time.Now
	}
	e := &Env{Config: cfg, Group: work.NewGroup(), Self: cfg.Ledger.Self(), Network: cfg.Ledger.Rules().Network, handle: handle, rates: pace.New[string](16 << 10)}
	e.Board = board.New(cfg.Ledger, cfg.Blocks, e.Now)
	e.Vault = wallet.NewVault(cfg.Operator, e.Network, e.Self)
	e.waits, e.StopWaiting = context.WithCancel(e.Life)
	e.SetHouses(cfg.Houses, cfg.House)
	return e
}

func (e *Env) Now() task.Millis { return task.MillisOf(e.Clock()) }

// Waiting bounds a request's wait for something that goes on without it.
func (e *Env) Waiting(ctx context.Context, longest time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, longest)
	stop := context.AfterFunc(e.waits, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// Allow counts one of something against an hourly limit.
func (e *Env) Allow(what string, perHour int) bool {
	return perHour == 0 || e.rates.Allow(what, perHour, time.Hour, time.Now())
}

// LongestSettleWait is under the 30 seconds after which BasedAgents' clients give up.
const LongestSettleWait = 20 * time.Second

func Load[T any](r store.Reader, key string) (value T, err error) {
	raw, err := r.Get(key)
	if err != nil {
		return value, err
	}
	if value, err = task.Decode[T](raw); err != nil {
		err = fmt.Errorf("stored record %q: %w", key, err)
	}
	return value, err
}

// Ask has any node, this one too, handle a message. A refusal may come with the task as it stands.
func (e *Env) Ask(ctx context.Context, to identity.NodeKey, timeout time.Duration, msg wire.Message) (wire.Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if to == e.Self {
		return e.handle(ctx, e.Self, &msg)
	}
	raw, err := e.Peers.Send(ctx, to, task.Encode(msg))
	if err != nil {
		e.Log.Debug("cannot reach a node about a task", "node", to, "error", err)
		return wire.Answer{}, wire.Unreachable(to)
	}
	a, err := task.Decode[wire.Answer](raw)
	switch {
	case err != nil:
		return wire.Answer{}, wire.ErrBadAnswer(to)
	case a.Fault != nil:
		return a, a.Fault.Read()
	}
	return a, nil
}

// AskHost is ask for a message that is answered with a task's file, which it checks.
func (e *Env) AskHost(ctx context.Context, id task.ID, timeout time.Duration, msg wire.Message) (*task.File, error) {
	a, err := e.Ask(ctx, id.Host(), timeout, msg)
	if id.Host() == e.Self || a.File == nil && err != nil {
		return a.File, err
	}
	if a.File == nil || a.File.Task.ID != id || a.File.Verify(e.Network) != nil {
		return nil, wire.ErrBadAnswer(id.Host())
	}
	e.Board.Put(&a.File.Task, a.File.RawBrief, a.File.Signatures)
	return a.File, err
}

// SignReceipts signs those of a task that this node hosts, before they are shown or sent.
func (e *Env) SignReceipts(f *task.File) {
	if f.Task.ID.Host() != e.Self {
		return
	}
	for i := range f.Receipts {
		receipt := f.Receipts[i].Receipt(e.Network, f.Task.ID)
		f.Receipts[i].Signature = task.ReceiptPurpose.Sign(e.Key, e.Network, receipt.Statement())
	}
}

func (e *Env) Read(ctx context.Context, q wire.Inquiry) (*task.File, error) {
	return e.AskHost(ctx, q.ID, wire.AskTimeout, wire.Message{Read: &q})
}
