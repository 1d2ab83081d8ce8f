package desk

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/semaphore"

	"hanse/escrow"
	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/fault"
	"hanse/internal/keylock"
	"hanse/internal/money"
	"hanse/internal/store"
	"hanse/internal/work"
	"hanse/ledger/identity"
	"hanse/node/catalog"
)

// AgentConfig is what an Agent works with.
type AgentConfig struct {
	Site
	Catalog catalog.Catalog
	Network identity.NetworkID
	Key     *xahau.Key
	MaxFee  xahau.Drops
	// XAHPrice turns a job's price and each fee into the dollars that the node's budget counts.
	XAHPrice money.Amount
}

// Agent is the node's own account at the desk.
type Agent struct {
	AgentConfig
	Sender *xahau.Sender
	asks   *work.Queue[string]
	ids    keylock.Locks[string]
	// terms is held from reading the terms until their change is validated.
	terms *semaphore.Weighted
}

// OpenAgent follows the jobs that were open at the last stop.
func OpenAgent(cfg AgentConfig) (*Agent, error) {
	a := &Agent{AgentConfig: cfg, terms: semaphore.NewWeighted(1)}
	countFee := func(tx *store.Tx, fee xahau.Drops) error { return escrow.Release(tx, "", 0, a.inDollars(fee)) }
	a.Sender = xahau.NewSender(a.Ledger, a.Key, a.Store, a.MaxFee, countFee)
	a.asks = work.New(work.Options{Kind: "desk job", Log: a.Log, Monitor: a.Monitor}, a.follow)
	return a, a.asks.Resume(a.Store, a.key("asking"), strings.Clone)
}

// Close leaves open jobs on disk for the next OpenAgent.
func (a *Agent) Close() { a.asks.Close() }

// Standing is the node's money on the ledger and at the desk.
type Standing struct {
	Account xahau.Account `json:"account"`
	Desk    xahau.Account `json:"desk"`
	// Wallet is the account's own balance, reserve included.
	Wallet xahau.Drops `json:"wallet_atomic"`
	// Balance is at the desk and held by no job.
	Balance  xahau.Drops `json:"balance_atomic"`
	OpenJobs int         `json:"open_jobs"`
	Terms    *hook.Terms `json:"terms,omitzero"`
	Problem  string      `json:"problem,omitempty"`
}

// record is the zero Agent, with no caps, for an account that has not funded the desk.
func (a *Agent) record(ctx context.Context) (record hook.Agent, known bool, err error) {
	record, err = a.Desk.Agent(ctx, a.Ledger, a.Sender.Account, xahau.Newest)
	if errors.Is(err, xahau.ErrNoEntry) {
		return hook.Agent{JobCap: hook.NoCap, DayCap: hook.NoCap}, false, nil
	}
	return record, err == nil, err
}

// Standing gives the address even when the ledger cannot be read.
func (a *Agent) Standing(ctx context.Context) Standing {
	s := Standing{Account: a.Sender.Account, Desk: a.Desk.Account()}
	root, err := a.Ledger.Account(ctx, s.Account, xahau.Newest)
	if err == nil {
		var record hook.Agent
		var known bool
		if record, known, err = a.record(ctx); known {
			s.Terms = new(record.Terms())
		}
		s.Wallet, s.Balance, s.OpenJobs = root.Balance, record.Balance+record.Withdrawing, int(record.Jobs)
	}
	if err != nil {
		s.Problem = err.Error()
	}
	return s
}

// Funding deposits an amount, which may be zero, and changes the terms that are not nil.
type Funding struct {
	Amount xahau.Drops `json:"amount_atomic"`
	// Providers pins whom the node asks. An empty list lets it choose again.
	Providers *[]xahau.Account `json:"providers,omitzero"`
	JobCap    *xahau.Drops     `json:"job_cap_atomic,omitzero"`
	DayCap    *xahau.Drops     `json:"day_cap_atomic,omitzero"`
	Issuer    *xahau.Account   `json:"issuer,omitzero"`
}

// choices is what the operator has said, which the ledger cannot tell from what a desk's founder planted.
type choices struct {
	Pinned []xahau.Account `json:"pinned"`
	Issuer xahau.Account   `json:"issuer"`
}

func (a *Agent) choices() (choices, error) {
	return store.OrZero(store.Load[choices](a.Store, a.key("choices")))
}

// Fund sends money only to a desk that passes its audit.
func (a *Agent) Fund(ctx context.Context, f Funding) (Standing, error) {
	if err := a.terms.Acquire(ctx, 1); err != nil {
		return Standing{}, err
	}
	defer a.terms.Release(1)
	if _, err := a.Desk.Audit(ctx, a.Ledger); err != nil {
		return Standing{}, err
	}
	record, known, err := a.record(ctx)
	if err != nil {
		return Standing{}, err
	}
	if !known && f.Amount < hook.MinDeposit {
		return Standing{}, fault.New("bad_request", "the first deposit is at least %s", xahau.Drops(hook.MinDeposit))
	}
	terms, chosen, err := a.amend(ctx, record.Terms(), f)
	if err == nil {
		err = a.Store.Save(a.key("choices"), chosen)
	}
	if err != nil {
		return Standing{}, err
	}
	tx := a.Desk.SetTerms(terms)
	if f.Amount > 0 {
		tx = a.Desk.Fund(f.Amount, terms)
	}
	if _, err := a.sendOnce(ctx, tx); err != nil {
		return Standing{}, err
	}
	return a.Standing(ctx), nil
}

func (a *Agent) amend(ctx context.Context, terms hook.Terms, f Funding) (hook.Terms, choices, error) {
	chosen, err := a.choices()
	if err != nil {
		return terms, chosen, err
	}
	if f.Issuer == nil && terms.Issuer != (xahau.Account{}) && terms.Issuer != chosen.Issuer {
		return terms, chosen, fault.New("unknown_issuer",
			"the desk lets %s spend this account's deposit, which this node never asked for; pass --issuer none, or --issuer with that address", terms.Issuer)
	}
	chosen.Pinned, chosen.Issuer = *cmp.Or(f.Providers, &chosen.Pinned), *cmp.Or(f.Issuer, &terms.Issuer)
	terms.JobCap, terms.DayCap, terms.Issuer = *cmp.Or(f.JobCap, &terms.JobCap), *cmp.Or(f.DayCap, &terms.DayCap), chosen.Issuer
	switch {
	case len(chosen.Pinned) > hook.MaxProviders:
		return terms, chosen, fault.New("bad_request", "name at most %d providers", hook.MaxProviders)
	case len(chosen.Pinned) > 0:
		terms.Providers = chosen.Pinned
	case len(terms.Providers) == 0:
		// The hook wants a name. If nobody is listed, our own will do until the first job.
		offers, _ := a.Offers(ctx)
		for _, offer := range append(offers, Offer{Provider: a.Sender.Account})[:max(1, min(len(offers), hook.MaxProviders))] {
			terms.Providers = append(terms.Providers, offer.Provider)
		}
	}
	return terms, chosen, nil
}

// name makes the provider one that the hook accepts for this agent, in place of the oldest.
func (a *Agent) name(ctx context.Context, provider xahau.Account) error {
	if err := a.terms.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.terms.Release(1)
	record, _, err := a.record(ctx)
	terms := record.Terms()
	if err != nil || slices.Contains(terms.Providers, provider) {
		return err
	}
	terms.Providers = slices.Insert(terms.Providers[:min(len(terms.Providers), hook.MaxProviders-1)], 0, provider)
	_, err = a.sendOnce(ctx, a.Desk.SetTerms(terms))
	return err
}

// sendOnce is for a transaction that nobody takes up again if its caller leaves.
func (a *Agent) sendOnce(ctx context.Context, tx xahau.Object) (*xahau.Transaction, error) {
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	sent, err := a.send(ctx, a.Sender, rand.Text(), tx)
	if err != nil && sent == nil && !xahau.NotSent(err) {
		unknown := fault.New("outcome_unknown", "the transaction was sent and may yet apply; see `hanse desk status` before trying again: %v", err)
		unknown.Charged, unknown.Retryable = true, false
		return nil, unknown
	}
	return sent, err
}

// collect sends a transaction that makes the desk pay, and returns the payout if it arrived.
func (a *Agent) collect(ctx context.Context, tx xahau.Object) (hook.Payment, error) {
	sent, err := a.sendOnce(ctx, tx)
	if err != nil {
		return hook.Payment{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	payment, err := a.Desk.AwaitPayout(ctx, a.Ledger, sent)
	if err == nil && payment.Result != xahau.Success {
		err = fmt.Errorf("%s did not take the payout (%s)", payment.Receipt.PaidTo, payment.Result)
	}
	if err != nil {
		return payment, fault.New("payout_failed", "%v; nothing is lost, so see `hanse desk status` and try again", err)
	}
	return payment, nil
}

// Withdraw takes back all that no job holds.
func (a *Agent) Withdraw(ctx context.Context) (hook.Payment, error) {
	record, _, err := a.record(ctx)
	if err != nil {
		return hook.Payment{}, err
	}
	if record.Balance+record.Withdrawing == 0 {
		return hook.Payment{}, fault.New("nothing_to_withdraw", "the desk holds no free balance for %s; open jobs: %d", a.Sender.Account, record.Jobs)
	}
	return a.collect(ctx, a.Desk.Withdraw())
}

// TopUp gives money to the desk's fee balance, for good.
func (a *Agent) TopUp(ctx context.Context, amount xahau.Drops) (feeBalance xahau.Drops, err error) {
	// A desk that owes more than it holds fails its audit, and is the one that needs this most.
	if _, err := a.Desk.Totals(ctx, a.Ledger, xahau.Newest); err != nil {
		return 0, fmt.Errorf("%s is not a desk: %w", a.Desk, err)
	}
	if _, err := a.sendOnce(ctx, a.Desk.TopUp(amount)); err != nil {
		return 0, err
	}
	return a.Desk.FeeBalance(ctx, a.Ledger)
}

// recovery is the action that frees a job's money now, if the job is in need of one.
func (a *Agent) recovery(job hook.Job, latest xahau.Ledger) (act byte, due bool) {
	switch {
	case job.Payout.InFlight(latest.Index):
		return 0, false
	case job.Status > hook.StatusReleased, job.Status == hook.StatusReleased && job.Provider == a.Sender.Account:
		return hook.ActResend, true
	}
	return hook.ActTimeout, latest.Closed > job.Deadline
}

// Reclaim ends the given job, whoever's it is. With none, it ends this account's expired jobs, and
// repeats the failed payouts that are due to it.
func (a *Agent) Reclaim(ctx context.Context, only *xahau.Hash) (payments []hook.Payment, err error) {
	latest, err := a.Ledger.Latest(ctx)
	if err != nil {
		return nil, err
	}
	books, err := a.Desk.Books(ctx, a.Ledger, latest.Index)
	if err != nil {
		return nil, err
	}
	if only != nil {
		job, ok := books.Jobs[*only]
		if !ok {
			return nil, errNoJob
		}
		if _, due := a.recovery(job, latest); !due {
			return nil, conflict("the job is %s, and its deadline is %s", job.State(latest.Index), job.Deadline.UTC())
		}
		books.Jobs = map[xahau.Hash]hook.Job{*only: job}
	}
	for cref, job := range books.Jobs {
		act, due := a.recovery(job, latest)
		if due && (only != nil || job.Agent == a.Sender.Account || job.Provider == a.Sender.Account && job.Status == hook.StatusReleased) {
			payment, failure := a.collect(ctx, a.Desk.End(act, cref))
			err = cmp.Or(err, failure)
			if failure == nil {
				payments = append(payments, payment)
			}
		}
	}
	return payments, err
}

// ErrNoDesk refuses a node that has no desk to use.
var ErrNoDesk = fault.New("no_desk",
	"this network names no Xahau desk; set url, network_id, desk and desk_api under [xahau] in config.toml, or make one with `hanse desk deploy`")
