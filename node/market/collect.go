package market

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/fault"
	"hanse/internal/store"
	"hanse/ledger/identity"
)

// This file is how a host takes an authorization from a poster.

// clockSlack allows for a poster's clock being ahead.
const clockSlack = time.Minute

func errReused(taskID string) error {
	e := fault.New("authorization_reused", "that authorization's nonce was already used; it buys nothing more")
	if _, err := ParseID(taskID); err == nil {
		e.Details = map[string]any{"task_id": taskID}
	}
	return e
}

func errInvalidPayment(reason, expected, got string) error {
	return with(fault.New("payment_invalid", "the payment does not fit: %s (expected %s, got %s)", reason, expected, got),
		map[string]any{"reason": reason, "expected": expected, "got": got})
}

// bind holds an authorization to what was asked for.
func bind(t *Task, to common.Address, got escrow.Transfer, now time.Time) error {
	unix := func(seconds int64) string { return strconv.FormatInt(seconds, 10) }
	switch latest := now.Add(offerLifetime); {
	case got.Chain != t.Chain || got.Token != t.Token:
		return errInvalidPayment("requirements_mismatch", t.Token.Hex()+" on "+t.Chain, got.Token.Hex()+" on "+shorten(got.Chain, 32))
	case got.To != to:
		return errInvalidPayment("recipient_mismatch", to.Hex(), got.To.Hex())
	case got.Amount != t.Bounty:
		return errInvalidPayment("amount_mismatch", t.Bounty.Atomic(), got.Amount.Atomic())
	case got.ValidAfter >= now.Unix():
		return errInvalidPayment("not_yet_valid", "before "+unix(now.Unix()), unix(got.ValidAfter))
	case got.ValidBefore <= now.Unix() || got.ValidBefore > latest.Add(clockSlack).Unix():
		return errInvalidPayment("valid_before_out_of_range", unix(now.Unix())+" to "+unix(latest.Unix()), unix(got.ValidBefore))
	}
	return nil
}

// canSettle refuses before anyone signs, if this node could not put a transfer on the chain.
func (m *Market) canSettle(ctx context.Context) error {
	if m.cfg.Rail == nil {
		return errNoPayments
	}
	if _, err := m.cfg.Rail.Ready(ctx); err != nil {
		m.cfg.Log.Debug("bounties cannot be settled", "error", err)
		return errNoPayments
	}
	return nil
}

// take checks a new authorization, and returns the payment that claims it for the task.
func (m *Market) take(ctx context.Context, t *Task, to common.Address, transfer escrow.Transfer) (*escrow.Payment, error) {
	switch known, err := m.cfg.Book.Get(escrow.RefOf(escrow.Income, transfer.Name())); {
	case err == nil:
		return nil, errReused(known.Request)
	case !errors.Is(err, store.ErrNotFound):
		return nil, err
	}
	if err := bind(t, to, transfer, time.Now()); err != nil {
		return nil, err
	}
	since, err := m.cfg.Rail.Verify(ctx, transfer)
	refused, invalid := errors.AsType[*x402.InvalidError](err)
	switch {
	case errors.Is(err, x402.ErrUsed):
		return nil, errReused("")
	case invalid && refused.Reason == x402.ReasonInsufficientBalance:
		return nil, fault.WithStatus(http.StatusPaymentRequired, "insufficient_funds", "%s", refused.Detail)
	case invalid:
		return nil, with(fault.New("payment_invalid", "%s", refused.Detail), map[string]any{"reason": refused.Reason})
	case err != nil:
		m.cfg.Log.Warn("cannot check a bounty's payment", "error", err)
		return nil, fault.New("facilitator_unavailable", "the payment could not be checked, and was not used; try again")
	}
	return &escrow.Payment{Kind: escrow.Income, Transfer: transfer, Request: t.ID.String(), Since: since, Held: true}, nil
}

// takeDeposit is take for a house, at posting or at Fund.
func (m *Market) takeDeposit(ctx context.Context, t *Task, a *act) (*escrow.Payment, error) {
	if err := m.takesDeposits(ctx); err != nil {
		return nil, err
	}
	if err := cmp.Or(m.checkChain(t), m.limits().check(t.Bounty, t.Poster.human(), t.Job != nil)); err != nil {
		return nil, err
	}
	if a.Payment == "" {
		return nil, errPaymentRequired
	}
	transfer, _, err := x402.ReadPayment(a.Payment)
	if err != nil {
		return nil, errMalformedPayment(err)
	}
	if t.Vault != m.vault(m.self).Address || a.Proof.Verb == Post && t.ID != depositID(m.self, transfer) {
		return nil, badRequest("the task does not name this house's wallet, or its id is not its deposit's")
	}
	payment, err := m.take(ctx, t, t.Vault, transfer)
	if home := a.Proof.home(t.ID); err == nil && !m.allow("deposit"+string(home[:]), m.cfg.DepositsPerHour) {
		return nil, fault.New("rate_limited", "this house takes %d deposits an hour through each node", m.cfg.DepositsPerHour)
	}
	return payment, err
}

// resent reports whether an act carries the authorization that the leg already holds.
func resent(a *act, leg *Leg) bool {
	transfer, _, err := x402.ReadPayment(a.Payment)
	return err == nil && leg.carries(transfer) && !leg.failed()
}

func (m *Market) fund(ctx context.Context, t *Task, c *change) (err error) {
	if t.postedBy(&c.act.Proof) && resent(c.act, t.Deposit) {
		return nil
	}
	if err := t.fundable(&c.act.Proof); err != nil {
		return err
	}
	if c.payment, err = m.takeDeposit(ctx, t, c.act); err == nil {
		c.steps = []step{t.deposit(legOf(c.payment.Transfer, c.payment.Since), m.now())}
	}
	return err
}

// acceptBounty records a poster's own payment in the same commit as the acceptance.
func (m *Market) acceptBounty(ctx context.Context, t *Task, c *change) error {
	a := c.act
	if _, err := t.act(&a.Proof, m.now()); err != nil {
		return err
	}
	if t.Escrowed() || t.Payout != nil && !t.Payout.failed() {
		if t.Payout.is(escrow.Pending) && !t.Escrowed() && a.Payment != "" && !resent(a, t.Payout) {
			return errSettling
		}
		return c.apply(t, m.now())
	}
	if err := cmp.Or(m.checkChain(t), m.canSettle(ctx)); err != nil {
		return err
	}
	if t.Payee() == (common.Address{}) {
		return errNoPayee
	}
	if a.Payment == "" {
		return errPaymentRequired
	}
	transfer, _, err := x402.ReadPayment(a.Payment)
	if err != nil {
		return errMalformedPayment(err)
	}
	if c.payment, err = m.take(ctx, t, t.Payee(), transfer); err != nil {
		return err
	}
	if err := c.apply(t, m.now()); err != nil {
		return err
	}
	if c.steps != nil {
		t = &c.steps[0].task
	}
	c.steps = append(c.steps, t.payOut(legOf(transfer, c.payment.Since), m.now()))
	return nil
}

// refreshPayee asks the worker's home for its wallet of the moment. If the home is down, the last one
// that it vouched for stands, unless its chain shows a change since. The caller holds the task's lock.
func (m *Market) refreshPayee(ctx context.Context, h *hosted) error {
	t := &h.Task
	if t.Job != nil || t.Worker == nil || t.Bounty == 0 || t.Payout != nil && !t.Payout.failed() {
		return nil
	}
	home := t.Worker.home(t.ID)
	agent, err := m.cfg.Ledger.Agent(t.Worker.Agent)
	if err == nil {
		home = agent.Home()
	}
	a, unanswered := m.ask(ctx, home, payeeTimeout, message{Payee: t})
	p := a.Proof
	if unanswered != nil || !p.is(namePayee) || p.home(t.ID) != home || !p.valid(m.network, t.ID, t.termsHash()) {
		if err == nil && !agent.Stranded && agent.WalletSet.After(t.SubmittedAt.Time()) && (agent.Wallet == nil || agent.Wallet.Address != t.Payee()) {
			return errNoPayee
		}
		return nil
	}
	s, err := t.act(p, m.now())
	if err != nil || s.kind == 0 {
		return err
	}
	return m.commit(h, change{steps: []step{s}})
}

const payeeTimeout = 3 * time.Second

// vouchForPayee tells a task's host where this node's agent is paid. A wallet is public anyway.
func (m *Market) vouchForPayee(from identity.NodeKey, t *Task) (*Proof, error) {
	if t.ID.Host() != from || t.Worker == nil || !t.Worker.valid(m.network, t.ID, t.termsHash()) ||
		!m.livedAt(t.Worker, t.ID) || m.checkActor(Actor{agent: t.Worker.Agent}) != nil {
		return nil, forbidden("no agent of this node holds that task")
	}
	wallet, err := m.walletOf(t.Worker.Agent, t)
	if undecided(err) {
		return nil, err
	}
	return new(m.vouch(Proof{Verb: namePayee, Agent: t.Worker.Agent, Wallet: wallet}, t.ID, t.termsHash())), nil
}
