package house

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"hanse/escrow"
	"hanse/internal/money"
	"hanse/internal/store"
)

// clockSlack is how far a house's clock may differ from the payment chain's.
const clockSlack = 2 * time.Minute

// judge touches no network, disk or clock. Each finding rests on something that the chain has shown.
func judge(block uint64, wallet common.Address, purses map[common.Address]purse, files []*file) Report {
	r := Report{Block: block, Wallet: wallet, Findings: []Finding{}}
	owed, seen := map[common.Address]money.Amount{}, map[escrow.Name]string{}
	for _, f := range files {
		if f.untraced() {
			r.Untraced++
		}
		if !f.funded() {
			if f.Arrival.State == escrow.Settled && f.Arrival.Block <= block {
				r.Fail("missing_deposit", f.For, "the house calls the task funded, but its deposit is not on the chain")
			}
			continue
		}
		name := f.Deposit.Name()
		if other, twice := seen[name]; twice {
			r.Fail("deposit_reused", f.For, "its deposit also stands for %s", other)
		}
		seen[name] = f.For
		if stillOwed := r.judgeExit(f); stillOwed {
			owed[f.Deposit.To] = min(owed[f.Deposit.To]+f.Deposit.Amount, money.Max)
		}
	}
	for _, owner := range slices.SortedFunc(maps.Keys(purses), common.Address.Cmp) {
		if r.Wallet == (common.Address{}) {
			r.Wallet = owner
		}
		p := purses[owner]
		r.Balance, r.Owed = min(r.Balance+p.balance, money.Max), min(r.Owed+owed[owner], money.Max)
		if p.balance < owed[owner] {
			r.Fail("shortfall", "", "it owes %s, and its wallet %s holds %s", owed[owner], owner, p.balance)
		}
		if p.frozen != nil && (owner == wallet || owed[owner] > 0) {
			r.Fail("frozen", "", "it cannot pay: %v", p.frozen)
		}
	}
	return r
}

// funded reports whether the deposit reached the wallet. A house that owns to a spent nonce answers for it.
func (f *file) funded() bool {
	if f.fact.Arrival != nil {
		return f.fact.Arrival.Pays(f.Deposit)
	}
	return f.arrived && f.Arrival.State == escrow.Settled
}

// judgeExit counts a funded deposit. An exit that was not traced is taken to have gone where the task allows.
func (r *Report) judgeExit(f *file) (stillOwed bool) {
	exit := f.fact.Exit
	switch {
	case !f.left:
		r.Held++
		return true
	case exit == nil && !f.mayLeave():
		r.Fail("wrong_payout", f.For, "its deposit's one exit has been used, which the task does not allow")
		return true
	case f.Refundable && (exit == nil || f.refunded()):
		r.Refunded++
		return false
	case exit == nil || f.released():
		r.Released++
		return false
	}
	r.Fail("wrong_payout", f.For, "its deposit's one exit sent %s to %s in transaction %s, which the task does not allow", exit.Amount, exit.To, exit.Transaction)
	return true
}

func (f *file) refunded() bool {
	return f.fact.Exit.Amount == f.Deposit.Amount && f.fact.Exit.To == f.Deposit.From
}

func (f *file) released() bool {
	exit := f.fact.Exit
	inTime := exit.Time.Sub(f.fact.Arrival.Time) >= f.Wait-clockSlack
	return exit.Amount == f.Deposit.Amount && exit.To == f.Payee && f.Payee != common.Address{} && inTime
}

// Cleared counts the finished deposits that audits no longer look at.
type Cleared struct {
	Released, Refunded, Untraced int
}

// Take counts a debt, unless it is open or this node knows of anything against it. It asks nothing of the payment chain.
func (c *Cleared) Take(memory *store.Store, debt Debt) (taken bool) {
	files, err := loadFiles(memory, []Debt{debt})
	if err != nil || !files[0].calledFinished(math.MaxUint64) {
		return false
	}
	r := judge(math.MaxUint64, debt.Deposit.To, nil, files)
	if len(r.Findings) > 0 {
		return false
	}
	*c = Cleared{c.Released + r.Released, c.Refunded + r.Refunded, c.Untraced + r.Untraced}
	return true
}

// Include adds the deposits that the audit was not given.
func (r *Report) Include(c Cleared) {
	r.Released += c.Released
	r.Refunded += c.Refunded
	r.Untraced += c.Untraced
}
