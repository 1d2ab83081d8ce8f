package houses

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fxamacker/cbor/v2"

	"hanse/escrow/house"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/market/board"
	"hanse/node/market/task"
)

const (
	// depositsPrefix keeps what has been read of each house's chain, so that a restart reads only what is new.
	depositsPrefix = "market/audited/"
	// saveAfter is how many entries a restart may have to read again.
	saveAfter = 10_000
)

// audited is all that this node knows of one house.
type audited struct {
	node identity.NodeKey

	mu sync.Mutex
	// deposits is nil until it is first needed.
	deposits *deposits
	// verdict is the latest, and stands until then.
	verdict Audit
	until   time.Time
}

// deposits is a house's chain, as far as it is about deposits. It holds the open ones, those in doubt and a sample
// of the rest.
type deposits struct {
	Read  board.Progress          `cbor:"1,keyasint"`
	Tasks map[task.ID]*task.Trail `cbor:"2,keyasint"`
	// Cleared counts the deposits that have left Tasks, and Gone names them, since a restored house may write of one again.
	Cleared house.Cleared   `cbor:"3,keyasint"`
	Gone    map[uint64]bool `cbor:"4,keyasint"`

	// unsaved counts entries, and afterClearing is how many tasks the last clearing left.
	unsaved, afterClearing int
}

func newDeposits() *deposits {
	return &deposits{Read: board.Progress{}, Tasks: map[task.ID]*task.Trail{}, Gone: map[uint64]bool{}}
}

// tailOf is enough of the id of a task that holds its first deposit, because that id ends in a hash.
func tailOf(id task.ID) uint64 { return binary.BigEndian.Uint64(id[len(id)-8:]) }

func (d *deposits) copyTrails() []task.Trail {
	trails := make([]task.Trail, 0, len(d.Tasks))
	for _, id := range slices.SortedFunc(maps.Keys(d.Tasks), func(a, b task.ID) int { return bytes.Compare(a[:], b[:]) }) {
		trail := *d.Tasks[id]
		trail.Earlier = slices.Clone(trail.Earlier)
		trails = append(trails, trail)
	}
	return trails
}

func (hs *Houses) auditedOf(node identity.NodeKey) *audited {
	fresh := &audited{node: node}
	if known, ok, _ := hs.audited.PeekOrAdd(node, fresh); ok {
		return known
	}
	return fresh
}

// depositsKey names the token too, because deposits in any other are left out.
func (hs *Houses) depositsKey(node identity.NodeKey) string {
	return depositsPrefix + string(node[:]) + hs.env.Chain.Network + string(hs.env.Chain.Token[:])
}

// withDeposits reads what is new on the house's chain, and then lends its deposits to a function.
func (hs *Houses) withDeposits(ctx context.Context, a *audited, look func(*deposits)) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.deposits == nil {
		a.deposits = newDeposits()
		if hs.env.OpenCache(hs.depositsKey(a.node)).Decode(a.deposits) != nil {
			a.deposits = newDeposits()
		}
	}
	chain := hs.env.Ledger.Chain(a.node)
	if len(a.deposits.Read) == 0 || a.deposits.Read.FellBehind(chain) {
		fresh := newDeposits()
		read, err := hs.env.Board.ReadCheckpoint(chain, hs.sampling(fresh))
		if err != nil {
			return err
		}
		fresh.Read, a.deposits = read, fresh
	}
	d := a.deposits
	err := hs.env.Board.ReadChain(ctx, a.node, d.Read, hs.sampling(d))
	if d.unsaved >= saveAfter {
		hs.save(a)
	}
	if err == nil {
		look(d)
	}
	return err
}

// sampling adds entries, and clears whenever the tasks have doubled.
func (hs *Houses) sampling(d *deposits) board.Visit {
	return func(r ledger.Record, passed bool) {
		hs.add(d, r, passed)
		if len(d.Tasks) >= 2*max(d.afterClearing, house.Sample) {
			hs.clear(d)
		}
	}
}

// save needs a.mu.
func (hs *Houses) save(a *audited) {
	a.deposits.unsaved = 0
	hs.env.SaveCache(hs.depositsKey(a.node), func(out *cbor.Encoder) error { return out.Encode(a.deposits) })
}

func (hs *Houses) add(d *deposits, r ledger.Record, passed bool) {
	d.unsaved++
	e, err := task.ReadEntry(r.Entry)
	if err != nil {
		return
	}
	t := &e.Task
	// A first deposit leaves once, so nothing that is said of it afterwards makes a debt.
	if passed && d.Gone[tailOf(t.ID)] && d.Tasks[t.ID] == nil && t.HasFirstDeposit() {
		return
	}
	trail := d.Tasks[t.ID]
	switch {
	case trail != nil && passed:
		trail.Add(&e, r.At.Epoch())
	case trail == nil && !e.Short() && t.Deposit != nil && hs.env.CheckChain(t) == nil:
		trail = task.NewTrail(&e, r.At.Epoch())
		d.Tasks[t.ID] = trail
	}
	if trail != nil && !passed {
		trail.Broken = cmp.Or(trail.Broken, e.Kind)
	}
}

// sampleSeed keeps a house from knowing which of its old deposits this node goes on checking.
var sampleSeed = maphash.MakeSeed()

// clear lets go of the finished deposits against which nothing is known, but for a sample: half the newest, and half at random.
func (hs *Houses) clear(d *deposits) {
	var finished []*task.Trail
	for _, trail := range d.Tasks {
		if trail.Finished() && trail.Task.HasFirstDeposit() && len(trail.Earlier) == 0 {
			finished = append(finished, trail)
		}
	}
	withoutLowest := func(key func(*task.Trail) int64) {
		slices.SortFunc(finished, func(a, b *task.Trail) int { return cmp.Compare(key(a), key(b)) })
		finished = finished[min(len(finished), house.Sample/2):]
	}
	withoutLowest(func(trail *task.Trail) int64 { return -int64(trail.Task.Updated) })
	withoutLowest(func(trail *task.Trail) int64 { return int64(maphash.Comparable(sampleSeed, trail.Task.ID)) })
	for _, trail := range finished {
		if d.Cleared.Take(hs.env.Store, debtsOfTask(trail, hs.env.Board.LivedAt)[0]) {
			delete(d.Tasks, trail.Task.ID)
			d.Gone[tailOf(trail.Task.ID)] = true
		}
	}
	d.afterClearing = len(d.Tasks)
}

// listed reports whether the house's chain names the task's deposit, for this task alone.
func (hs *Houses) listed(ctx context.Context, t *task.Task) (bool, error) {
	node, deposit := t.ID.Host(), t.Transfer(t.Deposit)
	var found, shared bool
	look := func(d *deposits) {
		own := d.Tasks[t.ID]
		found = own != nil && own.Task.Deposit.Carries(deposit) && own.Task.TermsHash() == t.TermsHash()
		// A posting's deposit gives the task its id, so only a later one could be another's.
		if t.HasFirstDeposit() {
			return
		}
		for id, other := range d.Tasks {
			shared = shared || id != t.ID && other.Task.Deposit.Carries(deposit)
		}
	}
	a := hs.auditedOf(node)
	err := hs.withDeposits(ctx, a, look)
	if !found && err == nil {
		hs.env.Peers.Fetch(ctx, node)
		err = hs.withDeposits(ctx, a, look)
	}
	return found && !shared, err
}
