package market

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
	"hanse/internal/store"
	"hanse/ledger"
)

// This file is a house's own side.

const (
	pausedKey     = "market/house/paused"
	closedByPause = "its operator has paused deposits"
	// slowPayment is how long a payment may take before the operator is shown it.
	slowPayment = time.Minute
	mostListed  = 100
)

func (m *Market) paused() bool {
	_, absent := m.cfg.Store.Get(pausedKey)
	return m.cfg.Paused || absent == nil
}

// closed says why this node takes no deposit now, or nothing.
func (m *Market) closed(ctx context.Context) string {
	switch {
	case !m.isHouse():
		return "it does not have the house role"
	case m.cfg.Ledger.Chain(m.self).Fork != 0:
		return "its chain has forked"
	case m.paused():
		return closedByPause
	case m.canSettle(ctx) != nil:
		return "it cannot settle payments"
	case len(m.cfg.Peers.Connected()) == 0:
		return "it has no peer to keep a copy of a deposit's terms"
	}
	return ""
}

func (m *Market) takesDeposits(ctx context.Context) error {
	if why := m.closed(ctx); why != "" {
		return noEscrow("the house %s takes no deposits: %s", m.self, why)
	}
	return nil
}

func (m *Market) houseOffer(ctx context.Context) (*houseOffer, error) {
	chain := orZero(m.cfg.Chain)
	offer := &houseOffer{Wallet: m.vault(m.self).Address, Chain: chain.Network, Token: chain.Token, Limits: m.limits(), Closed: m.closed(ctx)}
	_ = m.cfg.Ledger.Flush(ctx) // A chain that cannot be written has said all that it will.
	var err error
	offer.Head, err = m.blockHeader(ledger.Place{Node: m.self, Position: m.cfg.Ledger.Chain(m.self).Last().Position})
	return offer, err
}

// blockHeader is nil where no block is held.
func (m *Market) blockHeader(at ledger.Place) ([]byte, error) {
	blocks, err := m.cfg.Ledger.Blocks(at, at.Position, 1)
	if len(blocks) == 0 {
		return nil, err
	}
	return blocks[0][:ledger.HeaderSize], err
}

// Pause stops or resumes new deposits, across restarts. Releases and refunds go on.
func (m *Market) Pause(paused bool) error {
	if !m.isHouse() {
		return fault.New("not_a_house", `this node does not have the "house" role`)
	}
	if !paused && m.cfg.Paused {
		return fault.New("paused_by_setting", "house.paused is set in this node's settings; change it there and restart")
	}
	return m.cfg.Store.Update(func(tx *store.Tx) error {
		if tx.Delete(pausedKey); paused {
			tx.Set(pausedKey, nil)
		}
		return nil
	})
}

// HouseStatus is what a house's operator needs to know.
type HouseStatus struct {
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

// HouseStatus also serves a node that is no house, for the bounties that it settles at acceptance.
func (m *Market) HouseStatus(ctx context.Context) (HouseStatus, error) {
	wallet := m.vault(m.self).Address
	status := HouseStatus{Wallet: wallet.Hex(), Closed: m.closed(ctx), Stuck: []Stuck{}}
	status.Paused, status.PausedBySetting = m.paused(), m.cfg.Paused
	var unready error
	if m.cfg.Rail != nil {
		if balance, err := m.cfg.Rail.Balance(ctx, wallet); err == nil {
			status.Balance = &balance
		}
		_, unready = m.cfg.Rail.Ready(ctx)
	}
	err := m.eachLive(func(h *hosted) {
		t := &h.Task
		if t.Deposit.is(escrow.Settled) && !t.Payout.is(escrow.Settled) {
			status.Held, status.Owed = status.Held+1, status.Owed+t.Bounty
			if len(status.Bounties) < mostListed {
				status.Bounties = append(status.Bounties, HeldBounty{t.ID.String(), t.Status.String(), t.Bounty, t.Deposit.Decided.Time()})
			}
		}
		if stuck, is := m.diagnose(t, unready, status.Balance); is {
			status.Stuck = append(status.Stuck, stuck)
		} else if t.moneyMoves() {
			status.Moving++
		}
	})
	slices.SortFunc(status.Stuck, func(a, b Stuck) int { return a.Since.Compare(b.Since) })
	return status, err
}

func (m *Market) diagnose(t *Task, unready error, balance *money.Amount) (s Stuck, stuck bool) {
	if !t.moneyMoves() && !t.exitLost() {
		return s, false
	}
	s = Stuck{Task: t.ID.String(), Leg: "refund", Amount: t.Bounty, Since: cmp.Or(t.Ended, t.Updated).Time()}
	switch {
	case !t.Escrowed():
		s.Leg = "payment"
	case t.Deposit.is(escrow.Pending):
		s.Leg = "deposit"
	case t.Status == Verified:
		s.Leg = "release"
	}
	trouble, leaving := m.settlers.standing(t.ID).trouble, t.Deposit.is(escrow.Settled)
	switch {
	case t.exitLost():
		s.Code, s.Advice = "unknown_outcome_manual", fmt.Sprintf("Transaction %s spent this deposit's exit nonce on something else, so the key is known to another program. "+
			"Pause the house, and pay what is owed from another wallet.", t.Payout.Transaction)
	case unready != nil:
		s.Code, s.Advice = "cannot_settle", fmt.Sprintf("%v. The payment then goes on by itself.", unready)
	case leaving && balance != nil && *balance < t.Bounty:
		s.Code, s.Advice = "shortfall", fmt.Sprintf("The house's wallet holds only %s. Send it what is missing, and the payment goes on by itself.", balance)
	case errors.Is(trouble, errNoWitness), errors.Is(trouble, errRecovering):
		s.Code, s.Advice = troubleCode(trouble), "No peer holds a copy of this node's chain. Check that `hanse status` shows peers; the payment then goes on by itself."
	case errors.Is(trouble, errNoPayee):
		s.Code, s.Advice = troubleCode(trouble), fmt.Sprintf("Ask the worker, %s, to bind a wallet on %s and keep its home running. The payment then goes on by itself.", t.Worker.Agent, t.Chain)
	case errors.Is(trouble, errBackingOff):
		s.Code, s.Advice = troubleCode(trouble), fmt.Sprintf("%d authorizations expired unused. Check the facilitator, this machine's clock, and whether the token blocks %s.", t.Attempts, t.Payout.To)
	case trouble != nil:
		s.Code, s.Advice = troubleCode(trouble), fault.From(trouble).Message+". The node keeps trying."
	case m.cfg.Now().Sub(s.Since) > slowPayment:
		s.Code, s.Advice = "slow", "The transfer has not landed. Look in the node's log for the facilitator's answer. Do not pay it by hand: it can still land."
	}
	return s, s.Code != ""
}

func (m *Market) holdsDeposits() (holds bool) {
	_ = m.eachLive(func(h *hosted) { holds = holds || h.Task.Escrowed() }) // The same read has just succeeded.
	return holds
}
