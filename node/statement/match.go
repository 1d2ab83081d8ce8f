package statement

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow/ethrpc"
	"hanse/escrow/journal"
	"hanse/escrow/x402"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/work"
)

// progress is how far the token's logs have been read.
type progress struct {
	// Opening is the block at which the books began. No log from before it is read.
	Opening position `json:"opening"`
	// Explained sums the lines from before then, of which the oldest is at Earliest.
	Explained journal.Amount `json:"explained"`
	Earliest  time.Time      `json:"earliest"`
	// Imported is set once the records from before then are all in the journal.
	Imported bool     `json:"imported"`
	Read     position `json:"read"`
}

// position is what the node's wallets held at a block.
type position struct {
	Block   uint64         `json:"block"`
	Time    time.Time      `json:"time"`
	Balance journal.Amount `json:"balance"`
}

// gap is what the logs show of one transaction and party, less what the journal has of them. One that comes to
// zero is deleted.
type gap struct {
	Transaction common.Hash    `json:"transaction"`
	Party       common.Address `json:"party"`
	Amount      journal.Amount `json:"amount"`
	Block       uint64         `json:"block"`
	Time        time.Time      `json:"time"`
	// Logged is false while only the journal has it.
	Logged bool `json:"logged"`
}

func (r *Recorder) progressKey() string { return string(r.journal) + "progress" }
func (r *Recorder) gapPrefix() string   { return string(r.journal) + "gap/" }

func (r *Recorder) gapKey(transaction common.Hash, party common.Address) string {
	return r.gapPrefix() + string(transaction[:]) + string(party[:])
}

// progress is nil until the chain has been reached once.
func (r *Recorder) progress(from store.Reader) (*progress, error) {
	return store.OrZero(store.Load[*progress](from, r.progressKey()))
}

// expect sets a line of the journal against the logs, or against the opening balance if it is older.
func (r *Recorder) expect(tx *store.Tx, g gap) error {
	p, err := r.progress(tx)
	if err != nil {
		return err
	}
	if p == nil || g.Block > p.Opening.Block {
		return r.match(tx, g)
	}
	p.Explained -= g.Amount
	if g.Time.Before(p.Earliest) {
		p.Earliest = g.Time
	}
	return tx.Save(r.progressKey(), p)
}

func (r *Recorder) match(tx *store.Tx, g gap) error {
	key := r.gapKey(g.Transaction, g.Party)
	old, err := store.OrZero(store.Load[gap](tx, key))
	if err != nil {
		return err
	}
	g.Amount += old.Amount
	g.Logged = g.Logged || old.Logged
	g.Time = cmp.Or(g.Time, old.Time)
	if g.Amount == 0 {
		tx.Delete(key)
		return nil
	}
	return tx.Save(key, g)
}

// readLogs reads up to a block, at which the wallets held balance.
func (b *Books) readLogs(ctx context.Context, head ethrpc.Block, balance money.Amount) error {
	const rereads = 3
	for tries := 0; ; {
		p, err := b.progress(b.Store)
		if err != nil || p.Read.Block >= head.Height() {
			return err
		}
		moves, reached, err := b.Rail.Movements(ctx, b.Wallets, p.Read.Block+1, head.Height())
		if err != nil {
			return err
		}
		gaps, err := b.gapsOf(ctx, moves)
		if err != nil {
			return err
		}
		next := position{Block: reached, Time: p.Read.Time, Balance: p.Read.Balance}
		for _, g := range gaps {
			next.Balance += g.Amount
		}
		if reached == head.Height() {
			// A server that lags leaves out its missing blocks without a word.
			if next.Balance != journal.In(balance) && tries < rereads {
				tries++
				if err := work.Sleep(ctx, time.Second); err != nil {
					return err
				}
				continue
			}
			next.Time, next.Balance = head.Timestamp(), journal.In(balance)
		}
		if err := b.storeLogs(gaps, p.Read, next); err != nil {
			return err
		}
	}
}

// gapsOf reads the time only of those blocks that hold a transfer which the journal lacks.
func (b *Books) gapsOf(ctx context.Context, moves []x402.Movement) (gaps []gap, err error) {
	var heights []uint64
	for _, move := range moves {
		if b.owns(move.From) == b.owns(move.To) || move.Amount == 0 {
			continue
		}
		party, amount := b.sideOf(move.From, move.To, move.Amount)
		expected, err := store.OrZero(store.Load[gap](b.Store, b.gapKey(move.Transaction, party)))
		if err != nil {
			return nil, err
		}
		if expected.Time.IsZero() {
			heights = append(heights, move.Block)
		}
		gaps = append(gaps, gap{Transaction: move.Transaction, Party: party, Amount: amount, Block: move.Block, Time: expected.Time, Logged: true})
	}
	heights = slices.Compact(heights)
	blocks, err := b.Rail.Client().Headers(ctx, heights...)
	if err != nil {
		return nil, err
	}
	for i := range gaps {
		if at, found := slices.BinarySearch(heights, gaps[i].Block); found {
			gaps[i].Time = blocks[at].Timestamp()
		}
	}
	return gaps, nil
}

// perUpdate is about how many records go into one update of the store.
const perUpdate = 500

// storeLogs ends each update at the end of a block, so that a crash between two reads no log twice.
func (b *Books) storeLogs(gaps []gap, at, end position) error {
	for at.Block < end.Block {
		count := min(perUpdate, len(gaps))
		for count < len(gaps) && gaps[count].Block == gaps[count-1].Block {
			count++
		}
		some := gaps[:count]
		gaps = gaps[count:]
		for _, g := range some {
			at = position{g.Block, g.Time, at.Balance + g.Amount}
		}
		if len(gaps) == 0 {
			at = end
		}
		err := b.Store.Update(func(tx *store.Tx) error {
			for _, g := range some {
				if err := b.match(tx, g); err != nil {
					return err
				}
			}
			return b.changeProgress(tx, func(p *progress) { p.Read = at })
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *Books) changeProgress(tx *store.Tx, change func(*progress)) error {
	p, err := b.progress(tx)
	if err != nil {
		return err
	}
	change(p)
	return tx.Save(b.progressKey(), p)
}
