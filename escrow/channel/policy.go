package channel

import (
	"math/big"
	"time"

	"github.com/ethereum/go-ethereum/params"

	"hanse/internal/money"
)

const (
	// withdrawDelay is what a seller asks for. It is long because a seller's node may be off overnight.
	withdrawDelay = 24 * time.Hour
	// longestDelay is the most that a buyer accepts.
	longestDelay = 2 * withdrawDelay
	// trustedFor is how long a seller works on a reading of the chain. Any withdrawal since then has long to run.
	trustedFor = withdrawDelay / 3

	// Earnings are claimed after claimAfter if gas takes a hundredth of them, and after claimWithin if it takes half.
	claimAfter  = 10 * time.Minute
	claimWithin = withdrawDelay / 4
)

// gasPrice turns gas into dollars.
type gasPrice struct {
	wei   uint64
	ether money.Amount
}

func (p gasPrice) of(gas uint64) money.Amount {
	cost := new(big.Int).SetUint64(gas)
	cost.Mul(cost, new(big.Int).SetUint64(p.wei))
	cost.Mul(cost, p.ether.Big())
	cost.Div(cost, big.NewInt(params.Ether))
	return money.FromBig(cost)
}

// earning is what a claim would bring from one channel.
type earning struct {
	id     ID
	amount money.Amount
	age    time.Duration
}

// worthClaiming picks the channels of a routine claim, or none if it should wait.
func worthClaiming(earnings []earning, price gasPrice) (ids []ID) {
	var sum money.Amount
	var oldest time.Duration
	rowCost := price.of(rowGas)
	for _, e := range earnings {
		if e.amount > 2*rowCost {
			ids = append(ids, e.id)
			sum += e.amount
			oldest = max(oldest, e.age)
		}
	}
	cost := price.of(claimGas + rowGas*uint64(len(ids)))
	if oldest >= claimAfter && sum/100 >= cost || oldest >= claimWithin && sum/2 >= cost {
		return ids
	}
	return nil
}

// advance is the gas, in dollars, that a seller has put into channels that have not earned it back. It
// drains at the daily limit, so that is the most that strangers can make the seller lose in a day.
type advance struct {
	Amount money.Amount `json:"amount"`
	At     int64        `json:"at"`
}

func (a *advance) drain(daily money.Amount, now time.Time) {
	days := now.Sub(time.Unix(a.At, 0)).Hours() / 24
	if drained := money.Amount(float64(daily) * min(max(days, 0), 1)); drained > 0 {
		a.Amount, a.At = a.Amount.Minus(drained), now.Unix()
	}
}

// fund pays for a channel's transaction out of its earnings, and advances what those do not cover, if the limit allows.
func (a *advance) fund(s *sold, cost, daily money.Amount) bool {
	uncovered := min(cost, (s.Gas + cost).Minus(s.forGas()))
	if a.Amount+uncovered > daily && uncovered > 0 {
		return false
	}
	a.Amount += uncovered
	s.Advanced += uncovered
	s.Gas += cost
	return true
}

// repay frees as much of a channel's advance as its earnings have come to cover.
func (a *advance) repay(s *sold) {
	repaid := s.repayable()
	a.Amount = a.Amount.Minus(repaid)
	s.Advanced -= repaid
}

const (
	smallestDeposit = money.USD / 10
	// A first deposit is for firstCalls calls, but at most largestFirst unless a call needs more.
	firstCalls   = 50
	largestFirst = money.USD
	// A top-up starts when the deposit would last less than topUpAhead, and is meant to last topUpFor.
	topUpAhead = 15 * time.Second
	topUpFor   = 2 * time.Minute
	// greatestGrowth bounds a deposit as a multiple of the last.
	greatestGrowth = 16
)

func firstDeposit(ceiling money.Amount) money.Amount {
	return max(min(max(firstCalls*ceiling, smallestDeposit), largestFirst), 2*ceiling)
}

// depositHint is what stock clients are told to deposit. They would choose ten calls' worth, and wait for a
// block at every tenth call.
func depositHint(ceiling money.Amount) money.Amount {
	return max(min(4*firstDeposit(ceiling), largestFirst), 2*ceiling)
}
