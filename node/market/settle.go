package market

import (
	"context"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/house"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger/identity"
)

const (
	slowestSettling = time.Minute
	// longestSettleWait is under the 30 seconds after which BasedAgents' clients give up.
	longestSettleWait = 20 * time.Second
	// After freeAttempts expired payouts, each next one waits twice as long, so that one that can never
	// land does not fill the chain.
	freeAttempts   = 4
	longestBackoff = 24 * time.Hour
)

var errBackingOff = fault.New("payout_keeps_expiring", "the payout keeps expiring unused")

// troubleCode is all that the public is told of why money is not moving.
func troubleCode(err error) string {
	if known, ok := errors.AsType[*fault.Error](err); ok {
		return known.Code
	}
	return "host_error"
}

// vault takes the host because a node that has changed its key still pays out what it held under the old one.
func (m *Market) vault(host identity.NodeKey) house.Vault {
	vault, known := m.vaults.Load(host)
	if !known {
		vault, _ = m.vaults.LoadOrStore(host, house.NewVault(m.cfg.Operator, m.network, host))
	}
	return vault.(house.Vault)
}

func (t *Task) paymentRef() escrow.Ref {
	if t.leg() == nil {
		return ""
	}
	if t.Escrowed() && t.Payout != nil {
		return escrow.RefOf(escrow.Payout, t.transfer(t.Payout).Name())
	}
	return escrow.RefOf(escrow.Income, t.transfer(t.leg()).Name())
}

func (m *Market) startSettling(id ID) {
	m.settlers.rouse(m, id, slowestSettling, func(ctx context.Context) error { return m.settle(ctx, id) })
}

// awaitSettling returns the task once its money has moved, is held up, or has taken too long.
func (m *Market) awaitSettling(ctx context.Context, id ID) (*hosted, error) {
	ctx, cancel := m.waiting(ctx, min(m.cfg.SettleWait, longestSettleWait))
	defer cancel()
	m.settlers.wait(ctx, id, func(s standing) bool { return s.trouble != nil })
	return m.loadHosted(id)
}

// settle takes a task's money from wherever it stands to its end. Each step starts from the disk.
func (m *Market) settle(ctx context.Context, id ID) error {
	for {
		h, err := m.loadHosted(id)
		if err != nil {
			return err
		}
		t := &h.Task
		if t.Escrowed() && !isClosed(m.recovery.done) {
			if err := m.await(ctx, m.recovery.done); err != nil {
				return err
			}
			continue
		}
		if !t.moneyMoves() && len(h.Strays) == 0 {
			return nil
		}
		switch err = m.checkChain(t); {
		case err != nil:
		case t.leg().is(escrow.Pending):
			err = m.followLeg(ctx, t)
		case len(h.Strays) > 0:
			err = m.refundStray(ctx, t, h.Strays[0])
		default:
			err = m.authorizeExit(ctx, id)
		}
		if err != nil {
			return err
		}
	}
}

// followLeg lets the pending transfer go once it is safe to, and records what the chain does with it.
func (m *Market) followLeg(ctx context.Context, t *Task) error {
	leg, ref := *t.leg(), t.paymentRef()
	payment, err := m.cfg.Book.Get(ref)
	if errors.Is(err, store.ErrNotFound) {
		// A restore lost the signature. The transfer may have landed, or still can.
		payment = escrow.Payment{Kind: escrow.Income, Transfer: t.transfer(&leg), Request: t.ID.String(), Since: leg.Since, Held: true}
		if ref != payment.Ref() {
			payment.Kind = escrow.Payout
		}
		err = m.cfg.Book.Record(payment, nil)
	}
	if err != nil {
		return err
	}
	if payment.Outcome.State == escrow.Pending && len(payment.Transfer.Signature) > 0 && leg.carries(payment.Transfer) {
		if t.Escrowed() {
			if err := m.secure(ctx); err != nil {
				return err
			}
		}
		m.cfg.Book.Release(payment)
	}
	if payment, err = m.cfg.Book.Wait(ctx, ref); err != nil {
		return err
	}
	outcome, to := payment.Outcome, payment.Transfer.To
	if payment.Kind == escrow.Payout && outcome.State == escrow.Diverted {
		if outcome, to, err = m.earlierExit(ctx, t, payment); err != nil {
			return err
		}
	}
	h, unlock, err := m.lockHosted(ctx, t.ID)
	if err != nil {
		return err
	}
	defer unlock()
	if *h.Task.leg() != leg {
		return nil
	}
	return m.commit(h, change{steps: []step{h.Task.decide(outcome, to, m.now())}})
}

// earlierExit reads where a deposit went before a restore. The nonce is shared, so it went only there.
func (m *Market) earlierExit(ctx context.Context, t *Task, payment escrow.Payment) (escrow.Outcome, common.Address, error) {
	outcome := payment.Outcome
	use, err := m.cfg.Rail.UseIn(ctx, payment.Transfer, outcome.Transaction)
	if err == nil && use.Amount == t.Bounty {
		outcome.State = escrow.Settled
		return outcome, use.To, nil
	}
	return outcome, payment.Transfer.To, err
}

// authorizeExit signs the release or the refund, and stores it before it can be sent.
func (m *Market) authorizeExit(ctx context.Context, id ID) error {
	if err := m.canSettle(ctx); err != nil {
		return err
	}
	h, unlock, err := m.lockHosted(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	t := &h.Task
	if !t.owed() {
		return nil
	}
	if t.Payout != nil && t.Attempts >= freeAttempts {
		if wait := min(m.cfg.PayoutLifetime<<min(t.Attempts-freeAttempts, 16), longestBackoff); m.now() < t.Payout.Decided+span(wait) {
			return errBackingOff
		}
	}
	to := t.Deposit.From
	if t.Status == Verified {
		if err := m.refreshPayee(ctx, h); err != nil {
			return err
		}
		if to = t.Payee(); to == (common.Address{}) {
			return errNoPayee
		}
	}
	payment, fresh, err := m.exit(t, t.Deposit, to)
	if err != nil {
		return err
	}
	leg := legOf(payment.Transfer, payment.Since)
	leg.Refund = leg.To == t.Deposit.From && (t.Status != Verified || to != leg.To)
	c := change{steps: []step{t.payOut(leg, m.now())}}
	if fresh {
		c.payment = &payment
	}
	return m.commit(h, c)
}

// exit returns the one transfer by which a deposit leaves: the one on record, or a fresh one to record.
func (m *Market) exit(t *Task, deposit *Leg, to common.Address) (payment escrow.Payment, fresh bool, err error) {
	transfer, err := m.cfg.Rail.Sign(m.vault(t.ID.Host()).Key, to, t.Bounty, house.ExitOf(t.transfer(deposit)).Nonce, time.Now().Add(m.cfg.PayoutLifetime))
	if err != nil {
		return payment, false, err
	}
	// Watching from the deposit's own block finds an exit that was made before a restore.
	payment = escrow.Payment{Kind: escrow.Payout, Transfer: transfer, Request: t.ID.String(), Since: deposit.Block - 1, Held: true}
	known, err := m.cfg.Book.Get(payment.Ref())
	if errors.Is(err, store.ErrNotFound) || err == nil && known.Outcome.State == escrow.Expired {
		return payment, true, nil
	}
	return known, false, err
}

// refundStray pays back a deposit that the task no longer names, if it ever landed.
func (m *Market) refundStray(ctx context.Context, t *Task, stray Leg) error {
	payment := escrow.Payment{Kind: escrow.Income, Transfer: t.transfer(&stray), Request: t.ID.String(), Since: stray.Since, Held: true}
	err := m.cfg.Book.Record(payment, nil)
	if err == nil || errors.Is(err, escrow.ErrClaimed) {
		payment, err = m.cfg.Book.Wait(ctx, payment.Ref())
	}
	if err == nil && payment.Outcome.State == escrow.Settled {
		stray.Block = payment.Outcome.Block
		err = m.sendBack(ctx, t, &stray)
	}
	if err != nil {
		return err
	}
	h, unlock, err := m.lockHosted(ctx, t.ID)
	if err != nil {
		return err
	}
	defer unlock()
	h.Strays = h.Strays[1:]
	return m.cfg.Store.Update(func(tx *store.Tx) error { h.save(tx); return nil })
}

func (m *Market) sendBack(ctx context.Context, t *Task, deposit *Leg) error {
	refund, fresh, err := m.exit(t, deposit, deposit.From)
	if err == nil && fresh {
		err = m.cfg.Book.Record(refund, nil)
	}
	if err != nil {
		return err
	}
	m.cfg.Book.Release(refund)
	if refund, err = m.cfg.Book.Wait(ctx, refund.Ref()); err == nil && refund.Outcome.State == escrow.Expired {
		return errBackingOff
	}
	return err
}
