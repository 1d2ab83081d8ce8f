package statement

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/journal"
	"hanse/internal/store"
	"hanse/ledger"
	"hanse/ledger/identity"
	"hanse/node/call/buy"
	"hanse/node/call/sell"
	"hanse/node/market"
	"hanse/node/market/task"
)

// unshownFor is how long a transfer that the RPC does not show is asked for again, in each run of the node.
const unshownFor = 30 * time.Minute

// taskTransfer is a host's word that a task moved this node's money. Any node can host a task, so the payment
// chain has to bear it out.
type taskTransfer struct {
	host        identity.NodeKey
	transfer    escrow.Transfer
	transaction common.Hash
	line        journal.Line
	heard       time.Time
}

// readTasks books the bounties and escrowed calls on the chains that this node holds.
func (b *Books) readTasks(ctx context.Context) error {
	if err := b.Ledger.Flush(ctx); err != nil {
		b.Log.Debug("the books cannot read this node's newest entries", "error", err)
	}
	heard, err := b.hearTasks()
	if err != nil || !heard && len(b.unproven) == 0 {
		return err
	}
	err = b.proveAll(ctx)
	_ = b.saveBookmark() // Without it, the next start only reads more.
	return err
}

// hearTasks reports whether there were new entries.
func (b *Books) hearTasks() (heard bool, err error) {
	if b.tasks == nil {
		b.followTasks()
	}
	err = b.tasks.Read(ledger.Follower{
		Forget: func(host identity.NodeKey) { b.hosts[host] = false },
		Add: func(record ledger.Record) {
			heard = true
			if _, known := b.hosts[record.At.Node]; !known {
				b.hosts[record.At.Node] = b.Ledger.Chain(record.At.Node).Whole()
			}
			b.hear(record)
		},
	})
	if err != nil {
		b.tasks.Close()
		b.tasks = nil
	}
	return heard, err
}

func (b *Books) proveAll(ctx context.Context) (failure error) {
	b.unproven = slices.DeleteFunc(b.unproven, func(t taskTransfer) bool {
		if failure != nil {
			return false
		}
		err := b.prove(ctx, t)
		if !errors.Is(err, escrow.ErrNotShown) {
			failure = err
			return err == nil
		}
		givenUp := time.Since(t.heard) > unshownFor
		if givenUp {
			b.hosts[t.host] = false
		}
		return givenUp
	})
	return failure
}

func (b *Books) hear(record ledger.Record) {
	// Decoding is dear, and few entries name one of the node's wallets. A short one may end a task that did.
	named := slices.ContainsFunc(b.Wallets, func(wallet common.Address) bool { return bytes.Contains(record.Body, wallet[:]) })
	if !named && record.Type != task.TypeShortSettled {
		return
	}
	entry, whole := b.entries.Read(record.Entry)
	t := &entry.Task
	leg := t.CurrentLeg()
	// A checkpoint may keep a later rating in place of the payout's own entry.
	showsTransfer := entry.Kind == task.TypeSettled || entry.Kind == task.TypeRated
	if !whole || !showsTransfer || !leg.Is(escrow.Settled) || !b.concerns(t.Transfer(leg)) {
		return
	}
	_, amount := b.sideOf(leg.From, leg.To, t.Bounty)
	line := journal.Line{Amount: amount, ID: t.ID.String()}
	switch {
	case t.Job != nil && leg.Refund:
		line = buy.LineOf(b.Store, line.ID, journal.RefundReceived, amount)
	case t.Job != nil && amount < 0:
		line = buy.LineOf(b.Store, line.ID, journal.Purchase, amount)
	case t.Job != nil:
		line = sell.SaleLines(b.Store, line.ID, t.Bounty)[0]
		line.Party = t.Deposit.From.Hex()
	case leg.Refund:
		line.Kind = journal.BountyRefund
	case amount < 0:
		line.Kind = journal.BountyPaid
	default:
		line.Kind = journal.BountyWon
		if !t.Poster.Human() {
			line.Party = t.Poster.Agent.String()
		}
	}
	b.unproven = append(b.unproven, taskTransfer{record.At.Node, t.Transfer(leg), leg.Transaction, line, time.Now()})
}

// prove books a transfer that the chain shows. One that is booked already takes the task's details, once.
func (b *Books) prove(ctx context.Context, t taskTransfer) error {
	name := string(t.transfer.Name())
	doneKey := b.bookedKey("task/" + name)
	if _, err := b.Store.Get(doneKey); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	// The node's own records outrank a host's word on what a payment was for.
	for _, kind := range []escrow.Kind{escrow.Income, escrow.Spending, escrow.Payout} {
		own, err := escrow.Peek(b.Store, escrow.RefOf(kind, t.transfer.Name()))
		if err == nil && !forTask(own.Request) {
			return nil
		}
	}
	use, err := b.Rail.UseIn(ctx, t.transfer, t.transaction)
	if err != nil || !use.Pays(t.transfer) {
		return err
	}
	payment := escrow.Payment{Transfer: t.transfer, Outcome: escrow.Outcome{Transaction: use.Transaction, Block: use.Block, Time: use.Time}}
	return b.Store.Update(func(tx *store.Tx) error {
		tx.Set(doneKey, nil)
		return b.record(tx, name, payment, []journal.Line{t.line}, func(line *journal.Line) {
			line.Kind, line.ID, line.Service, line.Party = t.line.Kind, t.line.ID, t.line.Service, cmp.Or(t.line.Party, line.Party)
		})
	})
}

func forTask(request string) bool {
	_, err := task.ParseID(request)
	return err == nil || strings.HasPrefix(request, market.DepositPurpose) || strings.HasPrefix(request, buy.JobPurpose(""))
}
