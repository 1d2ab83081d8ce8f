package standin

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/tetratelabs/wazero/api"

	"hanse/escrow/xahau"
)

// installed is an account's hook, with its definition's defaults filled in.
type installed struct {
	account             xahau.Account
	hash, on, namespace xahau.Hash
	definition          xahau.Object
}

func (s *sandbox) hookOf(account xahau.Account) (installed, bool) {
	hooks := inner(s.read(xahau.HooksIndex(account)), "Hooks", "Hook")
	if len(hooks) == 0 {
		return installed{}, false
	}
	h := installed{account: account, hash: xahau.Get[xahau.Hash](hooks[0], "HookHash")}
	h.definition = s.read(xahau.DefinitionIndex(h.hash))
	h.on = cmp.Or(hooks[0]["HookOn"], h.definition["HookOn"]).(xahau.Hash)
	h.namespace = cmp.Or(hooks[0]["HookNamespace"], h.definition["HookNamespace"]).(xahau.Hash)
	return h, true
}

// strongHooks are those that can refuse tx: the sender's, unless it is emitted, and the destination's.
func (s *sandbox) strongHooks(tx xahau.Object) (hooks []installed) {
	var accounts []xahau.Account
	if tx["EmitDetails"] == nil {
		accounts = append(accounts, sender(tx))
	}
	if destination, named := tx["Destination"].(xahau.Account); named && destination != sender(tx) {
		accounts = append(accounts, destination)
	}
	kind, never := defs.TransactionTypes[xahau.Get[string](tx, "TransactionType")], xahau.HookOn()
	at := len(never) - 1 - kind/8
	for _, account := range accounts {
		if h, ok := s.hookOf(account); ok && (h.on[at]^never[at])>>(kind%8)&1 == 1 {
			hooks = append(hooks, h)
		}
	}
	return hooks
}

func burden(tx xahau.Object) uint64 {
	n, _ := strconv.ParseUint(xahau.Get[string](xahau.Get[xahau.Object](tx, "EmitDetails"), "EmitBurden"), 16, 64)
	return max(n, 1)
}

// run is one execution of a hook.
type run struct {
	*sandbox
	hook   installed
	txHash xahau.Hash
	tx     xahau.Object
	// meta is nil except in a callback.
	meta   xahau.Object
	memory api.Memory

	guards map[uint32]uint32
	slots  map[uint32]slot
	// cached holds the state that was read or written, and written the keys of the latter.
	cached   map[xahau.Hash]xahau.Blob
	written  []xahau.Hash
	reserved uint32
	nonces   []xahau.Hash
	emits    []emission

	ended   bool
	outcome int
	answer  xahau.Blob
}

func (s *sandbox) runHooks(hash xahau.Hash, tx xahau.Object) string {
	for _, h := range s.strongHooks(tx) {
		if !s.execute(&run{hook: h, txHash: hash, tx: tx}, "hook", 0) {
			return "tecHOOK_REJECTED"
		}
	}
	return ""
}

// callBack tells a hook, if it is still installed, what became of the transaction with this hash.
func (s *sandbox) callBack(hash xahau.Hash, tx xahau.Object, result string) {
	details := xahau.Get[xahau.Object](tx, "EmitDetails")
	h, ok := s.hookOf(xahau.Get[xahau.Account](details, "EmitCallback"))
	if ok && h.hash == details["EmitHookHash"] {
		var expired uint64
		if tx["TransactionType"] == "EmitFailure" {
			expired = 1
		}
		s.execute(&run{hook: h, txHash: hash, tx: tx, meta: xahau.Object{"TransactionResult": result}}, "cbak", expired)
	}
}

// execute keeps a hook's state and emissions only if it accepts.
func (s *sandbox) execute(r *run, export string, argument uint64) (accepted bool) {
	r.sandbox, r.guards, r.slots, r.cached = s, map[uint32]uint32{}, map[uint32]slot{}, map[xahau.Hash]xahau.Blob{}
	s.ledger.engine.execute(r, export, argument)
	const strong, callback = 1, 2
	flags := strong
	if r.meta != nil {
		flags = callback
	}
	s.executions = append(s.executions, xahau.Object{"HookExecution": xahau.Object{
		"HookAccount": r.hook.account, "HookHash": r.hook.hash, "HookResult": r.outcome, "HookReturnString": r.answer, "Flags": flags,
		"HookEmitCount": len(r.emits), "HookExecutionIndex": len(s.executions), "HookStateChangeCount": len(r.written),
	}})
	if r.outcome != xahau.HookAccepted {
		return false
	}
	for _, key := range slices.Compact(r.written) {
		s.setState(r.hook, key, r.cached[key])
	}
	s.emitted = append(s.emitted, r.emits...)
	return true
}

func (s *sandbox) setState(h installed, key xahau.Hash, data xahau.Blob) {
	index := xahau.StateIndex(h.account, key, h.namespace)
	change := 0
	if s.read(index) != nil {
		change--
	}
	s.changes[index] = nil
	if len(data) > 0 {
		change++
		s.update(index, xahau.Object{"LedgerEntryType": "HookState", "HookStateKey": key, "HookStateData": data})
	}
	s.count(h.account, "OwnerCount", change)
	s.count(h.account, "HookStateCount", change)
}
