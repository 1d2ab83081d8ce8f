package call

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/store"
)

const (
	// nonceSecretKey holds what keeps a call's id from showing in its nonce. A backup carries it.
	nonceSecretKey = "purchase-secret"
	// A purchase's nonce is this many bytes that name its id, and then a count of the earlier tries.
	nonceTagSize = common.HashLength - 4
)

func loadNonceSecret(s *store.Store) (secret []byte, err error) {
	err = s.Update(func(tx *store.Tx) error {
		if secret, err = tx.Get(nonceSecretKey); !errors.Is(err, store.ErrNotFound) {
			return err
		}
		secret = []byte(rand.Text())
		tx.Set(nonceSecretKey, secret)
		return nil
	})
	return secret, err
}

func (b *Buyer) firstTry(id string, wallet common.Address) escrow.Transfer {
	return escrow.Transfer{
		Chain: b.cfg.Chain.Network, Token: b.cfg.Chain.Token, From: wallet,
		Nonce: common.Hash(digest("purchase", string(b.nonceSecret), id)),
	}
}

// nextNonce derives a call's nonce from its id, so that a node restored from a backup can tell from
// the token's logs which ids it has paid for since.
func (b *Buyer) nextNonce(id string) (nonce common.Hash, err error) {
	// The current wallet comes last. The others must not have paid for the id either.
	for _, wallet := range slices.Backward(b.cfg.wallets()) {
		if nonce, err = b.nextNonceAt(id, wallet); err != nil {
			break
		}
	}
	return nonce, err
}

func (b *Buyer) nextNonceAt(id string, wallet common.Address) (common.Hash, error) {
	t := b.firstTry(id, wallet)
	switch paid, err := b.cfg.Book.Recovered(t.From, t.Nonce[:nonceTagSize]); {
	case err == nil:
		return t.Nonce, errAlreadyPaid(id, paid)
	case !errors.Is(err, store.ErrNotFound):
		return t.Nonce, err
	}
	for try := uint32(0); ; try++ {
		binary.BigEndian.PutUint32(t.Nonce[nonceTagSize:], try)
		switch earlier, err := b.cfg.Book.Get(escrow.RefOf(escrow.Spending, t.Name())); {
		case errors.Is(err, store.ErrNotFound):
			return t.Nonce, nil
		case err != nil:
			return t.Nonce, err
		case mayCost(earlier):
			return t.Nonce, errIDPaid(id)
		}
	}
}

func errAlreadyPaid(id string, paid escrow.Payment) error {
	refusal := fault.New("already_paid",
		"the call %s paid %s at %s, after the backup that this node was restored from, so its result is lost; nothing more was paid, and another id buys it again",
		id, paid.Transfer.Amount, paid.Outcome.Time.Format(time.RFC3339))
	refusal.Charged = true
	refusal.Details = map[string]any{"transaction": paid.Outcome.Transaction, "pay_to": paid.Transfer.To, "amount_atomic": paid.Transfer.Amount}
	return refusal
}
