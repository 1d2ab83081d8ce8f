// Package standin is a stand-in for a Xahau node, for the devnet and for tests. It follows xahaud's
// rules for the few transactions that a desk needs and runs real hook bytes. It is not xahaud: what
// works here has not thereby been shown to work on Xahau.
package standin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"hanse/escrow/xahau"
)

const (
	// NetworkID is that of Xahau's testnet.
	NetworkID = 21338
	// BaseFee is the fee of a transaction that fires no hook.
	BaseFee xahau.Drops = 10
	// keptStates is how many validated ledgers can be read. Transactions are all kept.
	keptStates = 256
)

// Reserve is that of Xahau's genesis.
var Reserve = xahau.Reserve{Base: xahau.XAH, Increment: xahau.XAH / 5}

var defs = xahau.Core

// Fate is what becomes of an emitted transaction.
type Fate int

const (
	// ApplyFirst and ApplyLast put it before or after the submitted transactions of its first ledger.
	ApplyFirst Fate = iota
	ApplyLast
	// Expire lets it lapse, and tells the hook nothing.
	Expire
	// ExpireAndCallBack also runs cbak(1). The Hooks documentation promises that, but xahaud does not do it.
	ExpireAndCallBack
)

// Options shape a stand-in.
type Options struct {
	// Now gives close times. The default is the system's clock.
	Now func() time.Time
	// ExactTimes leaves close times unrounded, so that a test can reach any second.
	ExactTimes bool
	// Fate is asked once for each emitted transaction, under the ledger's lock. By default its hash
	// chooses between ApplyFirst and ApplyLast.
	Fate func(emitted xahau.Object) Fate
	// Eager makes Run also close a ledger as soon as it holds a transaction.
	Eager bool
}

// Ledger is safe for concurrent use.
type Ledger struct {
	options Options
	engine  *engine
	// work wakes Run. It is nil unless the ledger is eager.
	work chan struct{}

	// mu guards the rest.
	mu sync.Mutex
	// open is the provisional state of ledger number index, after the edits and the taken transactions.
	open  entries
	index uint32
	edits []func(*sandbox)
	taken []signed
	// queued waits for room in a ledger, and held for its sequence or a place in the queue.
	queued, held []signed
	// validated ends with the ledger before index. clock is what Now said when that closed.
	validated []snapshot
	clock     xahau.Time
	// oldest is the first ledger whose transactions the server still vouches for.
	oldest uint32
	// busy holds the ledgers that are not empty.
	busy    map[uint32]bool
	applied []*record
	emitted []emission
	// cache holds all that was submitted since the server's start, whatever became of it.
	cache     map[xahau.Hash]*record
	byHash    map[xahau.Hash]*record
	byAccount map[xahau.Account][]*record
	listeners map[*listener]bool
}

// entries maps an index to a ledger entry. An entry is replaced, never changed.
type entries map[xahau.Hash]xahau.Object

type snapshot struct {
	entries
	index  uint32
	closed xahau.Time
}

// record is a transaction in a ledger.
type record struct {
	hash     xahau.Hash
	tx, meta xahau.Object
	ledger   uint32
	closed   xahau.Time
	// accounts are those named by the entries that it changed, as in xahaud's feeds.
	accounts []xahau.Account
}

// signed is a transaction that is in no validated ledger yet.
type signed struct {
	hash xahau.Hash
	tx   xahau.Object
	// since is the ledger that was open when it came.
	since uint32
}

type emission struct {
	hash xahau.Hash
	tx   xahau.Object
	fate Fate
}

// New makes a ledger in which nothing happens until Close.
func New(options Options) *Ledger {
	if options.Now == nil {
		options.Now = time.Now
	}
	l := &Ledger{
		options: options, engine: sharedEngine(), index: 1, oldest: 1, busy: map[uint32]bool{}, cache: map[xahau.Hash]*record{},
		byHash: map[xahau.Hash]*record{}, byAccount: map[xahau.Account][]*record{}, listeners: map[*listener]bool{},
		open: entries{xahau.FeesIndex: {"LedgerEntryType": "FeeSettings", "ReserveBaseDrops": Reserve.Base, "ReserveIncrementDrops": Reserve.Increment}},
	}
	if options.Eager {
		l.work = make(chan struct{}, 1)
	}
	l.Close()
	return l
}

// Run closes a ledger at every interval until ctx ends.
func (l *Ledger) Run(ctx context.Context, interval time.Duration) {
	for tick := time.Tick(interval); ; l.Close() {
		select {
		case <-tick:
		case <-l.work:
		case <-ctx.Done():
			return
		}
	}
}

// Mint creates play money in the open ledger.
func (l *Ledger) Mint(account xahau.Account, amount xahau.Drops) {
	l.change(func(s *sandbox) { s.credit(account, amount) })
}

// Plant replaces an entry of the open ledger with a copy that has these members, as no transaction here could.
func (l *Ledger) Plant(index xahau.Hash, members xahau.Object) {
	l.change(func(s *sandbox) { s.update(index, members) })
}

func (l *Ledger) change(change func(*sandbox)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.edits = append(l.edits, change)
	l.edit(change)
}

func (l *Ledger) edit(change func(*sandbox)) {
	s := l.sandbox()
	change(s)
	s.commit()
}

// Restart does to the server what a restart does to xahaud: it forgets what was submitted and not yet
// validated, and the history before the given ledger.
func (l *Ledger) Restart(oldest uint32) {
	l.mu.Lock()
	l.taken, l.queued, l.held, l.oldest = nil, nil, nil, oldest
	clear(l.cache)
	l.reopen()
	l.mu.Unlock()
	l.Disconnect()
}

// Entries is the newest validated state, which the caller must not change.
func (l *Ledger) Entries() map[xahau.Hash]xahau.Object {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.latest().entries
}

func (l *Ledger) latest() snapshot { return l.validated[len(l.validated)-1] }

func (l *Ledger) record(hash xahau.Hash, tx xahau.Object, result string, s *sandbox) {
	r := &record{hash: hash, tx: tx, ledger: l.index, meta: xahau.Object{"TransactionResult": result, "TransactionIndex": len(l.applied)}}
	if tx["TransactionType"] == "Payment" && result == xahau.Success {
		r.meta["delivered_amount"] = tx["Amount"]
	}
	if len(s.executions) > 0 {
		r.meta["HookExecutions"] = s.executions
	}
	for _, e := range s.emitted {
		details := xahau.Get[xahau.Object](e.tx, "EmitDetails")
		r.meta["HookEmissions"] = append(xahau.Get[[]xahau.Object](r.meta, "HookEmissions"), xahau.Object{"HookEmission": xahau.Object{
			"EmittedTxnID": e.hash, "HookAccount": e.tx["Account"], "HookHash": details["EmitHookHash"], "EmitNonce": details["EmitNonce"],
		}})
		e.fate = []Fate{ApplyFirst, ApplyLast}[e.hash[0]%2]
		if l.options.Fate != nil {
			e.fate = l.options.Fate(e.tx)
		}
		l.emitted = append(l.emitted, e)
	}
	r.meta["AffectedNodes"], r.accounts = s.describe()
	s.commit()
	l.applied, l.byHash[hash] = append(l.applied, r), r
	if l.cache[hash] != nil {
		l.cache[hash] = r
	}
	if len(s.emitted) > 0 {
		l.wake()
	}
}

func (l *Ledger) wake() {
	select {
	case l.work <- struct{}{}:
	default:
	}
}

// fields is the transaction as account_tx and the streams show it.
func (r *record) fields() xahau.Object {
	shown := maps.Clone(r.tx)
	shown["hash"] = r.hash
	if r.closed != 0 {
		shown["ledger_index"], shown["inLedger"], shown["date"] = r.ledger, r.ledger, r.closed
		shown["ctid"] = fmt.Sprintf("C%07X%04X%04X", r.ledger, r.meta["TransactionIndex"], NetworkID)
	}
	return shown
}

// whole is the transaction as tx shows it.
func (r *record) whole() xahau.Object {
	shown := r.fields()
	shown["validated"] = r.closed != 0
	if r.closed != 0 {
		shown["meta"] = r.meta
	}
	return shown
}

func (r *record) touches(accounts []xahau.Account) bool {
	return slices.ContainsFunc(r.accounts, func(a xahau.Account) bool { return slices.Contains(accounts, a) })
}
