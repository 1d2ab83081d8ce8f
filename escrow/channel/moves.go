package channel

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/money"
	"hanse/internal/store"
)

// MoveKind says how a channel's money changed, other than by a call.
type MoveKind string

const (
	// Deposited and Returned move a buyer's money between its wallet and a channel, and PaidOut a seller's.
	Deposited MoveKind = "channel_deposit"
	Returned  MoveKind = "channel_return"
	PaidOut   MoveKind = "channel_payout"
	// Unreceipted is money spent, earned or lost for which this node holds no receipt: after a restore, an
	// unanswered call, a theft, or a withdrawal that the seller missed.
	Unreceipted MoveKind = "channel_unreceipted"
)

// Move is one such change, for the node's books.
type Move struct {
	Kind    MoveKind  `json:"kind"`
	Time    time.Time `json:"time"`
	Channel ID        `json:"channel_id"`
	// Wallet is this side's address in the channel, and Party the other's.
	Wallet common.Address `json:"wallet"`
	Party  common.Address `json:"party"`
	// Amount is the change to this side's money in the channel, in atomic units.
	Amount int64 `json:"amount"`
}

func (b *base) movePrefix() string { return b.prefix + "move/" }

// note stores a move of this side's money in a channel from one amount to another, if they differ.
func (b *base) note(tx *store.Tx, m Move, from, to money.Amount) error {
	if from == to {
		return nil
	}
	m.Time, m.Amount = time.Now().UTC(), int64(to)-int64(from)
	return tx.Save(fmt.Sprintf("%s%016x/%08x", b.movePrefix(), m.Time.UnixNano(), b.moves.Add(1)), m)
}

func (s *supplier) move(kind MoveKind) Move {
	return Move{Kind: kind, Channel: s.id, Wallet: s.Terms.Payer, Party: s.Terms.Receiver}
}

func (c *customer) move(kind MoveKind) Move {
	return Move{Kind: kind, Channel: c.id, Wallet: c.terms.Receiver, Party: c.terms.Payer}
}

func (b *buyer) noteBought(tx *store.Tx, s *supplier, before, after bought) error {
	kind := Deposited
	if after.Balance < before.Balance {
		kind = Returned
	}
	return errors.Join(
		b.note(tx, s.move(kind), before.Balance, after.Balance),
		b.note(tx, s.move(Unreceipted), after.Charged, before.Charged))
}

func (s *seller) noteSold(tx *store.Tx, c *customer, before, after sold) error {
	return errors.Join(
		s.note(tx, c.move(PaidOut), after.Claimed, before.Claimed),
		s.note(tx, c.move(Unreceipted), min(before.Charged, before.Balance), min(after.Charged, after.Balance)))
}

// Moves visits the moves since a time, oldest first.
func (s *Scheme) Moves(since time.Time, visit func(Move)) error {
	from := fmt.Sprintf("%s%016x", s.base.movePrefix(), max(since.Unix(), 0)*int64(time.Second))
	return s.base.Store.Scan(s.base.movePrefix(), from, func(_ string, value []byte) error {
		var m Move
		err := json.Unmarshal(value, &m)
		if err == nil && !m.Time.Before(since) {
			visit(m)
		}
		return err
	})
}
