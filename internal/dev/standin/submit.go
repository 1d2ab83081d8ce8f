package standin

import (
	"cmp"
	"errors"
	"fmt"

	"hanse/escrow/xahau"
)

const (
	maxParams, maxParamName, maxParamValue = 16, 32, 256
	maxMemoBytes                           = 1024
	feePerCodeByte                         = 500
)

func sender(tx xahau.Object) xahau.Account { return xahau.Get[xahau.Account](tx, "Account") }

// inner unwraps the items of an array such as Memos.
func inner(o xahau.Object, array, item string) (items []xahau.Object) {
	for _, wrapped := range xahau.Get[[]xahau.Object](o, array) {
		items = append(items, xahau.Get[xahau.Object](wrapped, item))
	}
	return items
}

// Submit offers a signed transaction to the open ledger, and returns its provisional result.
func (l *Ledger) Submit(blob []byte) (result string, err error) {
	tx, err := parseSigned(blob)
	if err != nil {
		return "", err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.submit(xahau.HashOf(blob), tx), nil
}

func parseSigned(blob []byte) (xahau.Object, error) {
	tx, err := defs.Decode(blob)
	if err != nil {
		return nil, err
	}
	message, err := defs.SigningBytes(tx)
	if err != nil || !xahau.Verify(xahau.Get[xahau.Blob](tx, "SigningPubKey"), message, xahau.Get[xahau.Blob](tx, "TxnSignature")) {
		return nil, errors.New("fails local checks: Invalid signature")
	}
	if memos, _ := defs.AppendValue(nil, "Memos", tx["Memos"]); len(memos) > maxMemoBytes+1 {
		return nil, fmt.Errorf("fails local checks: the memos are over %d bytes", maxMemoBytes)
	}
	return tx, nil
}

func (l *Ledger) submit(hash xahau.Hash, tx xahau.Object) string {
	if l.cache[hash] == nil {
		l.cache[hash] = &record{hash: hash, tx: tx}
	}
	return l.offer(signed{hash, tx, l.index})
}

// Each check returns the result that keeps a transaction out of the ledger, or "".

func (s *sandbox) check(tx xahau.Object) string { return s.checkBehind(0, tx) }

// checkBehind is check for a transaction that follows so many of its account's in the queue.
func (s *sandbox) checkBehind(queued uint32, tx xahau.Object) string {
	return cmp.Or(checkNetwork(tx), checkForm(tx), s.checkSender(queued, tx), s.checkFee(tx))
}

func checkNetwork(tx xahau.Object) string {
	switch tx["NetworkID"] {
	case nil:
		return "telREQUIRES_NETWORK_ID"
	case uint32(NetworkID):
		return ""
	}
	return "telWRONG_NETWORK"
}

func checkForm(tx xahau.Object) string {
	params := inner(tx, "HookParameters", "HookParameter")
	for _, p := range params {
		name, hasName := p["HookParameterName"].(xahau.Blob)
		value, hasValue := p["HookParameterValue"].(xahau.Blob)
		if !hasName || !hasValue || len(name) > maxParamName || len(value) > maxParamValue || len(params) > maxParams {
			return "temMALFORMED"
		}
	}
	if tx["EmitDetails"] != nil && tx["TxnSignature"] != nil {
		return "temMALFORMED"
	}
	switch tx["TransactionType"] {
	case "Payment":
		return checkPayment(tx)
	case "SetHook":
		return checkSetHook(tx)
	case "Invoke", "AccountSet", "SetRegularKey":
		return ""
	}
	return "temDISABLED"
}

func checkPayment(tx xahau.Object) string {
	_, native := tx["Amount"].(xahau.Drops)
	_, issuedMax := tx["SendMax"].(xahau.Object)
	switch direct := native && !issuedMax; {
	case tx["Destination"] == nil:
		return "temMALFORMED"
	case tx["Amount"] == nil || tx["Amount"] == xahau.Drops(0):
		return "temBAD_AMOUNT"
	case tx["Destination"] == tx["Account"]:
		return "temREDUNDANT"
	case direct && tx["SendMax"] != nil:
		return "temBAD_SEND_NATIVE_MAX"
	case direct && xahau.Get[uint32](tx, "Flags")&xahau.PartialPayment != 0:
		return "temBAD_SEND_NATIVE_PARTIAL"
	}
	return ""
}

func (s *sandbox) checkSender(queued uint32, tx xahau.Object) string {
	root, signer := s.account(sender(tx)), xahau.AccountOf(xahau.Get[xahau.Blob](tx, "SigningPubKey"))
	sequence, next := xahau.Get[uint32](tx, "Sequence"), xahau.Get[uint32](root, "Sequence")+queued
	last, limited := tx["LastLedgerSequence"].(uint32)
	switch {
	case root == nil:
		return "terNO_ACCOUNT"
	case sequence < next:
		return "tefPAST_SEQ"
	case sequence > next:
		return "terPRE_SEQ"
	case limited && last < s.ledger.index:
		return "tefMAX_LEDGER"
	case root["RegularKey"] == signer:
		return ""
	case signer != sender(tx):
		return "tefBAD_AUTH"
	case xahau.Get[uint32](root, "Flags")&xahau.FlagDisableMaster != 0:
		return "tefMASTER_DISABLED"
	}
	return ""
}

func (s *sandbox) checkFee(tx xahau.Object) string {
	switch fee := xahau.Get[xahau.Drops](tx, "Fee"); {
	case fee < s.minimumFee(tx):
		return "telINSUF_FEE_P"
	case fee > balance(s.account(sender(tx))):
		return "terINSUF_FEE_B"
	}
	return ""
}

func (s *sandbox) minimumFee(tx xahau.Object) xahau.Drops {
	size := func(items ...xahau.Object) (bytes xahau.Drops) {
		for _, item := range items {
			for name := range item {
				bytes += xahau.Drops(len(xahau.Get[xahau.Blob](item, name)))
			}
		}
		return bytes
	}
	fee := BaseFee + size(inner(tx, "HookParameters", "HookParameter")...) + size(inner(tx, "Memos", "Memo")...)
	if details, emitted := tx["EmitDetails"].(xahau.Object); emitted {
		fee *= xahau.Drops(burden(tx))
		fee += xahau.Get[xahau.Drops](s.read(xahau.DefinitionIndex(xahau.Get[xahau.Hash](details, "EmitHookHash"))), "HookCallbackFee")
	}
	for _, h := range s.strongHooks(tx) {
		fee += xahau.Get[xahau.Drops](h.definition, "Fee")
	}
	return fee + size(xahau.Object{"Blob": tx["Blob"]}) + feePerCodeByte*size(inner(tx, "Hooks", "Hook")...)
}
