package standin

import (
	"maps"
	"reflect"

	"hanse/escrow/xahau"
)

// sandbox holds one transaction's effects until they are committed or discarded.
type sandbox struct {
	ledger *Ledger
	// changes has nil for a deleted entry.
	changes    entries
	emitted    []emission
	executions []xahau.Object
}

func (l *Ledger) sandbox() *sandbox { return &sandbox{ledger: l, changes: entries{}} }

func (s *sandbox) read(index xahau.Hash) xahau.Object {
	if entry, changed := s.changes[index]; changed {
		return entry
	}
	return s.ledger.open[index]
}

// update sets members of an entry, which it makes if need be. A nil member is removed.
func (s *sandbox) update(index xahau.Hash, members xahau.Object) {
	entry := xahau.Object{}
	maps.Copy(entry, s.read(index))
	maps.Copy(entry, members)
	maps.DeleteFunc(entry, func(_ string, value any) bool { return value == nil })
	s.changes[index] = entry
}

func (s *sandbox) commit() {
	for index, entry := range s.changes {
		s.ledger.open[index] = entry
		if entry == nil {
			delete(s.ledger.open, index)
		}
	}
}

func (s *sandbox) account(account xahau.Account) xahau.Object {
	return s.read(xahau.AccountIndex(account))
}

func balance(root xahau.Object) xahau.Drops { return xahau.Get[xahau.Drops](root, "Balance") }

func (s *sandbox) reserve() xahau.Reserve {
	fees := s.read(xahau.FeesIndex)
	return xahau.Reserve{Base: xahau.Get[xahau.Drops](fees, "ReserveBaseDrops"), Increment: xahau.Get[xahau.Drops](fees, "ReserveIncrementDrops")}
}

// spendable is an account's balance over its reserve.
func (s *sandbox) spendable(root xahau.Object) xahau.Drops {
	return balance(root).Minus(s.reserve().For(xahau.Get[uint32](root, "OwnerCount")))
}

func (s *sandbox) credit(account xahau.Account, amount xahau.Drops) {
	root := s.account(account)
	members := xahau.Object{"Balance": balance(root) + amount}
	if root == nil {
		maps.Copy(members, xahau.Object{
			"LedgerEntryType": "AccountRoot", "Account": account, "Flags": uint32(0), "OwnerCount": uint32(0), "Sequence": uint32(s.ledger.latest().closed),
		})
	}
	s.update(xahau.AccountIndex(account), members)
}

func (s *sandbox) debit(account xahau.Account, amount xahau.Drops) {
	s.update(xahau.AccountIndex(account), xahau.Object{"Balance": balance(s.account(account)).Minus(amount)})
}

func (s *sandbox) count(account xahau.Account, counter string, change int) {
	s.update(xahau.AccountIndex(account), xahau.Object{counter: uint32(int(xahau.Get[uint32](s.account(account), counter)) + change)})
}

// describe returns the metadata's AffectedNodes, and the accounts that they name.
func (s *sandbox) describe() (nodes []xahau.Object, accounts []xahau.Account) {
	for index, after := range s.changes {
		before := s.ledger.open[index]
		if reflect.DeepEqual(before, after) {
			continue
		}
		kind, shown, node := "ModifiedNode", after, xahau.Object{"FinalFields": after}
		switch {
		case before == nil:
			kind, node = "CreatedNode", xahau.Object{"NewFields": after}
		case after == nil:
			kind, shown, node = "DeletedNode", before, xahau.Object{"FinalFields": before}
		default:
			previous := maps.Clone(before)
			maps.DeleteFunc(previous, func(name string, value any) bool { return reflect.DeepEqual(value, after[name]) })
			node["PreviousFields"] = previous
		}
		node["LedgerEntryType"], node["LedgerIndex"] = shown["LedgerEntryType"], index
		nodes = append(nodes, xahau.Object{kind: node})
		if shown["LedgerEntryType"] == "AccountRoot" {
			accounts = append(accounts, xahau.Get[xahau.Account](shown, "Account"))
		}
	}
	return nodes, accounts
}
