package channel

import (
	"context"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/common"
	sdk "github.com/x402-foundation/x402/go/v2/mechanisms/evm/batch-settlement"

	"hanse/escrow"
	"hanse/escrow/ethrpc"
	"hanse/internal/money"
	"hanse/internal/store"
)

// A partial refund of less than crumbFactor times its gas is made only once for each deposit.
const crumbFactor = 100

var errNoAdvance = errors.New("this node has spent its limit of gas on channels that have not earned it back")

// refresh reads one channel from the chain.
func (s *seller) refresh(ctx context.Context, c *customer) (sold, error) {
	started := time.Now()
	states, err := readStates(ctx, s.Chain, c.id)
	if err != nil {
		return sold{}, err
	}
	record, err := s.update(c, func(tx *store.Tx, record *sold) error { return s.observe(tx, c, record, states[0]) })
	if err == nil {
		c.read.Store(started.Unix())
	}
	if err == nil && record.open() {
		s.watch()
	}
	return record, err
}

// observe is sold.observe, with all that follows from it.
func (s *seller) observe(tx *store.Tx, c *customer, record *sold, read state) error {
	before := *record
	record.observe(read)
	if record.state != before.state {
		record.Changed = time.Now().Unix()
	}
	if record.repayable() > 0 {
		err := s.changeAdvance(tx, func(a *advance) error {
			a.repay(record)
			return nil
		})
		if err != nil {
			return err
		}
	}
	// Shares leave only with a claim, or when none is to come, so that a Credit tells a restored node which have left.
	if record.Claimed != before.Claimed || record.Claimed >= record.claimable() {
		if err := s.queueShares(tx, c, record.releaseShares(), false); err != nil {
			return err
		}
	}
	return s.noteSold(tx, c, before, *record)
}

func (s *seller) changeAdvance(tx *store.Tx, rule func(*advance) error) error {
	a, err := store.OrZero(store.Load[advance](tx, s.advanceKey()))
	if err != nil {
		return err
	}
	a.drain(s.DailyAdvance, time.Now())
	if err := rule(&a); err != nil {
		return err
	}
	return tx.Save(s.advanceKey(), a)
}

// spendGas books a transaction for one channel, or refuses it with errNoAdvance.
func (s *seller) spendGas(tx *store.Tx, record *sold, cost money.Amount) error {
	return s.changeAdvance(tx, func(a *advance) error {
		if !a.fund(record, cost, s.DailyAdvance) {
			return errNoAdvance
		}
		return nil
	})
}

// deposit submits a buyer's deposit, and returns once it is on the chain. It books the gas of the closing
// too, so that a channel which this node opened is one that it will close.
func (s *seller) deposit(ctx context.Context, c *customer, d Deposit) (transaction string, err error) {
	unlock, err := s.transacting.Lock(ctx, c.id)
	if err != nil {
		return "", err
	}
	defer unlock()
	price, err := s.gasPrice(ctx)
	if err != nil {
		return "", err
	}
	_, answers, err := s.Chain.Read(ctx, usedCall(c.terms, d.nonce(c.id)))
	if err != nil {
		return "", err
	}
	if common.BytesToHash(answers[0]) == (common.Hash{}) {
		if transaction, err = s.submit(ctx, c, d, price); err != nil {
			return "", err
		}
	}
	_, err = s.refresh(ctx, c)
	return transaction, err
}

func (s *seller) submit(ctx context.Context, c *customer, d Deposit, price gasPrice) (transaction string, err error) {
	call := depositCall(c.terms, d)
	// A deposit that cannot land must not use up the advance.
	_, err = s.Chain.Simulate(ctx, call)
	if err != nil {
		return "", depositFailure(err)
	}
	_, err = s.update(c, func(tx *store.Tx, record *sold) error {
		gas := uint64(depositGas)
		if !record.ClosePaid {
			gas += closeGas
		}
		record.ClosePaid = true
		return s.spendGas(tx, record, price.of(gas))
	})
	if err != nil {
		return "", err
	}
	hash, err := s.Chain.Transact(ctx, call)
	return hash.Hex(), depositFailure(err)
}

func depositFailure(err error) error {
	if ethrpc.Reverted(err) {
		return &escrow.Refusal{Reason: reasonDeposit, Detail: "the deposit cannot land: check the payer's balance, and its signature's lifetime"}
	}
	return err
}

// refund returns at most that much of a deposit, and claims what is owed in the same transaction. One that
// the operator did not order must be able to pay for its gas.
func (s *seller) refund(ctx context.Context, c *customer, most money.Amount, ordered bool) (returned money.Amount, transaction string, err error) {
	unlock, err := s.transacting.Lock(ctx, c.id)
	if err != nil {
		return 0, "", err
	}
	defer unlock()
	price, err := s.gasPrice(ctx)
	if err != nil {
		return 0, "", err
	}
	if _, err := s.refresh(ctx, c); err != nil {
		return 0, "", err
	}
	due := false
	record, err := s.update(c, func(tx *store.Tx, record *sold) error {
		begun := record.refunding() > 0
		// Anyone can copy a voucher from a claim and ask for crumbs, each at the cost of a transaction.
		isCrumb := most < min(crumbFactor*price.of(closeGas), record.Balance.Minus(record.Charged))
		if isCrumb && !begun && !ordered && !record.ClosePaid {
			return &escrow.Refusal{Reason: sdk.ErrRefundAmountInvalid}
		}
		due = record.beginRefund(most) || record.claimable() > record.Claimed
		paid := record.ClosePaid
		if !due || begun {
			return nil
		}
		record.ClosePaid = false
		if paid || ordered {
			return nil
		}
		return s.spendGas(tx, record, price.of(closeGas))
	})
	if err != nil || !due {
		return 0, "", err
	}
	transaction, err = s.sendRefund(ctx, c, record)
	return record.refunding(), transaction, err
}

// sendRefund is safe to repeat: the refund has its nonce, and a claim is for a total.
func (s *seller) sendRefund(ctx context.Context, c *customer, record sold) (transaction string, err error) {
	var steps [][]byte
	if record.claimable() > record.Claimed {
		step, err := s.claimStep([]claim{{c.id, c.terms, record.Voucher, record.claimable()}})
		if err != nil {
			return "", err
		}
		steps = append(steps, step, payoutStep(c.terms))
	}
	if record.refunding() > 0 {
		signature, err := sign(s.key, s.digests.refund(c.id, record.Refund))
		if err != nil {
			return "", err
		}
		steps = append(steps, refundStep(c.terms, record.Refund, signature))
	}
	hash, err := s.Chain.Transact(ctx, together(steps...))
	if err != nil {
		return "", err
	}
	_, err = s.refresh(ctx, c)
	return hash.Hex(), err
}
