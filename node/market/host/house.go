package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/money"
	"hanse/internal/ptr"
	"hanse/ledger"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// This file is a house's own side.

const (
	pausedKey = "market/house/paused"
	// slowPayment is how long a payment may take before the operator is shown it.
	slowPayment = time.Minute
	mostListed  = 100
)

func (h *Host) paused() bool {
	_, absent := h.env.Store.Get(pausedKey)
	return h.env.Paused || absent == nil
}

// closed says why this node takes no deposit now, or nothing.
func (h *Host) closed(ctx context.Context) string {
	switch {
	case !h.env.IsHouse():
		return "it does not have the house role"
	case h.env.Ledger.Chain(h.env.Self).Fork != 0:
		return "its chain has forked"
	case h.paused():
		return wire.ClosedByPause
	case h.env.CanSettle(ctx) != nil:
		return "it cannot settle payments"
	case len(h.env.Peers.Connected()) == 0:
		return "it has no peer to keep a copy of a deposit's terms"
	}
	return ""
}

func (h *Host) Offer(ctx context.Context) (*wire.HouseOffer, error) {
	chain := ptr.OrZero(h.env.Chain)
	offer := &wire.HouseOffer{Wallet: h.env.Vault.Address, Chain: chain.Network, Token: chain.Token, Limits: h.env.Limits, Closed: h.closed(ctx)}
	_ = h.env.Ledger.Flush(ctx) // A chain that cannot be written has said all that it will.
	var err error
	offer.Head, err = h.env.BlockHeader(ledger.Place{Node: h.env.Self, Position: h.env.Ledger.Chain(h.env.Self).Last().Position})
	return offer, err
}

// Pause stops or resumes new deposits, across restarts. Releases and refunds go on.
func (h *Host) Pause(paused bool) error {
	if !h.env.IsHouse() {
		return fault.New("not_a_house", `this node does not have the "house" role`)
	}
	if !paused && h.env.Paused {
		return fault.New("paused_by_setting", "house.paused is set in this node's settings; change it there and restart")
	}
	if paused {
		return h.env.Store.Set(pausedKey, nil)
	}
	return h.env.Store.Delete(pausedKey)
}

// Status is what a house's operator needs to know.
type Status struct {
	Wallet string `json:"wallet"`
	// Closed is why it takes no deposits, if it takes none.
	Closed string `json:"closed,omitzero"`
	// Paused is true if its operator has paused deposits, and PausedBySetting if only house.paused can undo that.
	Paused          bool `json:"paused"`
	PausedBySetting bool `json:"paused_by_setting,omitzero"`
	// Owed is by its own records. Balance is nil if the chain cannot be read.
	Held    int           `json:"held"`
	Owed    money.Amount  `json:"owed_atomic"`
	Balance *money.Amount `json:"balance_atomic"`
	// Moving counts the payments under way that are not stuck.
	Moving int     `json:"moving"`
	Stuck  []Stuck `json:"stuck"`
	// Bounties are some of the deposits held: at most mostListed.
	Bounties []HeldBounty `json:"bounties"`
}

// HeldBounty is a deposit that a house holds.
type HeldBounty struct {
	Task   string       `json:"task_id"`
	Status string       `json:"status"`
	Amount money.Amount `json:"amount_atomic"`
	Since  time.Time    `json:"since"`
}

// Stuck is a payment that is not moving.
type Stuck struct {
	Task string `json:"task_id"`
	// Leg is deposit, release, refund or, for a bounty signed at acceptance, payment.
	Leg    string       `json:"leg"`
	Amount money.Amount `json:"amount_atomic"`
	Since  time.Time    `json:"since"`
	Code   string       `json:"code"`
	Advice string       `json:"advice"`
}

// Status also serves a node that is no house, for the bounties that it settles at acceptance.
func (h *Host) Status(ctx context.Context) (Status, error) {
	wallet := h.env.Vault.Address
	status := Status{Wallet: wallet.Hex(), Closed: h.closed(ctx), Stuck: []Stuck{}}
	status.Paused, status.PausedBySetting = h.paused(), h.env.Paused
	var unready error
	if h.env.Token != nil {
		if balance, err := h.env.Token.Balance(ctx, wallet); err == nil {
			status.Balance = &balance
		}
		unready = h.env.Token.CanSettle(ctx)
	}
	err := h.eachLive(func(rec *record) {
		t := &rec.Task
		if t.Deposit.Is(escrow.Settled) && !t.Payout.Is(escrow.Settled) {
			status.Held, status.Owed = status.Held+1, status.Owed+t.Bounty
			if len(status.Bounties) < mostListed {
				status.Bounties = append(status.Bounties, HeldBounty{t.ID.String(), t.Status.String(), t.Bounty, t.Deposit.Decided.Time()})
			}
		}
		if stuck, is := h.diagnose(t, unready, status.Balance); is {
			status.Stuck = append(status.Stuck, stuck)
		} else if t.MoneyMoves() {
			status.Moving++
		}
	})
	slices.SortFunc(status.Stuck, func(a, b Stuck) int { return a.Since.Compare(b.Since) })
	return status, err
}

func (h *Host) diagnose(t *task.Task, unready error, balance *money.Amount) (s Stuck, stuck bool) {
	if !t.MoneyMoves() && !t.ExitLost() {
		return s, false
	}
	s = Stuck{Task: t.ID.String(), Leg: "refund", Amount: t.Bounty, Since: cmp.Or(t.Ended, t.Updated).Time()}
	switch {
	case !t.Escrowed():
		s.Leg = "payment"
	case t.Deposit.Is(escrow.Pending):
		s.Leg = "deposit"
	case t.Status == task.Verified:
		s.Leg = "release"
	}
	trouble, leaving := h.settling.Status(t.ID).Err, t.Deposit.Is(escrow.Settled)
	switch {
	case t.ExitLost():
		s.Code, s.Advice = "unknown_outcome_manual", fmt.Sprintf("Transaction %s spent this deposit's exit nonce on something else, so the key is known to another program. "+
			"Pause the house, and pay what is owed from another wallet.", t.Payout.Transaction)
	case unready != nil:
		s.Code, s.Advice = "cannot_settle", fmt.Sprintf("%v. The payment then goes on by itself.", unready)
	case leaving && balance != nil && *balance < t.Bounty:
		s.Code, s.Advice = "shortfall", fmt.Sprintf("The house's wallet holds only %s. Send it what is missing, and the payment goes on by itself.", balance)
	case errors.Is(trouble, errNotReplicated), errors.Is(trouble, errRecovering):
		s.Code, s.Advice = troubleCode(trouble), "No peer holds a copy of this node's chain. Check that `hanse status` shows peers; the payment then goes on by itself."
	case errors.Is(trouble, task.ErrNoPayee):
		s.Code, s.Advice = troubleCode(trouble), fmt.Sprintf("Ask the worker, %s, to bind a wallet on %s and keep its home running. The payment then goes on by itself.", t.Worker.Agent, t.Chain)
	case errors.Is(trouble, errBackingOff):
		s.Code, s.Advice = troubleCode(trouble), fmt.Sprintf("%d authorizations expired unused. Check the facilitator, this machine's clock, and whether the token blocks %s.", t.Attempts, t.Payout.To)
	case trouble != nil:
		s.Code, s.Advice = troubleCode(trouble), fault.From(trouble).Message+". The node keeps trying."
	case h.env.Clock().Sub(s.Since) > slowPayment:
		s.Code, s.Advice = "slow", "The transfer has not landed. Look in the node's log for the facilitator's answer. Do not pay it by hand: it can still land."
	}
	return s, s.Code != ""
}

func (h *Host) holdsDeposits() (holds bool) {
	_ = h.eachLive(func(rec *record) { holds = holds || rec.Task.Escrowed() }) // The same read has just succeeded.
	return holds
}

// MayOwe sums every deposit that the house's records name, but for those that have failed or have left.
func (h *Host) MayOwe(ctx context.Context) (owed money.Amount, err error) {
	if err := h.await(ctx, h.recovery.done); err != nil {
		return 0, err
	}
	err = h.eachLive(func(rec *record) {
		t := &rec.Task
		owed += t.Bounty * money.Amount(len(rec.Orphans))
		if t.Escrowed() && !t.Deposit.Failed() && !t.Payout.Is(escrow.Settled) {
			owed += t.Bounty
		}
	})
	return owed, err
}
