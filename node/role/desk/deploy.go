package desk

import (
	"context"
	"fmt"

	"hanse/escrow/xahau"
	"hanse/escrow/xahau/hook"
	"hanse/internal/fault"
	"hanse/internal/store"
)

// MinDeskFunds pays for installing the hook, and leaves a fee balance over the floor.
const MinDeskFunds = 10 * xahau.XAH

// installFeeCap is the hook's price at 500 drops a byte, and half as much again.
var installFeeCap = xahau.Drops(750 * len(hook.Wasm))

// Deployment makes a locked desk.
type Deployment struct {
	Ledger *xahau.Client
	// Store lets a deployment that was cut short go on.
	Store *store.Store
	// Payer opens the two accounts with these amounts. The desk's can never be taken back.
	Payer, Desk            *xahau.Key
	Worker                 xahau.Account
	DeskFunds, WorkerFunds xahau.Drops
	MaxFee                 xahau.Drops
	Progress               func(step string)
}

// Run returns once the desk passes the audit that every agent will make.
func (d Deployment) Run(ctx context.Context) error {
	if d.DeskFunds < MinDeskFunds {
		return fault.New("bad_request", "a desk needs at least %s", MinDeskFunds)
	}
	payer := xahau.NewSender(d.Ledger, d.Payer, d.Store, d.MaxFee, nil)
	desk := xahau.NewSender(d.Ledger, d.Desk, d.Store, max(d.MaxFee, installFeeCap), nil)
	pay := func(to xahau.Account, amount xahau.Drops) xahau.Object {
		return xahau.Object{"TransactionType": "Payment", "Destination": to, "Amount": amount}
	}
	steps := []hook.Step{{Name: "fund-worker", Tx: pay(d.Worker, d.WorkerFunds)}, {Name: "fund-desk", Tx: pay(d.Desk.Account, d.DeskFunds)}}
	for i, step := range append(steps, hook.Deployment(d.Worker)...) {
		sender := desk
		if i < len(steps) {
			sender = payer
		}
		d.Progress(step.Name)
		if err := d.step(ctx, sender, step); err != nil {
			return err
		}
		if step.Name != hook.InstallStep {
			continue
		}
		if err := hook.Desk(d.Desk.Account).CheckHook(ctx, d.Ledger, xahau.Newest); err != nil {
			return fmt.Errorf("%w; the desk's key was left working", err)
		}
	}
	_, err := hook.Desk(d.Desk.Account).Audit(ctx, d.Ledger)
	return err
}

func (d Deployment) step(ctx context.Context, sender *xahau.Sender, step hook.Step) error {
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	name := d.Desk.Account.String() + "/" + step.Name
	tx, err := sender.Send(ctx, name, step.Tx)
	if err != nil {
		return err
	}
	refusal := hook.Desk(d.Desk.Account).Accepted(tx)
	if refusal == nil {
		return nil
	}
	if err := sender.Forget(name); err != nil {
		return err
	}
	return fault.New(hook.Refused, "%s: %v; run the command again to go on from here", step.Name, refusal)
}
