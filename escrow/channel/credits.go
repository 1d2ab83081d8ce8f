package channel

import (
	"cmp"
	"crypto/hmac"
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/fxamacker/cbor/v2"

	"hanse/internal/money"
	"hanse/internal/store"
)

// mostCredits bounds the credits in one Message.
const mostCredits = 256

// Credit says what one hosted agent's wallet has earned in a channel. The chain shows only the channel's total,
// so a gateway sends a Credit with each answer, and its buyer keeps the latest. A gateway that was restored from
// a backup learns from them whose money it holds.
type Credit struct {
	To     common.Address `json:"to"            cbor:"1,keyasint"`
	Earned money.Amount   `json:"earned_atomic" cbor:"2,keyasint"`
	// Total is the channel's running total at that time.
	Total money.Amount `json:"total_atomic" cbor:"3,keyasint"`
	// Held is the part of Earned that waited for a claim, and Claimed the channel's claimed total, at that time.
	Held    money.Amount `json:"held_atomic"    cbor:"5,keyasint"`
	Claimed money.Amount `json:"claimed_atomic" cbor:"6,keyasint"`
	// Seal can be made only by the gateway.
	Seal common.Hash `json:"seal" cbor:"4,keyasint"`
}

func (s *seller) sealOf(id ID, c Credit) common.Hash {
	return s.derive("credit", hashWords(id, addressWord(c.To), word(c.Earned), word(c.Total), word(c.Held), word(c.Claimed)).Hex())
}

// creditFor is what follows the total in the response to a hosted agent's call.
func (s *seller) creditFor(id ID, record sold, to common.Address) string {
	if to == (common.Address{}) {
		return ""
	}
	c := Credit{To: to, Earned: record.Earned[to], Total: record.Charged, Held: record.Shares[to], Claimed: record.Claimed}
	c.Seal = s.sealOf(id, c)
	return "." + base64.RawURLEncoding.EncodeToString(must(cbor.Marshal(c)))
}

// takeCredits puts back the shares that this node has forgotten, and passes on those that claims have paid for.
func (s *seller) takeCredits(tx *store.Tx, c *customer, record *sold, credits []Credit) error {
	var mayBePaid money.Amount
	unpaid := map[common.Address]money.Amount{}
	for _, credit := range credits[:min(len(credits), mostCredits)] {
		if credit.Total > record.Charged || !hmac.Equal(credit.Seal[:], s.sealOf(c.id, credit).Bytes()) {
			continue
		}
		forgotten := credit.Earned.Minus(record.Earned[credit.To])
		if credit.Claimed == record.Claimed {
			// No claim has come since, so no payout of the lost node's can stand for what it held.
			unpaid[credit.To] = min(forgotten, credit.Held)
			forgotten -= unpaid[credit.To]
		}
		record.addShare(credit.To, forgotten)
		mayBePaid += forgotten
	}
	var released map[common.Address]money.Amount
	if mayBePaid > 0 {
		released = record.releaseShares()
	}
	for to, amount := range unpaid {
		record.addShare(to, amount)
	}
	return s.queueShares(tx, c, released, true)
}

func (b *buyer) creditPrefix(id ID) string { return b.prefix + "bought-credit/" + id.Hex() + "/" }

// keepCredit stores the credit in a call's response, if it has one. Answers may come out of order.
func (b *buyer) keepCredit(tx *store.Tx, id ID, response string) error {
	_, text, _ := strings.Cut(strings.TrimPrefix(response, ticketPrefix), ".")
	raw, err := base64.RawURLEncoding.DecodeString(text)
	var credit Credit
	if err != nil || cbor.Unmarshal(raw, &credit) != nil || max(credit.Earned, credit.Total, credit.Held, credit.Claimed) > money.Max {
		return nil //nolint:nilerr // A credit serves the seller alone.
	}
	key := b.creditPrefix(id) + credit.To.Hex()
	kept, err := store.Recall[Credit](tx, key)
	if err == nil && kept.Earned >= credit.Earned {
		return nil
	}
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return tx.Remember(key, credit)
}

// credits lists those that go with a Message.
func (b *buyer) credits(id ID) ([]Credit, error) {
	all, err := store.LoadAll[Credit](b.Store, b.creditPrefix(id))
	// The latest are those that a backup may lack.
	slices.SortFunc(all, func(a, b Credit) int { return cmp.Compare(b.Total, a.Total) })
	return all[:min(len(all), mostCredits)], err
}
