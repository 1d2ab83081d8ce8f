package host

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger"
	"hanse/node/market/task"
)

const (
	// recoveryPeers are asked at each start how far they hold this node's chain. One that claims more
	// than it will hand over is waited for recoveryTries times.
	recoveryPeers = 16
	recoveryTries = 5
	// recoveryWait is how long a request waits for all that.
	recoveryWait = 6 * time.Second
)

var errRecovering = fault.New("host_recovering",
	"the task's host has just started, and first compares its chain with a peer's copy; try again")

// recovery takes back from the host's own chain what its store has lost. No start can tell whether it runs on an old backup, so
// every start does this.
type recovery struct {
	// read closes when the chains on disk have been read, and done when peers have added what they know.
	read, done chan struct{}
	// barrier has the follower read what is new, and then say how that went.
	barrier chan chan<- error
}

func (h *Host) await(ctx context.Context, stage chan struct{}) error {
	if work.IsClosed(stage) {
		return nil
	}
	select {
	case <-stage:
		return nil
	case <-ctx.Done():
	case <-time.After(recoveryWait):
	}
	return errRecovering
}

func (h *Host) recover(ctx context.Context) {
	if h.CatchUp(ctx) != nil {
		return
	}
	close(h.recovery.read)
	backoff := work.Backoff{First: 25 * time.Millisecond, Max: time.Second}
	for tries := 0; tries < recoveryTries && (h.env.IsHouse() || h.holdsDeposits()); {
		heard, behind := false, false
		for heads := range h.askPeers(ctx, recoveryPeers, 0) {
			own := h.env.Ledger.Chain(h.env.Self)
			heard = true
			behind = behind || slices.ContainsFunc(heads, func(p ledger.Position) bool { return !own.Holds(p) && !own.Voids(p) })
		}
		if heard && !behind {
			break
		}
		if behind {
			tries++
			h.env.Peers.Fetch(ctx, h.env.Self)
		}
		if backoff.Wait(ctx) != nil {
			return
		}
	}
	if h.CatchUp(ctx) == nil {
		close(h.recovery.done)
	}
}

// adopt takes back an entry that this node wrote and its store has lost.
func (h *Host) adopt(ctx context.Context, written ledger.Record, body task.Entry) error {
	t := &body.Task
	if body.Kind == task.TypeDelivered {
		if err := h.adoptReceipt(ctx, written, &body); err != nil {
			return err
		}
	}
	// Nearly all of this node's own entries were on its board before they were in a block.
	if h.env.Board.Knows(t) && t.Deposit == nil {
		return nil
	}
	// The lock may be held over a slow payment, so the usual case, an entry that adds nothing, does without it.
	if rec, _, err := h.withEntry(body); rec == nil {
		return err
	}
	unlock, err := h.tasks.Lock(ctx, t.ID)
	if err != nil {
		return err
	}
	defer unlock()
	rec, wins, err := h.withEntry(body)
	if rec == nil {
		return err
	}
	if wins && body.Kind == task.TypeVerified {
		_, place, err := h.placeOf(ctx, written)
		if err != nil && !errors.Is(err, ledger.ErrNotRecalled) {
			return err
		}
		rec.Verified = task.Place(place)
	}
	return h.rewrite(rec)
}

// withEntry returns a task's record with what an entry adds to it, or nil if that is nothing. wins says that
// the entry's version of the task has replaced the stored one.
func (h *Host) withEntry(e task.Entry) (_ *record, wins bool, _ error) {
	rec, err := h.load(e.Task.ID)
	lost := errors.Is(err, task.ErrNoTask)
	switch {
	case lost && !e.Short():
		rec = &record{File: task.File{Task: e.Task}}
	case err != nil && !lost:
		return nil, false, err
	case lost, e.Complete(&rec.Task) != nil:
		return nil, false, nil // The task's next whole entry says all that this one did.
	}
	loser := e.Task
	wins = lost || e.Task.Rank().Beats(rec.Task.Rank())
	if wins {
		loser, rec.Task = rec.Task, e.Task
		rec.Signatures.Note(e.Kind, e.Request)
		rec.Log(*e.Step())
	}
	orphan, err := h.isOrphan(rec, &loser)
	if err != nil || !wins && !orphan && (e.Brief == nil || len(rec.RawBrief) > 0) {
		return nil, false, err
	}
	if orphan {
		rec.Orphans = append(slices.Clip(rec.Orphans), *loser.Deposit)
	}
	if e.Brief != nil {
		rec.RawBrief = e.Brief
	}
	return rec, wins, nil
}

// adoptReceipt takes back a delivery even from a version of the task that loses to the stored one, since a later
// entry may continue that version and win.
// It replaces none, since the content that is stored beside one is for that deliverer's eyes.
func (h *Host) adoptReceipt(ctx context.Context, record ledger.Record, body *task.Entry) error {
	round := body.Task.Deliveries
	key := deliveredPrefix + body.Task.ID.Key() + string(round)
	if h.env.Store.Size(key) > 0 {
		return nil
	}
	before, place, err := h.placeOf(ctx, record)
	if errors.Is(err, ledger.ErrNotRecalled) {
		return nil
	}
	if err != nil {
		return err
	}
	return h.env.Store.Update(func(tx *store.Tx) error {
		if _, err := tx.Get(key); !errors.Is(err, store.ErrNotFound) {
			return err
		}
		tx.Set(key, task.Encode(task.Delivered{
			Round: round, Agent: record.Agent, Time: task.MillisOf(record.Time), Subject: record.Subject,
			Previous: before.Hash, Sequence: place.Sequence, Request: body.Request,
		}))
		return nil
	})
}

// isOrphan reports whether the losing version of a task holds a deposit that nothing else would pay back.
func (h *Host) isOrphan(rec *record, loser *task.Task) (bool, error) {
	if loser.Deposit == nil || loser.Deposit.Failed() {
		return false, nil
	}
	deposit := loser.Transfer(loser.Deposit)
	if rec.Task.Deposit.Carries(deposit) || slices.ContainsFunc(rec.Orphans, func(l task.Leg) bool { return l.Carries(deposit) }) {
		return false, nil
	}
	for _, ref := range []escrow.Ref{
		escrow.RefOf(escrow.Income, deposit.Name()), escrow.RefOf(escrow.Payout, wallet.ExitOf(deposit).Name()),
	} {
		switch known, err := h.env.Book.Get(ref); {
		case errors.Is(err, store.ErrNotFound):
		case err != nil:
			return false, err
		case known.Kind == escrow.Income && (known.Outcome.State == escrow.Expired || known.Outcome.State == escrow.Diverted),
			known.Kind == escrow.Payout && (known.Outcome.State == escrow.Settled || known.Outcome.State == escrow.Diverted):
			return false, nil
		}
	}
	return true, nil
}

// placeOf returns the running hash before and after a record.
func (h *Host) placeOf(ctx context.Context, record ledger.Record) (before, after ledger.Tip, err error) {
	blocks, err := h.env.Board.BlocksFrom(ctx, record.At, record.At.Position)
	if len(blocks) == 0 || err != nil {
		return before, after, cmp.Or(err, ledger.ErrNotRecalled)
	}
	block := blocks[0]
	after = block.Start
	for _, e := range block.Entries[:record.Index+1] {
		before, after = after, ledger.Tip{Sequence: after.Sequence + 1, Hash: e.After(after.Hash)}
	}
	return before, after, nil
}
