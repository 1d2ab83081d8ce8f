package hook

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"errors"

	"hanse/escrow/xahau"
	"hanse/internal/fault"
)

// Unsafe is the code of the error for a desk that fails its audit.
const Unsafe = "unsafe_desk"

// installed is a hook as an account or its definition holds it. The account's members override.
type installed struct {
	HookHash      xahau.Hash
	HookOn        *xahau.Hash
	HookNamespace *xahau.Hash
	HookGrants    []jsontext.Value
	// Later amendments add these, with which a founder could stop the hook from firing or paying.
	HookCanEmit, HookOnIncoming, HookOnOutgoing, HookName jsontext.Value
}

func (h installed) restricted() bool {
	return len(h.HookGrants)+len(h.HookCanEmit)+len(h.HookOnIncoming)+len(h.HookOnOutgoing)+len(h.HookName) > 0
}

// Audit checks that only the hook can ever move the desk's money, and that all of it is there.
func (d Desk) Audit(ctx context.Context, c *xahau.Client) (Books, error) {
	unsafe := func(why string) (Books, error) { return Books{}, d.unsafe(why) }
	latest, err := c.Latest(ctx)
	if err != nil {
		return Books{}, err
	}
	root, err := c.Account(ctx, d.Account(), latest.Index)
	if fault.Is(err, xahau.NoAccount) {
		return unsafe("there is no such account on this ledger")
	} else if err != nil {
		return Books{}, err
	}
	switch err := d.CheckHook(ctx, c, latest.Index); {
	case err != nil:
		return Books{}, err
	case root.Flags&xahau.FlagDisableMaster == 0:
		return unsafe("its master key still works")
	case root.RegularKey != xahau.BlackHole:
		return unsafe("its regular key is not " + xahau.BlackHole.String())
	case root.Flags&xahau.FlagCollect != 0:
		return unsafe("it pays for collect calls, with which anyone could burn its deposits")
	case root.Flags&(xahau.FlagDepositAuth|xahau.FlagRequireTag) != 0:
		return unsafe("it refuses plain payments, so it cannot be topped up")
	case root.OwnerCount != root.HookStateCount+1:
		return unsafe("it owns something besides the hook and its state, such as a signer list, a check or an offer")
	}
	books, err := d.Books(ctx, c, latest.Index)
	if err != nil {
		return Books{}, err
	}
	switch err := books.Check(latest.Index); {
	case err != nil:
		return unsafe(err.Error())
	case books.Worker == xahau.Account{}:
		return unsafe("it has no worker")
	case books.Owed > root.Balance:
		return unsafe("it owes more than it holds")
	}
	return books, nil
}

func (d Desk) unsafe(why string) error {
	return fault.New(Unsafe, "the desk %s is not safe to use: %s", d, why)
}

// CheckHook is the part of the audit that can be made while the desk's key still works. Whoever first
// installs some code chooses its default settings, for every later account too.
func (d Desk) CheckHook(ctx context.Context, c *xahau.Client, ledger uint32) error {
	list, err := xahau.Entry[struct{ Hooks []struct{ Hook installed } }](ctx, c, xahau.HooksIndex(d.Account()), ledger)
	if errors.Is(err, xahau.ErrNoEntry) {
		return d.unsafe("it has no hook")
	} else if err != nil {
		return err
	}
	if len(list.Hooks) != 1 || list.Hooks[0].Hook.HookHash != Hash {
		return d.unsafe("its hook is not " + Hash.String() + " alone")
	}
	own := list.Hooks[0].Hook
	shared, err := xahau.Entry[installed](ctx, c, xahau.DefinitionIndex(Hash), ledger)
	if err != nil {
		return err
	}
	none := new(xahau.Hash)
	if *cmp.Or(own.HookOn, shared.HookOn, none) != FiresOn || *cmp.Or(own.HookNamespace, shared.HookNamespace, none) != Namespace ||
		own.restricted() || shared.restricted() {
		return d.unsafe("its hook is installed with other settings")
	}
	return nil
}

// FeeBalance is what the desk holds beyond its reserve and its debts.
func (d Desk) FeeBalance(ctx context.Context, c *xahau.Client) (xahau.Drops, error) {
	latest, err := c.Latest(ctx)
	if err != nil {
		return 0, err
	}
	root, rootErr := c.Account(ctx, d.Account(), latest.Index)
	totals, totalsErr := d.Totals(ctx, c, latest.Index)
	reserve, reserveErr := c.Reserve(ctx)
	return root.Balance.Minus(reserve.For(root.OwnerCount) + totals.Owed), cmp.Or(rootErr, totalsErr, reserveErr)
}

// Step is one transaction of a deployment.
type Step struct {
	Name string
	Tx   xahau.Object
}

// InstallStep names the step after which CheckHook can be called.
const InstallStep = "install-hook"

// Deployment lists what the desk's own key signs, in order. The last step is final.
func Deployment(worker xahau.Account) []Step {
	const override = 1
	setFlag := func(flag uint32) xahau.Object { return xahau.Object{"TransactionType": "AccountSet", "SetFlag": flag} }
	return []Step{
		// A Remit could hand the desk objects, which would fail its audit.
		{"refuse-remits", setFlag(xahau.SetRefuseRemit)},
		{InstallStep, xahau.Object{"TransactionType": "SetHook", "Hooks": []xahau.Object{{"Hook": xahau.Object{
			"CreateCode": xahau.Blob(Wasm), "HookOn": FiresOn, "HookNamespace": Namespace, "HookApiVersion": 0, "Flags": override,
		}}}}},
		{"name-worker", xahau.Object{"TransactionType": "Invoke", "HookParameters": []xahau.Object{action(ActSetUp), xahau.Param(ParamWorker, worker[:])}}},
		{"void-regular-key", xahau.Object{"TransactionType": "SetRegularKey", "RegularKey": xahau.BlackHole}},
		{"disable-master-key", setFlag(xahau.SetDisableMaster)},
	}
}
