package calltest

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/internal/store"
)

// TabName is the Tab's name in a 402 and in an order.
const TabName = "tab"

// Tab is a payment scheme with no chain: the buyer's word is its payment. It takes only what a call used,
// and needs no 402.
type Tab struct {
	Store *store.Store
	// Address is the payer's.
	Address common.Address
	// Landed, if set, keeps a seller's charges pending until it closes.
	Landed chan struct{}
}

// takenKey holds the sum that a seller has captured, and sharedKey the part that is hosted agents'.
const takenKey, sharedKey = "tab/taken", "tab/shared"

// note is a Tab's payment header.
type note struct {
	Charge escrow.Charge
	Extra  map[string]string
}

// Taken returns what the Tab has captured for a seller, and how much of that it owes to hosted agents.
func (t *Tab) Taken() (taken, shared money.Amount) {
	taken, _ = store.Load[money.Amount](t.Store, takenKey)
	shared, _ = store.Load[money.Amount](t.Store, sharedKey)
	return taken, shared
}

func (t *Tab) Name() string { return TabName }

func (t *Tab) Refresh(c escrow.Charge) (escrow.Charge, error) {
	select {
	case <-t.Landed:
		c.State = escrow.Settled
	default:
	}
	return c, nil
}

func (t *Tab) Secure(ctx context.Context, c escrow.Charge) (escrow.Charge, error) {
	select {
	case <-t.Landed:
		return t.Refresh(c)
	case <-ctx.Done():
		return c, ctx.Err()
	}
}

func (t *Tab) Prepare(_ context.Context, in escrow.Intent) (escrow.Offer, error) {
	return in.Listed, nil
}

func (t *Tab) CanPay(context.Context, escrow.Intent, escrow.Offer) error { return nil }

func (t *Tab) Authorize(_ context.Context, in escrow.Intent, offer escrow.Offer, record func(*store.Tx, escrow.Charge, string) error) error {
	name := escrow.Name(TabName + "/" + t.Address.Hex() + "/" + in.ID)
	charge := escrow.Charge{
		Scheme: TabName, Name: name, Request: in.Request(offer, name), Allowance: in.Allowance, From: t.Address, To: offer.PayTo,
		Partial: true, Ceiling: offer.Amount, Amount: offer.Amount, Outcome: escrow.Outcome{State: escrow.Settled},
	}
	header, err := json.Marshal(note{charge, offer.Extra})
	if err != nil {
		return err
	}
	return t.Store.Update(func(tx *store.Tx) error {
		if err := escrow.Reserve(tx, in.Allowance, charge.Ceiling); err != nil {
			return err
		}
		return record(tx, charge, string(header))
	})
}

func (t *Tab) Present(_ escrow.Charge, header string) (string, error) { return header, nil }

func (t *Tab) Retry(context.Context, escrow.Charge, string, string) (string, error) { return "", nil }

func (t *Tab) Miss(ctx context.Context, _ escrow.Charge, record func(*store.Tx) error) error {
	return t.Store.UpdateWhenRoom(ctx, record)
}

func (t *Tab) Settle(ctx context.Context, c escrow.Charge, record func(*store.Tx) error) error {
	return t.Store.UpdateWhenRoom(ctx, func(tx *store.Tx) error {
		return errors.Join(escrow.Release(tx, c.Allowance, c.Ceiling, c.Amount), record(tx))
	})
}

func (t *Tab) Require(_ context.Context, offer escrow.Offer) (escrow.Requirements, error) {
	return escrow.Requirements{Scheme: TabName, Amount: offer.Amount.Atomic(), PayTo: offer.PayTo.Hex(), Extra: map[string]any{}}, nil
}

func (t *Tab) Read(header string) (escrow.Proof, error) {
	var n note
	if json.Unmarshal([]byte(header), &n) != nil {
		return escrow.Proof{}, escrow.ErrOtherScheme
	}
	return escrow.Proof{Charge: n.Charge, Extra: n.Extra}, nil
}

func (t *Tab) Claimed(p escrow.Proof) (bool, error) {
	_, err := t.Store.Get(string(p.Name))
	return err == nil, nil
}

func (t *Tab) Accept(_ context.Context, p escrow.Proof, record func(*store.Tx, escrow.Charge) error) error {
	if t.Landed != nil {
		p.State = escrow.Pending
	}
	return t.Store.Update(func(tx *store.Tx) error {
		tx.Set(string(p.Name), nil)
		return record(tx, p.Charge)
	})
}

func (t *Tab) Capture(ctx context.Context, c escrow.Charge, share escrow.Share, record func(*store.Tx, escrow.Charge) error) error {
	c.Response = "charged " + c.Amount.Atomic()
	return t.Store.UpdateWhenRoom(ctx, func(tx *store.Tx) error {
		taken, _ := store.Load[money.Amount](tx, takenKey)
		shared, _ := store.Load[money.Amount](tx, sharedKey)
		return errors.Join(tx.Save(takenKey, taken+c.Amount), tx.Save(sharedKey, shared+share.Amount), record(tx, c))
	})
}
