package channel

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/internal/money"
)

// sold is the seller's record of a channel.
type sold struct {
	state
	// Charged is the sum of the receipts, and Pending the ceilings of the calls in progress.
	Charged money.Amount `json:"charged,omitzero"`
	Pending money.Amount `json:"pending,omitzero"`
	// Agreed is the part of Charged that the buyer is known to have heard of.
	Agreed money.Amount `json:"agreed,omitzero"`
	// Voucher is the highest that has been verified.
	Voucher Voucher `json:"voucher,omitzero"`
	// Refund is the last that was signed.
	Refund refund `json:"refund,omitzero"`
	// PassHash recognises the buyer's node, in a channel between nodes.
	PassHash common.Hash `json:"pass_hash,omitzero"`
	// Used is when the last call ended, and Unclaimed when the oldest unclaimed one did, in Unix seconds.
	Used      int64 `json:"used,omitzero"`
	Unclaimed int64 `json:"unclaimed,omitzero"`
	// Begun is when a stock client's last call began.
	Begun int64 `json:"begun,omitzero"`
	// Changed is when the chain last showed something new.
	Changed int64 `json:"changed,omitzero"`

	// Gas is what the channel's own transactions have cost, and Advanced the part that it has not earned back.
	Gas      money.Amount `json:"gas,omitzero"`
	Advanced money.Amount `json:"advanced,omitzero"`
	// ClosePaid means that Gas already includes the next refund.
	ClosePaid bool `json:"close_paid,omitzero"`

	// Shares is what hosted agents have earned here and the channel has not yet paid out. Shared is what it has.
	Shares map[common.Address]money.Amount `json:"shares,omitempty"`
	Shared money.Amount                    `json:"shared,omitzero"`
	// Earned is all that each of their wallets has earned here, paid out or not.
	Earned map[common.Address]money.Amount `json:"earned,omitempty"`
	// Direct is what hosted agents have earned here in their own wallet, of which this node gets nothing.
	Direct money.Amount `json:"direct,omitzero"`
}

var (
	errWrongTotal = errors.New("the voucher does not fit the channel's total")
	errUnfunded   = errors.New("the channel's deposit does not cover the call")
	errBusy       = errors.New("a call on the channel is in progress")
)

// observe takes what the chain says. A claim above the total can only be this node's own, from before a restore.
func (s *sold) observe(read state) {
	claimedBefore := s.Claimed
	s.update(read)
	if s.Claimed > s.Charged {
		// Without its pass, the buyer sends a Message before the next call, and that has all that was lost.
		s.PassHash = common.Hash{}
	}
	s.Charged = max(s.Charged, s.Claimed)
	s.Agreed = max(s.Agreed, s.Claimed)
	if s.Claimed == s.Charged {
		s.Unclaimed = 0
	} else if s.Claimed > claimedBefore {
		// A routine claim leaves out only the latest calls.
		s.Unclaimed = s.Used
	}
}

// refunding is what a signed refund can still take.
func (s *sold) refunding() money.Amount {
	if s.Refund.Nonce < s.RefundNonce {
		return 0
	}
	return s.Refund.Amount
}

// funded is the running total that the deposit will cover, whatever the payer does next.
func (s *sold) funded() money.Amount { return s.Balance.Minus(s.Withdrawing + s.refunding()) }

// hear takes a verified voucher, and what the buyer says that it owes. That is more than Charged only
// after this node was restored from a backup.
func (s *sold) hear(v Voucher, owed money.Amount) {
	if v.Ceiling > s.Voucher.Ceiling {
		s.Voucher = v
	}
	s.Agreed = max(s.Agreed, min(owed, s.Voucher.Ceiling))
	s.Charged = max(s.Charged, s.Agreed)
}

// begin admits a call if the voucher and the deposit cover it, beside all that are in progress.
func (s *sold) begin(ceiling money.Amount) error {
	switch total := s.Charged + s.Pending + ceiling; {
	case total > s.Voucher.Ceiling:
		return errWrongTotal
	case total > s.funded():
		return errUnfunded
	}
	s.Pending += ceiling
	return nil
}

// beginStrictly is the standard's rule: one call at a time, under a voucher for exactly the total and its ceiling.
func (s *sold) beginStrictly(v Voucher, ceiling money.Amount) error {
	switch {
	case v.Ceiling != s.Charged+ceiling:
		return errWrongTotal
	case s.Pending > 0:
		return errBusy
	}
	s.hear(v, s.Charged)
	return s.begin(ceiling)
}

// end charges a call, and frees the rest of its ceiling.
func (s *sold) end(ceiling, amount money.Amount, now time.Time) {
	s.Pending = s.Pending.Minus(ceiling)
	s.Charged += min(amount, ceiling)
	s.Used = now.Unix()
	if s.Unclaimed == 0 && s.Charged > s.Claimed {
		s.Unclaimed = s.Used
	}
}

// beginRefund sets aside what goes back to the payer: all that is not owed, or at most that much. It returns
// false if there is nothing. While a signed refund can still land, no other is made.
func (s *sold) beginRefund(most money.Amount) bool {
	if s.refunding() == 0 {
		amount := min(most, s.Balance.Minus(s.Charged+s.Pending))
		if amount == 0 {
			return false
		}
		s.Refund = refund{Amount: amount, Nonce: s.RefundNonce}
	}
	return true
}

// claimable is the total that the contract would allow now, out of what is owed.
func (s *sold) claimable() money.Amount { return min(s.Charged, s.Voucher.Ceiling, s.Balance) }

// earned is this node's own part of what can be claimed. A buyer may say that it owes any amount, and a hosted
// agent could pay itself any.
func (s *sold) earned() money.Amount {
	others := s.Direct + s.Shared
	for _, amount := range s.Shares {
		others += amount
	}
	return s.claimable().Minus(others)
}

// forGas is the part of the earnings that may pay for the channel's own transactions. The buyer decides how many
// there are, so without this limit it could burn all that it has paid.
func (s *sold) forGas() money.Amount { return s.earned() / 4 }

// repayable is the part of Advanced that the earnings now cover.
func (s *sold) repayable() money.Amount { return s.Advanced.Minus(s.Gas.Minus(s.forGas())) }

// claimTotal is what a routine claim takes. It leaves out calls whose answers may not have arrived, until the
// buyer has long been silent: a node restored from a backup would run those again, and charge them twice.
func (s *sold) claimTotal(now time.Time) money.Amount {
	if s.Withdrawing > 0 || now.Sub(time.Unix(s.Used, 0)) >= claimWithin {
		return s.claimable()
	}
	return min(s.claimable(), s.Agreed)
}

// open reports whether the channel holds money that is not yet claimed or returned.
func (s *sold) open() bool { return s.Balance > s.Claimed || s.Pending > 0 }

func (s *sold) addShare(to common.Address, amount money.Amount) {
	if amount == 0 {
		return
	}
	if to == (common.Address{}) {
		s.Direct += amount
		return
	}
	if s.Shares == nil {
		s.Shares = map[common.Address]money.Amount{}
	}
	if s.Earned == nil {
		s.Earned = map[common.Address]money.Amount{}
	}
	s.Shares[to] += amount
	s.Earned[to] += amount
}

// releaseShares removes and returns the shares that claims have paid for. The gateway's fee comes last.
func (s *sold) releaseShares() map[common.Address]money.Amount {
	released := map[common.Address]money.Amount{}
	for _, to := range slices.SortedFunc(maps.Keys(s.Shares), common.Address.Cmp) {
		amount := min(s.Shares[to], s.Claimed.Minus(s.Shared))
		if amount == 0 {
			break
		}
		released[to] = amount
		s.Shared += amount
		s.Shares[to] -= amount
		if s.Shares[to] == 0 {
			delete(s.Shares, to)
		}
	}
	return released
}
