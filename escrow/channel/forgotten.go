package channel

// This file lets a restored seller learn from a stock client what was charged after the backup and never claimed.

import (
	"context"
	"errors"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/internal/store"
)

var errSharesUnchecked = errors.New("this node is still reading what it paid hosted agents before its restore")

// lacks reports whether a client's total is above any that this record can have told it.
func (s *sold) lacks(total money.Amount) bool { return total > max(s.Voucher.Ceiling, s.Charged) }

// recoverTotal takes the total that a client's voucher builds on, if the channel has had no call since a restore.
//
// A voucher does not say whom the forgotten calls were to, so they count as calls to the service that the client
// has come back to. What the lost node claimed is left out, since it passed those shares on.
func (s *seller) recoverTotal(ctx context.Context, c *customer, v Voucher, total money.Amount, split escrow.Split) (sold, error) {
	restoredAt, err := store.OrZero(store.Load[int64](s.Store, restoredAtKey))
	if err != nil {
		return sold{}, err
	}
	record, err := s.load(c.id)
	if err != nil || restoredAt == 0 || record.Begun > restoredAt {
		return record, err
	}
	if split.Share.Amount > 0 && !s.sharesChecked.Load() {
		// A share that fell due now would be taken for one that the lost node had paid.
		return record, errSharesUnchecked
	}
	if _, err := s.refresh(ctx, c); err != nil {
		return record, err
	}
	return s.update(c, func(tx *store.Tx, record *sold) error {
		if !record.lacks(total) || total > record.Balance {
			return nil
		}
		if record.Pending > 0 {
			// The total may include this call, which the backup caught in progress.
			return errBusy
		}
		share := split.Of(total - record.Charged)
		record.addShare(share.To, share.Amount)
		return s.hear(tx, c, record, v, total)
	})
}
