package channel

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/work"
)

const (
	depositLifetime = 2 * time.Minute
	// chainLag is how long this node's view of the chain may take to show what the seller has seen.
	chainLag = 20 * time.Second
)

var errLockedLimit = fault.New("locked_limit",
	"this node has locked as much in channels as channels.max_locked allows; raise that, run `hanse channels close --all`, or use --pay exact")

// refresh reads a channel from the chain, and decides its deposit if it has one. It returns the block's time.
func (b *buyer) refresh(ctx context.Context, s *supplier) (record bought, chainTime time.Time, err error) {
	if record, err = b.load(s); err != nil {
		return record, chainTime, err
	}
	calls, waiting := []x402.Call{statesCall(s.id)}, record.Deposit
	if waiting != nil {
		calls = append(calls, usedCall(s.Terms, waiting.nonce(s.id)))
	}
	at, answers, err := b.Chain.Read(ctx, calls...)
	if err != nil {
		return record, chainTime, fault.New("chain_unreachable", "cannot read the chain: %v; check payments.rpc", err)
	}
	states, err := parseStates(answers[0], 1, at)
	if err != nil {
		return record, chainTime, err
	}
	landed := waiting != nil && common.BytesToHash(answers[1]) != common.Hash{}
	expired := waiting != nil && uint64(at.Time) >= waiting.ValidBefore
	observed := record
	observed.observe(states[0])
	if observed == record && !landed && !expired {
		return record, at.Timestamp(), nil
	}
	record, err = b.update(s, func(_ *store.Tx, record *bought) error {
		record.observe(states[0])
		switch {
		case record.Deposit == nil || waiting == nil || record.Deposit.Salt != waiting.Salt:
		case landed:
			record.land(time.Now())
		case expired:
			record.Deposit = nil
		}
		return nil
	})
	if err == nil && (landed || expired) {
		b.Wallet.Release(waiting.nonce(s.id))
	}
	return record, at.Timestamp(), err
}

// fund returns once the channel covers its open calls and one more of that ceiling, or is worth another look.
func (b *buyer) fund(ctx context.Context, s *supplier, ceiling money.Amount) error {
	err := b.deposit(ctx, s, ceiling, func(record bought) bool { return record.shortfall(ceiling) > 0 })
	atLimit := errors.Is(err, errLockedLimit)
	if ceiling == 0 || !atLimit && !fault.Is(err, "insufficient_funds") {
		return err
	}
	// The call may fit when those in flight have ended. What they spend makes room under the limit.
	for {
		changed := b.changed.next()
		record, room, unreadable := b.loadWithRoom(s)
		if !atLimit {
			room = 0
		}
		if unreadable != nil || ceiling > record.unspent()+room {
			return errors.Join(err, unreadable)
		}
		if record.shortfall(ceiling) <= room {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// loadWithRoom reads a channel, and at the same instant how far the limit lets its balance grow.
func (b *buyer) loadWithRoom(s *supplier) (record bought, room money.Amount, err error) {
	err = b.Store.View(func(r store.Reader) (err error) {
		if record, err = store.OrZero(store.Load[bought](r, b.boughtKey(s.id))); err != nil {
			return err
		}
		room, err = b.room(r)
		if record.Deposit != nil {
			room += record.Deposit.Amount
		}
		return err
	})
	return record, room, err
}

// deposit adds to the channel if it is still due when its turn comes, and waits for the block.
func (b *buyer) deposit(ctx context.Context, s *supplier, ceiling money.Amount, due func(bought) bool) error {
	unlock, err := b.transacting.Lock(ctx, s.id)
	if err != nil {
		return err
	}
	defer unlock()
	record, err := b.load(s)
	if err != nil || !due(record) {
		return err
	}
	record, chainTime, err := b.refresh(ctx, s)
	if err != nil || !due(record) {
		return err
	}
	if record.Disputed {
		return errDisputed
	}
	if record.Deposit == nil {
		if record, err = b.signDeposit(ctx, s, record, ceiling, chainTime); err != nil {
			return err
		}
	}
	b.watch(s)
	switch {
	case !record.outside():
		return b.sendDeposit(ctx, s, *record.Deposit)
	case record.shortfall(ceiling) > record.Deposit.Amount:
		// One that was signed for a cheaper call must land or expire first.
		return work.Sleep(ctx, time.Second)
	}
	return nil // It goes with the call.
}

// signDeposit stores a deposit before its signature can leave.
func (b *buyer) signDeposit(ctx context.Context, s *supplier, record bought, ceiling money.Amount, chainTime time.Time) (bought, error) {
	need, now := record.shortfall(ceiling), time.Now()
	room, err := b.room(b.Store)
	if err != nil {
		return record, err
	}
	if room < max(need, 1) {
		return record, errLockedLimit
	}
	// No one channel takes all the room, unless a call needs it.
	amount, err := b.affordable(ctx, need, min(record.nextDeposit(ceiling, now), room*3/4+1))
	if err != nil {
		return record, err
	}
	// Near a limit, topping up by whatever fits would send a transaction every few calls.
	if need == 0 && amount < record.unspent() {
		return record, errLockedLimit
	}
	d := Deposit{Amount: amount, ValidBefore: uint64(max(now.Unix(), chainTime.Unix())) + uint64(depositLifetime.Seconds())}
	rand.Read(d.Salt[:])
	if _, err := b.Wallet.Reserve(ctx, d.nonce(s.id), amount); err != nil {
		return record, err
	}
	d.Signature, err = b.Wallet.Sign(s.Terms.Payer, b.digests.deposit(s.id, s.Terms.Payer, d).Bytes())
	if err == nil {
		record, err = b.update(s, func(tx *store.Tx, record *bought) error {
			room, err := b.room(tx)
			if err == nil && room < amount {
				return errLockedLimit
			}
			record.Deposit = &d
			return err
		})
	}
	if err != nil {
		b.Wallet.Release(d.nonce(s.id))
	}
	return record, err
}

// sendDeposit has the seller submit a deposit. If the seller will not, this node's own gas may.
func (b *buyer) sendDeposit(ctx context.Context, s *supplier, d Deposit) error {
	_, err := b.ask(ctx, s, Message{Deposit: &d})
	if fault.Is(err, "cannot_settle") {
		if _, own := b.Chain.Transact(ctx, depositCall(s.Terms, d)); own == nil {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	return b.awaitChain(ctx, s, func(record bought) bool { return record.Deposit == nil })
}

var errNotOnChain = fault.New("channel_stuck", "the chain does not show what the seller says it sent")

// awaitChain reads the channel until it shows a transaction that is said to be confirmed.
func (b *buyer) awaitChain(ctx context.Context, s *supplier, shows func(bought) bool) error {
	pause := work.Backoff{First: 20 * time.Millisecond, Max: time.Second}
	for deadline := time.Now().Add(chainLag); time.Now().Before(deadline); {
		record, _, err := b.refresh(ctx, s)
		if err != nil || shows(record) {
			return err
		}
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
	return errNotOnChain
}

func (b *buyer) room(r store.Reader) (money.Amount, error) {
	locked, err := b.lockedIn(r)
	return b.MaxLocked.Minus(locked), err
}

// Locked returns what this node has deposited and not spent.
func (b *buyer) Locked() (money.Amount, error) { return b.lockedIn(b.Store) }

func (b *buyer) lockedIn(r store.Reader) (sum money.Amount, err error) {
	err = store.Each(r, b.boughtPrefix(), func(record bought) error {
		sum += record.locked()
		return nil
	})
	return sum, err
}
