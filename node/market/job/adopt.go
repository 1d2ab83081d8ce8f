package job

import (
	"errors"
	"fmt"

	"hanse/internal/store"
	"hanse/node/call/buy"
	"hanse/node/market/env"
	"hanse/node/market/task"
)

// The first release kept a buyer's escrowed calls under these.
const (
	oldPurchasePrefix = "market/purchase/"
	oldOrderPrefix    = "market/order/"
	oldResultPrefix   = "market/result/"
	oldByTaskPrefix   = "market/purchase-task/"
	oldByTimePrefix   = "market/purchase-time/"
)

// adoptPurchases moves them to the buyer's own records, one commit each, and drops their indexes.
func (j *Jobs) adoptPurchases() error {
	for _, prefix := range []string{oldPurchasePrefix, oldByTaskPrefix, oldByTimePrefix} {
		ids, err := store.Keys(j.env.Store, prefix)
		if err != nil {
			return err
		}
		for _, id := range ids {
			if prefix == oldPurchasePrefix {
				err = j.adoptPurchase(id)
			} else {
				err = j.env.Store.Delete(prefix + id)
			}
			if err != nil {
				return fmt.Errorf("upgrade the record %q: %w", prefix+id, err)
			}
		}
	}
	return nil
}

func (j *Jobs) adoptPurchase(id string) error {
	old, err := env.Load[struct {
		purchase
		Created task.Millis `cbor:"7,keyasint"`
	}](j.env.Store, oldPurchasePrefix+id)
	if err != nil {
		return err
	}
	deposit, err := j.env.Book.Get(old.Payment)
	if err != nil {
		return err
	}
	return j.env.Store.Update(func(tx *store.Tx) error {
		result, errResult := store.OrZero(tx.Get(oldResultPrefix + id))
		order, errOrder := store.OrZero(tx.Get(oldOrderPrefix + id))
		job, err := old.job(j.env.Network, result)
		if err := errors.Join(errResult, errOrder, err); err != nil {
			return err
		}
		job.Order = order
		for _, prefix := range []string{oldPurchasePrefix, oldOrderPrefix, oldResultPrefix} {
			tx.Delete(prefix + id)
		}
		return buy.Adopt(tx, buy.OldJob{
			Job: job, ID: id, Created: old.Created.Time().UTC(), Agent: old.Terms.Job.Seller, Capability: old.Capability,
			Deposit: deposit, Within: old.Terms.Job.Within.Duration(),
		}, j.env.KeepResults)
	})
}
