// Package standin is a stand-in for a Xahau node, for the devnet and for tests. It follows xahaud's
// rules for the few transactions that a desk needs and runs real hook bytes. It is not xahaud: what
// works here has not thereby been shown to work on Xahau.
package standin

import (
	"context"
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
	// Expire and ExpireSilently let it lapse, with and without cbak(1).
	Expire
	ExpireSilently
)

// Options shape a stand-in.
type Options struct {
	// Now gives close times. The default is the system's clock.
	Now func() time.Time
	// Fate is asked once for each emitted transaction, under the ledger's lock. The default is ApplyFirst.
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
	// open is the state of ledger number index, which takes each transaction as it is submitted.
	open  entries
	index uint32
	dirty bool
	// validated ends with the ledger before index.
	validated []snapshot
	applied   []*record
	emitted   []emission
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
		options: options, engine: sharedEngine(), index: 1, dirty: true,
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
	s := l.sandbox()
	change(s)
	s.commit()
}

// Entries is the newest validated state, which the caller must not change.
func (l *Ledger) Entries() map[xahau.Hash]xahau.Object {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.latest().entries
}

func (l *Ledger) latest() snapshot { return l.validated[len(l.validated)-1] }

// Close validates the open ledger and opens the next. It returns the transactions, as `tx` shows them.
func (l *Ledger) Close() (transactions []xahau.Object) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.applyEmitted(ApplyLast)
	next := snapshot{index: l.index, closed: xahau.TimeOf(l.options.Now())}
	if l.dirty {
		next.entries = maps.Clone(l.open)
	} else {
		next.entries = l.latest().entries
	}
	if len(l.validated) > 0 {
		next.closed = max(next.closed, l.latest().closed)
	}
	l.validated = append(l.validated[max(0, len(l.validated)-keptStates+1):], next)
	for _, r := range l.applied {
		r.closed = next.closed
		for _, account := range r.accounts {
			l.byAccount[account] = append(l.byAccount[account], r)
		}
		transactions = append(transactions, r.whole())
	}
	l.announce()
	l.index, l.applied, l.dirty = l.index+1, nil, false
	l.applyEmitted(ApplyFirst)
	return transactions
}

// applyEmitted applies the emitted transactions that are due now, and buries those that have expired.
func (l *Ledger) applyEmitted(due Fate) {
	// Applying one may emit another.
	waiting := l.emitted
	l.emitted = nil
	for _, e := range waiting {
		switch {
		case l.index > xahau.Get[uint32](e.tx, "LastLedgerSequence"):
			l.expire(e)
		case e.fate == due && l.index == xahau.Get[uint32](e.tx, "FirstLedgerSequence") && l.sandbox().checkFee(e.tx) == "":
			l.apply(e.hash, e.tx)
		default:
			l.emitted = append(l.emitted, e)
		}
	}
}

func (l *Ledger) expire(e emission) {
	tx := xahau.Object{
		"TransactionType": "EmitFailure", "TransactionHash": e.hash, "EmitDetails": e.tx["EmitDetails"],
		"LedgerSequence": l.index, "Fee": xahau.Drops(0), "Sequence": uint32(0), "SigningPubKey": xahau.Blob{},
	}
	blob, _ := defs.Encode(tx) // Its members all come from Decode.
	s := l.sandbox()
	if e.fate != ExpireSilently {
		s.callBack(e.hash, tx, xahau.Success)
	}
	tx["Account"] = ""
	l.record(xahau.HashOf(blob), tx, xahau.Success, s)
}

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
		if l.options.Fate != nil {
			e.fate = l.options.Fate(e.tx)
		}
		l.emitted = append(l.emitted, e)
	}
	r.meta["AffectedNodes"], r.accounts = s.describe()
	s.commit()
	l.applied, l.byHash[hash] = append(l.applied, r), r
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
		shown["ledger_index"], shown["date"] = r.ledger, r.closed
	}
	return shown
}

// whole is the transaction as tx shows it.
func (r *record) whole() xahau.Object {
	shown := r.fields()
	if shown["validated"] = r.closed != 0; r.closed != 0 {
		shown["meta"] = r.meta
	}
	return shown
}

func (r *record) touches(accounts []xahau.Account) bool {
	return slices.ContainsFunc(r.accounts, func(a xahau.Account) bool { return slices.Contains(accounts, a) })
}
