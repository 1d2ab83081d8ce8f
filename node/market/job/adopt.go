package job

import (
	"errors"
	"fmt"
	"strings"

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

// adoptPurchases moves them to the buyer's own records, one commit each.
func (j *Jobs) adoptPurchases() error {
	var keys []string
	for _, prefix := range []string{oldPurchasePrefix, oldByTaskPrefix, oldByTimePrefix} {
		err := j.env.Store.Scan(prefix, "", func(key string, _ []byte) error {
			keys = append(keys, key)
			return nil
		})
		if err != nil {
			return err
		}
	}
	for _, key := range keys {
		var err error
		if id, isPurchase := strings.CutPrefix(key, oldPurchasePrefix); isPurchase {
			err = j.adoptPurchase(id)
		} else {
			err = j.env.Store.Delete(key)
		}
		if err != nil {
			return fmt.Errorf("upgrade the record %q: %w", key, err)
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
		result, noResult := tx.Get(oldResultPrefix + id)
		order, noOrder := tx.Get(oldOrderPrefix + id)
		for _, err := range []error{noResult, noOrder} {
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				return err
			}
		}
		job, err := old.job(j.env.Network, result)
		if err != nil {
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
