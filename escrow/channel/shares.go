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
	// Ahead is what this node paid before a restore, for calls that it has forgotten. Recovered is the part of
	// Due that comes from such calls.
	Ahead     money.Amount `json:"ahead,omitzero"`
	Recovered money.Amount `json:"recovered,omitzero"`
}

// payout is named by what came before it, so the token lets it through once.
func (s share) payout() wallet.Payout {
	return wallet.Payout{For: fmt.Sprintf("share/channels/%x/%d", s.To, uint64(s.Paid)), From: s.From, To: s.To, Amount: s.Sending, Since: s.Since}
}

// catchUp takes what the wallet has paid under the next names since a backup. Those transfers cover the shares
// that the backup held, which fromBackup says are still here, and then the recovered ones.
func (s *share) catchUp(paid money.Amount, fromBackup bool) {
	if paid > 0 {
		s.Paid += paid
		s.Due, s.Sending = s.Due+s.Sending, 0
		if fromBackup {
			held := min(paid, s.Due-s.Recovered)
			s.Due -= held
			paid -= held
		}
		s.Ahead += paid
	}
	covered := min(s.Ahead, s.Recovered)
	s.Due -= covered
	s.Ahead -= covered
	s.Recovered = 0
}

// end takes the outcome of the transfer. Its name is diverted if another copy of this node has used it, unknown
// to this one. It is then sent under the next name, so the doubt costs the gateway.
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
	record, err := store.OrZero(store.Load[share](tx, key))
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

// queueShares adds to what is due. Recovered shares may have been paid before a restore.
func (s *seller) queueShares(tx *store.Tx, c *customer, released map[common.Address]money.Amount, recovered bool) error {
	for to, amount := range released {
		_, err := s.changeShare(tx, c.terms.Receiver, to, func(record *share) {
			record.Due += amount
			if recovered {
				record.Recovered += amount
			}
		})
		if err != nil {
			return err
		}
	}
	if len(released) > 0 && s.rounds != nil {
		s.rounds.Wake(roundKey)
	}
	return nil
}

// checkShares keeps a restored node from paying again what it had paid. After a start, it must come after the
// channels have been read, and before any claim: all that is due then was due to the lost node too.
func (s *seller) checkShares() error {
	fromBackup := !s.sharesChecked.Load()
	shares, err := store.LoadAll[share](s.Store, s.sharePrefix())
	for _, record := range shares {
		if record.Due+record.Sending > 0 {
			err = errors.Join(err, s.checkShare(record, fromBackup))
		}
	}
	if err == nil {
		s.sharesChecked.Store(true)
	}
	return err
}

func (s *seller) checkShare(record share, fromBackup bool) error {
	next := record
	for {
		paid, err := s.Wallet.PaidSinceBackup(next.payout())
		if err != nil {
			return err
		}
		if paid == 0 {
			break
		}
		next.Paid += paid
	}
	if next.Paid == record.Paid && record.Recovered == 0 {
		return nil
	}
	return s.Store.Update(func(tx *store.Tx) error {
		_, err := s.changeShare(tx, record.From, record.To, func(now *share) {
			if now.Paid == record.Paid {
				now.catchUp(next.Paid-record.Paid, fromBackup)
			}
		})
		return err
	})
}

// payShares passes on each share that is worth a transfer, and reports whether one is left that is not.
func (s *seller) payShares(ctx context.Context) (waiting bool, err error) {
	if err := s.checkShares(); err != nil {
		return false, err
	}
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
				record.Sending, record.Due, record.Since = record.Due-record.Recovered, record.Recovered, head.Height()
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
	return s.Store.UpdateWhenRoom(ctx, func(tx *store.Tx) error {
		_, err := s.changeShare(tx, record.From, record.To, func(now *share) {
			if now.Paid == record.Paid {
				now.end(outcome.State)
			}
		})
		return err
	})
}
