package channel

import (
	"context"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/store"
	"hanse/internal/work"
)

const (
	restoreKey = "channel/restore"
	// restoredAtKey holds the time of the last restore for good, in Unix seconds.
	restoredAtKey = "channel/restored-at"
)

// restore is stored from a restore until the channels opened since the backup have been found.
type restore struct {
	Since time.Time `json:"since"`
	// Until is when no deposit that the lost node signed can land any more.
	Until time.Time `json:"until"`
	// Marked means that the stored channels know of the restore. Next is the first block still to read.
	Marked bool   `json:"marked,omitzero"`
	Next   uint64 `json:"next,omitzero"`
}

// NoteRestore tells the next Scheme that its channels may have been used since a backup of s was made.
func NoteRestore(s *store.Store, backedUp time.Time) error {
	// This allows for the node's clock having been ahead of the chain's.
	const margin = time.Hour
	return s.Update(func(tx *store.Tx) error {
		r, err := store.Load[restore](tx, restoreKey)
		if errors.Is(err, store.ErrNotFound) {
			r, err = restore{Since: backedUp.Add(-margin)}, nil
		}
		r.Marked, r.Until = false, time.Now().Add(2*depositLifetime)
		return errors.Join(err, tx.Save(restoreKey, r), tx.Save(restoredAtKey, time.Now().Unix()))
	})
}

// Recover is NoteRestore for a running node that has found its store to be an old copy.
func (b *buyer) Recover(complete time.Time) error {
	if err := NoteRestore(b.Store, complete); err != nil {
		return err
	}
	if err := b.markRestored(); err != nil {
		return err
	}
	b.watchAll()
	return nil
}

func (b *buyer) markRestored() error {
	r, err := store.Load[restore](b.Store, restoreKey)
	if errors.Is(err, store.ErrNotFound) || r.Marked || b.Chain == nil {
		return nil
	}
	if err != nil {
		return err
	}
	for _, s := range b.all() {
		if err := b.mark(s); err != nil {
			return err
		}
	}
	r.Marked = true
	return b.Store.Save(restoreKey, r)
}

func (b *buyer) mark(s *supplier) error {
	_, err := b.update(s, func(_ *store.Tx, record *bought) error {
		record.Restored = true
		return nil
	})
	return err
}

// recoverLost finds the channels that this node opened after its backup, so that their deposits come back.
func (b *buyer) recoverLost(ctx context.Context) error {
	r, err := store.Load[restore](b.Store, restoreKey)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err == nil && r.Next == 0 {
		r.Next, err = b.Chain.BlockBefore(ctx, r.Since)
	}
	last := time.Now().After(r.Until)
	for reachedHead := false; err == nil && !reachedHead; {
		reachedHead, err = b.recoverSome(ctx, &r)
	}
	switch {
	case err != nil:
		return err
	case !last:
		return work.ErrNotYet
	}
	return b.Store.Delete(restoreKey)
}

func (b *buyer) recoverSome(ctx context.Context, r *restore) (reachedHead bool, err error) {
	logs, next, reachedHead, err := b.Chain.Logs(ctx, Contract, [][]common.Hash{{createdTopic}}, r.Next)
	if err != nil {
		return false, err
	}
	for _, log := range logs {
		terms, ok := createdTerms(log.Data)
		ours := ok && terms.PayerAuthorizer == b.authorizer && b.Wallet.Owns(terms.Payer) && terms.Token == b.Payment.Token
		if !ours || b.supplier(b.digests.id(terms)) != nil {
			continue
		}
		// Anyone can create a channel in this node's name, so it takes no calls until a 402 has named its terms.
		s := b.register(opening{Terms: terms})
		if err := b.mark(s); err != nil {
			return false, err
		}
		b.watch(s)
	}
	r.Next = next
	return reachedHead, b.Store.Save(restoreKey, r)
}
