package standin

import (
	"cmp"
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strings"

	"hanse/escrow/xahau"
)

// request holds the parameters of every command.
type request struct {
	Command   string          `json:"command"`
	Account   xahau.Account   `json:"account"`
	Accounts  []xahau.Account `json:"accounts"`
	Streams   []string        `json:"streams"`
	Blob      xahau.Blob      `json:"tx_blob"`
	Tx        xahau.Hash      `json:"transaction"`
	Index     xahau.Hash      `json:"index"`
	Namespace xahau.Hash      `json:"namespace_id"`
	State     *struct {
		Account   xahau.Account `json:"account"`
		Key       xahau.Hash    `json:"key"`
		Namespace xahau.Hash    `json:"namespace_id"`
	} `json:"hook_state"`
	Hash string `json:"hash"`
	// Ledger is a number, "validated", "closed" or "current".
	Ledger    any    `json:"ledger_index"`
	MinLedger uint32 `json:"min_ledger"`
	MaxLedger uint32 `json:"max_ledger"`
	From      int64  `json:"ledger_index_min"`
	To        int64  `json:"ledger_index_max"`
	Forward   bool   `json:"forward"`
	Limit     int    `json:"limit"`
	Marker    any    `json:"marker"`
}

func (q request) pageSize() int { return min(max(cmp.Or(q.Limit, 200), 10), 400) }

// historyPage is the most that account_tx gives, whatever the request's limit.
const historyPage = 200

func refusal(code, message string) xahau.Object {
	return xahau.Object{"status": "error", "error": code, "error_message": message}
}

var commands = map[string]func(*Ledger, request) xahau.Object{
	"ping":               func(*Ledger, request) xahau.Object { return xahau.Object{} },
	"server_info":        (*Ledger).serverInfo,
	"server_definitions": serverDefinitions,
	"fee":                (*Ledger).fee,
	"submit":             (*Ledger).submitCommand,
	"tx":                 (*Ledger).tx,
	"account_tx":         (*Ledger).accountTx,
	"ledger":             reading(ledgerHeader),
	"account_info":       reading(accountInfo),
	"ledger_entry":       reading(ledgerEntry),
	"account_namespace":  reading(accountNamespace),
}

func (l *Ledger) serverInfo(request) xahau.Object {
	xah := func(d xahau.Drops) float64 { return float64(d) / float64(xahau.XAH) }
	reserve := l.sandbox().reserve()
	return xahau.Object{"info": xahau.Object{
		"build_version": "2024.10.25-hanse.stand-in", "network_id": NetworkID, "server_state": "full", "load_factor": 1,
		"complete_ledgers": fmt.Sprint(l.oldest, "-", l.latest().index),
		"validated_ledger": xahau.Object{
			"seq": l.latest().index, "base_fee_xrp": xah(BaseFee), "reserve_base_xrp": xah(reserve.Base), "reserve_inc_xrp": xah(reserve.Increment),
		},
	}}
}

func serverDefinitions(_ *Ledger, q request) xahau.Object {
	text, _ := json.Marshal(defs, json.Deterministic(true)) // It is plain data.
	reply := xahau.Object{"hash": xahau.Half(text)}
	if !strings.EqualFold(q.Hash, xahau.Half(text).String()) {
		_ = json.Unmarshal(text, &reply)
	}
	return reply
}

func (l *Ledger) fee(q request) xahau.Object {
	fee, reply := BaseFee, xahau.Object{"ledger_current_index": l.index, "current_queue_size": fmt.Sprint(len(l.queued)),
		"current_ledger_size": fmt.Sprint(len(l.taken)), "expected_ledger_size": fmt.Sprint(roomyLedger)}
	if q.Blob != nil {
		tx, err := defs.Decode(q.Blob)
		if err != nil || tx["Fee"] == nil || tx["SigningPubKey"] == nil || tx["Sequence"] == nil {
			return refusal("invalidTransaction", "tx_blob is not a whole transaction")
		}
		fee = l.sandbox().minimumFee(tx)
		reply["fee_hooks_feeunits"] = fee
	}
	reply["drops"] = xahau.Object{"base_fee": fee, "base_fee_no_hooks": BaseFee, "minimum_fee": fee, "median_fee": fee * escalation, "open_ledger_fee": l.openFee(fee)}
	return reply
}

func (l *Ledger) submitCommand(q request) xahau.Object {
	tx, err := parseSigned(q.Blob)
	if err != nil {
		return xahau.Object{"status": "error", "error": "invalidTransaction", "error_exception": err.Error()}
	}
	hash := xahau.HashOf(q.Blob)
	result := l.submit(hash, tx)
	applied, queued := defs.Results[result] >= 0, result == "terQUEUED"
	return xahau.Object{
		"engine_result": result, "engine_result_code": defs.Results[result], "engine_result_message": result + " on the stand-in ledger",
		"tx_blob": q.Blob, "tx_json": (&record{hash: hash, tx: tx}).fields(), "validated_ledger_index": l.latest().index,
		"accepted": true, "applied": applied, "broadcast": applied || queued, "kept": true, "queued": queued,
	}
}

func (l *Ledger) tx(q request) xahau.Object {
	// The cache answers first, and so can hide a validated transaction that was submitted again.
	if r, ok := l.cache[q.Tx]; ok {
		return r.whole()
	}
	if r, ok := l.byHash[q.Tx]; ok {
		shown := r.whole()
		shown["validated"] = r.ledger >= l.oldest
		return shown
	}
	reply := refusal("txnNotFound", "Transaction not found.")
	if q.MaxLedger != 0 {
		// xahaud counts the ledgers in its table of transactions, so an empty one counts as missing.
		searchedAll := q.MinLedger >= l.oldest
		for index := q.MinLedger; searchedAll && index <= q.MaxLedger; index++ {
			searchedAll = l.busy[index]
		}
		reply["searched_all"] = searchedAll
	}
	return reply
}

func (l *Ledger) accountTx(q request) xahau.Object {
	from, to := uint32(max(q.From, int64(l.oldest))), l.latest().index
	if q.To > 0 {
		to = uint32(min(q.To, int64(to)))
	}
	if from > to {
		return refusal("lgrIdxsInvalid", "Ledger indexes invalid.")
	}
	reply := xahau.Object{"account": q.Account, "ledger_index_min": from, "ledger_index_max": to, "limit": q.pageSize(), "validated": true}
	all := l.byAccount[q.Account]
	firstIn := func(ledger uint32) int {
		at, _ := slices.BinarySearchFunc(all, ledger, func(r *record, ledger uint32) int { return cmp.Compare(r.ledger, ledger) })
		return at
	}
	found := slices.Clone(all[firstIn(from):firstIn(to+1)])
	if !q.Forward {
		slices.Reverse(found)
	}
	markerOf := func(r *record) map[string]any {
		return map[string]any{"ledger": r.ledger, "seq": r.meta["TransactionIndex"]}
	}
	if q.Marker != nil {
		wanted, _ := json.Marshal(q.Marker, json.Deterministic(true))
		at := slices.IndexFunc(found, func(r *record) bool {
			text, _ := json.Marshal(markerOf(r), json.Deterministic(true))
			return string(text) == string(wanted)
		})
		if at < 0 {
			return refusal("invalidParams", "Invalid marker.")
		}
		found = found[at:]
	}
	if size := min(q.pageSize(), historyPage); len(found) > size {
		reply["marker"], found = markerOf(found[size]), found[:size]
	}
	transactions := []xahau.Object{}
	for _, r := range found {
		transactions = append(transactions, xahau.Object{"tx": r.fields(), "meta": r.meta, "validated": true})
	}
	reply["transactions"] = transactions
	return reply
}

// reading runs a command on the ledger that the request names. As on xahaud, the default is the open one.
func reading(command func(snapshot, request) xahau.Object) func(*Ledger, request) xahau.Object {
	return func(l *Ledger, q request) xahau.Object {
		view := snapshot{entries: l.open, index: l.index}
		if q.Ledger != nil && q.Ledger != "current" {
			at := slices.IndexFunc(l.validated, func(s snapshot) bool { return q.Ledger == float64(s.index) })
			if q.Ledger == "validated" || q.Ledger == "closed" {
				at = len(l.validated) - 1
			}
			if at < 0 {
				return refusal("lgrNotFound", "ledgerNotFound")
			}
			view = l.validated[at]
		}
		reply := command(view, q)
		reply["validated"] = view.closed != 0
		if view.closed != 0 {
			reply["ledger_index"] = view.index
		} else {
			reply["ledger_current_index"] = view.index
		}
		return reply
	}
}

func ledgerHeader(view snapshot, _ request) xahau.Object {
	return xahau.Object{"ledger": xahau.Object{"closed": view.closed != 0, "close_time": view.closed, "ledger_index": fmt.Sprint(view.index)}}
}

func (view snapshot) show(index xahau.Hash) xahau.Object {
	entry := maps.Clone(view.entries[index])
	entry["index"] = index
	return entry
}

func accountInfo(view snapshot, q request) xahau.Object {
	if index := xahau.AccountIndex(q.Account); view.entries[index] != nil {
		return xahau.Object{"account_data": view.show(index)}
	}
	return refusal("actNotFound", "Account not found.")
}

func ledgerEntry(view snapshot, q request) xahau.Object {
	if q.State != nil {
		q.Index = xahau.StateIndex(q.State.Account, q.State.Key, q.State.Namespace)
	}
	if view.entries[q.Index] == nil {
		return xahau.Object{"status": "error", "error": "entryNotFound"}
	}
	return xahau.Object{"index": q.Index, "node": view.show(q.Index)}
}

func accountNamespace(view snapshot, q request) xahau.Object {
	if view.entries[xahau.AccountIndex(q.Account)] == nil {
		return refusal("actNotFound", "Account not found.")
	}
	marker, _ := q.Marker.(string)
	var indexes []xahau.Hash
	for index, entry := range view.entries {
		if key, ok := entry["HookStateKey"].(xahau.Hash); ok && index == xahau.StateIndex(q.Account, key, q.Namespace) && index.String() >= marker {
			indexes = append(indexes, index)
		}
	}
	if len(indexes) == 0 {
		return refusal("namespaceNotFound", "Namespace not found.")
	}
	slices.SortFunc(indexes, func(a, b xahau.Hash) int { return slices.Compare(a[:], b[:]) })
	reply := xahau.Object{"account": q.Account, "namespace_id": q.Namespace}
	if len(indexes) > q.pageSize() {
		reply["marker"], indexes = indexes[q.pageSize()], indexes[:q.pageSize()]
	}
	var page []xahau.Object
	for _, index := range indexes {
		page = append(page, view.show(index))
	}
	reply["namespace_entries"] = page
	return reply
}
