package xahau

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"math"
	"strconv"
	"strings"

	"hanse/internal/fault"
)

// Ledger is a validated ledger.
type Ledger struct {
	Index uint32
	// Closed is the time that hooks see in the ledger after it.
	Closed Time
}

// Latest returns the newest validated ledger.
func (c *Client) Latest(ctx context.Context) (Ledger, error) {
	reply, err := Do[struct {
		Index  uint32 `json:"ledger_index"`
		Ledger struct {
			Closed Time `json:"close_time"`
		} `json:"ledger"`
	}](ctx, c, "ledger", Object{"ledger_index": "validated"})
	return Ledger{reply.Index, reply.Ledger.Closed}, err
}

// Newest, as a ledger index, asks for the newest validated ledger.
const Newest = 0

func ledgerParam(index uint32) any {
	if index == Newest {
		return "validated"
	}
	return index
}

// ErrNoEntry means that the ledger holds no such entry.
var ErrNoEntry = errors.New("the ledger has no such entry")

// Entry reads one entry of a validated ledger.
func Entry[T any](ctx context.Context, c *Client, index Hash, ledger uint32) (T, error) {
	reply, err := Do[struct {
		Node T `json:"node"`
	}](ctx, c, "ledger_entry", Object{"index": index, "ledger_index": ledgerParam(ledger)})
	if IsRefusal(err, "entryNotFound") {
		err = ErrNoEntry
	}
	return reply.Node, err
}

// AccountRoot is an account's entry.
type AccountRoot struct {
	Balance        Drops
	Flags          uint32
	Sequence       uint32
	OwnerCount     uint32
	HookStateCount uint32
	RegularKey     Account
}

// NoAccount is the code of the error for an account that was never funded.
const NoAccount = "no_account"

// Account reads an account in a validated ledger.
func (c *Client) Account(ctx context.Context, account Account, ledger uint32) (AccountRoot, error) {
	return c.account(ctx, account, ledgerParam(ledger))
}

func (c *Client) account(ctx context.Context, account Account, ledger any) (AccountRoot, error) {
	reply, err := Do[struct {
		Data AccountRoot `json:"account_data"`
	}](ctx, c, "account_info", Object{"account": account, "ledger_index": ledger})
	if IsRefusal(err, "actNotFound") {
		err = fault.New(NoAccount, "the Xahau account %s does not exist yet; send it some XAH", account)
	}
	return reply.Data, err
}

// Reserve is the part of a balance that an account cannot send.
type Reserve struct{ Base, Increment Drops }

// For is the reserve of an account that owns so many objects.
func (r Reserve) For(owned uint32) Drops { return r.Base + r.Increment*Drops(owned) }

// serverInfo is a node's answer to server_info.
type serverInfo struct {
	Info struct {
		NetworkID uint32 `json:"network_id"`
		// Held is ranges such as "2-40,413-420".
		Held   string `json:"complete_ledgers"`
		Ledger *struct {
			Base      float64 `json:"reserve_base_xrp"`
			Increment float64 `json:"reserve_inc_xrp"`
		} `json:"validated_ledger"`
	} `json:"info"`
}

// Reserve reads the live reserves.
func (c *Client) Reserve(ctx context.Context) (Reserve, error) {
	reply, err := Do[serverInfo](ctx, c, "server_info", nil)
	if err != nil {
		return Reserve{}, err
	}
	if reply.Info.Ledger == nil {
		return Reserve{}, unreachable(errors.New("it has no validated ledger"))
	}
	drops := func(xah float64) Drops { return Drops(math.Round(xah * float64(XAH))) }
	return Reserve{drops(reply.Info.Ledger.Base), drops(reply.Info.Ledger.Increment)}, nil
}

// StateEntry is one entry of a hook's state.
type StateEntry struct {
	Key  Hash `json:"HookStateKey"`
	Data Blob `json:"HookStateData"`
}

const pageSize = 400

// Namespace visits all of a hook's state in the numbered ledger.
func (c *Client) Namespace(ctx context.Context, account Account, namespace Hash, ledger uint32, visit func(StateEntry) error) error {
	params := Object{"account": account, "namespace_id": namespace, "ledger_index": ledger, "limit": pageSize}
	for {
		page, err := Do[struct {
			Entries []StateEntry `json:"namespace_entries"`
			Marker  string       `json:"marker"`
		}](ctx, c, "account_namespace", params)
		if IsRefusal(err, "namespaceNotFound") {
			return nil
		}
		for _, entry := range page.Entries {
			if err == nil {
				err = visit(entry)
			}
		}
		if err != nil || page.Marker == "" {
			return err
		}
		params["marker"] = page.Marker
	}
}

// Transaction looks one up. The node refuses with txnNotFound if it knows none.
func (c *Client) Transaction(ctx context.Context, hash Hash) (*Transaction, error) {
	return Do[*Transaction](ctx, c, "tx", Object{"transaction": hash})
}

// ErrExpired means that a transaction is in none of the ledgers that it could have been in.
var ErrExpired = errors.New("the transaction expired")

// Outcome looks for an account's transaction that can only be in the ledgers first to last. It returns
// nil and no error while that is undecided, which it stays on a node that lacks one of those ledgers.
func (c *Client) Outcome(ctx context.Context, account Account, hash Hash, first, last uint32) (*Transaction, error) {
	// Read first, so that the transaction cannot slip into the last ledger between the two answers.
	latest, err := c.Latest(ctx)
	if err != nil {
		return nil, err
	}
	tx, err := c.Transaction(ctx, hash)
	if err != nil && !IsRefusal(err, "txnNotFound") {
		return nil, err
	}
	if tx != nil && tx.Validated {
		return tx, nil
	}
	if latest.Index < last {
		return nil, nil
	}
	// Only the history proves absence. `tx` answers from a cache, which can hide a validated transaction.
	var found *Transaction
	err = c.History(ctx, account, first, last, func(tx *Transaction) {
		if tx.Hash == hash && tx.Validated {
			found = tx
		}
	})
	switch {
	case found != nil:
		return found, nil
	case errors.Is(err, ErrGap):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return nil, ErrExpired
}

// ErrGap means that the node lacks some of the ledgers that were asked for.
var ErrGap = errors.New("the Xahau node does not hold the ledgers that were missed")

// History visits, in order, the transactions that touched an account in the ledgers first to last.
func (c *Client) History(ctx context.Context, account Account, first, last uint32, visit func(*Transaction)) error {
	params := Object{"account": account, "ledger_index_min": first, "ledger_index_max": last, "forward": true, "limit": pageSize}
	for {
		page, err := Do[struct {
			First        uint32 `json:"ledger_index_min"`
			Last         uint32 `json:"ledger_index_max"`
			Transactions []struct {
				Tx        Transaction `json:"tx"`
				Meta      Meta        `json:"meta"`
				Validated bool        `json:"validated"`
			} `json:"transactions"`
			Marker jsontext.Value `json:"marker"`
		}](ctx, c, "account_tx", params)
		switch {
		// The node answers alike for ledgers that it no longer has and for those that it has yet to see.
		case IsRefusal(err, "lgrIdxsInvalid") && c.historyStartsAfter(ctx, first):
			return ErrGap
		case err != nil:
			return err
		// A node quietly narrows the range to what it holds.
		case page.First > first:
			return ErrGap
		case page.Last < last:
			return errors.New("the Xahau node has not stored its newest ledger yet")
		}
		for _, item := range page.Transactions {
			item.Tx.Meta, item.Tx.Validated = item.Meta, item.Validated
			visit(&item.Tx)
		}
		if page.Marker == nil {
			return nil
		}
		params["marker"] = page.Marker
	}
}

// historyStartsAfter reports whether the node says that its unbroken history begins after that ledger.
func (c *Client) historyStartsAfter(ctx context.Context, ledger uint32) bool {
	reply, err := Do[serverInfo](ctx, c, "server_info", nil)
	if err != nil {
		return false
	}
	ranges := strings.Split(reply.Info.Held, ",")
	start, _, _ := strings.Cut(ranges[len(ranges)-1], "-")
	oldest, err := strconv.ParseUint(start, 10, 32)
	return err == nil && uint32(oldest) > ledger
}

// Follow visits every validated transaction that touches the account after the given ledger, once
// and in order, until ctx ends or it meets ErrGap. The subscription only says when to read the
// history, so a broken connection loses nothing.
func (c *Client) Follow(ctx context.Context, account Account, after uint32, visit func(*Transaction)) error {
	var subscribed *session
	// seen holds what was visited by a read that then failed.
	seen := map[Hash]bool{}
	return c.repeat(ctx, "transaction", func(s *session) (bool, error) {
		if s != subscribed {
			if err := s.do(ctx, "subscribe", Object{"accounts": []Account{account}}, new(jsontext.Value)); err != nil {
				return false, err
			}
			subscribed = s
		}
		latest, err := c.Latest(ctx)
		if err != nil || latest.Index <= after {
			return false, err
		}
		err = c.History(ctx, account, after+1, latest.Index, func(tx *Transaction) {
			if !seen[tx.Hash] {
				seen[tx.Hash] = true
				visit(tx)
			}
		})
		if err == nil {
			after = latest.Index
			clear(seen)
		}
		return errors.Is(err, ErrGap), err
	})
}
