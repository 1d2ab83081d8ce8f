package ledger

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/crypto/cryptobyte"

	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
)

const (
	// MaxQueue is how many staged entries may wait for a block.
	MaxQueue = 64 << 10
	// burst is how far ahead of the clock this node dates its blocks before it slows down.
	burst = 10 * time.Second
)

// The reasons why this node cannot write.
var (
	ErrBusy    error = fault.New("chain_busy", "this node's chain is taking entries as fast as it may; try again shortly")
	ErrOwnFork error = fault.New("chain_forked", "this node's key has signed two blocks at one height, so its chain is closed; its operator must stop it and run `hanse ledger restart`")
)

// author is the state of this node's own writing.
type author struct {
	// Last is the last block that this store signed. If zero, the next starts an epoch.
	Last Position `json:"last"`
	Work [8]byte  `json:"work"`
	End  Tip      `json:"end"`
}

// Stage adds entries to this node's chain as part of the caller's update, so that they are on disk
// if and only if its other writes are. It returns the running hash after the last, which is final.
// A block follows within moments, or after a crash at the next start. Stage runs no Check.
func (l *Ledger) Stage(tx *store.Tx, entries ...Entry) (Tip, error) {
	tip, err := store.OrZero(store.Recall[Tip](tx, stagedKey))
	switch {
	case err != nil:
		return tip, err
	case l.Chain(l.self).Fork != 0:
		return tip, ErrOwnFork
	case tip.Sequence-l.sealed.Load() >= MaxQueue:
		return tip, ErrBusy
	}
	for _, entry := range entries {
		if entry.Time.IsZero() {
			entry.Time = l.now()
		}
		if !entry.fits() {
			return tip, ErrEntrySize
		}
		tip = tip.add(&entry)
		tx.Set(queuePrefix+number(tip.Sequence), entry.append(nil))
	}
	work.Signal(l.staged)
	return tip, tx.Remember(stagedKey, tip)
}

// Check runs an entry's Check as peers will.
func (l *Ledger) Check(entry Entry) error {
	kind, known := kinds[entry.Type]
	if !known {
		return fmt.Errorf("entry type %d is not defined", entry.Type)
	}
	if entry.Time.IsZero() {
		entry.Time = l.now()
	}
	return kind.check(l.rules, l.self, entry)
}

// Append checks entries, stages them in one update, which holds about 1 MB, and waits until readers
// see them. Concurrent calls share blocks.
func (l *Ledger) Append(ctx context.Context, entries ...Entry) (tip Tip, err error) {
	for _, entry := range entries {
		if err := l.Check(entry); err != nil {
			return tip, err
		}
	}
	err = l.store.Update(func(tx *store.Tx) (err error) {
		tip, err = l.Stage(tx, entries...)
		return err
	})
	if err != nil {
		return tip, err
	}
	return tip, l.Await(ctx, tip.Sequence)
}

// Flush returns when all that was staged before it is in blocks.
func (l *Ledger) Flush(ctx context.Context) error {
	var tip Tip
	// An update waits for the one that staged; a read could come before its commit.
	err := l.store.Update(func(tx *store.Tx) (err error) {
		tip, err = store.OrZero(store.Load[Tip](tx, stagedKey))
		return err
	})
	if err != nil {
		return err
	}
	return l.Await(ctx, tip.Sequence)
}

// KeepUp returns when what is staged would take the chain about a second, if its entries are small.
func (l *Ledger) KeepUp(ctx context.Context) error {
	const backlog = 4096
	tip, err := store.OrZero(store.Load[Tip](l.store, stagedKey))
	if err != nil {
		return err
	}
	return l.Await(ctx, tip.Sequence-min(tip.Sequence, backlog))
}

// Await returns when the staged entry with this sequence number, if there is one, is in a block.
func (l *Ledger) Await(ctx context.Context, sequence uint64) error {
	if l.sealed.Load() >= sequence {
		return nil
	}
	select {
	case l.sealing <- struct{}{}:
		defer func() { <-l.sealing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for l.sealed.Load() < sequence {
		first, err := l.queued(1)
		if err != nil || len(first) == 0 {
			return err
		}
		if err := l.seal(ctx); err != nil {
			return err
		}
	}
	return nil
}

// queued returns the first staged entries, and no more than a block holds.
func (l *Ledger) queued(most int) (entries []Entry, err error) {
	size := HeaderSize
	err = l.store.View(func(r store.Reader) error {
		for len(entries) < most {
			value, err := store.OrZero(r.Get(queuePrefix + number(l.author.End.Sequence+uint64(len(entries))+1)))
			size += len(value)
			if err != nil || value == nil || size > MaxBlock {
				return err
			}
			var entry Entry
			if !entry.read((*cryptobyte.String)(&value)) {
				return errors.New("a staged entry is damaged")
			}
			entries = append(entries, entry)
		}
		return nil
	})
	return entries, err
}

// nextHeader continues this store's epoch if that is safe, and else starts one.
func (l *Ledger) nextHeader(ctx context.Context) (Header, error) {
	confirmed, err := l.confirm(ctx)
	if err != nil {
		return Header{}, err
	}
	chain, now := l.Chain(l.self), l.now()
	if chain.Fork != 0 {
		return Header{}, ErrOwnFork
	}
	head := chain.Last()
	next := time.UnixMilli(head.Next)
	// Blocks that this store did not sign mean that it is an old copy, and with no peer to ask it may be one.
	// Doubt alone never uses the last half of the epochs.
	latest := head.Position == l.author.Last && !l.ended.Load() && (confirmed || l.began || len(chain.Heads) >= MaxEpochs/2)
	// A head far in the future means that the clock was wrong, and peers would refuse whatever follows it.
	if head.Position != 0 && latest && head.Position.Height() < math.MaxUint32 && next.Sub(now) < MaxSkew {
		if wait := next.Sub(now) - burst; wait > 0 {
			select {
			case <-time.After(wait):
			case <-ctx.Done():
				return Header{}, ctx.Err()
			}
		}
		at := time.UnixMilli(max(head.Next, now.UnixMilli()))
		return Header{Place: Place{l.self, head.Position + 1}, Work: l.author.Work, Time: at, Previous: head.Hash, Start: head.End}, nil
	}
	// The clock names the epoch, so that two restores of one backup start different ones.
	epoch := max(uint32(now.Unix()), head.Position.Epoch()+1)
	work, err := identity.FindWork(ctx, l.rules.workPrefix(l.self, epoch), l.rules.WorkBits)
	if err != nil {
		return Header{}, err
	}
	return Header{Place: Place{l.self, At(epoch, 1)}, Work: [8]byte(work), Time: now, Start: l.author.End}, nil
}

// seal makes one block. Its signature leaves this function only after it is on disk.
func (l *Ledger) seal(ctx context.Context) error {
	header, err := l.nextHeader(ctx)
	if err != nil {
		return err
	}
	// A busy chain has just waited for its turn, and what was staged meanwhile should not wait for the next.
	entries, err := l.queued(MaxEntries)
	if err != nil {
		return err
	}
	b, err := l.rules.Verify(l.rules.Sign(l.key, header, entries...))
	if err != nil {
		return err
	}
	own := author{b.Position, b.Work, b.End}
	record, err := json.Marshal(own)
	if err != nil {
		return err
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	if l.Chain(l.self).Holds(b.Position) || l.ended.Load() && b.Height() > 1 {
		return nil // The store has just proved to be an old copy. The next try starts an epoch.
	}
	next := l.newBatch()
	if err := next.add(b); err != nil {
		return err
	}
	next.rows = append(next.rows, row{authorKey, record})
	for sequence := b.Start.Sequence + 1; sequence <= b.End.Sequence; sequence++ {
		next.rows = append(next.rows, row{key: queuePrefix + number(sequence)})
	}
	if err := next.commit(); err != nil {
		return err
	}
	l.author, l.began = own, l.began || b.Height() == 1
	l.ended.Store(false)
	l.sealed.Store(b.End.Sequence)
	l.tell(b, nil)
	return nil
}
