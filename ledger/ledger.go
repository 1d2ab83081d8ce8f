// Package ledger keeps the signed chains: this node's own, and its copies of the others.
//
// There is no global order. What a Ledger reports depends only on the blocks and fork proofs that it
// holds, never on the order in which they came. docs/internals/ledger-format.md has the bytes and the rules.
package ledger

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"hanse/internal/store"
	"hanse/ledger/identity"
)

// The disk space, in bytes, that untrusted chains share, and that trusted ones do.
const (
	DefaultBudget        = 256 << 20
	DefaultTrustedBudget = 16 << 30
)

// Config says whose ledger this is.
type Config struct {
	Rules
	Store *store.Store
	// Key is the node's key.
	Key ed25519.PrivateKey
	// Agent is the operator's key, which signs checkpoints. Without it, none are written.
	Agent ed25519.PrivateKey
	// Archive says whether this node keeps the blocks that checkpoints cover. Without it, only its own are kept.
	Archive func() bool
	// Anchors are agents whose homes are always trusted. See also Trust.
	Anchors []identity.AgentID
	// Keep are nodes whose chains are trusted whoever lives there, such as houses.
	Keep []identity.NodeKey
	// Confirm comes before each block of this node's. It says whether peers have shown that the store is
	// not an old copy. Without it, the store is taken to be the latest.
	Confirm func(context.Context) (bool, error)
	// Peers may be nil, for a ledger that is on no network.
	Peers Peers
	// The rest have defaults.
	Budget        int64
	TrustedBudget int64
	Now           func() time.Time
	Log           *slog.Logger
}

// Peers is what a ledger needs of the network.
type Peers interface {
	// Announce is told, once it is on disk, of each block that this node makes and of each fork that it
	// learns of. One argument is nil. It must not block.
	Announce(*Block, *Fork)
	// Recall asks for the blocks of one epoch from first to last. It returns the first few, verified, or none.
	Recall(ctx context.Context, first Place, last Position) []*Block
}

// Ledger is safe for concurrent use. Its reads may be made inside a store update.
type Ledger struct {
	rules   Rules
	store   *store.Store
	key     ed25519.PrivateKey
	self    identity.NodeKey
	budget  int64
	now     func() time.Time
	log     *slog.Logger
	confirm func(context.Context) (bool, error)
	agent   ed25519.PrivateKey
	archive func() bool
	peers   Peers

	// compacting is held through Compact, and guards the next three. It comes before sealing.
	compacting     sync.Mutex
	lastCheckpoint time.Time
	// rewritten counts the bytes that checks of each chain's checkpoints have gone over again.
	rewritten      map[identity.NodeKey]int64
	rewrittenSince time.Time

	// sealing is a lock, held while this node makes blocks. It guards author and comes before writing.
	sealing chan struct{}
	author  author
	// began says that this process started the author's epoch, which no copy of the store can then continue.
	began  bool
	sealed atomic.Uint64
	staged chan struct{}

	// writing is held from deciding on a change of chains until that is on disk and in memory.
	writing sync.Mutex
	// ended says that the author's epoch must not go on. It is set under writing, as author is.
	ended atomic.Bool

	// mu guards the rest, and its writers never wait for the store. The caches are filled under its
	// read lock and emptied under its write lock, so they hold nothing stale.
	mu        sync.RWMutex
	chains    map[identity.NodeKey]Chain
	summary   branch
	trust     trust
	room      room
	feeds     map[*Feed]struct{}
	disputed  map[identity.NodeKey]struct{}
	standings *lru.Cache[identity.AgentID, Standing]
	agents    *lru.Cache[identity.AgentID, *Agent]
}

// Open reads one record for each chain, and no block. Run must follow, on a node that writes.
func Open(config Config) (*Ledger, error) {
	l := &Ledger{
		rules: config.Rules, store: config.Store, key: config.Key, self: identity.NodeOf(config.Key),
		budget: cmp.Or(config.Budget, DefaultBudget), now: config.Now, confirm: config.Confirm, log: cmp.Or(config.Log, slog.New(slog.DiscardHandler)),
		sealing: make(chan struct{}, 1), staged: make(chan struct{}, 1),
		chains: map[identity.NodeKey]Chain{}, feeds: map[*Feed]struct{}{}, peers: config.Peers,
		rewritten: map[identity.NodeKey]int64{}, agent: config.Agent, archive: config.Archive, disputed: map[identity.NodeKey]struct{}{},
	}
	if l.archive == nil {
		l.archive = func() bool { return false }
	}
	if l.now == nil {
		l.now = time.Now
	}
	if l.confirm == nil {
		l.confirm = func(context.Context) (bool, error) { return true, nil }
	}
	l.room.init(l.budget)
	l.standings, _ = lru.New[identity.AgentID, Standing](16 << 10) // Only a size below 1 fails.
	l.agents, _ = lru.New[identity.AgentID, *Agent](4 << 10)

	chains, err := store.LoadAll[Chain](l.store, chainPrefix)
	if err != nil {
		return nil, err
	}
	for _, chain := range chains {
		l.chains[chain.Node] = chain
		l.summary.set(chain, 0)
		l.noteDispute(chain)
	}
	if l.author, err = store.OrZero(store.Load[author](l.store, authorKey)); err != nil {
		return nil, err
	}
	l.sealed.Store(l.author.End.Sequence)
	if err := errors.Join(l.finishIndexing(), l.finishDropping()); err != nil {
		return nil, err
	}
	return l, l.loadTrust(config)
}

// Rules returns what blocks are checked by.
func (l *Ledger) Rules() Rules { return l.rules }

// Self returns this node's key.
func (l *Ledger) Self() identity.NodeKey { return l.self }

// Chain returns what is held of a node's chain, which may be nothing.
func (l *Ledger) Chain(node identity.NodeKey) Chain {
	l.mu.RLock()
	defer l.mu.RUnlock()
	chain := l.chains[node]
	chain.Node = node
	return chain
}

// Chains returns every chain held, in key order.
func (l *Ledger) Chains() []Chain {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.SortedFunc(maps.Values(l.chains), func(a, b Chain) int { return bytes.Compare(a.Node[:], b.Node[:]) })
}

// ChainCount is how many chains are held.
func (l *Ledger) ChainCount() int {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return len(l.chains)
}

// Blocks returns the held blocks of one epoch, from first to last, until they fill limit bytes or one is missing.
func (l *Ledger) Blocks(first Place, last Position, limit int) ([][]byte, error) {
	chain := l.Chain(first.Node)
	if !chain.Holds(first.Position) || chain.Lacks(first.Position) && l.store.Size(blockPrefix+first.key()) == 0 {
		return nil, nil
	}
	blocks, err := readStored(l.store, first, min(last, chain.Head(first.Epoch()).Position), limit)
	for i := range blocks {
		_, blocks[i] = splitStored(blocks[i])
		if !isAt(blocks[i], first.Position+Position(i)) {
			return blocks[:i], err
		}
	}
	return blocks, err
}

func isAt(raw []byte, p Position) bool {
	header, err := ParseHeader(raw)
	return err == nil && header.Position == p
}

// Block returns the block stored at a place, or store.ErrNotFound. Blocks that a fork has voided
// are kept as evidence, and are returned too.
func (l *Ledger) Block(at Place) (*Block, error) {
	value, err := l.store.Get(blockPrefix + at.key())
	if err != nil {
		return nil, err
	}
	b, err := parseStored(value)
	if err != nil {
		return nil, err
	}
	b.Hash, b.End = l.rules.Hash(b.raw), b.Start
	for i := range b.Entries {
		b.End = b.End.add(&b.Entries[i])
	}
	return b, nil
}
