package house

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/store"
	"hanse/internal/work"
)

const (
	// factPrefix keeps what the payment chain has said for good, so that an audit asks only what is new.
	factPrefix = "house-fact/"
	// factsPerUpdate keeps one commit small.
	factsPerUpdate = 500
	// sinceSlack is how many blocks before the house first saw a deposit its event is sought.
	sinceSlack = 8
)

// fact is what this node has learned of a debt from the payment chain.
type fact struct {
	Arrival *escrow.Use `json:"arrival,omitzero"`
	Exit    *escrow.Use `json:"exit,omitzero"`
	// Next is the block at which a search of the logs goes on.
	Next uint64 `json:"next,omitzero"`
	// Doubted means that the token's state has contradicted the house, so every audit asks again.
	Doubted bool `json:"doubted,omitzero"`
	// void means that the deposit expired unused. It is stored as a fact with no members.
	void bool
}

// file is a debt with all that one audit knows of it.
type file struct {
	*Debt
	fact fact
	// arrived and left say whether the nonces of the deposit and its exit are spent.
	arrived, left bool
}

func (d *Debt) key() string {
	return fmt.Sprintf("%s%s/%x/%d/%d", factPrefix, d.Deposit.Name(), d.Deposit.To[:], d.Deposit.Amount, d.Deposit.ValidBefore)
}

// loadFiles starts each file from the stored fact, and else from the house's word.
func loadFiles(memory *store.Store, debts []Debt) ([]*file, error) {
	files := make([]*file, len(debts))
	err := memory.View(func(r store.Reader) error {
		for i := range debts {
			d := &debts[i]
			known, err := store.Load[fact](r, d.key())
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				return err
			}
			known.void = err == nil && known == fact{}
			arrived := known.Arrival != nil || d.Arrival.State == escrow.Settled && !known.void
			files[i] = &file{Debt: d, fact: known, arrived: arrived, left: known.Exit != nil || d.Exit.State == escrow.Settled}
		}
		return nil
	})
	return files, err
}

// saveFacts stores as much of each fact as is final.
func saveFacts(memory *store.Store, view escrow.View, files ...*file) error {
	return work.InBatches(memory.Update, factsPerUpdate, files, func(tx *store.Tx, f *file) error {
		final := f.finalFact(view)
		if final == (fact{}) {
			tx.Delete(f.key())
			return nil
		}
		return tx.Save(f.key(), final)
	})
}

func (f *file) finalFact(view escrow.View) fact {
	final := f.fact
	if final.Exit != nil && !view.Final(*final.Exit, f.Deposit.Amount) {
		final.Exit = nil
	}
	if final.Arrival != nil && !view.Final(*final.Arrival, f.Deposit.Amount) {
		final.Arrival, final.Exit = nil, nil
	}
	return final
}

// closed reports whether the chain has said all that there is to say.
func (f *file) closed() bool {
	arrival := f.fact.Arrival
	return f.fact.void || arrival != nil && (f.fact.Exit != nil || !arrival.Pays(f.Deposit))
}

// calledFinished reports whether the house says that by this block it rightly owed nothing, and the chain has not said otherwise.
func (f *file) calledFinished(block uint64) bool {
	switch {
	case f.fact.Doubted:
		return false
	case f.Arrival.State == escrow.Settled:
		return f.Exit.State == escrow.Settled && f.Exit.Block <= block && f.mayLeave()
	}
	return (f.Arrival.State == escrow.Expired || f.Arrival.State == escrow.Diverted) && f.fact.Arrival == nil
}

// noteNonces puts the token's state in the place of the house's word.
func (f *file) noteNonces(view escrow.View, arrived, left bool) {
	if f.calledFinished(view.Height()) && (arrived != f.arrived || left != f.left) {
		f.fact.Doubted = true
	}
	f.arrived, f.left = arrived, left
	if !arrived && view.Expired(f.Deposit) {
		f.fact = fact{void: true}
	}
}

// untraced reports whether a nonce is spent on a transfer that this node has not read.
func (f *file) untraced() bool {
	return !f.closed() && f.arrived && (f.fact.Arrival == nil || f.left)
}

// unexplained reports whether a nonce is spent on a transfer that the house has not owned to.
func (f *file) unexplained() bool {
	return f.fact.Arrival == nil && f.Arrival.State != escrow.Settled || f.left && f.Exit.State != escrow.Settled
}

// traceOn takes one step towards each use that is missing. What the RPC does not show stays missing.
func (f *file) traceOn(ctx context.Context, view escrow.View) (err error) {
	if f.fact.Arrival == nil {
		f.fact.Arrival, err = f.seek(ctx, view, f.Deposit, f.Arrival, f.Since-min(f.Since, sinceSlack))
	}
	if arrival := f.fact.Arrival; err == nil && f.left && arrival != nil && arrival.Pays(f.Deposit) {
		f.fact.Exit, err = f.seek(ctx, view, wallet.ExitOf(f.Deposit), f.Exit, arrival.Block)
	}
	return err
}

func (f *file) seek(ctx context.Context, view escrow.View, t escrow.Transfer, claimed escrow.Outcome, first uint64) (*escrow.Use, error) {
	use, next, err := view.Trace(ctx, t, claimed.Transaction, cmp.Or(f.fact.Next, first))
	switch {
	case err == nil:
		f.fact.Next = 0
		return &use, nil
	case errors.Is(err, escrow.ErrNotShown):
		f.fact.Next = next
		return nil, nil
	}
	return nil, err
}
