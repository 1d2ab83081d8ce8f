// Package statement keeps a node's books, and ties them to the chain.
//
// The node's own records put lines in the journal as money moves. The token's logs are then read and set against
// those lines. What the logs show beyond them is an outside transfer, and what the balance still lacks is a difference.
package statement

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"golang.org/x/sync/semaphore"

	"hanse/escrow"
	"hanse/escrow/journal"
	"hanse/escrow/x402"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/ledger/network"
	"hanse/node/market/task"
)

// Config is what Books work with.
type Config struct {
	Store *store.Store
	Chain network.Chain
	Rail  *x402.Rail
	// Wallets are the node's addresses, the retired ones too, and Gas is the one that pays for transactions.
	Wallets []common.Address
	Gas     common.Address
	Ledger  *ledger.Ledger
	// ChannelContracts hold the money of channels.
	ChannelContracts []common.Address
	Log              *slog.Logger
}

// Recorder puts settled payments in the journal. It reads nothing but the update that it is given.
type Recorder struct {
	Config
	journal journal.Journal
}

// NewRecorder starts nothing.
func NewRecorder(cfg Config) *Recorder {
	return &Recorder{cfg, journal.Of(cfg.Chain.Network, cfg.Chain.Token)}
}

func (r *Recorder) owns(address common.Address) bool { return slices.Contains(r.Wallets, address) }

// Books is safe for concurrent use.
type Books struct {
	*Recorder
	book *escrow.Book
	// inChannels is the node's money in channels. It is nil on a node that has none.
	inChannels func() (money.Amount, error)

	// updating guards the rest.
	updating *semaphore.Weighted
	tasks    *ledger.Feed
	entries  task.Reader
	unproven []taskTransfer
	// hosts are the chains that have given entries. One is false if a start must read it again.
	hosts map[identity.NodeKey]bool
}

// Open reads nothing until Run or Statement.
func Open(recorder *Recorder, book *escrow.Book, inChannels func() (money.Amount, error)) *Books {
	return &Books{Recorder: recorder, book: book, inChannels: inChannels, updating: semaphore.NewWeighted(1)}
}

// Run keeps the books near the chain's head until ctx ends, so that a statement has little left to read.
func (b *Books) Run(ctx context.Context) {
	every := 10 * time.Minute
	if b.Rail.Client().Local() {
		every = time.Minute
	}
	for {
		if err := b.update(ctx); err != nil && ctx.Err() == nil {
			b.Log.Debug("cannot bring the books up to date", "error", err)
		}
		if work.Sleep(ctx, every) != nil {
			return
		}
	}
}

// update stores its progress as it goes, so one that is cut short is not wasted.
func (b *Books) update(ctx context.Context) error {
	if err := b.updating.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.updating.Release(1)
	head, balance, err := b.Rail.Holdings(ctx, b.Wallets)
	if err != nil {
		return err
	}
	if err := b.begin(head, balance); err != nil {
		return err
	}
	return errors.Join(b.readTasks(ctx), b.readLogs(ctx, head, balance), b.readGas(ctx, head))
}

// Counts counts, by kind, the lines that the node's own records have made. It is empty if they cannot be read.
func (b *Books) Counts() map[string]float64 {
	totals, _ := b.journal.Totals(b.Store)
	counts := map[string]float64{}
	for kind, lines := range totals.Lines {
		counts[string(kind)] = float64(lines)
	}
	return counts
}
