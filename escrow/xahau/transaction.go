package xahau

import (
	"bytes"
	"encoding/json/jsontext"
	"maps"
	"strings"
)

// Success is the one result with which a transaction took effect.
const Success = "tesSUCCESS"

// Values of an AccountSet's SetFlag, and the flags that they set on the account.
const (
	SetRequireTag, FlagRequireTag       uint32 = 1, 0x00020000
	SetDisableMaster, FlagDisableMaster uint32 = 4, 0x00100000
	SetDepositAuth, FlagDepositAuth     uint32 = 9, 0x01000000
	SetCollect, FlagCollect             uint32 = 11, 0x02000000
	SetRefuseRemit, FlagRefuseRemit     uint32 = 16, 0x80000000
)

// PartialPayment is the flag of a Payment that may deliver less than its Amount.
const PartialPayment uint32 = 0x00020000

// SigningBytes are what the sender of tx signs.
func (d *Definitions) SigningBytes(tx Object) (Blob, error) {
	signed := maps.Clone(tx)
	maps.DeleteFunc(signed, func(name string, _ any) bool {
		field, known := d.byName[name]
		return known && !field.Signed
	})
	return d.appendObject([]byte("STX\x00"), signed)
}

// Sign returns the signed blob, and leaves tx as it is.
func (d *Definitions) Sign(tx Object, key *Key) (Blob, error) {
	tx = maps.Clone(tx)
	tx["SigningPubKey"] = key.Public
	message, err := d.SigningBytes(tx)
	if err != nil {
		return nil, err
	}
	tx["TxnSignature"] = key.Sign(message)
	return d.Encode(tx)
}

// FeeQuery is tx in the form that the fee command prices.
func (d *Definitions) FeeQuery(tx Object) (Blob, error) {
	tx = maps.Clone(tx)
	tx["Fee"], tx["SigningPubKey"] = Drops(0), Blob{}
	return d.Encode(tx)
}

// HashOf names a signed transaction.
func HashOf(blob []byte) Hash { return Half([]byte("TXN\x00"), blob) }

// HookOn is the mask that makes a hook fire on these transaction types.
func HookOn(types ...int) (mask Hash) {
	const setHook = 22 // Its bit alone is set to fire; the others are cleared.
	copy(mask[:], bytes.Repeat([]byte{0xFF}, len(mask)))
	for _, bit := range append([]int{setHook}, types...) {
		mask[len(mask)-1-bit/8] ^= 1 << (bit % 8)
	}
	return mask
}

// Param is one item of a transaction's HookParameters.
func Param(name string, value []byte) Object {
	return Object{"HookParameter": Object{"HookParameterName": Blob(name), "HookParameterValue": Blob(value)}}
}

// Transaction is what a node reports of one.
type Transaction struct {
	Hash            Hash   `json:"hash"`
	Ledger          uint32 `json:"ledger_index"`
	Validated       bool   `json:"validated"`
	TransactionType string
	Account         Account
	Destination     Account
	Fee             Drops `json:",omitzero"`
	// Amount is a string of drops or an issued amount's object. Meta says what arrived.
	Amount         jsontext.Value `json:",omitzero"`
	HookParameters []struct {
		HookParameter struct{ HookParameterName, HookParameterValue Blob }
	}
	Memos []struct {
		Memo struct{ MemoType, MemoData Blob }
	}
	// EmitDetails is nil unless a hook made the transaction.
	EmitDetails *struct{ EmitParentTxnID, EmitHookHash Hash } `json:",omitzero"`
	Meta        Meta                                          `json:"meta"`
}

// Meta is a transaction's outcome.
type Meta struct {
	TransactionResult string
	HookExecutions    []struct{ HookExecution HookExecution }
	HookEmissions     []struct {
		HookEmission struct {
			EmittedTxnID Hash
			HookAccount  Account
		}
	}
}

// HookExecution is one run of a hook.
type HookExecution struct {
	HookAccount      Account
	HookResult       int
	HookReturnString Blob
}

// Values of HookResult.
const (
	HookCrashed = 1 + iota
	HookRolledBack
	HookAccepted
)

// Text is the return string as words.
func (e HookExecution) Text() string {
	return strings.ToValidUTF8(strings.TrimRight(string(e.HookReturnString), "\x00"), "?")
}

// Param returns the first hook parameter of that name, as a hook would see it.
func (t *Transaction) Param(name string) Blob {
	for _, p := range t.HookParameters {
		if string(p.HookParameter.HookParameterName) == name {
			return p.HookParameter.HookParameterValue
		}
	}
	return nil
}

// Execution finds the run of an account's hook.
func (m Meta) Execution(account Account) (HookExecution, bool) {
	for _, e := range m.HookExecutions {
		if e.HookExecution.HookAccount == account {
			return e.HookExecution, true
		}
	}
	return HookExecution{}, false
}

// Emission finds the transaction that an account's hook emitted.
func (m Meta) Emission(account Account) (Hash, bool) {
	for _, e := range m.HookEmissions {
		if e.HookEmission.HookAccount == account {
			return e.HookEmission.EmittedTxnID, true
		}
	}
	return Hash{}, false
}
