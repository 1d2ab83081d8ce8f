package host

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/node/market/task"
	"hanse/node/market/wire"
)

// This file is how a host takes an authorization from a poster.

// clockSlack allows for a poster's clock being ahead.
const clockSlack = time.Minute

// bind holds an authorization to what was asked for.
func bind(t *task.Task, to common.Address, got escrow.Transfer, now time.Time) error {
	unix := func(seconds int64) string { return strconv.FormatInt(seconds, 10) }
	switch latest := now.Add(wire.OfferLifetime); {
	case got.Chain != t.Chain || got.Token != t.Token:
		return wire.ErrInvalidPayment("requirements_mismatch", t.Token.Hex()+" on "+t.Chain, got.Token.Hex()+" on "+task.Shorten(got.Chain, 32))
	case got.To != to:
		return wire.ErrInvalidPayment("recipient_mismatch", to.Hex(), got.To.Hex())
	case got.Amount != t.Bounty:
		return wire.ErrInvalidPayment("amount_mismatch", t.Bounty.Atomic(), got.Amount.Atomic())
	case got.ValidAfter >= now.Unix():
		return wire.ErrInvalidPayment("not_yet_valid", "before "+unix(now.Unix()), unix(got.ValidAfter))
	case got.ValidBefore <= now.Unix() || got.ValidBefore > latest.Add(clockSlack).Unix():
		return wire.ErrInvalidPayment("valid_before_out_of_range", unix(now.Unix())+" to "+unix(latest.Unix()), unix(got.ValidBefore))
	}
	return nil
}

// take checks a new authorization, and returns the payment that claims it for the task.
func (h *Host) take(ctx context.Context, t *task.Task, to common.Address, transfer escrow.Transfer) (*escrow.Payment, error) {
	switch known, err := h.env.Book.Get(escrow.RefOf(escrow.Income, transfer.Name())); {
	case err == nil:
		return nil, wire.ErrReused(known.Request)
	case !errors.Is(err, store.ErrNotFound):
		return nil, err
	}
	if err := bind(t, to, transfer, time.Now()); err != nil {
		return nil, err
	}
	since, err := h.env.Token.Verify(ctx, transfer)
	refused, invalid := errors.AsType[*escrow.Refusal](err)
	switch {
	case errors.Is(err, escrow.ErrUsed):
		return nil, wire.ErrReused("")
	case invalid && refused.Reason == escrow.ReasonInsufficientBalance:
		return nil, fault.WithStatus(http.StatusPaymentRequired, "insufficient_funds", "%s", refused.Detail)
	case invalid:
		return nil, fault.New("payment_invalid", "%s", refused.Detail).With(map[string]any{"reason": refused.Reason})
	case err != nil:
		h.env.Log.Warn("cannot check a bounty's payment", "error", err)
		return nil, fault.New("facilitator_unavailable", "the payment could not be checked, and was not used; try again")
	}
	return &escrow.Payment{Kind: escrow.Income, Transfer: transfer, Request: t.ID.String(), Since: since, Held: true}, nil
}

// takeDeposit is take for a house, at posting or at Fund.
func (h *Host) takeDeposit(ctx context.Context, t *task.Task, a *wire.Act) (*escrow.Payment, error) {
	if why := h.closed(ctx); why != "" {
		return nil, wire.NoEscrow("the house %s takes no deposits: %s", h.env.Self, why)
	}
	if err := cmp.Or(h.env.CheckChain(t), h.env.Limits.Check(t.Bounty, t.Poster.Human(), t.Job != nil)); err != nil {
		return nil, err
	}
	transfer, err := h.env.ReadPayment(a.Payment)
	if err != nil {
		return nil, err
	}
	if t.Vault != h.env.Vault.Address || a.Proof.Verb == task.Post && t.ID != task.DepositID(h.env.Self, transfer) {
		return nil, fault.New("bad_request", "the task does not name this house's wallet, or its id is not its deposit's")
	}
	payment, err := h.take(ctx, t, t.Vault, transfer)
	if home := a.Proof.HomeOf(t.ID); err == nil && !h.env.Allow("deposit"+string(home[:]), h.env.DepositsPerHour) {
		return nil, fault.New("rate_limited", "this house takes %d deposits an hour through each node", h.env.DepositsPerHour)
	}
	return payment, err
}

// resent reports whether an act carries the authorization that the leg already holds.
func (h *Host) resent(a *wire.Act, leg *task.Leg) bool {
	transfer, err := h.env.ReadPayment(a.Payment)
	return err == nil && leg.Carries(transfer) && !leg.Failed()
}

func (h *Host) fund(ctx context.Context, t *task.Task, c *change) (err error) {
	if t.PostedBy(&c.act.Proof) && h.resent(c.act, t.Deposit) {
		return nil
	}
	if err := t.Fundable(&c.act.Proof); err != nil {
		return err
	}
	if c.payment, err = h.takeDeposit(ctx, t, c.act); err == nil {
		c.steps = []task.Step{t.WithDeposit(task.LegOf(c.payment.Transfer, c.payment.Since), h.env.Now())}
	}
	return err
}

// acceptBounty records a poster's own payment in the same commit as the acceptance.
func (h *Host) acceptBounty(ctx context.Context, t *task.Task, c *change) error {
	a := c.act
	if _, err := t.Apply(&a.Proof, h.env.Now()); err != nil {
		return err
	}
	if t.Escrowed() || t.Payout != nil && !t.Payout.Failed() {
		if t.Payout.Is(escrow.Pending) && !t.Escrowed() && a.Payment != "" && !h.resent(a, t.Payout) {
			return task.ErrSettling
		}
		return c.apply(t, h.env.Now())
	}
	if err := cmp.Or(h.env.CheckChain(t), h.env.CanSettle(ctx)); err != nil {
		return err
	}
	if t.Payee() == (common.Address{}) {
		return task.ErrNoPayee
	}
	transfer, err := h.env.ReadPayment(a.Payment)
	if err != nil {
		return err
	}
	if c.payment, err = h.take(ctx, t, t.Payee(), transfer); err != nil {
		return err
	}
	if err := c.apply(t, h.env.Now()); err != nil {
		return err
	}
	if c.steps != nil {
		t = &c.steps[0].Task
	}
	c.steps = append(c.steps, t.WithPayout(task.LegOf(transfer, c.payment.Since), h.env.Now()))
	return nil
}

// refreshPayee asks the worker's home for its wallet of the moment. If the home is down, the last one
// that it vouched for stands, unless its chain shows a change since. The caller holds the task's lock.
func (h *Host) refreshPayee(ctx context.Context, rec *record) error {
	t := &rec.Task
	if t.Job != nil || t.Worker == nil || t.Bounty == 0 || t.Payout != nil && !t.Payout.Failed() {
		return nil
	}
	home := t.Worker.HomeOf(t.ID)
	agent, err := h.env.Ledger.Agent(t.Worker.Agent)
	if err == nil {
		home = agent.Home()
	}
	a, unanswered := h.env.Ask(ctx, home, payeeTimeout, wire.Message{Payee: t})
	p := a.Proof
	if unanswered != nil || !p.Is(task.NamePayee) || p.HomeOf(t.ID) != home || !p.Valid(h.env.Network, t.ID, t.TermsHash()) {
		if err == nil && !agent.Stranded && agent.WalletSet.After(t.SubmittedAt.Time()) && (agent.Wallet == nil || agent.Wallet.Address != t.Payee()) {
			return task.ErrNoPayee
		}
		return nil
	}
	s, err := t.Apply(p, h.env.Now())
	if err != nil || s.Kind == 0 {
		return err
	}
	return h.commit(rec, change{steps: []task.Step{s}})
}

const payeeTimeout = 3 * time.Second
