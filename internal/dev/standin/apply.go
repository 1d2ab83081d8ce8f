package standin

import (
	"cmp"

	"hanse/escrow/xahau"
)

// run works out what a transaction does to the open ledger. One that fails still pays its fee.
func (l *Ledger) run(hash xahau.Hash, tx xahau.Object) (result string, s *sandbox) {
	s = l.sandbox()
	if result = s.checkDestination(tx); result == "" {
		result = cmp.Or(s.runHooks(hash, tx), s.perform(tx), xahau.Success)
	}
	if result != xahau.Success {
		s.changes, s.emitted = entries{}, nil
	}
	s.debit(sender(tx), xahau.Get[xahau.Drops](tx, "Fee"))
	if tx["EmitDetails"] == nil {
		s.count(sender(tx), "Sequence", 1)
	} else {
		s.callBack(hash, tx, result)
	}
	return result, s
}

// checkDestination and the methods below return a tec result, or "". Its failures come before any hook.
func (s *sandbox) checkDestination(tx xahau.Object) string {
	destination, named := tx["Destination"].(xahau.Account)
	root, pays := s.account(destination), tx["TransactionType"] == "Payment"
	switch {
	case named && root == nil && !pays:
		return "tecNO_TARGET"
	case pays && root == nil && xahau.Get[xahau.Drops](tx, "Amount") < s.reserve().Base:
		return "tecNO_DST_INSUF_NATIVE"
	case pays && xahau.Get[uint32](root, "Flags")&xahau.FlagRequireTag != 0 && tx["DestinationTag"] == nil:
		return "tecDST_TAG_NEEDED"
	}
	return ""
}

func (s *sandbox) perform(tx xahau.Object) string {
	switch tx["TransactionType"] {
	case "Payment":
		return s.pay(tx)
	case "AccountSet":
		return s.setFlags(tx)
	case "SetHook":
		return s.setHook(tx)
	case "SetRegularKey":
		if tx["RegularKey"] == nil && xahau.Get[uint32](s.account(sender(tx)), "Flags")&xahau.FlagDisableMaster != 0 {
			return "tecNO_ALTERNATIVE_KEY"
		}
		const passwordSpent = 0x10000
		flags := xahau.Get[uint32](s.account(sender(tx)), "Flags") | passwordSpent
		s.update(xahau.AccountIndex(sender(tx)), xahau.Object{"RegularKey": tx["RegularKey"], "Flags": flags})
	}
	return ""
}

func (s *sandbox) pay(tx xahau.Object) string {
	amount, native := tx["Amount"].(xahau.Drops)
	from, destination := s.account(sender(tx)), xahau.Get[xahau.Account](tx, "Destination")
	to := s.account(destination)
	switch base := s.reserve().Base; {
	case !native || tx["SendMax"] != nil:
		// There are no trust lines here. Hooks have seen the payment all the same.
		return "tecPATH_DRY"
	case amount > s.spendable(from) || amount > balance(from).Minus(xahau.Get[xahau.Drops](tx, "Fee")):
		return "tecUNFUNDED_PAYMENT"
	case xahau.Get[uint32](to, "Flags")&xahau.FlagDepositAuth != 0 && max(amount, balance(to)) > base:
		return "tecNO_PERMISSION"
	}
	s.debit(sender(tx), amount)
	s.credit(destination, amount)
	return ""
}

var accountFlags = map[uint32]uint32{
	xahau.SetRequireTag: xahau.FlagRequireTag, xahau.SetDisableMaster: xahau.FlagDisableMaster,
	xahau.SetDepositAuth: xahau.FlagDepositAuth, xahau.SetRefuseRemit: xahau.FlagRefuseRemit,
}

func (s *sandbox) setFlags(tx xahau.Object) string {
	root, set := s.account(sender(tx)), xahau.Get[uint32](tx, "SetFlag")
	if set == xahau.SetDisableMaster {
		if xahau.AccountOf(xahau.Get[xahau.Blob](tx, "SigningPubKey")) != sender(tx) {
			return "tecNEED_MASTER_KEY"
		}
		if root["RegularKey"] == nil {
			return "tecNO_ALTERNATIVE_KEY"
		}
	}
	flags := (xahau.Get[uint32](root, "Flags") | accountFlags[set]) &^ accountFlags[xahau.Get[uint32](tx, "ClearFlag")]
	s.update(xahau.AccountIndex(sender(tx)), xahau.Object{"Flags": flags})
	return ""
}

// checkSetHook takes only the making and the removal of an account's first hook, without parameters or grants.
func checkSetHook(tx xahau.Object) string {
	hooks := inner(tx, "Hooks", "Hook")
	if len(hooks) != 1 || hooks[0]["CreateCode"] == nil || hooks[0]["HookParameters"] != nil || hooks[0]["HookGrants"] != nil {
		return "temDISABLED"
	}
	if code := xahau.Get[xahau.Blob](hooks[0], "CreateCode"); len(code) > 0 {
		if _, err := sharedEngine().compile(code); err != nil || hooks[0]["HookOn"] == nil || hooks[0]["HookNamespace"] == nil || hooks[0]["HookApiVersion"] != uint32(0) {
			return "temMALFORMED"
		}
	}
	return ""
}

func (s *sandbox) setHook(tx xahau.Object) string {
	const override = 1
	given, index := inner(tx, "Hooks", "Hook")[0], xahau.HooksIndex(sender(tx))
	if s.read(index) != nil {
		if xahau.Get[uint32](given, "Flags")&override == 0 {
			return "tecREQUIRES_FLAG"
		}
		s.changes[index] = nil
		s.count(sender(tx), "OwnerCount", -1)
	}
	code := xahau.Get[xahau.Blob](given, "CreateCode")
	if len(code) == 0 {
		return ""
	}
	if s.spendable(s.account(sender(tx))) < s.reserve().Increment+xahau.Get[xahau.Drops](tx, "Fee") {
		return "tecINSUFFICIENT_RESERVE"
	}
	// The first to install some code sets its defaults. Later accounts store only what differs.
	hash := xahau.Half(code)
	if s.read(xahau.DefinitionIndex(hash)) == nil {
		compiled, _ := s.ledger.engine.compile(code) // checkSetHook has compiled it.
		s.update(xahau.DefinitionIndex(hash), xahau.Object{
			"LedgerEntryType": "HookDefinition", "HookHash": hash, "CreateCode": code, "HookOn": given["HookOn"], "HookNamespace": given["HookNamespace"],
			"Fee": xahau.Drops(compiled.Hook), "HookCallbackFee": xahau.Drops(compiled.Callback),
		})
	}
	hook := xahau.Object{"HookHash": hash}
	for _, name := range []string{"HookOn", "HookNamespace"} {
		if given[name] != s.read(xahau.DefinitionIndex(hash))[name] {
			hook[name] = given[name]
		}
	}
	s.update(index, xahau.Object{"LedgerEntryType": "Hook", "Account": sender(tx), "Hooks": []xahau.Object{{"Hook": hook}}})
	s.count(sender(tx), "OwnerCount", 1)
	return ""
}
