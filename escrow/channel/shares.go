package channel

import (
	"context"
	"errors"
	"fmt"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/money"
	"hanse/internal/store"
)

// share is what a gateway's wallet has collected through channels for one hosted agent's wallet.
type share struct {
	From common.Address `json:"from"`
	To   common.Address `json:"to"`
	// Due waits for a transfer, Sending is in one, and Paid is all that came before.
	Due     money.Amount `json:"due"`
	Sending money.Amount `json:"sending"`
	Paid    money.Amount `json:"paid"`
	// Since is a block before the transfer of Sending.
	Since uint64 `json:"since"`
}

// payout is named by what came before it, so the token lets it through once.
func (s share) payout() wallet.Payout {
	return wallet.Payout{For: fmt.Sprintf("share/channels/%x/%d", s.To, uint64(s.Paid)), From: s.From, To: s.To, Amount: s.Sending, Since: s.Since}
}

// end takes the outcome of the transfer. Its name is diverted if this node had used it before a restore, for
// shares that nothing tells from these. It is then sent under the next name, so the doubt costs the gateway.
func (s *share) end(outcome escrow.State) {
	if outcome == escrow.Diverted {
		s.Paid++
		return
	}
	s.Paid, s.Sending = s.Paid+s.Sending, 0
}

func (s *seller) sharePrefix() string { return s.prefix + "share/" }

func (s *seller) changeShare(tx *store.Tx, from, to common.Address, rule func(*share)) (share, error) {
	key := fmt.Sprintf("%s%x/%x", s.sharePrefix(), from, to)
	record, err := loadOrZero[share](tx, key)
	if err != nil {
		return record, err
	}
	record.From, record.To = from, to
	rule(&record)
	// Holding more than is owed, should the update fail, is the safe side.
	s.holdShare(record)
	return record, tx.Save(key, record)
}

// holdShare keeps the gateway from spending what it owes.
func (s *seller) holdShare(record share) {
	s.Wallet.Keep(s.derive("share", record.From.Hex()+record.To.Hex()), record.From, record.Due+record.Sending)
}

func (s *seller) holdShares() error {
	shares, err := store.LoadAll[share](s.Store, s.sharePrefix())
	for _, record := range shares {
		s.holdShare(record)
	}
	return err
}

func (s *seller) queueShares(tx *store.Tx, c *customer, released map[common.Address]money.Amount) error {
	for to, amount := range released {
		if _, err := s.changeShare(tx, c.terms.Receiver, to, func(record *share) { record.Due += amount }); err != nil {
			return err
		}
	}
	if len(released) > 0 && s.rounds != nil {
		s.rounds.Wake(roundKey)
	}
	return nil
}

// payShares passes on each share that is worth a transfer, and reports whether one is left that is not.
func (s *seller) payShares(ctx context.Context) (waiting bool, err error) {
	shares, err := store.LoadAll[share](s.Store, s.sharePrefix())
	for _, record := range shares {
		if record.Due+record.Sending == 0 {
			continue
		}
		price, problem := s.gasPrice(ctx)
		if problem == nil && record.Sending == 0 && record.Due < price.of(transferGas) {
			waiting = true
			continue
		}
		if problem == nil {
			problem = s.payShare(ctx, record)
		}
		err = errors.Join(err, problem)
	}
	return waiting, err
}

func (s *seller) payShare(ctx context.Context, record share) error {
	head, _, err := s.Chain.Read(ctx, usedCall(Terms{Payer: record.From, Token: s.Payment.Token}, common.Hash{}))
	if err != nil {
		return err
	}
	err = s.Store.Update(func(tx *store.Tx) (err error) {
		record, err = s.changeShare(tx, record.From, record.To, func(record *share) {
			if record.Sending == 0 {
				record.Sending, record.Due, record.Since = record.Due, 0, head.Height()
			}
		})
		return err
	})
	if err != nil || record.Sending == 0 {
		return err
	}
	outcome, err := s.Wallet.PayOut(ctx, record.payout())
	if err == nil && outcome.State == escrow.Expired {
		err = errors.New("a hosted agent's share expired before it landed")
	}
	if err != nil {
		return err
	}
	return s.Store.Insist(ctx, func(tx *store.Tx) error {
		_, err := s.changeShare(tx, record.From, record.To, func(now *share) {
			if now.Paid == record.Paid {
				now.end(outcome.State)
			}
		})
		return err
	})
}
