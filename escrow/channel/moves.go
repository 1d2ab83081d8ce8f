package channel

import (
	"errors"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow/journal"
	"hanse/internal/money"
	"hanse/internal/store"
)

// note adds a line to the node's journal for a change, other than a call's charge, to its money in a channel.
func (b *base) note(tx *store.Tx, kind journal.Kind, id ID, party common.Address, from, to money.Amount) error {
	if from == to {
		return nil
	}
	line := journal.Line{
		Time: time.Now().UTC(), Account: journal.Channel, Kind: kind, Amount: journal.Amount(to) - journal.Amount(from),
		Party: party.Hex(), ID: id.Hex(),
	}
	return b.journal.Add(tx, fmt.Sprint("channel/", b.moves.Add(1)), line)
}

// noteBought books deposits and returns, and what was spent with no receipt: before a restore, on an
// unanswered call, or by theft.
func (b *buyer) noteBought(tx *store.Tx, s *supplier, before, after bought) error {
	return errors.Join(
		b.note(tx, journal.ChannelTransfer, s.id, s.Terms.Receiver, before.Balance, after.Balance),
		b.note(tx, journal.ChannelUnreceipted, s.id, s.Terms.Receiver, after.Charged, before.Charged))
}

// noteSold books payouts, earnings whose receipts a restore lost, and those that a withdrawal took.
func (s *seller) noteSold(tx *store.Tx, c *customer, before, after sold) error {
	if before.state == after.state && before.Charged == after.Charged || !s.Wallet.Owns(c.terms.Receiver) {
		return nil
	}
	return errors.Join(
		s.note(tx, journal.ChannelTransfer, c.id, c.terms.Payer, after.Claimed, before.Claimed),
		s.note(tx, journal.ChannelUnreceipted, c.id, c.terms.Payer, min(before.Charged, before.Balance), min(after.Charged, after.Balance)))
}

// Held returns this node's own money in channels, on both sides.
func (s *Scheme) Held() (sum money.Amount, err error) {
	err = s.Channels(func(c Summary) {
		if c.Role == Buyer || s.base.Wallet.Owns(c.PayTo) {
			sum += c.Held()
		}
	})
	return sum, err
}
