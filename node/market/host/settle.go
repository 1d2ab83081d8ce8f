package host

import (
	"context"
	"errors"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/node/market/env"
	"hanse/node/market/task"
)

const (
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

func paymentRef(t *task.Task) escrow.Ref {
	if t.CurrentLeg() == nil {
		return ""
	}
	if t.Escrowed() && t.Payout != nil {
		return escrow.RefOf(escrow.Payout, t.Transfer(t.Payout).Name())
	}
	return escrow.RefOf(escrow.Income, t.Transfer(t.CurrentLeg()).Name())
}

// awaitSettling returns the task once its money has moved, is held up, or has taken too long.
func (h *Host) awaitSettling(ctx context.Context, id task.ID) (*record, error) {
	ctx, cancel := h.env.Waiting(ctx, min(h.env.SettleWait, env.LongestSettleWait))
	defer cancel()
	_ = h.settling.WaitAttempt(ctx, id) // The task's file says what held it up.
	return h.load(id)
}

// settle takes a task's money from wherever it stands to its end. Each step starts from the disk.
func (h *Host) settle(ctx context.Context, id task.ID) error {
	for {
		rec, err := h.load(id)
		if err != nil {
			return err
		}
		t := &rec.Task
		otherChain := h.env.CheckChain(t)
		switch {
		case t.Escrowed() && !work.IsClosed(h.recovery.done):
			err = h.await(ctx, h.recovery.done)
		case !t.MoneyMoves() && len(rec.Orphans) == 0:
			return nil
		case otherChain != nil:
			return otherChain
		case t.CurrentLeg().Is(escrow.Pending):
			err = h.followLeg(ctx, t)
		case len(rec.Orphans) > 0:
			err = h.refundOrphan(ctx, t, rec.Orphans[0])
		default:
			err = h.authorizeExit(ctx, id)
		}
		if err != nil {
			return err
		}
	}
}

// followLeg lets the pending transfer go once it is safe to, and records what the chain does with it.
func (h *Host) followLeg(ctx context.Context, t *task.Task) error {
	leg, ref := *t.CurrentLeg(), paymentRef(t)
	payment, err := h.env.Book.Get(ref)
	if errors.Is(err, store.ErrNotFound) {
		// A restore lost the signature. The transfer may have landed, or still can.
		payment = escrow.Payment{Kind: escrow.Income, Transfer: t.Transfer(&leg), Request: t.ID.String(), Since: leg.Since, Held: true}
		if ref != payment.Ref() {
			payment.Kind = escrow.Payout
		}
		err = h.env.Book.Record(payment, nil)
	}
	if err != nil {
		return err
	}
	if payment.Outcome.State == escrow.Pending && len(payment.Transfer.Signature) > 0 && leg.Carries(payment.Transfer) {
		if t.Escrowed() {
			if err := h.replicate(ctx); err != nil {
				return err
			}
		}
		h.env.Book.Release(payment)
	}
	if payment, err = h.env.Book.Wait(ctx, ref); err != nil {
		return err
	}
	outcome, to := payment.Outcome, payment.Transfer.To
	if payment.Kind == escrow.Payout && outcome.State == escrow.Diverted {
		// The deposit may have left before a restore. Its exits share a nonce, so it went only there.
		use, err := h.env.Token.UseIn(ctx, payment.Transfer, outcome.Transaction)
		if err != nil {
			return err
		}
		if use.Amount == t.Bounty {
			outcome.State, to = escrow.Settled, use.To
		}
	}
	rec, unlock, err := h.lock(ctx, t.ID)
	if err != nil {
		return err
	}
	defer unlock()
	if *rec.Task.CurrentLeg() != leg {
		return nil
	}
	return h.commit(rec, change{steps: []task.Step{rec.Task.Decide(outcome, to, h.env.Now())}})
}

// authorizeExit signs the release or the refund, and stores it before it can be sent.
func (h *Host) authorizeExit(ctx context.Context, id task.ID) error {
	if err := h.env.CanSettle(ctx); err != nil {
		return err
	}
	rec, unlock, err := h.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	t := &rec.Task
	if !t.Owed() {
		return nil
	}
	if t.Payout != nil && t.Attempts >= freeAttempts {
		if wait := min(h.env.PayoutLifetime<<min(t.Attempts-freeAttempts, 16), longestBackoff); h.env.Now() < t.Payout.Decided+task.Span(wait) {
			return errBackingOff
		}
	}
	to := t.Deposit.From
	if t.Status == task.Verified {
		if err := h.refreshPayee(ctx, rec); err != nil {
			return err
		}
		if to = t.Payee(); to == (common.Address{}) {
			return task.ErrNoPayee
		}
	}
	payment, fresh, err := h.exit(t, t.Deposit, to)
	if err != nil {
		return err
	}
	leg := task.LegOf(payment.Transfer, payment.Since)
	leg.Refund = leg.To == t.Deposit.From && (t.Status != task.Verified || to != leg.To)
	c := change{steps: []task.Step{t.WithPayout(leg, h.env.Now())}}
	if fresh {
		c.payment = &payment
	}
	return h.commit(rec, c)
}

// exit returns the one transfer by which a deposit leaves: the one on record, or a fresh one to record.
func (h *Host) exit(t *task.Task, deposit *task.Leg, to common.Address) (payment escrow.Payment, fresh bool, err error) {
	vault := h.env.Vault
	if t.ID.Host() != h.env.Self {
		// A node that has changed its key still pays out what it held under the old one.
		vault = wallet.NewVault(h.env.Operator, h.env.Network, t.ID.Host())
	}
	transfer, err := vault.SignExit(h.env.Token, t.Transfer(deposit), to, time.Now().Add(h.env.PayoutLifetime))
	if err != nil {
		return payment, false, err
	}
	// Watching from the deposit's own block finds an exit that was made before a restore.
	payment = escrow.Payment{Kind: escrow.Payout, Transfer: transfer, Request: t.ID.String(), Since: deposit.Block - 1, Held: true}
	known, err := h.env.Book.Get(payment.Ref())
	if errors.Is(err, store.ErrNotFound) || err == nil && known.Outcome.State == escrow.Expired {
		return payment, true, nil
	}
	return known, false, err
}

// refundOrphan pays back a deposit that the task no longer names, if it ever landed.
func (h *Host) refundOrphan(ctx context.Context, t *task.Task, orphan task.Leg) error {
	payment := escrow.Payment{Kind: escrow.Income, Transfer: t.Transfer(&orphan), Request: t.ID.String(), Since: orphan.Since, Held: true}
	err := h.env.Book.Record(payment, nil)
	if err == nil || errors.Is(err, escrow.ErrClaimed) {
		payment, err = h.env.Book.Wait(ctx, payment.Ref())
	}
	if err == nil && payment.Outcome.State == escrow.Settled {
		orphan.Block = payment.Outcome.Block
		err = h.sendBack(ctx, t, &orphan)
	}
	if err != nil {
		return err
	}
	rec, unlock, err := h.lock(ctx, t.ID)
	if err != nil {
		return err
	}
	defer unlock()
	rec.Orphans = rec.Orphans[1:]
	return h.rewrite(rec)
}

func (h *Host) sendBack(ctx context.Context, t *task.Task, deposit *task.Leg) error {
	refund, fresh, err := h.exit(t, deposit, deposit.From)
	if err == nil && fresh {
		err = h.env.Book.Record(refund, nil)
	}
	if err != nil {
		return err
	}
	h.env.Book.Release(refund)
	if refund, err = h.env.Book.Wait(ctx, refund.Ref()); err == nil && refund.Outcome.State == escrow.Expired {
		return errBackingOff
	}
	return err
}
