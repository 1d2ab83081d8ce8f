package channel

import (
	"context"
	"encoding/json/v2"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
)

// Role is this node's side of a channel.
type Role string

const (
	Buyer  Role = "buyer"
	Seller Role = "seller"
)

// Status is how a channel stands.
type Status string

const (
	Open Status = "open"
	// Closing means that a refund has been asked for, and Withdrawing that the payer is leaving without one.
	Closing     Status = "closing"
	Withdrawing Status = "withdrawing"
	Closed      Status = "closed"
)

// Summary describes a channel to its operator.
type Summary struct {
	ID     ID             `json:"channel_id"`
	Role   Role           `json:"role"`
	Status Status         `json:"status"`
	Payer  common.Address `json:"payer"`
	PayTo  common.Address `json:"pay_to"`
	// Deposit is all that was put in and has not gone back. Charged is the part that calls have used, and
	// Claimed the part of that which the seller has been paid.
	Deposit money.Amount `json:"deposit_atomic"`
	Charged money.Amount `json:"charged_atomic"`
	Claimed money.Amount `json:"claimed_atomic"`
	// Stolen is what a seller claimed beyond its receipts.
	Stolen   money.Amount `json:"stolen_atomic,omitzero"`
	LastUsed time.Time    `json:"last_used,omitzero"`
	// WithdrawalEnds is when the payer can take the deposit, claimed or not.
	WithdrawalEnds time.Time `json:"withdrawal_ends,omitzero"`
	// Problem is why this node's last try at closing failed.
	Problem string `json:"problem,omitzero"`
}

// Held is this node's money in the channel: a buyer's unspent deposit, or what a seller can still claim.
func (s Summary) Held() money.Amount {
	if s.Role == Buyer {
		return s.Deposit.Minus(s.Charged)
	}
	return min(s.Charged, s.Deposit).Minus(s.Claimed)
}

func summarise(id ID, role Role, terms Terms, at state, charged money.Amount, used int64) Summary {
	s := Summary{
		ID: id, Role: role, Status: Open, Payer: terms.Payer, PayTo: terms.Receiver,
		Deposit: at.Balance, Charged: charged, Claimed: at.Claimed,
	}
	if used != 0 {
		s.LastUsed = time.Unix(used, 0).UTC()
	}
	if at.Withdrawing > 0 {
		s.Status, s.WithdrawalEnds = Withdrawing, at.withdrawalEnds(terms)
	}
	return s
}

// Channels visits every channel that has held money, this node's own first. It asks no chain.
func (s *Scheme) Channels(visit func(Summary)) error {
	for _, supplier := range s.all() {
		record, err := s.buyer.load(supplier)
		if err != nil {
			return err
		}
		if record.Block != 0 || record.Deposit != nil {
			visit(s.summary(supplier, record))
		}
	}
	return s.base.Store.View(func(r store.Reader) error {
		return r.Scan(s.soldPrefix(), "", func(key string, value []byte) error {
			id := common.HexToHash(key[len(s.soldPrefix()):])
			var record sold
			terms, err := store.Load[Terms](r, s.termsKey(id))
			if err = errors.Join(err, json.Unmarshal(value, &record)); err != nil || record.Block == 0 {
				return err
			}
			summary := summarise(id, Seller, terms, record.state, record.Charged, record.Used)
			if !record.open() {
				summary.Status = Closed
			} else if record.refunding() > 0 {
				summary.Status = Closing
			}
			visit(summary)
			return nil
		})
	})
}

// Totals sums the channels that are not closed.
type Totals struct {
	Buying  int `json:"buying"`
	Selling int `json:"selling"`
	// Locked is this node's unspent deposits, and Unclaimed what it has earned and not yet claimed.
	Locked    money.Amount `json:"locked_atomic"`
	Unclaimed money.Amount `json:"unclaimed_atomic"`
	// AtRisk is the part of Unclaimed whose payers are withdrawing.
	AtRisk money.Amount `json:"at_risk_atomic"`
}

// Totals asks no chain.
func (s *Scheme) Totals() (t Totals, err error) {
	err = s.Channels(func(c Summary) {
		switch {
		case c.Status == Closed:
		case c.Role == Buyer:
			t.Buying++
			t.Locked += c.Held()
		default:
			t.Selling++
			t.Unclaimed += c.Held()
			if c.Status == Withdrawing {
				t.AtRisk += c.Held()
			}
		}
	})
	return t, err
}

// Offered returns nil if this node can sell by channel now, and else why it cannot.
func (s *seller) Offered(ctx context.Context) error {
	_, err := s.gasPrice(ctx)
	return err
}

func (b *buyer) summary(s *supplier, record bought) Summary {
	summary := summarise(s.id, Buyer, s.Terms, record.state, record.Charged, record.Used)
	summary.Stolen = record.Stolen
	if !record.active() {
		summary.Status = Closed
	} else if record.Closing != 0 && record.Withdrawing == 0 {
		summary.Status = Closing
	}
	if b.upkeep != nil {
		if problem := b.upkeep.Status(s.id).Err; problem != nil {
			summary.Problem = fault.From(problem).Message
		}
	}
	return summary
}

// CloseChannel settles a channel and returns its deposit. force lets a buyer withdraw at once if the seller
// does not answer. After an error, a buyer's node goes on trying by itself.
func (s *Scheme) CloseChannel(ctx context.Context, id ID, role Role, force bool) error {
	if supplier := s.supplier(id); supplier != nil && role == Buyer {
		if err := s.beginClosing(supplier, force); err != nil {
			return err
		}
		return s.close(ctx, supplier)
	}
	c, err := s.customer(id)
	if errors.Is(err, store.ErrNotFound) {
		return fault.New("not_found", "this node has no channel %s", id)
	}
	if err != nil {
		return err
	}
	if _, _, err := s.refund(ctx, c, money.Max, true); err != nil {
		return err
	}
	_, err = s.payShares(ctx)
	return err
}
