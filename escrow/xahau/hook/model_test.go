package hook_test

import (
	"maps"
	"slices"

	"github.com/stretchr/testify/require"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/dev/standin"
)

// model is the desk's rules, written a second time from the docs and sharing nothing with the C.
type model struct {
	worker xahau.Account
	agents map[xahau.Account]*modelAgent
	jobs   map[xahau.Hash]*modelJob
	// spare is the fee balance.
	spare int64
	// hookFees is what each account's own hook adds to a payment.
	hookFees map[xahau.Account]xahau.Drops
	ledger   uint32
	now      xahau.Time
}

type modelAgent struct {
	hook.Terms
	balance, withdrawing xahau.Drops
	released             map[uint32]xahau.Drops
	jobs                 int
	flight               *flight
}

type modelJob struct {
	hook.Order
	terms          hook.Terms
	status, reason string
	flight         *flight
}

// flight is a payout that the model expects.
type flight struct {
	receipt           hook.Receipt
	deskFee, payeeFee xahau.Drops
	lastLedger        uint32
}

// move is what one transaction asks of the desk. act is zero for funding.
type move struct {
	act    byte
	signer xahau.Account
	amount xahau.Drops
	terms  hook.Terms
	order  hook.Order
	cref   xahau.Hash
}

var increment = int64(standin.Reserve.Increment)

// play says whether the desk accepts the move, and returns the payout that it then emits.
func (m *model) play(hash xahau.Hash, mv move) (accepted bool, payout *flight) {
	agent := m.agents[mv.signer]
	switch mv.act {
	case hook.ActTopUp:
		m.spare += int64(mv.amount)
		return true, nil
	case 0:
		if agent == nil {
			if mv.amount < hook.MinDeposit || m.spare <= hook.FeeFloor {
				return false, nil
			}
			agent = &modelAgent{released: map[uint32]xahau.Drops{}}
			m.agents[mv.signer], m.spare = agent, m.spare-increment
		}
		agent.balance, agent.Terms = agent.balance+mv.amount, mv.terms
		return true, nil
	case hook.ActTerms:
		if agent != nil {
			agent.Terms = mv.terms
		}
		return agent != nil, nil
	case hook.ActOpen:
		return m.open(hash, mv.signer, mv.order), nil
	case hook.ActWithdraw:
		return m.withdraw(mv.signer)
	}
	return m.end(mv)
}

func (m *model) open(cref xahau.Hash, signer xahau.Account, o hook.Order) bool {
	if o.Agent == (xahau.Account{}) {
		o.Agent = signer
	}
	agent := m.agents[o.Agent]
	if agent == nil || signer != o.Agent && signer != agent.Issuer || m.spare <= hook.FeeFloor || !slices.Contains(agent.Providers, o.Provider) ||
		o.Amount < hook.MinJob || o.Amount > agent.balance || o.Deadline <= m.now || o.Deadline > m.now+hook.MaxJobSeconds {
		return false
	}
	agent.balance -= o.Amount
	agent.jobs++
	m.jobs[cref], m.spare = &modelJob{Order: o, terms: agent.Terms}, m.spare-increment
	return true
}

func (m *model) busy(f *flight) bool { return f != nil && m.ledger <= f.lastLedger+1 }

// launch replaces a lapsed payout with a new one. It is nil if the amount would not cover the fee.
func (m *model) launch(lapsed *flight, receipt hook.Receipt) *flight {
	const ownFee = 10 + 6 + 119 + callbackCount
	f := &flight{receipt: receipt, payeeFee: ownFee + m.hookFees[receipt.PaidTo], lastLedger: m.ledger + hook.PayoutWindow}
	if m.spare >= hook.FeeSpare+hook.FeeAllowance {
		f.deskFee = min(f.payeeFee, hook.FeeAllowance)
		f.payeeFee -= f.deskFee
	}
	if receipt.Amount <= f.payeeFee {
		return nil
	}
	if m.spare -= int64(f.deskFee); lapsed != nil {
		m.spare += int64(lapsed.deskFee)
	}
	f.receipt.Timestamp = m.now
	return f
}

func (m *model) withdraw(account xahau.Account) (bool, *flight) {
	agent := m.agents[account]
	if agent == nil || m.busy(agent.flight) {
		return false, nil
	}
	amount := agent.balance + agent.withdrawing
	if amount == 0 {
		return m.forget(account), nil
	}
	f := m.launch(agent.flight, hook.Receipt{Status: hook.Withdrawn, Reason: "none", Amount: amount, PaidTo: account})
	if f != nil {
		agent.balance, agent.withdrawing, agent.flight = 0, amount, f
	}
	return f != nil, f
}

func (m *model) forget(account xahau.Account) bool {
	if agent := m.agents[account]; agent.balance > 0 || agent.jobs > 0 {
		return false
	}
	delete(m.agents, account)
	m.spare += increment
	return true
}

func (m *model) end(mv move) (bool, *flight) {
	job := m.jobs[mv.cref]
	if job == nil || m.busy(job.flight) {
		return false, nil
	}
	released, open, byWorker := m.agents[job.Agent].released, job.status == "", mv.signer == m.worker
	status, reason := job.status, job.reason
	switch late := m.now > job.Deadline; {
	case mv.act == hook.ActRelease && open && byWorker && !late:
		status, reason = hook.Released, "none"
		if job.Amount > job.terms.JobCap {
			status, reason = hook.Blocked, "per_job_cap"
		} else if released[m.now.Day()]+job.Amount > job.terms.DayCap {
			status, reason = hook.Blocked, "per_day_cap"
		}
	case mv.act == hook.ActReturn && open && byWorker:
		status, reason = hook.Returned, "bad_proofs"
	case mv.act == hook.ActTimeout && late && open:
		status, reason = hook.Returned, "timeout"
	case mv.act == hook.ActTimeout && late && status == hook.Released:
		status, reason = hook.Returned, "payout_failed_timeout"
	case mv.act == hook.ActTimeout && late:
	case mv.act == hook.ActResend && !open && (status != hook.Released || byWorker || mv.signer == job.Provider):
	default:
		return false, nil
	}
	receipt := hook.Receipt{Status: status, Reason: reason, ProofTypes: []string{"toploc"}, JobHash: job.JobHash, Cref: mv.cref, Amount: job.Amount, PaidTo: job.Agent}
	if status == hook.Released {
		receipt.PaidTo = job.Provider
	}
	f := m.launch(job.flight, receipt)
	if f == nil {
		return false, nil
	}
	if open && status == hook.Released {
		released[m.now.Day()] += job.Amount
	}
	job.status, job.reason, job.flight = status, reason, f
	return true, f
}

// land books a payout that reached a ledger.
func (m *model) land(f *flight, paid bool) {
	left := f.receipt.Amount - f.payeeFee
	if paid {
		left = 0
	}
	if f.receipt.Status == hook.Withdrawn {
		agent := m.agents[f.receipt.PaidTo]
		agent.balance, agent.withdrawing, agent.flight = agent.balance+left, 0, nil
		m.forget(f.receipt.PaidTo)
		return
	}
	job := m.jobs[f.receipt.Cref]
	if !paid && job.status == hook.Released {
		job.Amount, job.flight = left, nil
		return
	}
	m.agents[job.Agent].balance += left
	m.agents[job.Agent].jobs--
	delete(m.jobs, f.receipt.Cref)
	m.spare += increment
}

// matches compares the model with the hook's state.
func (m *model) matches(t require.TestingT, books hook.Books) {
	require.ElementsMatch(t, slices.Collect(maps.Keys(m.agents)), slices.Collect(maps.Keys(books.Agents)))
	for account, want := range m.agents {
		got := books.Agents[account]
		require.Equal(t, []any{want.Terms, want.balance, want.withdrawing, want.jobs}, []any{got.Terms(), got.Balance, got.Withdrawing, int(got.Jobs)})
	}
	require.Len(t, books.Jobs, len(m.jobs))
	for cref, want := range m.jobs {
		require.Equal(t, want.Amount, books.Jobs[cref].Amount)
	}
}
