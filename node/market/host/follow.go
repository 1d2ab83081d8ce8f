package host

import (
	"cmp"
	"context"
	"errors"
	"time"

	"hanse/internal/work"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/market/task"

	"github.com/fxamacker/cbor/v2"
)

const (
	// boardKey holds the board and how far the chains had been read for it, so that a start does not read them again.
	boardKey = "market/board"
	// saveAfter is how many entries a start may have to read, besides two for each task on the board after a crash.
	saveAfter = 10_000
)

// bookmark is how far the chains have been read, and this node's own taken back into its store.
type bookmark struct {
	Cursors map[identity.NodeKey]ledger.Cursor `cbor:"1,keyasint"`
	// Blocks counts those that were held.
	Blocks uint64 `cbor:"2,keyasint"`
}

// follower is one reading of the chains.
type follower struct {
	*Host
	feed *ledger.Feed
	bookmark
	// ownWhole is false once this node's own chain has been seen to stand on a checkpoint.
	ownWhole bool
	// unsaved is what a start would read again now.
	unsaved int
}

// CatchUp returns when the board and the hosted tasks reflect every block that is held now.
func (h *Host) CatchUp(ctx context.Context) error {
	outcome := make(chan error, 1)
	for {
		select {
		case h.recovery.barrier <- outcome:
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := <-outcome; err == nil {
			return nil
		}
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

func (h *Host) readFeed(ctx context.Context) error {
	f := &follower{Host: h, feed: h.env.Ledger.Follow(task.AllTypes...), ownWhole: true}
	defer f.feed.Close()
	f.resume()
	for {
		var asked chan<- error
		select {
		case <-ctx.Done():
			if f.unsaved > saveAfter {
				f.save()
			}
			return ctx.Err()
		case <-f.feed.Wake():
		case asked = <-h.recovery.barrier:
		}
		err := f.read(ctx)
		if asked != nil {
			asked <- err
		}
		if err != nil {
			return err
		}
		if f.unsaved > saveAfter+2*h.env.Board.Len() {
			f.save()
		}
	}
}

func (f *follower) read(ctx context.Context) (failure error) {
	moved := map[identity.NodeKey]bool{}
	err := f.feed.Read(ledger.Follower{Forget: f.forget, Add: func(record ledger.Record) {
		moved[record.At.Node] = true
		f.unsaved++
		if failure == nil && ctx.Err() == nil {
			failure = f.learn(ctx, record)
		}
	}})
	f.ownWhole = f.ownWhole && f.env.Ledger.Chain(f.env.Self).Whole()
	for node := range moved {
		f.mark(node)
	}
	return errors.Join(err, failure, ctx.Err())
}

// mark leaves out an own chain that was not whole, so that its old blocks are read at a start after they are back.
func (f *follower) mark(node identity.NodeKey) {
	cursor := f.feed.Cursor(node)
	if node == f.env.Self && !f.ownWhole || len(cursor.Read) == 0 {
		return
	}
	f.Cursors[node] = cursor
}

// forget keeps a chain's tasks if what was read still stands, as it does when the chain has only begun an epoch.
func (f *follower) forget(node identity.NodeKey) {
	if cursor, marked := f.Cursors[node]; marked && f.feed.Resume(node, cursor) {
		return
	}
	delete(f.Cursors, node)
	f.env.Board.Forget(node)
}

// resume fills the board as it was saved, for the chains that have only grown since.
func (f *follower) resume() {
	var saved bookmark
	in := f.env.OpenCache(boardKey)
	err := in.Decode(&saved)
	if err == nil {
		err = f.env.Board.Load(in, func(host identity.NodeKey) bool { return len(saved.Cursors[host].Read) > 0 })
	}
	if err != nil {
		saved = bookmark{}
	}
	f.Cursors = map[identity.NodeKey]ledger.Cursor{}
	for node, cursor := range saved.Cursors {
		f.Cursors[node] = cursor
		f.forget(node)
	}
	blocks := f.blocksHeld()
	f.unsaved = int(blocks - min(blocks, saved.Blocks))
}

func (f *follower) blocksHeld() (blocks uint64) {
	for _, chain := range f.env.Ledger.Chains() {
		blocks += chain.Blocks()
	}
	return blocks
}

func (f *follower) save() {
	for _, chain := range f.env.Ledger.Chains() {
		f.mark(chain.Node)
	}
	f.Blocks, f.unsaved = f.blocksHeld(), 0
	f.env.SaveCache(boardKey, func(out *cbor.Encoder) error { return cmp.Or(out.Encode(f.bookmark), f.env.Board.Save(out)) })
}

func (f *follower) learn(ctx context.Context, record ledger.Record) error {
	e, _ := task.ReadEntry(record.Entry) // Its check has read it.
	t := &e.Task
	if record.At.Node == f.env.Self {
		if err := f.adopt(ctx, record, e); err != nil {
			return err
		}
	}
	whole := f.env.Board.Learn(&e)
	if whole && t.Claimable() && (e.Kind == task.TypePosted || e.Kind == task.TypeSettled || e.Kind == task.TypeClaimExpired) {
		f.advertise(t)
	}
	return nil
}
