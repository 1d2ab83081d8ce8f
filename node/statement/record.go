package statement

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/journal"
	"hanse/escrow/wallet"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/node/call/buy"
	"hanse/node/call/sell"
	"hanse/node/market"
	"hanse/node/market/task"
)

// Record books a payment that has settled, as part of the update that says so.
func (r *Recorder) Record(tx *store.Tx, p escrow.Payment) error {
	if !r.concerns(p.Transfer) {
		return nil
	}
	name := string(p.Transfer.Name())
	// A buyer can learn of a refund without learning which wallet sent it.
	if p.Kind == escrow.Income && strings.HasPrefix(p.Request, wallet.RefundPrefix) {
		name = p.Request
	}
	return r.record(tx, name, p, r.explain(tx, p), nil)
}

// concerns is false for money that only passes through the node, as a house's does, or stays within its wallets.
func (r *Recorder) concerns(t escrow.Transfer) bool {
	return t.Chain == r.Chain.Network && t.Token == r.Chain.Token && r.owns(t.From) != r.owns(t.To) && t.Amount > 0
}

func (r *Recorder) bookedKey(name string) string {
	digest := sha256.Sum256([]byte(name))
	return string(r.journal) + "booked/" + string(digest[:16])
}

// record adds a transfer's lines once. If they are there already, amend may add what it knows to the first.
func (r *Recorder) record(tx *store.Tx, name string, p escrow.Payment, lines []journal.Line, amend func(*journal.Line)) error {
	switch at, err := store.Load[time.Time](tx, r.bookedKey(name)); {
	case err == nil && amend != nil:
		return r.journal.Amend(tx, name, at, amend)
	case !errors.Is(err, store.ErrNotFound):
		return err
	}
	at := cmp.Or(p.Outcome.Time, p.Created).UTC()
	party, amount := r.sideOf(p.Transfer.From, p.Transfer.To, p.Transfer.Amount)
	for i := range lines {
		line := &lines[i]
		line.Time, line.Account, line.Party = at, journal.Wallet, cmp.Or(line.Party, party.Hex())
		if p.Outcome.Transaction != (common.Hash{}) {
			line.Transaction = p.Outcome.Transaction.Hex()
		}
	}
	return errors.Join(
		tx.Save(r.bookedKey(name), at),
		r.journal.Add(tx, name, lines...),
		r.expect(tx, gap{Transaction: p.Outcome.Transaction, Party: party, Amount: -amount, Block: p.Outcome.Block, Time: at}))
}

// sideOf reads a transfer from this node's side.
func (r *Recorder) sideOf(from, to common.Address, amount money.Amount) (party common.Address, change journal.Amount) {
	if r.owns(from) {
		return to, journal.Out(amount)
	}
	return from, journal.In(amount)
}

// explain says what a payment was for. A record that cannot be read costs its line some detail, and must not
// keep the payment from settling.
func (r *Recorder) explain(tx store.Reader, p escrow.Payment) []journal.Line {
	_, amount := r.sideOf(p.Transfer.From, p.Transfer.To, p.Transfer.Amount)
	line := journal.Line{Amount: amount, ID: p.Request}
	_, notATask := task.ParseID(p.Request)
	refunded, isRefund := strings.CutPrefix(p.Request, wallet.RefundPrefix)
	switch {
	case isRefund && amount > 0:
		paid, _ := escrow.Peek(tx, escrow.RefOf(escrow.Spending, escrow.Name(refunded)))
		line = buy.LineOf(tx, paid.Request, journal.RefundReceived, amount)
	case isRefund:
		paid, _ := escrow.Peek(tx, escrow.RefOf(escrow.Income, escrow.Name(refunded)))
		return sell.PayoutLines(tx, paid.Request, p.Transfer)
	case notATask == nil && amount > 0 && p.Kind == escrow.Payout:
		// This node is also the house. The task's entry says what the payout was.
		line.Kind = journal.BountyRefund
	case notATask == nil && amount > 0:
		line.Kind = journal.BountyWon
	case notATask == nil:
		line.Kind = journal.BountyPaid
	case strings.HasPrefix(p.Request, market.DepositPurpose):
		line.Kind, line.ID = journal.BountyPaid, ""
	case strings.HasPrefix(p.Request, buy.JobPurpose("")):
		line.Kind, line.ID = journal.Purchase, ""
	case slices.Contains(r.ChannelContracts, p.Transfer.To):
		line.Kind, line.ID = journal.ChannelTransfer, ""
	case strings.HasPrefix(p.Request, wallet.SendPrefix):
		// The rest is the recipient, the amount and the operator's id.
		parts := strings.SplitN(p.Request, "/", 4)
		line.Kind, line.ID = journal.Transfer, parts[len(parts)-1]
	case p.Kind == escrow.Payout:
		line.Kind, line.ID = journal.HostedShare, ""
	case amount > 0:
		return sell.SaleLines(tx, p.Request, p.Transfer.Amount)
	default:
		line = buy.LineOf(tx, p.Request, journal.Purchase, amount)
	}
	return []journal.Line{line}
}
