package channel

import (
	"time"

	"hanse/escrow"
	"hanse/internal/money"
)

// bought is the buyer's record of a channel.
type bought struct {
	state
	// Charged is the sum of the receipts, and Open the ceilings of the calls in flight.
	Charged money.Amount `json:"charged,omitzero"`
	Open    money.Amount `json:"open,omitzero"`
	// Overdue is the part of Open whose calls have missed their deadline. Widest is the most that the rest has been.
	Overdue money.Amount `json:"overdue,omitzero"`
	Widest  money.Amount `json:"widest,omitzero"`
	// Signed is the highest total that a voucher may have been signed for.
	Signed money.Amount `json:"signed,omitzero"`
	// Unanswered is the ceilings of the calls that ended with no word, which the seller may have charged.
	Unanswered money.Amount `json:"unanswered,omitzero"`
	// Doubted is what the seller has charged for such calls, over the channel's life.
	Doubted money.Amount `json:"doubted,omitzero"`
	// Adopted is the last total that was taken over without its receipts.
	Adopted money.Amount `json:"adopted,omitzero"`
	// Reserved is what the channel holds in the budget for its lead, beside what its open calls hold.
	Reserved money.Amount `json:"reserved,omitzero"`
	// Used is when the last call began or ended, in Unix seconds.
	Used int64 `json:"used,omitzero"`

	// URL is set where the seller is outside the network.
	URL escrow.URL `json:"url,omitzero"`

	// Deposit is signed and undecided.
	Deposit *Deposit `json:"deposit,omitzero"`
	Funding funding  `json:"funding,omitzero"`

	// Restored means that this record may be older than the channel, so the seller's total is believed once.
	Restored bool `json:"restored,omitzero"`
	// Disputed means that the seller wants more than its receipts. The channel is never used again.
	Disputed bool `json:"disputed,omitzero"`
	// Stolen is what the seller has claimed beyond its receipts, and Blamed how much of that was reported.
	Stolen money.Amount `json:"stolen,omitzero"`
	Blamed money.Amount `json:"blamed,omitzero"`

	// Closing is when the buyer began to take its deposit back. Forced means without the seller.
	Closing int64 `json:"closing,omitzero"`
	Forced  bool  `json:"forced,omitzero"`
}

// funding describes the last deposit, from which the next is sized.
type funding struct {
	Amount money.Amount `json:"amount"`
	// At is when it landed, in Unix milliseconds, and Charged the total at that time.
	At      int64        `json:"at"`
	Charged money.Amount `json:"charged"`
}

// Standing is a seller's account of a channel.
type Standing struct {
	Charged money.Amount `json:"charged_atomic"`
	Pending money.Amount `json:"pending_atomic"`
	Voucher Voucher      `json:"voucher"`
}

// unspent is what would come back if the channel closed now.
func (b *bought) unspent() money.Amount { return b.Balance.Minus(b.Charged) }

// locked also counts a deposit that may yet land.
func (b *bought) locked() money.Amount {
	if b.Deposit == nil {
		return b.unspent()
	}
	return b.unspent() + b.Deposit.Amount
}

// active reports whether the channel holds this node's money, or has not been closed since it did.
func (b *bought) active() bool { return b.locked() > 0 || b.Funding.Amount > 0 || b.Closing != 0 }

// shortfall is the deposit that is missing for one more call.
func (b *bought) shortfall(ceiling money.Amount) money.Amount {
	return (b.Charged + b.Open + ceiling).Minus(b.Balance)
}

// lead is what the seller could claim beyond the receipts and the open calls.
func (b *bought) lead() money.Amount { return min(b.Signed, b.Balance).Minus(b.Charged + b.Open) }

// obstacle says why a call cannot begin, if it cannot.
func (b *bought) obstacle(ceiling money.Amount, synced bool) error {
	switch {
	case b.Disputed:
		return errDisputed
	case b.Closing != 0:
		return errClosing
	case b.outside():
		return b.outsideObstacle(ceiling)
	case !synced || b.Restored:
		return errUnsynced
	case b.shortfall(ceiling) > 0:
		return errUnfunded
	}
	return nil
}

// cover raises the voucher only as far as the calls in flight need. Overdue ones give their room to later
// calls, so a seller gains nothing by staying silent for one call after another.
func (b *bought) cover() {
	timely := b.Open.Minus(b.Overdue)
	b.Widest = max(b.Widest, timely)
	b.Signed = max(b.Signed, b.Charged+timely)
}

func (b *bought) begin(ceiling money.Amount, now time.Time) {
	b.Open += ceiling
	b.cover()
	b.Used = now.Unix()
}

// end takes a call's receipt, and returns what it adds to the debt. total is the seller's running total with
// that call, if it said. One within an adopted total has been counted already.
func (b *bought) end(ceiling, amount, total money.Amount, now time.Time) (added money.Amount) {
	b.Open = b.Open.Minus(ceiling)
	b.Used = now.Unix()
	if total == 0 || total > b.Adopted {
		added = min(amount, ceiling)
	}
	b.Charged += added
	b.cover()
	return added
}

// adopt takes over a total for which this node holds no receipts.
func (b *bought) adopt(total money.Amount) {
	if total <= b.Charged {
		return
	}
	doubted := min(total-b.Charged, b.Unanswered)
	b.Unanswered -= doubted
	b.Doubted += doubted
	b.Charged, b.Adopted = total, total
	if b.Doubted > b.benefitOfDoubt() {
		b.Disputed = true
		return
	}
	b.cover()
}

// benefitOfDoubt is what a seller may charge for answers that never came, and keep its channel. It allows for
// one outage that loses every call in flight, and for rare losses after that.
func (b *bought) benefitOfDoubt() money.Amount {
	const least = money.USD / 100
	return max(b.Widest, least) + b.Charged.Minus(b.Doubted)/100
}

// notice learns that a voucher for that total exists. If this record has none so high, it is an old copy.
func (b *bought) notice(signed money.Amount) {
	if signed > b.Signed {
		b.Signed, b.Restored = signed, true
	}
}

// observe takes what the chain says, and catches a seller that has claimed more than it may.
func (b *bought) observe(read state) {
	before := b.state
	b.update(read)
	// A reorganisation has undone a close. The seller takes no call on that money, so the close is done again.
	if b.Closing == 0 && (b.RefundNonce < before.RefundNonce || b.Withdrawing > before.Withdrawing) {
		b.Closing = time.Now().Unix()
	}
	b.notice(b.Claimed)
	if most := b.Charged + b.Open + b.Unanswered; b.Claimed > most && !b.Restored {
		b.Disputed = true
		b.Stolen += b.Claimed - most
		b.adopt(b.Claimed - b.Open)
	}
	if b.Open == 0 {
		b.adopt(b.Claimed)
	}
}

// reconcile compares the seller's account, whose voucher has been verified, with this one. inFlight is the
// part of Open that the seller may have seen. It returns false if the calls in flight must end first.
//
// A higher total is believed only as far as a restore or an unanswered call explains it. Otherwise a seller
// could take the lead, have it signed anew, and take it again.
func (b *bought) reconcile(seller Standing, inFlight money.Amount) (agreed bool) {
	b.notice(seller.Voucher.Ceiling)
	if inFlight > 0 || seller.Pending > 0 {
		// What the seller has charged for an overdue call needs its receipt, before the voucher can rise for it.
		explained := seller.Charged+seller.Pending <= b.Charged+inFlight.Minus(b.Overdue)
		return explained && !b.Restored && b.Unanswered == 0
	}
	most := b.Charged + b.Unanswered
	if b.Restored {
		most = b.Signed
		b.adopt(b.Claimed)
	}
	if seller.Charged > min(most, b.Signed) {
		b.Disputed = true
	} else {
		b.adopt(seller.Charged)
	}
	b.Restored, b.Unanswered = false, 0
	return true
}

// land notes that the undecided deposit has arrived.
func (b *bought) land(now time.Time) {
	b.Funding = funding{Amount: b.Deposit.Amount, At: now.UnixMilli(), Charged: b.Charged}
	b.Deposit = nil
	b.Used = now.Unix()
}

// useOver is what would be charged in a span of time, at the pace since the last deposit.
func (b *bought) useOver(span time.Duration, now time.Time) money.Amount {
	elapsed := max(now.Sub(time.UnixMilli(b.Funding.At)), time.Millisecond)
	used := b.Charged.Minus(b.Funding.Charged)
	return money.Amount(min(float64(used)*span.Seconds()/elapsed.Seconds(), float64(money.Max)))
}

// runningLow reports whether to top up now, so that no later call waits for a block.
func (b *bought) runningLow(now time.Time) bool {
	last, used := b.Funding.Amount, b.Charged.Minus(b.Funding.Charged)
	if b.Deposit != nil || b.Closing != 0 || b.Disputed || b.outside() || last == 0 || used < last/10 {
		return false
	}
	left := b.unspent().Minus(b.Open)
	return left < last/4 || left < b.useOver(topUpAhead, now)
}

// nextDeposit grows with use. A channel that was emptied starts small again.
func (b *bought) nextDeposit(ceiling money.Amount, now time.Time) money.Amount {
	last := b.Funding.Amount
	grown := min(max(2*last, b.useOver(topUpFor, now)), greatestGrowth*last)
	return max(grown, firstDeposit(ceiling), b.shortfall(ceiling), b.URL.MinDeposit)
}

// closed forgets what belonged to the deposit that has now gone back.
func (b *bought) closed() {
	b.Closing, b.Forced, b.Funding = 0, false, funding{}
}
