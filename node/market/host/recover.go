package host

import (
	"context"
	"errors"
	"slices"
	"time"

	"hanse/escrow"
	"hanse/escrow/house"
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
	// barrier has the follower read what is new, and then close the channel that it is sent.
	barrier chan chan struct{}
}

func (r *recovery) init() {
	r.read, r.done, r.barrier = make(chan struct{}), make(chan struct{}), make(chan chan struct{})
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (h *Host) await(ctx context.Context, stage chan struct{}) error {
	if isClosed(stage) {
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
	for tries := 0; tries < recoveryTries; {
		heard, behind := false, false
		if h.env.IsHouse() || h.holdsDeposits() {
			for heads := range h.askPeers(ctx, recoveryPeers, 0) {
				own := h.env.Ledger.Chain(h.env.Self)
				heard, behind = true, behind || slices.ContainsFunc(heads, func(p ledger.Position) bool { return !own.Holds(p) && !own.Voids(p) })
			}
		} else {
			heard = true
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

// CatchUp returns when the board and the hosted tasks reflect every block that is held now.
func (h *Host) CatchUp(ctx context.Context) error {
	read := make(chan struct{})
	select {
	case h.recovery.barrier <- read:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-read:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// follow feeds the chains to the board, and this node's own to its store.
func (h *Host) follow(ctx context.Context) {
	for ctx.Err() == nil {
		if err := h.readFeed(ctx); ctx.Err() == nil {
			h.env.Log.Error("cannot read the tasks on the chains; starting over", "error", err)
			_ = work.Sleep(ctx, 10*time.Second) // The loop reads why it ended.
		}
	}
}

func (h *Host) readFeed(ctx context.Context) (failure error) {
	feed := h.env.Ledger.Follow(task.AllTypes...)
	defer feed.Close()
	follower := ledger.Follower{Forget: h.env.Board.Forget, Add: func(record ledger.Record) {
		if failure == nil && ctx.Err() == nil {
			failure = h.learn(ctx, record)
		}
	}}
	for {
		var read chan struct{}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-feed.Wake():
		case read = <-h.recovery.barrier:
		}
		if err := feed.Read(follower); err != nil || failure != nil || ctx.Err() != nil {
			if read != nil {
				h.env.Spawn(func(ctx context.Context) {
					if h.CatchUp(ctx) == nil {
						close(read)
					}
				})
			}
			return errors.Join(err, failure, ctx.Err())
		}
		if read != nil {
			close(read)
		}
	}
}

func (h *Host) learn(ctx context.Context, record ledger.Record) error {
	e, _ := task.ReadEntry(record.Entry) // Its check has read it.
	t := &e.Task
	if record.At.Node == h.env.Self {
		if err := h.adopt(ctx, record, e); err != nil {
			return err
		}
	}
	whole := h.env.Board.Learn(&e)
	if whole && t.Claimable() && (e.Kind == task.TypePosted || e.Kind == task.TypeSettled || e.Kind == task.TypeClaimExpired) {
		h.advertise(t)
	}
	return nil
}

// adopt takes back an entry that this node wrote and its store has lost.
func (h *Host) adopt(ctx context.Context, written ledger.Record, body task.Entry) error {
	t := &body.Task
	if body.Kind == task.TypeDelivered {
		if err := h.adoptReceipt(written, &body); err != nil {
			return err
		}
	}
	// Nearly all of this node's own entries were on its board before they were in a block.
	if h.env.Board.Knows(t) && t.Deposit == nil {
		return nil
	}
	rec, err := h.load(t.ID)
	var stored *task.Task
	if err == nil {
		stored = &rec.Task
	} else if !errors.Is(err, task.ErrNoTask) {
		return err
	}
	if body.Complete(stored) != nil {
		return nil //nolint:nilerr // The task's next whole entry says all that this one did.
	}
	// The lock may be held over a slow payment, so the usual case does without it.
	if stored != nil && !t.Rank().Beats(stored.Rank()) && len(rec.RawBrief) >= len(body.Brief) &&
		(t.Deposit == nil || stored.Deposit.Carries(t.Transfer(t.Deposit))) {
		return nil
	}
	unlock, err := h.tasks.Lock(ctx, t.ID)
	if err != nil {
		return err
	}
	defer unlock()
	rec, err = h.load(t.ID)
	lost := errors.Is(err, task.ErrNoTask)
	if lost {
		rec, err = &record{File: task.File{Task: *t, RawBrief: body.Brief}}, nil
	}
	if err != nil {
		return err
	}
	loser, wins := *t, lost || t.Rank().Beats(rec.Task.Rank())
	if wins {
		loser, rec.Task = rec.Task, *t
		rec.Signatures.Note(body.Kind, body.Request)
		rec.Log(task.Step{Kind: body.Kind, Task: *t})
	}
	orphan, err := h.isOrphan(rec, &loser)
	if err != nil {
		return err
	}
	if orphan {
		rec.Orphans = append(rec.Orphans, *loser.Deposit)
	}
	if !wins && !orphan && (body.Brief == nil || len(rec.RawBrief) > 0) {
		return nil
	}
	if body.Brief != nil {
		rec.RawBrief = body.Brief
	}
	if wins && body.Kind == task.TypeVerified {
		_, place, err := h.placeOf(written)
		if err != nil {
			return err
		}
		rec.Verified = task.Place(place)
	}
	err = h.env.Store.Update(func(tx *store.Tx) error {
		tx.Set(briefPrefix+t.ID.Key(), rec.RawBrief)
		rec.save(tx)
		return nil
	})
	if err == nil {
		h.schedule(rec)
	}
	return err
}

// adoptReceipt takes back a delivery even from a version of the task that loses to the stored one, since a later
// entry may continue that version and win.
// It replaces none, since the content that is stored beside one is for that deliverer's eyes.
func (h *Host) adoptReceipt(record ledger.Record, body *task.Entry) error {
	round := body.Task.Deliveries
	key := deliveredPrefix + body.Task.ID.Key() + string(round)
	if _, err := h.env.Store.Get(key); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	before, place, err := h.placeOf(record)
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
		escrow.RefOf(escrow.Income, deposit.Name()), escrow.RefOf(escrow.Payout, house.ExitOf(deposit).Name()),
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
func (h *Host) placeOf(record ledger.Record) (before, after ledger.Tip, err error) {
	block, err := h.env.Ledger.Block(record.At)
	if err != nil {
		return before, after, err
	}
	after = block.Start
	for _, e := range block.Entries[:record.Index+1] {
		before, after = after, ledger.Tip{Sequence: after.Sequence + 1, Hash: e.After(after.Hash)}
	}
	return before, after, nil
}
