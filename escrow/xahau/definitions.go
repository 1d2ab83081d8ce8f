package xahau

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
)

// Definitions is a node's server_definitions, which drive the codec.
type Definitions struct {
	Types            map[string]int `json:"TYPES"`
	EntryTypes       map[string]int `json:"LEDGER_ENTRY_TYPES"`
	TransactionTypes map[string]int `json:"TRANSACTION_TYPES"`
	Results          map[string]int `json:"TRANSACTION_RESULTS"`
	Fields           []NamedField   `json:"FIELDS"`
	Currency         string         `json:"native_currency_code"`

	byName map[string]Field
	byCode map[uint32]NamedField
}

// Field says how one member is written.
type Field struct {
	Type       string `json:"type"`
	Nth        int    `json:"nth"`
	Prefixed   bool   `json:"isVLEncoded"`
	Serialized bool   `json:"isSerialized"`
	Signed     bool   `json:"isSigningField"`
}

// NamedField is a pair in JSON.
type NamedField struct {
	Name string
	Field
}

func (f NamedField) MarshalJSON() ([]byte, error) { return json.Marshal([]any{f.Name, f.Field}) }

func (f *NamedField) UnmarshalJSON(text []byte) error {
	var pair [2]jsontext.Value
	if err := json.Unmarshal(text, &pair); err != nil {
		return err
	}
	if err := json.Unmarshal(pair[0], &f.Name); err != nil {
		return err
	}
	return json.Unmarshal(pair[1], &f.Field)
}

// ParseDefinitions reads a server_definitions reply. It refuses one that contradicts Core, because a
// node that could renumber fields could have us sign any transaction.
func ParseDefinitions(text []byte) (*Definitions, error) {
	d := new(Definitions)
	if err := json.Unmarshal(text, d); err != nil {
		return nil, fmt.Errorf("cannot read the node's definitions: %w", err)
	}
	d.index()
	for name, field := range Core.byName {
		if d.byName[name] != field || d.Types[field.Type] != Core.Types[field.Type] {
			return nil, fmt.Errorf("the node does not define the field %s as Xahau does", name)
		}
	}
	for name, number := range Core.TransactionTypes {
		if got, ok := d.TransactionTypes[name]; !ok || got != number {
			return nil, fmt.Errorf("the node does not define the transaction %s as Xahau does", name)
		}
	}
	return d, nil
}

func (d *Definitions) index() {
	d.byName, d.byCode = map[string]Field{}, map[uint32]NamedField{}
	for _, f := range d.Fields {
		if f.Serialized {
			d.byName[f.Name], d.byCode[d.code(f.Field)] = f.Field, f
		}
	}
}

// code orders fields, and is how a hook names them.
func (d *Definitions) code(f Field) uint32 { return uint32(d.Types[f.Type])<<16 | uint32(f.Nth) }

// NameOf returns the name of the field that a hook knows by code, or "".
func (d *Definitions) NameOf(code uint32) string { return d.byCode[code].Name }

// enumOf returns the names of a field's values, where it has them.
func (d *Definitions) enumOf(field string) map[string]int {
	switch field {
	case "TransactionType":
		return d.TransactionTypes
	case "LedgerEntryType":
		return d.EntryTypes
	case "TransactionResult":
		return d.Results
	}
	return nil
}

// Core is the part of Xahau's definitions that hanse relies on.
var Core = func() *Definitions {
	d := &Definitions{
		Currency: "XAH",
		Types: map[string]int{
			"UInt16": 1, "UInt32": 2, "UInt64": 3, "Hash256": 5, "Amount": 6, "Blob": 7, "AccountID": 8, "STObject": 14, "STArray": 15, "UInt8": 16,
		},
		EntryTypes:       map[string]int{"AccountRoot": 97, "FeeSettings": 115, "Hook": 72, "HookDefinition": 68, "HookState": 118},
		TransactionTypes: map[string]int{"Payment": 0, "AccountSet": 3, "SetRegularKey": 5, "SetHook": 22, "Import": 97, "Invoke": 99, "EmitFailure": 103},
		Results: map[string]int{
			"tesSUCCESS": 0, "tecUNFUNDED_PAYMENT": 104, "tecNO_DST_INSUF_NATIVE": 125, "tecPATH_DRY": 128, "tecNO_ALTERNATIVE_KEY": 130,
			"tecNO_TARGET": 138, "tecNO_PERMISSION": 139, "tecINSUFFICIENT_RESERVE": 141, "tecNEED_MASTER_KEY": 142, "tecDST_TAG_NEEDED": 143,
			"tecREQUIRES_FLAG": 169, "tecHOOK_REJECTED": 153, "terPRE_SEQ": -92, "terNO_ACCOUNT": -96, "terINSUF_FEE_B": -97,
			"tefMAX_LEDGER": -187, "tefMASTER_DISABLED": -188, "tefPAST_SEQ": -190, "tefBAD_AUTH": -196, "terQUEUED": -89,
			"temDISABLED": -273, "temREDUNDANT": -275, "temBAD_SEND_NATIVE_PARTIAL": -285, "temBAD_SEND_NATIVE_MAX": -287,
			"temBAD_AMOUNT": -298, "temMALFORMED": -299,
			"telREQUIRES_NETWORK_ID": -385, "telWRONG_NETWORK": -386, "telINSUF_FEE_P": -394, "telCAN_NOT_QUEUE_FEE": -388, "telCAN_NOT_QUEUE_FULL": -387,
		},
	}
	for _, group := range []struct {
		kind   string
		fields []string // Indexed by number.
	}{
		{"UInt8", []string{3: "TransactionResult"}},
		{"UInt16", []string{1: "LedgerEntryType", 2: "TransactionType", 20: "HookApiVersion"}},
		{"UInt32", []string{
			1: "NetworkID", 2: "Flags", 3: "SourceTag", 4: "Sequence", 6: "LedgerSequence", 13: "OwnerCount", 14: "DestinationTag",
			26: "FirstLedgerSequence", 27: "LastLedgerSequence", 31: "ReserveBase", 32: "ReserveIncrement", 33: "SetFlag", 34: "ClearFlag",
			45: "HookStateCount", 46: "EmitGeneration",
		}},
		{"UInt64", []string{13: "EmitBurden"}},
		{"Hash256", []string{
			3: "TransactionHash", 11: "EmitParentTxnID", 12: "EmitNonce", 13: "EmitHookHash", 17: "InvoiceID", 20: "HookOn", 31: "HookHash", 32: "HookNamespace",
		}},
		{"Amount", []string{1: "Amount", 2: "Balance", 8: "Fee", 9: "SendMax", 10: "DeliverMin", 23: "ReserveBaseDrops", 24: "ReserveIncrementDrops"}},
		{"Blob", []string{
			3: "SigningPubKey", 4: "TxnSignature", 11: "CreateCode", 12: "MemoType", 13: "MemoData", 14: "MemoFormat",
			24: "HookParameterName", 25: "HookParameterValue", 26: "Blob",
		}},
		{"AccountID", []string{1: "Account", 3: "Destination", 5: "Authorize", 8: "RegularKey", 10: "EmitCallback"}},
		{"STObject", []string{10: "Memo", 13: "EmitDetails", 14: "Hook", 23: "HookParameter", 24: "HookGrant"}},
		{"STArray", []string{9: "Memos", 11: "Hooks", 19: "HookParameters", 20: "HookGrants"}},
	} {
		for nth, name := range group.fields {
			if name != "" {
				prefixed := group.kind == "Blob" || group.kind == "AccountID"
				d.Fields = append(d.Fields, NamedField{name, Field{group.kind, nth, prefixed, true, name != "TxnSignature"}})
			}
		}
	}
	// Other codecs look the end markers up by name.
	d.Fields = append(d.Fields,
		NamedField{"ObjectEndMarker", Field{Type: "STObject", Nth: 1, Signed: true}},
		NamedField{"ArrayEndMarker", Field{Type: "STArray", Nth: 1, Signed: true}})
	d.index()
	return d
}()
