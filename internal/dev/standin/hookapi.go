package standin

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strconv"

	"hanse/escrow/xahau"
)

// The hook API's error codes.
const (
	tooBig, tooSmall, absent, invalidArgument = -3, -4, -5, -7
	alreadySet, prerequisite, emissionFailure = -8, -9, -11
	tooManyEmitted, invalidField, invalidTx   = -13, -17, -37
	reserveInsufficient, tooManyWrites        = -38, -44
)

const (
	maxStateValue, maxStateWrites, maxAnswer = 256, 256, 256
	maxGeneration, emitWindow                = 10, 5
)

type hostFunction struct {
	params int
	call   func(r *run, a []uint32) int64
}

// hookAPI is the part of Xahau's that the stand-in has.
var hookAPI map[string]hostFunction

func init() {
	hookAPI = map[string]hostFunction{
		"_g":     {2, (*run).guard},
		"accept": {3, func(r *run, a []uint32) int64 { return r.end(xahau.HookAccepted, r.bytes(a[0], min(a[1], maxAnswer))) }},
		"rollback": {3, func(r *run, a []uint32) int64 {
			return r.end(xahau.HookRolledBack, r.bytes(a[0], min(a[1], maxAnswer)))
		}},
		"hook_account":     {2, func(r *run, a []uint32) int64 { return r.write(a, r.hook.account[:]) }},
		"ledger_last_time": {0, func(r *run, _ []uint32) int64 { return int64(r.ledger.latest().closed) }},
		"ledger_seq":       {0, func(r *run, _ []uint32) int64 { return int64(r.ledger.index) }},
		"otxn_id":          {3, func(r *run, a []uint32) int64 { return r.write(a, r.txHash[:]) }},
		"otxn_type": {0, func(r *run, _ []uint32) int64 {
			return int64(defs.TransactionTypes[xahau.Get[string](r.tx, "TransactionType")])
		}},
		"otxn_burden":     {0, func(r *run, _ []uint32) int64 { return int64(burden(r.tx)) }},
		"otxn_generation": {0, func(r *run, _ []uint32) int64 { return int64(r.generation()) }},
		"otxn_field":      {3, func(r *run, a []uint32) int64 { return r.field(a, slot{defs.NameOf(a[2]), r.tx[defs.NameOf(a[2])]}) }},
		"otxn_param":      {4, (*run).param},
		"state":           {4, (*run).state},
		"state_set":       {4, (*run).stateSet},
		"util_keylet":     {9, (*run).keylet},
		"slot_set":        {3, (*run).slotSet},
		"slot_subfield":   {3, (*run).subfield},
		"slot":            {3, func(r *run, a []uint32) int64 { return r.field(a, r.slots[a[2]]) }},
		"meta_slot":       {1, (*run).metaSlot},
		"etxn_reserve":    {1, (*run).reserveEmits},
		"etxn_details":    {2, (*run).emitDetails},
		"etxn_fee_base":   {2, (*run).emitFee},
		"emit":            {4, (*run).emit},
	}
}

func (r *run) end(outcome int, answer []byte) int64 {
	r.ended, r.outcome, r.answer = true, outcome, answer
	return 0
}

func (r *run) guard(a []uint32) int64 {
	r.guards[a[0]]++
	if r.guards[a[0]] > a[1] {
		r.end(xahau.HookRolledBack, nil)
	}
	return 1
}

// bytes and write crash a hook that points outside its memory, where xahaud would return an error.
func (r *run) bytes(at, size uint32) []byte {
	data, ok := r.memory.Read(at, size)
	if !ok {
		panic("out of bounds")
	}
	return bytes.Clone(data)
}

// write fills the buffer that a function's first two arguments name.
func (r *run) write(a []uint32, data []byte) int64 {
	if len(data) > len(r.bytes(a[0], a[1])) {
		return tooSmall
	}
	r.memory.Write(a[0], data)
	return int64(len(data))
}

// give is write, except that without a buffer it returns the data as a number.
func (r *run) give(a []uint32, data []byte) int64 {
	if a[0] != 0 {
		return r.write(a, data)
	}
	if len(data) > 8 || len(data) == 8 && data[0] >= 0x80 {
		return tooBig
	}
	return int64(binary.BigEndian.Uint64(append(make([]byte, 8-len(data)), data...)))
}

// slot holds a field, or a whole object under no name.
type slot struct {
	name  string
	value any
}

func (r *run) field(a []uint32, s slot) int64 {
	if s.value == nil {
		return absent
	}
	if account, ok := s.value.(xahau.Account); ok {
		return r.give(a, account[:])
	}
	data, err := defs.AppendValue(nil, s.name, s.value)
	if err != nil {
		return invalidField
	}
	return r.give(a, data)
}

func (r *run) param(a []uint32) int64 {
	for _, p := range inner(r.tx, "HookParameters", "HookParameter") {
		if bytes.Equal(xahau.Get[xahau.Blob](p, "HookParameterName"), r.bytes(a[2], a[3])) {
			if value := xahau.Get[xahau.Blob](p, "HookParameterValue"); len(value) > 0 {
				return r.write(a, value)
			}
			break
		}
	}
	return absent
}

func (r *run) stateKey(a []uint32) (key xahau.Hash, problem int64) {
	switch {
	case a[3] == 0:
		return key, tooSmall
	case a[3] > uint32(len(key)):
		return key, tooBig
	}
	return xahau.StateKey(r.bytes(a[2], a[3])), 0
}

func (r *run) state(a []uint32) int64 {
	key, problem := r.stateKey(a)
	if problem != 0 {
		return problem
	}
	if _, ok := r.cached[key]; !ok {
		entry := r.read(xahau.StateIndex(r.hook.account, key, r.hook.namespace))
		if entry == nil {
			return absent
		}
		r.cached[key] = xahau.Get[xahau.Blob](entry, "HookStateData")
	}
	return r.give(a, r.cached[key])
}

func (r *run) stateSet(a []uint32) int64 {
	key, problem := r.stateKey(a)
	_, cached := r.cached[key]
	switch {
	case problem != 0:
		return problem
	case a[1] > maxStateValue:
		return tooBig
	case len(r.written) == maxStateWrites:
		return tooManyWrites
	// As in xahaud, a key that was not read needs spare reserve even to be overwritten or deleted.
	case !cached && r.spendable(r.account(r.hook.account)) < r.reserve().Increment*xahau.Drops(len(r.written)+1):
		return reserveInsufficient
	}
	r.cached[key], r.written = r.bytes(a[0], a[1]), append(r.written, key)
	return int64(a[1])
}

func (r *run) keylet(a []uint32) int64 {
	const account, fees = 3, 7
	switch {
	case a[2] == account && a[4] == uint32(len(xahau.Account{})):
		index := xahau.AccountIndex(xahau.Account(r.bytes(a[3], a[4])))
		return r.write(a, append([]byte("\x00a"), index[:]...))
	case a[2] == fees:
		return r.write(a, append([]byte("\x00s"), xahau.FeesIndex[:]...))
	}
	return invalidArgument
}

// fill takes only the slots that the hook numbers itself.
func (r *run) fill(number uint32, s slot) int64 {
	if number == 0 || number > 255 {
		return invalidArgument
	}
	r.slots[number] = s
	return int64(number)
}

func (r *run) slotSet(a []uint32) int64 {
	if a[1] != 34 {
		return invalidArgument
	}
	if entry := r.read(xahau.Hash(r.bytes(a[0], a[1])[2:])); entry != nil {
		return r.fill(a[2], slot{value: entry})
	}
	return absent
}

func (r *run) subfield(a []uint32) int64 {
	parent, _ := r.slots[a[0]].value.(xahau.Object)
	if name := defs.NameOf(a[1]); parent[name] != nil {
		return r.fill(a[2], slot{name, parent[name]})
	}
	return absent
}

func (r *run) metaSlot(a []uint32) int64 {
	if r.meta == nil {
		return prerequisite
	}
	return r.fill(a[0], slot{value: r.meta})
}

func (r *run) generation() uint32 {
	return xahau.Get[uint32](xahau.Get[xahau.Object](r.tx, "EmitDetails"), "EmitGeneration")
}

func (r *run) reserveEmits(a []uint32) int64 {
	switch {
	case r.reserved != 0:
		return alreadySet
	case a[0] == 0:
		return tooSmall
	case a[0] > 255:
		return tooBig
	}
	r.reserved = a[0]
	return int64(a[0])
}

func (r *run) details(nonce xahau.Hash) []byte {
	details := xahau.Object{
		"EmitGeneration": r.generation() + 1, "EmitBurden": strconv.FormatUint(burden(r.tx)*uint64(r.reserved), 16),
		"EmitParentTxnID": r.txHash, "EmitNonce": nonce, "EmitHookHash": r.hook.hash,
	}
	if r.hook.definition["HookCallbackFee"] != xahau.Drops(0) {
		details["EmitCallback"] = r.hook.account
	}
	data, _ := defs.Encode(xahau.Object{"EmitDetails": details}) // Its members are all well typed.
	return data
}

func (r *run) emitDetails(a []uint32) int64 {
	if r.reserved == 0 {
		return prerequisite
	}
	nonce := xahau.Half(r.txHash[:], r.hook.account[:], []byte{byte(len(r.nonces)), byte(len(r.executions))})
	r.nonces = append(r.nonces, nonce)
	return r.write(a, r.details(nonce))
}

func (r *run) emitFee(a []uint32) int64 {
	tx, err := defs.Decode(r.bytes(a[0], a[1]))
	switch {
	case r.reserved == 0:
		return prerequisite
	case err != nil:
		return invalidTx
	}
	return int64(r.minimumFee(tx))
}

func (r *run) emit(a []uint32) int64 {
	blob := r.bytes(a[2], a[3])
	tx, err := defs.Decode(blob)
	first, last := xahau.Get[uint32](tx, "FirstLedgerSequence"), xahau.Get[uint32](tx, "LastLedgerSequence")
	key, hasKey := tx["SigningPubKey"].(xahau.Blob)
	switch {
	case r.reserved == 0:
		return prerequisite
	case len(r.emits) == int(r.reserved):
		return tooManyEmitted
	case err != nil, sender(tx) != r.hook.account, tx["Sequence"] != uint32(0), tx["TxnSignature"] != nil,
		!hasKey, len(key) > 0 && !bytes.Equal(key, make([]byte, 33)), r.generation()+1 >= maxGeneration,
		!slices.ContainsFunc(r.nonces, func(nonce xahau.Hash) bool { return bytes.Contains(blob, r.details(nonce)) }),
		first == 0, first > last, last <= r.ledger.index, last > r.ledger.index+emitWindow,
		xahau.Get[xahau.Drops](tx, "Fee") < r.minimumFee(tx), checkForm(tx) != "":
		return emissionFailure
	}
	hash := xahau.HashOf(blob)
	r.emits = append(r.emits, emission{hash: hash, tx: tx})
	return r.write(a, hash[:])
}
