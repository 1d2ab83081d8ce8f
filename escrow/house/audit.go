package house

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"golang.org/x/sync/errgroup"

	"hanse/escrow"
	"hanse/escrow/wallet"
	"hanse/internal/money"
	"hanse/internal/store"
)

const (
	// auditedPrefix keeps the block of each wallet's last audit.
	auditedPrefix = "house-audited/"
	tracers       = 4
)

// Debt is a deposit that a house's chain names, and where that chain lets it go.
type Debt struct {
	// For is the task.
	For     string
	Deposit escrow.Transfer
	Since   uint64
	// Arrival and Exit are the house's word.
	Arrival, Exit escrow.Outcome
	// Payee may have it, if not zero, once it has been held for Wait. Refundable lets it go back.
	Payee      common.Address
	Wait       time.Duration
	Refundable bool
}

func (d *Debt) mayLeave() bool { return d.Refundable || d.Payee != common.Address{} }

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
	Held     int `json:"held"`
	Released int `json:"released"`
	Refunded int `json:"refunded"`
	// Untraced counts the deposits with a transfer whose recipient this node has not yet read on the chain.
	Untraced int       `json:"untraced"`
	Findings []Finding `json:"findings"`
}

// Fail adds a finding.
func (r *Report) Fail(code, task, format string, args ...any) {
	r.Findings = append(r.Findings, Finding{code, task, fmt.Sprintf(format, args...)})
}

// Audit checks every open deposit against the token's state, and a sample of the finished ones, so that
// its cost does not grow with the house's history.
type Audit struct {
	View   escrow.View
	Memory *store.Store
	// Full checks every deposit. It keeps its progress, so one that is cut short can be run again.
	Full bool
}

// purse is a wallet of the house at the audit's block.
type purse struct {
	balance money.Amount
	// frozen is why the token would not let it pay, if so.
	frozen error
}

// Run takes debts that are no older than the view. wallet is the one that the house names now, or zero.
func (a Audit) Run(ctx context.Context, wallet common.Address, debts []Debt) (Report, error) {
	files, err := loadFiles(a.Memory, debts)
	if err != nil {
		return Report{}, err
	}
	// The block's state is read first, before the chain node forgets it.
	purses, err := a.readPurses(ctx, wallet, debts)
	if err != nil {
		return Report{}, err
	}
	if err := a.readNonces(ctx, files); err != nil {
		return Report{}, err
	}
	if err := a.trace(ctx, wallet, files); err != nil {
		return Report{}, err
	}
	return judge(a.View.Height(), wallet, purses, files), nil
}

func (a Audit) readPurses(ctx context.Context, wallet common.Address, debts []Debt) (map[common.Address]purse, error) {
	purses := map[common.Address]purse{}
	if wallet != (common.Address{}) {
		purses[wallet] = purse{}
	}
	for i := range debts {
		purses[debts[i].Deposit.To] = purse{}
	}
	for owner := range purses {
		balance, err := a.View.Balance(ctx, owner)
		if err != nil {
			return nil, err
		}
		frozen := a.View.Frozen(ctx, owner)
		if frozen != nil && !errors.Is(frozen, escrow.ErrPaused) && !errors.Is(frozen, escrow.ErrBlacklisted) {
			return nil, frozen
		}
		purses[owner] = purse{balance, frozen}
	}
	return purses, nil
}

// readNonces asks the token which deposits have arrived and left. The house's word stands for those that are not asked about.
func (a Audit) readNonces(ctx context.Context, files []*file) error {
	asked := toRead(files, a.View.Height(), a.Full)
	var nonces []escrow.Transfer
	for _, f := range asked {
		nonces = append(nonces, f.Deposit, wallet.ExitOf(f.Deposit))
	}
	used, err := a.View.Used(ctx, nonces...)
	if err != nil {
		return err
	}
	var changed []*file
	for i, f := range asked {
		before := f.fact
		f.noteNonces(a.View, used[2*i], used[2*i+1])
		if f.fact != before {
			changed = append(changed, f)
		}
	}
	return saveFacts(a.Memory, a.View, changed...)
}

// trace reads where the money of some deposits went.
func (a Audit) trace(ctx context.Context, wallet common.Address, files []*file) error {
	key := fmt.Sprintf("%s%x", auditedPrefix, wallet[:])
	audited, err := store.OrZero(store.Load[uint64](a.Memory, key))
	if err != nil {
		return err
	}
	chosen := toTrace(files, audited, a.Full)
	tracing, ctx := errgroup.WithContext(ctx)
	tracing.SetLimit(tracers)
	for _, f := range chosen {
		tracing.Go(func() error { return a.traceOne(ctx, f) })
	}
	if err := tracing.Wait(); err != nil || len(chosen) == 0 && audited > 0 {
		return err
	}
	return a.Memory.Save(key, a.View.Height())
}

func (a Audit) traceOne(ctx context.Context, f *file) error {
	for {
		before := f.fact
		err := f.traceOn(ctx, a.View)
		if f.fact != before {
			err = errors.Join(err, saveFacts(a.Memory, a.View, f))
		}
		if err != nil || !a.Full || f.fact.Next == 0 {
			return err
		}
	}
}
