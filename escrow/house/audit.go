package house

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"golang.org/x/sync/errgroup"

	"hanse/escrow"
	"hanse/escrow/x402"
	"hanse/internal/money"
	"hanse/internal/store"
)

const (
	// factPrefix keeps what the payment chain has said for good, so that an audit asks only what is new.
	factPrefix = "house-fact/"
	tracers    = 4
	// clockSlack is how far a house's clock may differ from the payment chain's.
	clockSlack = 2 * time.Minute
)

// Debt is a deposit that a house's chain names, and where that chain lets it go.
type Debt struct {
	// For is the task.
	For     string
	Deposit escrow.Transfer
	Since   uint64
	// Arrival and Exit are the house's word. They say only where to look.
	Arrival, Exit escrow.Outcome
	// Payee may have it, if not zero, once it has been held for Wait. Refundable lets it go back.
	Payee      common.Address
	Wait       time.Duration
	Refundable bool
}

// Finding is one reason why a house fails its audit.
type Finding struct {
	Code    string `json:"code"`
	Task    string `json:"task_id,omitzero"`
	Message string `json:"message"`
}

// Report sets what a house owes against what it holds, at one block.
type Report struct {
	Block   uint64         `json:"block"`
	Wallet  common.Address `json:"wallet"`
	Balance money.Amount   `json:"balance_atomic"`
	Owed    money.Amount   `json:"owed_atomic"`
	// Held, Released and Refunded count the deposits that reached the wallet.
	Held     int       `json:"held"`
	Released int       `json:"released"`
	Refunded int       `json:"refunded"`
	Findings []Finding `json:"findings"`
}

// Fail adds a finding.
func (r *Report) Fail(code, task, format string, args ...any) {
	r.Findings = append(r.Findings, Finding{code, task, fmt.Sprintf(format, args...)})
}

// fact is what the payment chain did with a debt. A nil Use is a nonce that was not spent.
type fact struct {
	Arrival *x402.Use `json:"arrival,omitzero"`
	Exit    *x402.Use `json:"exit,omitzero"`
}

// Audit takes nothing on the house's word but the list of debts, which must be no older than the view.
// wallet is the one that the house names now, or zero.
func Audit(ctx context.Context, view x402.View, memory *store.Store, wallet common.Address, debts []Debt) (Report, error) {
	facts, unknown := make([]fact, len(debts)), []int{}
	var nonces []escrow.Transfer
	balances := map[common.Address]money.Amount{wallet: 0}
	delete(balances, common.Address{})
	for i, debt := range debts {
		var err error
		balances[debt.Deposit.To] = 0
		if facts[i], err = store.Load[fact](memory, debt.key()); err != nil && !errors.Is(err, store.ErrNotFound) {
			return Report{}, err
		}
		if f := facts[i]; err != nil || f.Exit == nil && f.Arrival != nil && f.Arrival.Pays(debt.Deposit) {
			unknown, nonces = append(unknown, i), append(nonces, debt.Deposit, ExitOf(debt.Deposit))
		}
	}
	// The block's state is read first, before the chain node forgets it.
	used, err := view.Used(ctx, nonces...)
	for owner := range balances {
		if err == nil {
			balances[owner], err = view.Balance(ctx, owner)
		}
	}
	if err != nil {
		return Report{}, err
	}
	tracing, ctx := errgroup.WithContext(ctx)
	tracing.SetLimit(tracers)
	for n, i := range unknown {
		tracing.Go(func() error { return debts[i].trace(ctx, view, memory, &facts[i], used[2*n], used[2*n+1]) })
	}
	if err := tracing.Wait(); err != nil {
		return Report{}, err
	}
	return judge(view.Height(), wallet, balances, debts, facts), nil
}

func (d *Debt) key() string {
	return fmt.Sprintf("%s%s/%x/%d/%d", factPrefix, d.Deposit.Name(), d.Deposit.To[:], d.Deposit.Amount, d.Deposit.ValidBefore)
}

// trace completes a fact, and stores as much of it as is final.
func (d *Debt) trace(ctx context.Context, view x402.View, memory *store.Store, f *fact, arrived, left bool) error {
	known := *f
	if f.Arrival == nil {
		// A payer can spend a nonce elsewhere long after its deposit expired.
		last := view.Height()
		expired, err := view.ExpiredBy(ctx, d.Deposit, d.Arrival.Block)
		if expired {
			last = d.Arrival.Block
		}
		if err == nil && arrived {
			var use x402.Use
			if use, err = view.Trace(ctx, d.Deposit, d.Arrival.Transaction, d.Since-min(d.Since, 64), last); err == nil {
				f.Arrival = &use
			} else if errors.Is(err, x402.ErrNoUse) && !expired {
				// The nonce is spent and the house does not show where, so it answers for it.
				f.Arrival = &x402.Use{To: d.Deposit.To, Amount: d.Deposit.Amount, Block: view.Height() + 1}
			}
		}
		if err != nil && !errors.Is(err, x402.ErrNoUse) {
			return err
		}
		if f.Arrival == nil && !expired {
			return nil
		}
	}
	if left && f.Arrival != nil && f.Arrival.Pays(d.Deposit) {
		use, err := view.Trace(ctx, ExitOf(d.Deposit), d.Exit.Transaction, f.Arrival.Block, view.Height())
		if err != nil && !errors.Is(err, x402.ErrNoUse) {
			return err
		}
		f.Exit = &use
	}
	final := *f
	if f.Exit != nil && (f.Exit.Block == 0 || !view.Final(f.Exit.Block, d.Deposit.Amount)) {
		final.Exit = nil
	}
	if f.Arrival != nil && (final == known || !view.Final(f.Arrival.Block, d.Deposit.Amount)) {
		return nil
	}
	return memory.Update(func(tx *store.Tx) error { return tx.Save(d.key(), final) })
}

// judge touches no network, disk or clock.
func judge(block uint64, wallet common.Address, balances map[common.Address]money.Amount, debts []Debt, facts []fact) Report {
	r := Report{Block: block, Wallet: wallet, Findings: []Finding{}}
	owed, seen := map[common.Address]money.Amount{}, map[escrow.Name]string{}
	for i, d := range debts {
		arrival, exit := facts[i].Arrival, facts[i].Exit
		if arrival == nil || !arrival.Pays(d.Deposit) {
			if d.Arrival.State == escrow.Settled && d.Arrival.Block <= block {
				r.Fail("missing_deposit", d.For, "the house calls the task funded, but its deposit is not on the chain")
			}
			continue
		}
		if other, twice := seen[d.Deposit.Name()]; twice {
			r.Fail("deposit_reused", d.For, "its deposit also stands for %s", other)
		}
		seen[d.Deposit.Name()] = d.For
		switch whole := exit != nil && exit.Amount == d.Deposit.Amount; {
		case exit == nil:
			r.Held++
		case whole && d.Refundable && exit.To == d.Deposit.From:
			r.Refunded++
			continue
		case whole && exit.To == d.Payee && d.Payee != common.Address{} && exit.Time.Sub(arrival.Time) >= d.Wait-clockSlack:
			r.Released++
			continue
		default:
			r.Fail("wrong_payout", d.For, "its deposit's one exit sent %s to %s in transaction %s, which the task does not allow", exit.Amount, exit.To, exit.Transaction)
		}
		owed[d.Deposit.To] = min(owed[d.Deposit.To]+d.Deposit.Amount, money.Max)
	}
	for _, owner := range slices.SortedFunc(maps.Keys(balances), common.Address.Cmp) {
		if r.Wallet == (common.Address{}) {
			r.Wallet = owner
		}
		r.Balance, r.Owed = min(r.Balance+balances[owner], money.Max), min(r.Owed+owed[owner], money.Max)
		if balances[owner] < owed[owner] {
			r.Fail("shortfall", "", "it owes %s, and its wallet %s holds %s", owed[owner], owner, balances[owner])
		}
	}
	return r
}
