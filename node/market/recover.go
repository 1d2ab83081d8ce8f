package market

import (
	"context"
	"errors"
	"slices"
	"time"

	"hanse/escrow"
	"hanse/escrow/house"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger"
)

const (
	// recoveryPeers are asked at each start how far they hold this node's chain. One that claims more
	// than it will hand over is waited for recoveryTries times.
	recoveryPeers = 16
	recoveryTries = 5
	// recoveryPatience is how long a request waits for all that.
	recoveryPatience = 6 * time.Second
)

var errRecovering = fault.New("host_recovering",
	"the task's host has just started, and first compares its chain with a peer's copy; try again")

// recovery makes a host as wise as its chain. No start can tell whether it runs on an old backup, so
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

func (m *Market) await(ctx context.Context, stage chan struct{}) error {
	if isClosed(stage) {
		return nil
	}
	select {
	case <-stage:
		return nil
	case <-ctx.Done():
	case <-time.After(recoveryPatience):
	}
	return errRecovering
}

func (m *Market) recover(ctx context.Context) {
	if m.catchUp(ctx) != nil {
		return
	}
	close(m.recovery.read)
	for began, tries := time.Now(), 0; tries < recoveryTries; {
		heard, behind := false, false
		if m.isHouse() || m.holdsDeposits() {
			for heads := range m.askPeers(ctx, recoveryPeers, 0) {
				own := m.cfg.Ledger.Chain(m.self)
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
			m.cfg.Peers.Fetch(ctx, m.self)
		}
		if pause(ctx, min(max(time.Since(began)/10, quickestRetry/4), time.Second)) != nil {
			return
		}
	}
	if m.catchUp(ctx) == nil {
		close(m.recovery.done)
	}
}

// catchUp returns when the board and the hosted tasks reflect every block that is held now.
func (m *Market) catchUp(ctx context.Context) error {
	read := make(chan struct{})
	select {
	case m.recovery.barrier <- read:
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
func (m *Market) follow(ctx context.Context) {
	for ctx.Err() == nil {
		if err := m.readFeed(ctx); ctx.Err() == nil {
			m.cfg.Log.Error("cannot read the tasks on the chains; starting over", "error", err)
			_ = pause(ctx, 10*time.Second) // The loop reads why it ended.
		}
	}
}

func (m *Market) readFeed(ctx context.Context) (failure error) {
	feed := m.cfg.Ledger.Follow(allTypes...)
	defer feed.Close()
	follower := ledger.Follower{Forget: m.board.forget, Add: func(record ledger.Record) {
		if failure == nil && ctx.Err() == nil {
			failure = m.learn(ctx, record)
		}
	}}
	for {
		var read chan struct{}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-feed.Wake():
		case read = <-m.recovery.barrier:
		}
		if err := feed.Read(follower); err != nil || failure != nil || ctx.Err() != nil {
			if read != nil {
				m.spawn(func(ctx context.Context) {
					if m.catchUp(ctx) == nil {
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

func (m *Market) learn(ctx context.Context, record ledger.Record) error {
	body, err := decode[entry](record.Body)
	if err != nil {
		return nil //nolint:nilerr // It passed its Check, so this cannot happen.
	}
	t := &body.Task
	// Nearly all of this node's own entries were on its board before they were in a block.
	if known := m.board.card(t.ID); record.At.Node == m.self && (known == nil || t.rank().beats(known.rank) || t.Escrowed()) {
		if err := m.adopt(ctx, record, &body); err != nil {
			return err
		}
	}
	var signatures signatures
	signatures.note(record.Type, body.Request)
	m.board.put(t, body.Brief, signatures)
	if t.Claimable() && (record.Type == TypePosted || record.Type == TypeSettled || record.Type == TypeClaimExpired) {
		m.advertise(t)
	}
	return nil
}

// adopt takes back an entry that this node wrote and its store has lost.
func (m *Market) adopt(ctx context.Context, record ledger.Record, body *entry) error {
	t := &body.Task
	if record.Type == TypeDelivered {
		if err := m.adoptReceipt(record, body); err != nil {
			return err
		}
	}
	// The lock may be held over a slow payment, so the usual case does without it.
	if h, err := m.loadHosted(t.ID); err == nil && !t.rank().beats(h.Task.rank()) && len(h.RawBrief) >= len(body.Brief) &&
		(t.Deposit == nil || h.Task.Deposit.carries(t.transfer(t.Deposit))) {
		return nil
	}
	unlock, err := m.tasks.Lock(ctx, t.ID)
	if err != nil {
		return err
	}
	defer unlock()
	h, err := m.loadHosted(t.ID)
	lost := errors.Is(err, errNoTask)
	if lost {
		h, err = &hosted{File: File{Task: *t, RawBrief: body.Brief}}, nil
	}
	if err != nil {
		return err
	}
	loser, wins := *t, lost || t.rank().beats(h.Task.rank())
	if wins {
		loser, h.Task = h.Task, *t
		h.Signatures.note(record.Type, body.Request)
		h.log(step{record.Type, *t})
	}
	stray, err := m.strays(h, &loser)
	if err != nil {
		return err
	}
	if stray {
		h.Strays = append(h.Strays, *loser.Deposit)
	}
	if !wins && !stray && (body.Brief == nil || len(h.RawBrief) > 0) {
		return nil
	}
	if body.Brief != nil {
		h.RawBrief = body.Brief
	}
	if wins && record.Type == TypeVerified {
		_, place, err := m.placeOf(record)
		if err != nil {
			return err
		}
		h.Verified = tip(place)
	}
	err = m.cfg.Store.Update(func(tx *store.Tx) error {
		tx.Set(briefPrefix+t.ID.key(), h.RawBrief)
		h.save(tx)
		return nil
	})
	if err == nil {
		m.tend(h)
	}
	return err
}

// adoptReceipt takes back a delivery even from an account that loses, for a later step of that account may win.
// It replaces none, since the content that is stored beside one is for that deliverer's eyes.
func (m *Market) adoptReceipt(record ledger.Record, body *entry) error {
	round := body.Task.Deliveries
	key := deliveredPrefix + body.Task.ID.key() + string(round)
	if _, err := m.cfg.Store.Get(key); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	before, place, err := m.placeOf(record)
	if err != nil {
		return err
	}
	return m.cfg.Store.Update(func(tx *store.Tx) error {
		if _, err := tx.Get(key); !errors.Is(err, store.ErrNotFound) {
			return err
		}
		tx.Set(key, encode(delivered{
			Round: round, Agent: record.Agent, Time: millisOf(record.Time), Subject: record.Subject,
			Previous: before.Hash, Sequence: place.Sequence, Request: body.Request,
		}))
		return nil
	})
}

// strays reports whether the losing account of a task holds a deposit that nothing else would pay back.
func (m *Market) strays(h *hosted, loser *Task) (bool, error) {
	if loser.Deposit == nil || loser.Deposit.failed() {
		return false, nil
	}
	deposit := loser.transfer(loser.Deposit)
	if h.Task.Deposit.carries(deposit) || slices.ContainsFunc(h.Strays, func(l Leg) bool { return l.carries(deposit) }) {
		return false, nil
	}
	for _, ref := range []escrow.Ref{
		escrow.RefOf(escrow.Income, deposit.Name()), escrow.RefOf(escrow.Payout, house.ExitOf(deposit).Name()),
	} {
		switch known, err := m.cfg.Book.Get(ref); {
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
func (m *Market) placeOf(record ledger.Record) (before, after ledger.Tip, err error) {
	block, err := m.cfg.Ledger.Block(record.At)
	if err != nil {
		return before, after, err
	}
	after = block.Start
	for _, e := range block.Entries[:record.Index+1] {
		before, after = after, ledger.Tip{Sequence: after.Sequence + 1, Hash: e.After(after.Hash)}
	}
	return before, after, nil
}
